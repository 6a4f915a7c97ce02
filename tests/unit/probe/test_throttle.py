"""How many path probes run at a time."""

import threading
import time

from ansible_collections.railyard.fabric.plugins.module_utils._common.batch import Batch
from ansible_collections.railyard.fabric.plugins.module_utils._probe import cpu_wait, paths


def run(probe, count, timeout_s):
    return list(Batch(paths._Throttle(count, timeout_s).limited(probe), range(count), count).results(60).values())


def test_probes_that_answer_run_two_at_a_time(monkeypatch):
    monkeypatch.setattr(paths, "_STALL_S", 60)
    running = set()

    def probe(number):
        running.add(number)
        time.sleep(0.005)
        at_once = len(running)
        running.remove(number)
        return at_once

    assert max(run(probe, 20, 120)) <= 2


def test_probes_that_stall_on_crowded_cpus_get_no_company(monkeypatch):
    def probe(_number):
        started = time.monotonic()
        time.sleep(0.1)
        return started

    monkeypatch.setattr(cpu_wait, "read", lambda _path: "900.1 400.2 100.3 100000/200000 4711")
    starts = run(probe, 8, 0.02)
    assert max(starts) - min(starts) >= 0.3


def test_dead_paths_are_waited_for_together(monkeypatch):
    monkeypatch.setattr(paths, "_STALL_S", 0.05)
    all_started = threading.Barrier(20)
    assert len(run(lambda _number: all_started.wait(30), 20, 120)) == 20


def test_dead_paths_are_waited_for_together_under_a_short_timeout():
    def probe(_number):
        started = time.monotonic()
        time.sleep(0.4)
        return started

    starts = run(probe, 40, 0.4)
    # Two at a time, the last would start after 7.6 s.
    assert max(starts) - min(starts) < 5
