"""Parse the variable `fabric_site_checks`. Errors never quote a command, because any may hold a secret."""

from __future__ import annotations

import hashlib
import re
import shlex
from collections.abc import Mapping
from typing import Any

from ...module_utils._common.redaction import redact
from ...module_utils._model.site_checks import SiteCheck, first_program
from .._common.errors import SettingsError
from .values import parse_boolean, parse_duration, parse_text, refuse_unknown_keys

_NAME = "fabric_site_checks"
_KEYS = ("name", "command", "timeout", "load")
_MAX_CHECKS = 32
_MAX_COMMAND_LENGTH = 8192
_TIMEOUT_S, _LOAD_TIMEOUT_S = 300, 3600
_KNOWN_LOAD = re.compile(
    r"\bdcgmi\b.*\s(mn)?diag\b|\b(dcgmproftester\d*|gpu[-_]burn|nvbandwidth|rvs|\w+_perf|ib_\w+_bw|stress(-ng)?)\b"
)
# To a shell, an opening bracket or brace is a word of its own.
_DATA_AS_TEXT = re.compile(r"\[(?![\s\[])|\{(?!\s)|[\[{]\s*(\{|\"[^\"]*\"\s*[:,\]])")


def _parse_command(where: str, value: Any) -> str:
    if isinstance(value, list) and all(type(word) in (str, int, float) for word in value):
        value = shlex.join(map(str, value))
    if not isinstance(value, str):
        raise SettingsError(f"{where} must be a command, as text. Quote it, if YAML reads it as something else.")
    command = value.replace("\r\n", "\n").strip()
    if not re.search(r"(?m)^\s*[^#\s]", command):
        raise SettingsError(f"{where} has no command, so it could never fail.")
    if len(command) > _MAX_COMMAND_LENGTH or "\0" in command:
        raise SettingsError(f"{where} is longer than {_MAX_COMMAND_LENGTH} characters or contains a null character.")
    if _DATA_AS_TEXT.match(command):
        raise SettingsError(
            f"{where} is a list or a mapping that was given as text. -e name=value gives only text, "
            f"""so use -e @file, or -e '{{"{_NAME}": [...]}}'."""
        )
    if command.startswith("-"):
        raise SettingsError(f"{where} starts with an option. Write each command with its options as one item.")
    if re.search(r"(?<![&>\\])&$", command):
        raise SettingsError(f"{where} ends in &, so it would pass at once. Let the command run in the foreground.")
    return command


def _default_name(command: str) -> str:
    """Return the program's name, with a digest unless that is the whole command.

    A drained node returns when the check of that name passes, so `dcgmi diag -r 1` must not be named as `-r 3` is.
    """
    public = redact(command)
    program = first_program(public).rpartition("/")[2]
    name = program if re.fullmatch(r"\w[\w.-]{0,32}", program, re.ASCII) else "command"
    return name if name == command else f"{name}-{hashlib.sha256(public.encode(errors='replace')).hexdigest()[:6]}"


def _parse_check(where: str, entry: Any) -> tuple[SiteCheck, str]:
    given: dict[str, Any] = {}
    if isinstance(entry, Mapping):
        if any(re.search(r"\s", str(key)) for key in entry):
            raise SettingsError(f"{where} has a colon and a space, so YAML reads it as a mapping. Quote the command.")
        if "become" in entry:
            raise SettingsError(
                f"{where} cannot have become. For root, connect as root, or in a playbook set ansible_become."
            )
        refuse_unknown_keys(where, entry, _KEYS)
        given = {key: value for key, value in entry.items() if value is not None}
        if "command" not in given:
            raise SettingsError(f"{where} needs a command.")
    command = _parse_command(f"{where}.command", given["command"]) if given else _parse_command(where, entry)
    is_load = parse_boolean(f"{where}.load", given.get("load", bool(_KNOWN_LOAD.search(command))))
    timeout = given.get("timeout", f"{_LOAD_TIMEOUT_S if is_load else _TIMEOUT_S}s")
    expected = "up to 40 ASCII letters, digits, spaces, dots, hyphens and underscores"
    name = parse_text(f"{where}.name", given.get("name", _default_name(command)), r"(?a)\w[\w .-]{0,39}", expected)
    return SiteCheck(name.replace(" ", "-"), parse_duration(f"{where}.timeout", timeout, 1, 86_400), is_load), command


def parse_site_checks(value: Any) -> dict[SiteCheck, str]:
    """Return each check with its command, in their order. An item that two groups both add counts once."""
    entries = value if isinstance(value, list) else [] if value == "[]" else [value]
    if len(entries) > _MAX_CHECKS:
        raise SettingsError(f"{_NAME} has more than {_MAX_CHECKS} items. Put the commands in a script.")
    by_name: dict[str, tuple[SiteCheck, str]] = {}
    for index, entry in enumerate(entries):
        where = f"{_NAME}[{index}]" if entries is value else _NAME
        parsed = _parse_check(where, entry)
        if by_name.setdefault(parsed[0].name, parsed) != parsed:
            raise SettingsError(f"{where} is named {parsed[0].name}, as an earlier item is. Give each its own name.")
    return dict(by_name.values())
