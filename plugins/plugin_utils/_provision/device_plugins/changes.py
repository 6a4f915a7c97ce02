"""What differs between two versions of a manifest."""

from __future__ import annotations

from dataclasses import dataclass

import yaml

from .manifests import Object


@dataclass(frozen=True)
class Change:
    name: str
    before: str
    after: str

    def as_diff(self) -> dict[str, str]:
        return {"before_header": self.name, "after_header": self.name, "before": self.before, "after": self.after}


def as_yaml(objects: list[Object]) -> str:
    return yaml.safe_dump_all(objects, explicit_start=True, sort_keys=False, width=1 << 30)
