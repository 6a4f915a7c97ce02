"""Import the probe program from sources held in memory, so that it leaves no file on the node.

`sources` has each module's text under its name. In the packed form it has this module's text, and all modules twice:
as text, and as the controller's Python compiled them. `_engine/bundle.py` makes both forms.
"""

from __future__ import annotations

import binascii
import importlib
import json
import marshal
import sys
import zlib
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER
from types import ModuleType
from typing import Any

PACKAGE = "railyard"
PACKED_TEXT = "packed text"
PACKED_BYTECODE = f"packed bytecode {MAGIC_NUMBER.hex()}"
"""Only a Python with the controller's bytecode format finds this key, and any other compiles the text."""


def _modules(sources: dict[str, str]) -> Any:
    """Return each module's bytecode or text, by its name."""
    for key, parse in ((PACKED_BYTECODE, marshal.loads), (PACKED_TEXT, json.loads)):
        if key in sources:
            return parse(zlib.decompress(binascii.a2b_base64(sources[key])))
    return sources


class _Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self._modules = {f"{PACKAGE}.{name}": module for name, module in _modules(sources).items()}
        self._packages = {name.rsplit(".", up)[0] for name in self._modules for up in range(1, name.count(".") + 1)}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self._packages or name in self._modules:
            return ModuleSpec(name, self, is_package=name in self._packages)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        given = self._modules.get(module.__name__, "")
        code = marshal.loads(given) if isinstance(given, bytes) else compile(given, module.__name__, "exec")
        exec(code, vars(module))


def load(message: dict[str, Any]) -> None:
    sys.meta_path.insert(0, _Importer(message["sources"]))
    importlib.import_module(f"{PACKAGE}.{message['entry']}").main(message["arguments"], message["sources"])
