"""Test what this process can do with the node's RDMA devices, using libibverbs itself."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import mmap
import os
import stat
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Iterable

from .._common.commands import entries, find_tool
from .._model.snapshot import TEST_REGION_BYTES, DeviceNode, Port, Rdma, VerbsAttempt, VerbsStep
from .pci import read_adapters
from .sysfs import read_ports

PERFTEST = "ib_write_bw"

_MODULES = ("ib_uverbs", "rdma_ucm", "ib_ipoib", "rdma_rxe", "mlx4_ib", "mlx5_ib")
_LOCAL_WRITE = 1
VERBS_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "ibv_get_device_list": (POINTER(c_void_p), POINTER(c_int)),
    "ibv_free_device_list": (None, POINTER(c_void_p)),
    "ibv_get_device_name": (c_char_p, c_void_p),
    "ibv_open_device": (c_void_p, c_void_p),
    "ibv_close_device": (c_int, c_void_p),
    "ibv_alloc_pd": (c_void_p, c_void_p),
    "ibv_dealloc_pd": (c_int, c_void_p),
    "ibv_reg_mr": (c_void_p, c_void_p, c_void_p, c_size_t, c_int),
    "ibv_dereg_mr": (c_int, c_void_p),
}


def load_library(name: str, signatures: dict[str, tuple[Any, ...]]) -> ctypes.CDLL | None:
    """Load a shared library and declare its functions, or return None if it does not load.

    Each signature is the result type followed by the argument types. Without one, ctypes truncates pointers to 32 bits.
    """
    try:
        library = ctypes.CDLL(name, use_errno=True)
    except OSError:
        return None
    for function, (result, *arguments) in signatures.items():
        getattr(library, function).restype = result
        getattr(library, function).argtypes = arguments
    return library


def _try_device(verbs: ctypes.CDLL, device: int) -> VerbsAttempt:
    def failed(step: VerbsStep) -> VerbsAttempt:
        return VerbsAttempt(step, os.strerror(ctypes.get_errno()))

    with contextlib.ExitStack() as cleanup:
        if not (context := verbs.ibv_open_device(device)):
            return failed("open")
        cleanup.callback(verbs.ibv_close_device, context)
        if not (domain := verbs.ibv_alloc_pd(context)):
            return failed("open")
        cleanup.callback(verbs.ibv_dealloc_pd, domain)
        memory = cleanup.enter_context(mmap.mmap(-1, TEST_REGION_BYTES))
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        if not (region := verbs.ibv_reg_mr(domain, start, TEST_REGION_BYTES, _LOCAL_WRITE)):
            return failed("register")
        cleanup.callback(verbs.ibv_dereg_mr, region)
    return VerbsAttempt()


def try_devices(ports: Iterable[Port]) -> dict[str, VerbsAttempt]:
    """Open each port's device and register memory on it. The result is empty if libibverbs does not load."""
    attempts = {port.device: VerbsAttempt("list", "libibverbs does not list it") for port in ports}
    if not attempts or not (verbs := load_library("libibverbs.so.1", VERBS_FUNCTIONS)):
        return {}
    count = c_int()
    if devices := verbs.ibv_get_device_list(ctypes.byref(count)):
        for device in devices[: count.value]:
            attempts[verbs.ibv_get_device_name(device).decode()] = _try_device(verbs, device)
        verbs.ibv_free_device_list(devices)
    return attempts


def _device_node(name: str) -> DeviceNode:
    path, mode = f"/dev/infiniband/{name}", None
    try:
        mode = stat.S_IMODE(os.stat(path).st_mode)
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return DeviceNode(path, mode, error.strerror)
    return DeviceNode(path, mode, None)


def observe_rdma() -> Rdma:
    ports = read_ports()
    if ports:
        nodes = ["rdma_cm", *(port.verbs_node for port in ports if port.verbs_node)]
    else:
        # This directory also lists the devices that are in another network namespace.
        nodes = [name for name in entries("/sys/class/infiniband_verbs") if name.startswith("uverbs")]
    return Rdma(
        ports=ports,
        adapters=read_adapters(),
        modules=tuple(name for name in _MODULES if os.path.isdir(f"/sys/module/{name}")),
        device_nodes={name: _device_node(name) for name in nodes},
        missing_libraries=tuple(name for name in ("libibverbs.so.1", "librdmacm.so.1") if not load_library(name, {})),
        verbs_attempts=try_devices(ports),
        pyverbs=importlib.util.find_spec("pyverbs") is not None,
        perftest=find_tool(PERFTEST) is not None,
    )
