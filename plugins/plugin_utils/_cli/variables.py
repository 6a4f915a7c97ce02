"""Read the variables that `-e` gives, as ansible-playbook would."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import yaml

from ...module_utils._common.files import decoded
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.documents import load_documents
from .._config.printable import CONNECTION
from .._config.spelling import check_spelling, role_defaults
from .._config.values import parse_path, read_input_file
from .._config.variables import DEFAULTS, INPUTS

_MAX_BYTES = 64 << 20
_ASSIGNMENT = re.compile(r"([\w-]+)=(.*)", re.DOTALL)


class _Verbatim(str):
    """Text that is tagged `!unsafe`, in which braces are no template."""


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!unsafe", lambda _loader, node: _Verbatim(node.value))


def _load(source: str, text: str) -> dict[str, Any]:
    documents = load_documents(source, text, _Loader)
    variables = documents[0] if len(documents) == 1 else None
    if not isinstance(variables, dict):
        vault = " Only the playbooks can read a vault." if text.startswith("$ANSIBLE_VAULT") else ""
        raise SettingsError(f"{source} must be a mapping of variable names to values.{vault}")
    return {str(name): value for name, value in variables.items()}


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise SettingsError(f"A value of -e cannot be split into words: {error}.") from None
    for word in words:
        if not (match := _ASSIGNMENT.fullmatch(word)):
            raise SettingsError(
                f"-e takes name=value, JSON or @file, not {safe_repr(word)}. "
                """Quote a value with spaces twice: -e 'name="a b"'."""
            )
        yield match[1], match[2]


def parse_extra_vars(text: str) -> dict[str, Any]:
    """Return the variables of one `-e` option."""
    if text.startswith("@"):
        path = parse_path("The file after -e @", text[1:])
        return _load(str(path), decoded(read_input_file(path, _MAX_BYTES)))
    return _load("A value of -e", text) if text.lstrip().startswith(("{", "[")) else dict(_assignments(text))


def _plain(name: str, value: Any) -> Any:
    """Return the value with dates as text, as the playbooks get it. A template is refused."""
    if isinstance(value, dict):
        return {_plain(name, key): _plain(name, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(name, item) for item in value]
    if type(value) is str and "{{" in value:
        raise SettingsError(f"{name} has a template, which only the playbooks fill in. Tag literal braces `!unsafe`.")
    return value if value is None or isinstance(value, (int, float)) else "".join(str(value))


def read_variables(extra_vars: Sequence[str], warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the variables that Railyard reads. The last value of a name wins."""
    given = {name: value for text in extra_vars for name, value in parse_extra_vars(text).items()}
    for warning in check_spelling(given):
        warn(warning)
    for name in sorted(given.keys() - CONNECTION):
        if name.startswith("ansible_"):
            warn(f"{name} applies only to the playbooks. The command uses ssh's own configuration.")
    known = (*DEFAULTS, *INPUTS, *CONNECTION, *role_defaults()["validate"])
    try:
        return {name: _plain(name, value) for name, value in given.items() if name in known}
    except RecursionError:
        raise SettingsError("A variable of -e contains itself.") from None
