"""The probe program's main loop, which runs in the job's context. It exits when its input closes."""

from __future__ import annotations

import functools
import importlib
import json
import os
import queue
import sys
import threading
import traceback
from typing import Any

from .._common.channel import send_to_parent
from .._common.codec import decode
from .._model.operation import OBSERVE, Operation
from .._observe.job import observe_job


def _read_requests(requests: queue.Queue[Any]) -> None:
    for line in sys.stdin.buffer:
        requests.put(json.loads(line))
    os._exit(0)


def main(_arguments: None, sources: dict[str, str]) -> None:
    @functools.lru_cache(maxsize=None)
    def probe(name: str) -> Any:
        module, _dot, class_name = name.partition(".")
        return getattr(importlib.import_module(f".._probe.{module}", __package__), class_name)(sources)

    requests: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    try:
        while True:
            request = requests.get()
            operation = decode(Operation, request["operation"])
            execute: Any = observe_job if operation == OBSERVE else getattr(probe(operation.probe), operation.name)
            send_to_parent(execute(**request["arguments"]))
    except Exception:
        traceback.print_exc()
        os._exit(1)
