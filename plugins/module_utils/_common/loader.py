"""Import the probe program from sources held in memory, so that it leaves no file on the node."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

PACKAGE = "railyard"


class _Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": source for name, source in sources.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = any(module.startswith(f"{name}.") for module in self._sources)
        if is_package or name in self._sources:
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources.get(module.__name__, ""), module.__name__, "exec"), vars(module))


def load(message: dict[str, Any]) -> None:
    sys.meta_path.insert(0, _Importer(message["sources"]))
    importlib.import_module(f"{PACKAGE}.{message['entry']}").main(message["arguments"], message["sources"])
