"""Redact values that may be secrets, recognised by their names or by the formats of well-known tokens."""

from __future__ import annotations

import re
from typing import Callable, Sequence

HIDDEN = "(hidden)"

_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|AUTHORIZATION|(?:TOKEN|KEY|COOKIE|JWT)\d*$|[-_]PWD$"
    r"|(?:^|[-_.])(?:AUTH|PASS|PAT|SIG|TOKEN|(?:API)?KEY)(?:_|$)",
    re.IGNORECASE,
)
# Training scripts and RDMA have many tokens and keys that are not secrets.
_HARMLESS = re.compile(
    r"(?:^|[-_.])(?:[be]os|pad|unk|mask|sep|cls|stop|json|text|input|label|sort|metric)[-_](?:token|key)(?:_ids?)?$"
    r"|(?:^|ib_)[lpqr]_?key$|^NCCL_PAT_",
    re.IGNORECASE,
)
_COUNT = re.compile(r"-?\d{1,7}|true|false", re.IGNORECASE)
_REFERENCE = re.compile(r"\$\{?[A-Z_][A-Z\d_]*\}?")
_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")
_TOKEN_FORMAT = re.compile(
    r"(?<![\w-])(?:(?:hf_|gh[pousr]_|sk-)[A-Za-z\d]{30,}|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{10,}\.[\w.-]{20,}"
    r"|(?:github_pat_|glpat-|nvapi-|xox[abp]-|sk-proj-|sk-ant-)[\w-]{20,})"
    r"|(?<=Bearer )[\w.~+/=-]{8,}|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*)"
)
# NAME=, "NAME": and NAME:, or an option before the next word of a command or the next item of a list.
_NAMED = re.compile(
    r"""(?<![\w.-])(?:(?P<name>[\w.-]+)(?:\\?["'])?(?: *= *|(?<=["']):\s*|(?<!for key): )"""
    r"""|(?P<option>--[\w.-]+)(?: +|["'], )(?!["']?--))"""
)
# Punctuation ends a value only before a space, a quote or the next setting.
_BARE = r"""(?:[^\s"'`&;,})]|[&;,})](?=[^\s"'`&;,})])(?![\w-]+=))"""
_VALUE = re.compile(rf"""(\\?["'])(.*?)(?=(?<!\\)\1|\Z)|(?:Bearer |Basic )?(\(hidden\)|{_BARE}+)""", re.DOTALL)
_TO_QUOTE = {quote: re.compile(f"([^{quote}]+)") for quote in "\"'"}

Hide = Callable[[str], str]


def _hidden(_name: str) -> str:
    return HIDDEN


def is_secret(name: str, value: str) -> bool:
    harmless = _HARMLESS.search(name) or (_COUNT.fullmatch(value) and "PASS" not in name.upper())
    return bool(value and _NAME.search(name)) and not harmless


def _as_variable(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_").upper()


def _value_after(named: re.Match[str]) -> re.Match[str] | None:
    """Match the value that follows a name. In 'NAME=two words', it ends at the quote that opened before the name."""
    text, before = named.string, named.string[named.start() - 1 : named.start()]
    enclosed = before in _TO_QUOTE and named[0] == f"{named['name']}="
    return (_TO_QUOTE[before].match(text, named.end()) if enclosed else None) or _VALUE.match(text, named.end())


def redact(text: str, hide: Hide = _hidden) -> str:
    """Return `text` with its secrets replaced. `hide` returns the replacement, given a variable name for the secret."""
    pieces, copied, at = [], 0, 0
    while named := _NAMED.search(text, at):
        name, at = named["name"] or named["option"], named.end()
        if _NAME.search(name) and (value := _value_after(named)):
            start, at = value.span(value.lastindex or 0)
            if is_secret(name, text[start:at]) and not _REFERENCE.fullmatch(text, start, at):
                pieces += [text[copied:start], hide(_as_variable(name))]
                copied = at
    text = _IN_URL.sub(lambda _match: hide("URL_CREDENTIALS"), "".join([*pieces, text[copied:]]))
    return _TOKEN_FORMAT.sub(lambda _match: hide("SECRET"), text)


def redact_value(name: str, value: str, hide: Hide = _hidden) -> str:
    """Return a variable's value with its secrets replaced.

    The whole value is replaced if the name marks it as secret.
    """
    whole = is_secret(name, value) or (name and _TOKEN_FORMAT.fullmatch(value))
    return hide(_as_variable(name)) if whole else redact(value, hide)


def _redact_argument(argument: str, hide: Hide) -> str:
    if setting := re.fullmatch(r"((?:--env=)?\+*([\w.-]+)=)(.*)", argument, re.DOTALL):
        return setting[1] + redact_value(setting[2], setting[3], hide)
    return redact(argument, hide)


def redact_argv(argv: Sequence[str], hide: Hide = _hidden) -> tuple[str, ...]:
    """Return a command line with its secrets replaced, including those that follow an option such as --token."""
    return tuple(
        redact_value(before, argument, hide)
        if re.fullmatch(r"--?[\w.-]+", before) and is_secret(before, argument) and not argument.startswith("--")
        else _redact_argument(argument, hide)
        for before, argument in zip(("", *argv), argv)
    )
