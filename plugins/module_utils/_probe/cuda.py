"""The few CUDA driver calls that an all-reduce needs. They do not require the CUDA toolkit."""

from __future__ import annotations

import contextlib
import ctypes
from ctypes import byref, c_size_t, c_void_p
from typing import Any, Iterator

_NOT_READY = 600


class CudaError(Exception):
    pass


def _host_memory(values: bytearray) -> Any:
    return byref(ctypes.c_char.from_buffer(values))


class Gpu:
    """One GPU, made current for the calling thread. All work goes to its default stream, which keeps it in order."""

    def __init__(self, ordinal: int) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        device, context = ctypes.c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), ordinal)
        # NCCL's CUDA runtime takes its device from the primary context that is current.
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def _call(self, function: str, *arguments: Any, accepted: int = 0) -> int:
        status: int = getattr(self._driver, function)(*arguments)
        if status not in (0, accepted):
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(status, byref(text))
            raise CudaError(f"{function} failed with error {status}: {(text.value or b'unknown error').decode()}")
        return status

    @contextlib.contextmanager
    def memory(self, size: int) -> Iterator[c_void_p]:
        """Allocate zeroed GPU memory. It is not freed after an error, since that would block on a hung kernel."""
        pointer = c_void_p()
        self._call("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        self._call("cuMemsetD8_v2", pointer, 0, c_size_t(size))
        yield pointer
        self._call("cuMemFree_v2", pointer)

    def upload(self, pointer: c_void_p, values: bytearray) -> None:
        self._call("cuMemcpyHtoD_v2", pointer, _host_memory(values), c_size_t(len(values)))

    def download(self, pointer: c_void_p, values: bytearray) -> None:
        self._call("cuMemcpyDtoH_v2", _host_memory(values), pointer, c_size_t(len(values)))

    def is_busy(self) -> bool:
        return self._call("cuStreamQuery", None, accepted=_NOT_READY) == _NOT_READY
