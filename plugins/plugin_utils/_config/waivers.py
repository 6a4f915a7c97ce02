"""Parse the variable `fabric_waivers`: known faults that do not affect the verdict until a given date."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from typing import Any

from .._common.errors import SettingsError
from .._common.text import safe_repr
from .values import parse_mapping, parse_text, parse_text_list, suggest

_KEYS = ("code", "hosts", "reason", "expires")


@dataclass(frozen=True)
class Waiver:
    code: str
    hosts: tuple[str, ...]
    """Inventory names, in which * and ? match as in a shell."""
    reason: str
    expires: str
    """The last day on which it applies, in UTC."""

    def holds(self, now: str) -> bool:
        return now[:10] <= self.expires


def find_waiver(waivers: Iterable[Waiver], code: str, host: str) -> Waiver | None:
    """Return the matching waiver that expires last, so that a renewal can be listed beside the old entry."""
    matching = (item for item in waivers if item.code == code and any(fnmatchcase(host, name) for name in item.hosts))
    return max(matching, key=lambda waiver: waiver.expires, default=None)


def _parse_date(name: str, value: Any) -> str:
    expected = "a date written as year-month-day, such as 2031-03-31"
    text = parse_text(name, str(value), r"\d{4}-\d\d?-\d\d?", expected)
    try:
        return date(*map(int, text.split("-"))).isoformat()
    except ValueError:
        raise SettingsError(f"{name} must be {expected}, not {text!r}.") from None


def _parse_waiver(where: str, entry: Any) -> Waiver:
    parse_mapping(where, entry, _KEYS)
    if missing := [key for key in _KEYS if not entry.get(key)]:
        raise SettingsError(f"{where} needs {' and '.join(missing)}.")
    code = parse_text(f"{where}.code", entry["code"], r".+", "a finding code").lower()
    hosts = parse_text_list(f"{where}.hosts", entry["hosts"], r"[^\s\[\]]+", "a node's name, with * and ? but no range")
    if not hosts:
        raise SettingsError(f"{where} needs hosts.")
    reason = " ".join(parse_text(f"{where}.reason", entry["reason"], r"(?s).+", "text").split())
    return Waiver(code, hosts, reason, _parse_date(f"{where}.expires", entry["expires"]))


def parse_waivers(value: Any) -> tuple[Waiver, ...]:
    entries = value if isinstance(value, list) else [value]
    return tuple(_parse_waiver(f"fabric_waivers[{index}]", entry) for index, entry in enumerate(entries))


def refuse_unknown_codes(waivers: Iterable[Waiver], codes: Collection[str]) -> None:
    for index, code in enumerate(waiver.code for waiver in waivers):
        if code not in codes:
            raise SettingsError(
                f"fabric_waivers[{index}].code is {safe_repr(code)}, which is not a finding code.{suggest(code, codes)}"
            )
