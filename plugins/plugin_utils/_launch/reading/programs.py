"""What the small programs that scripts compute with would print, for their common options."""

from __future__ import annotations

import ast
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

_MAX_ITEMS = 100_000

_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: abs(left) // abs(right) * (-1 if left * right < 0 else 1),
    ast.Mod: lambda left, right: abs(left) % abs(right) * (-1 if left < 0 else 1),
    ast.Pow: lambda left, right: left ** range(64).index(right),
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: all,
    ast.Or: any,
}


def _number(node: ast.AST) -> int:
    match node:
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            value = _OPERATORS[type(sign)](_number(left), _number(right))
        case ast.UnaryOp(sign, operand):
            value = _OPERATORS[type(sign)](_number(operand))
        case ast.BoolOp(sign, values):
            value = _OPERATORS[type(sign)](map(_number, values))
        case ast.Constant(int(value)):
            pass
        case _:
            raise ValueError
    if abs(value) >= 1 << 63:
        raise ValueError
    return int(value)


def _calculate(expression: str) -> list[str]:
    text = re.sub(r"10#0*(?=\d)", "", expression).replace("&&", " and ").replace("||", " or ")
    return [str(_number(ast.parse(" ".join(text.split()), mode="eval").body))]


def _fields(items: Sequence[str], ranges: str) -> list[str]:
    spans = (item.split("-") for item in ranges.split(","))
    return [item for span in spans for item in items[int(span[0] or 1) - 1 : int(span[-1] or len(items))]]


def _awk(lines: list[str], separator: str | None, only: str | None, field: str, suffix: str | None) -> list[str]:
    rows = ([line, *line.split(separator)] for line in (_fields(lines, only) if only else lines))
    return ["".join([*(row[-1:] if field == "NF" else row[int(field) :][:1]), suffix or ""]) for row in rows]


def _seq(separator: str | None, numbers: str) -> list[str]:
    *start, last = map(int, numbers.split())
    items = range(start[0] if start else 1, last + 1, start[1] if start[1:] else 1)
    if len(items) > _MAX_ITEMS or items.step < 0:
        raise ValueError
    return [(separator or "\n").join(map(str, items))] if items else []


# A pattern for the command, with a tab after each word, and a function of the input lines and the pattern's groups.
_FILTERS: Mapping[str, Callable[..., Sequence[str]]] = {
    r"head\t-(?:n\t?)?(\d+)\t": lambda lines, count: lines[: int(count)],
    r"tail\t-(?:n\t?)?([1-9]\d*)\t": lambda lines, count: lines[-int(count) :],
    r"tail\t-n\t?\+([1-9]\d*)\t": lambda lines, first: lines[int(first) - 1 :],
    r"sed\t-n\t(\d+)p\t": _fields,
    r"wc\t-l\t|sed\t-n\t\$=\t|grep\t-c\t\^\t": lambda lines: [str(len(lines))],
    r"awk\t-F\t?(,)\t\{ *print NF *\}\t": lambda lines, separator: [str(len(line.split(separator))) for line in lines],
    r"wc\t-w\t": lambda lines: [str(len(" ".join(lines).split()))],
    r"cut\t(?=.*?-d\t?(.)\t)(?=.*?-f\t?([\d,-]+)\t)(?:-[df]\t?[^\t]+\t){2}": lambda lines, separator, ranges: [
        separator.join(_fields(line.split(separator), ranges)) if separator in line else line for line in lines
    ],
    r"cut\t-c\t?([\d,-]+)\t": lambda lines, ranges: ["".join(_fields(line, ranges)) for line in lines],
    r'awk\t(?:-F\t?([^\t ])\t)?(?:NR *== *(\d+) *)?\{ *print *\$(\d+|NF)(?: *"([\w =:]*)")?;? *\}\t': _awk,
    r"sort\t": sorted,
    r"cat\t": list,
    r"sed\ts/\^/([\w ]*)/\t": lambda lines, prefix: [prefix + line for line in lines],
    r"sed\ts/\$/([\w =:]*)/\t": lambda lines, suffix: [line + suffix for line in lines],
    r"grep\t-c\t\^?GPU\t": lambda lines: [str(sum(line.startswith("GPU") for line in lines))],
    r"sort\t-u\t": lambda lines: sorted(set(lines)),
    r"uniq\t": lambda lines: [line for line, _same in groupby(lines)],
    r"xargs\t": lambda lines: [" ".join(" ".join(lines).split())],
    r"paste\t-s(?:\t-)?d\t?(.)\t(?:-\t)?": lambda lines, separator: [separator.join(lines)],
    r"bc\t": lambda lines: _calculate(" ".join(lines)),
}
_SOURCES: Mapping[str, Callable[..., Sequence[str]]] = {
    r"let\t(.*)": _calculate,
    r"expr\t(.*)": lambda text: _calculate(re.sub(r"\b0+(?=\d)", "", text)),
    r"seq\t(?:-s\t?(.)\t)?((?:-?\d+\t){1,3})": _seq,
    r"dirname\t(?:--\t)?([^\t]+)\t": lambda path: [os.path.dirname(path.rstrip("/")) or "."],
    r"basename\t([^\t]+)\t": lambda path: [os.path.basename(path.rstrip("/"))],
    r"(?:realpath|readlink\t-[fem])\t(/[^\t]*)\t": lambda path: [os.path.normpath(path)],
}


def _output(argv: Sequence[str], text: str | None) -> str | None:
    command = "".join(f"{word}\t" for word in argv)
    for pattern, function in {**_SOURCES, **(_FILTERS if text is not None else {})}.items():
        if found := re.fullmatch(pattern, command, re.DOTALL):
            lines = [(text or "").splitlines()] if pattern in _FILTERS else []
            return "".join(f"{line}\n" for line in function(*lines, *found.groups()))
    if text is None:
        return None
    if found := re.fullmatch(r"tail\t-c\t?([1-9]\d*)\t", command):
        return text[-int(found[1]) :]
    if found := re.fullmatch(r"tr\t(?:-d\t(\\n|.)|(\\n|.)\t(\\n|.))\t", command):
        return text.replace((found[1] or found[2]).replace("\\n", "\n"), (found[3] or "").replace("\\n", "\n"))
    return None


def output(argv: Sequence[str], text: str | None) -> str | None:
    """Return what the command prints for this input, or None if the command or its options are not modelled."""
    try:
        return _output(argv, text)
    except (ArithmeticError, LookupError, MemoryError, RecursionError, SyntaxError, ValueError):
        return None
