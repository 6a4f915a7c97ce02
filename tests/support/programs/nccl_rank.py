"""One rank of a plain NCCL job. It shares no code with Railyard, so that it can judge Railyard's verdicts.

Arguments: RANK WORLD_SIZE TIMEOUT_S GPU. Rank 0 prints NCCL's unique id, and the others read it from their input,
unless NCCL_COMM_ID names the meeting point.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p

INT32, SUM, NOT_READY = 2, 0, 600
COUNT = 1 << 20

rank, world_size, timeout_s, gpu = map(int, sys.argv[1:])
nccl, cuda = ctypes.CDLL("libnccl.so.2"), ctypes.CDLL("libcuda.so.1")
nccl.ncclGetErrorString.restype = ctypes.c_char_p
communicator, context, buffer, error = c_void_p(), c_void_p(), c_void_p(), ctypes.c_int()


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


def end(words, status):
    os.write(1, f"\njob: {words}\n".encode())
    os._exit(status)


def check(status):
    if status:
        end(nccl.ncclGetErrorString(status).decode(), 1)


def all_reduce():
    values = ctypes.create_string_buffer((rank + 1).to_bytes(4, "little") * COUNT, 4 * COUNT)
    cuda.cuMemcpyHtoD_v2(buffer, values, c_size_t(4 * COUNT))
    started = time.monotonic()
    check(nccl.ncclAllReduce(buffer, buffer, c_size_t(COUNT), INT32, SUM, communicator, None))
    while cuda.cuStreamQuery(None) == NOT_READY:
        nccl.ncclCommGetAsyncError(communicator, byref(error))
        check(error.value)
        time.sleep(0.01)
    seconds = time.monotonic() - started
    cuda.cuMemcpyDtoH_v2(values, buffer, c_size_t(4 * COUNT))
    return values.raw == (world_size * (world_size + 1) // 2).to_bytes(4, "little") * COUNT, seconds


if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), gpu) or cuda.cuCtxSetCurrent(context):
    end("no GPU", 1)
cuda.cuMemAlloc_v2(byref(buffer), c_size_t(4 * COUNT))
if rank and "NCCL_COMM_ID" not in os.environ:
    unique_id = UniqueId.from_buffer_copy(bytes.fromhex(input()))
else:
    check(nccl.ncclGetUniqueId(byref(unique_id := UniqueId())))
    os.write(1, f"\nunique id {bytes(unique_id).hex()}\n".encode())
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(1)), daemon=True).start()
signal.signal(signal.SIGALRM, signal.SIG_DFL)
signal.alarm(2 * timeout_s)
check(nccl.ncclCommInitRank(byref(communicator), world_size, unique_id, rank))
right, seconds = zip(all_reduce(), all_reduce(), strict=True)
os.write(1, f"\njob: {'right' if all(right) else 'wrong'} sums in {seconds[-1]:.3f} s\n".encode())
# Its peers may still be receiving, so it stays until its input closes.
time.sleep(600)
