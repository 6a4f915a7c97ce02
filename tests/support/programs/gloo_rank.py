"""One rank of a plain Gloo job, which takes its place from the environment as torchrun sets it. Argument: TIMEOUT_S."""

import datetime
import os
import sys
import time

import torch
from torch import distributed

distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=int(sys.argv[1])))
rank, world_size, right = distributed.get_rank(), distributed.get_world_size(), True
for _pass in range(2):
    values, started = torch.full((1 << 18,), rank + 1, dtype=torch.int32), time.monotonic()
    distributed.all_reduce(values)
    seconds = time.monotonic() - started
    right &= bool((values == world_size * (world_size + 1) // 2).all())
distributed.barrier()
print(f"\njob: {'right' if right else 'wrong'} sums in {seconds:.3f} s", flush=True)
os._exit(0)
