"""Time `playbooks/explain.yml` on a large synthetic log of a job that trains for a long time and then fails."""

from __future__ import annotations

import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.controller import play
from bench.figures import BenchError, Figure

_TARGET_S_PER_GB = 60
_TARGET_MB = 200
_NODES, _GPUS = 64, 8
_BLOCK_LINES, _BLOCKS = 20_000, 8
_READ_BYTES = 4 << 20
_CULPRIT = "gpu017"


def _nccl(node: int, gpu: int, text: str) -> str:
    return f"gpu{node:03}:{4100 + gpu}:{5200 + gpu} [{gpu}] {text}"


def _line(rng: random.Random) -> str:
    node, gpu = rng.randrange(_NODES), rng.randrange(_GPUS)
    rank, step, pointer = node * _GPUS + gpu, rng.randrange(10**6), f"0x7f{rng.getrandbits(40):010x}"
    collective = f"opCount {step:x} sendbuff {pointer} recvbuff {pointer} count {step * 8} datatype 9 op 0 root 0"
    channel = f"Channel {step % 32:02}/0 : {rank}[{gpu}] -> {rank + _GPUS}[{gpu}] [receive] via NET/IB/{gpu}/GDRDMA"
    progress = f"step {step} | loss {rng.uniform(1, 9):.4f} | lr {rng.random() / 1e3:.3e} | {step % 9000} tokens/s"
    word = "".join(rng.choices("ghijklmnopqrstuvwxyz", k=12))
    lines = {
        _nccl(node, gpu, f"NCCL INFO AllReduce: {collective} comm {pointer} [nranks={_NODES * _GPUS}]"): 50,
        _nccl(node, gpu, f"NCCL INFO {channel}"): 15,
        _nccl(node, gpu, "NCCL INFO Call to connect returned Connection refused, retrying"): 5,
        f"[rank{rank}]: \x1b[32mINFO\x1b[0m {progress}": 20,
        f"[rank{rank}]: reading /data/shards/{word}/{step:06}.tar": 10,
    }
    return f"{rank}: {rng.choices(list(lines), list(lines.values()))[0]}\n"


def _blocks(size_bytes: int) -> Iterator[bytes]:
    """Yield the log in blocks. They repeat, but too far apart for the log reader's cache to help."""
    rng = random.Random(0)
    blocks = ["".join(_line(rng) for _ in range(_BLOCK_LINES)).encode() for _ in range(_BLOCKS)]
    for index in range(size_bytes // min(map(len, blocks)) + 1):
        yield blocks[index % _BLOCKS]
    cause = "misc/ibvwrap.cc:190 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
    yield f"{_nccl(int(_CULPRIT[3:]), 0, cause)}\n".encode()


def _read_s(log: Path) -> float:
    started = time.monotonic()
    with log.open("rb") as file:
        while file.read(_READ_BYTES):
            pass
    return time.monotonic() - started


def measure(megabytes: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory) / "job.log"
        with log.open("wb") as file:
            file.writelines(_blocks(megabytes * 10**6))
        size_gb, read_s, started = log.stat().st_size / 1e9, _read_s(log), time.monotonic()
        done = play("playbooks/explain.yml", "-e", json.dumps({"fabric_log": str(log), "fabric_report_dir": directory}))
        seconds = time.monotonic() - started
    if f"FAIL  memlock-low  {_CULPRIT}" not in done.output:
        raise BenchError(f"The cause at the end of the log was not found:\n{done.output}")
    target_s, peak_mb = _TARGET_S_PER_GB * max(megabytes / 1000, 1), done.peak_bytes / 1e6
    text = f"{seconds:.1f} s (a plain read takes {read_s:.2f} s)"
    yield Figure(f"`explain.yml`, synthetic log of {size_gb:.2f} GB", text, f"{target_s:.0f} s", seconds <= target_s)
    yield Figure("Its largest process", f"{peak_mb:.0f} MB", f"{_TARGET_MB} MB", peak_mb <= _TARGET_MB)
