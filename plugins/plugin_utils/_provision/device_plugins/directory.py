"""Manifests as files in a directory on the controller."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import yaml

from ....module_utils._configure.managed_files import Edit
from ..._common.atomic_write import write_atomically
from ..._common.errors import SettingsError
from .manifests import Plugin, as_objects, as_yaml, from_objects
from .plan import DeployedState

_MARK = "# railyard device_plugins, format "
_HEADER = f"{_MARK}1. Changes are overwritten.\n"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise SettingsError(
            f"Cannot read {path}: {error.strerror}. Set device_plugins_dir to another directory."
        ) from None


class Directory:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()

    def existing(self) -> DeployedState:
        plugins: dict[str, Plugin] = {}
        for path in sorted(self.path.glob("railyard-*.yml")):
            if (text := _read(path)).startswith(_MARK):
                try:
                    plugins |= from_objects(yaml.safe_load_all(text))
                except (yaml.YAMLError, LookupError, TypeError, AttributeError):
                    raise SettingsError(f"{path} is damaged. Delete it, and run this on all nodes.") from None
        return DeployedState(plugins)

    def update(self, plugins: Iterable[Plugin], check_mode: bool) -> list[Edit]:
        changes = []
        for plugin in plugins:
            path = self.path / f"{plugin.name}.yml"
            before, after = _read(path), _HEADER + as_yaml(as_objects(plugin)) if plugin.members else ""
            if before and not before.startswith(_MARK):
                raise SettingsError(
                    f"{path} is not Railyard's. Move it, or set device_plugins_dir to another directory."
                )
            if before != after:
                changes.append(Edit(str(path), before, after))
        for change in () if check_mode else changes:
            write_atomically(Path(change.path), change.new or None, "device_plugins_dir")
        return changes
