#!/usr/bin/python3
"""A synthetic mock of nccl-tests' all_reduce_perf, which needs GPUs. Its figures are made up.

A real launcher starts it and real MPI gathers its ranks, so that hosts, ranks, variables and output travel as they
would. /srv/fault on a node makes that node `slow`, `wrong` or `crash`. With `segfault` or `segfault-once`, its ranks
die before MPI starts.
"""

import ctypes
import os
import signal
import socket
import sys
import time
from pathlib import Path

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
WORLD, BYTE = (ctypes.byref(ctypes.c_char.in_dll(mpi, name)) for name in ("ompi_mpi_comm_world", "ompi_mpi_byte"))
WIDTH = 128


def ask(function):
    answer = ctypes.c_int()
    function(WORLD, ctypes.byref(answer))
    return answer.value


def gather(text):
    everyone = ctypes.create_string_buffer(WIDTH * ask(mpi.MPI_Comm_size))
    mpi.MPI_Allgather(text.encode().ljust(WIDTH), WIDTH, BYTE, everyone, WIDTH, BYTE, WORLD)
    return [everyone.raw[at : at + WIDTH].decode().split() for at in range(0, len(everyone), WIDTH)]


fault_file, crashed = Path("/srv/fault"), Path("/tmp/crashed")
fault = fault_file.read_text().strip() if fault_file.exists() else "none"
if fault == "segfault" or (fault == "segfault-once" and not crashed.exists()):
    crashed.touch()
    # PMIx 4.2 can deadlock slurmstepd if the other ranks are killed while they connect to it.
    time.sleep(3)
    signal.raise_signal(signal.SIGSEGV)
mpi.MPI_Init(None, None)
options = dict(zip(sys.argv[1::2], map(int, sys.argv[2::2]), strict=True))
rank, host = ask(mpi.MPI_Comm_rank), socket.gethostname()
if rank == 0:
    print("# Using devices", flush=True)
ranks = gather(f"{host} {os.getpid()} {fault}")
for number, (name, process, _fault) in enumerate(ranks if rank == 0 else ()):
    print(f"#  Rank {number:2} Group  0 Pid {process:>6} on {name:>10} device  0 [0000:04:00] synthetic", flush=True)
if os.environ.get("NCCL_DEBUG") == "INFO":
    with open(os.environ["NCCL_DEBUG_FILE"], "w", buffering=1) as log:
        for line in (
            f"NET/Socket : Using [0]{os.environ['NCCL_SOCKET_IFNAME']}:192.0.2.1<0>",
            "Using network Socket",
            f"comm 0x1 rank {rank} nranks {len(ranks)} - Init COMPLETE",
            f"Channel 00/0 : {rank}[0] -> {(rank + 1) % len(ranks)}[0] [send] via NET/Socket/0",
        ):
            log.write(f"{host}:{os.getpid()}:1 [0] NCCL INFO {line}\n")
mpi.MPI_Barrier(WORLD)
if fault == "crash":
    print(f"{host}: Test CUDA failure common.cu:1 'uncorrectable ECC error encountered'", flush=True)
    os._exit(2)
mpi.MPI_Barrier(WORLD)

faults = [fault for _name, _process, fault in ranks]
if rank == 0:
    print("#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong")
    size, gbytes_s, wrong = options["-b"], 1 if "slow" in faults else 20, faults.count("wrong")
    while size <= options["-e"]:
        half = f"{size * 2 * (len(ranks) - 1) / len(ranks) / gbytes_s / 1000 + 20:.1f}  0.00  0.00  {wrong}"
        print(f"{size:12}  {size // 4}  float  sum  -1  {half}  {half}")
        size *= options["-f"]
    print(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}", flush=True)
mpi.MPI_Finalize()
sys.exit("wrong" in faults)
