"""Change the data of a YAML or JSON text, and keep the rest of the text as it is.

Each step edits the first place that differs from the wanted data, and parses the text again. An alias comes after its
anchor, so it stays if both need the same change, and is otherwise written out.
"""

from __future__ import annotations

import contextlib
import copy
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from .._common.errors import SettingsError
from .documents import load_documents

_MAX_EDITS = 300
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)([A-Za-z_/$][\w./-]*|\d+[KMGT]i)", re.ASCII)
_REST_OF_LINE = re.compile(r"[^\r\n]*(\r\n|\r|\n|\Z)")
_ANCHOR = re.compile(r"&[\w-]+")


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """Give an alias a node of its own, with its own position."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            node = copy.copy(node)
            node.start_mark, node.end_mark, node.is_alias = event.start_mark, event.end_mark, True
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Read a date, and a time such as 12:30, as text, as Kubernetes does."""
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return self.DEFAULT_SCALAR_TAG if tag.endswith((":timestamp", ":value")) or ":" in (value or "") else tag


class _Edit(NamedTuple):
    start: int
    end: int
    text: str = ""


def _readable(text: str) -> str:
    """Return a text with the same positions, without what PyYAML refuses: JSON's tabs, and undecodable bytes."""
    text = re.sub("[\ud800-\udfff]", "\ufffd", text)
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text.lstrip("\ufeff"))
        return text.replace("\t", " ")
    return text


def read_documents(source: str, text: str) -> list[Any]:
    return load_documents(source, _readable(text).lstrip("\ufeff"), _Loader)


def _same(old: Any, new: Any) -> bool:
    """Compare as `==` does, except that 1 is not true."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_same(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    return repr(old) == repr(new)


def _is_collection(value: Any) -> bool:
    return isinstance(value, (dict, list)) and bool(value)


def _inline(value: Any) -> str:
    """Return a value on one line. Text is quoted wherever any YAML reader may take it for something else."""
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value, ensure_ascii=False)


def block_lines(value: Any, indent_lists: bool = False) -> Iterator[str]:
    """Yield the lines of a value in YAML's block style."""
    if not _is_collection(value):
        yield _inline(value)
    elif isinstance(value, list):
        for item in value:
            yield from (("  " if at else "- ") + line for at, line in enumerate(block_lines(item, indent_lists)))
    else:
        for key, item in value.items():
            yield f"{_inline(key)}:" + ("" if _is_collection(item) else f" {_inline(item)}")
            indent = "  " if indent_lists or isinstance(item, dict) else ""
            yield from (indent + line for line in (block_lines(item, indent_lists) if _is_collection(item) else ()))


def _entries(node: Any) -> list[tuple[Any, Any]]:
    """Return the first and the last node of each entry of a collection that is written at this place."""
    if isinstance(node, yaml.ScalarNode) or hasattr(node, "is_alias"):
        return []
    return [entry if isinstance(entry, tuple) else (entry, entry) for entry in node.value]


def _end(node: Any) -> int:
    """Return where the node's content ends. The end mark of a block is after the comments that follow it."""
    return _end(entries[-1][1]) if (entries := _entries(node)) and not node.flow_style else int(node.end_mark.index)


def _identity(item: Any) -> Any:
    return item.get("mountPath", item.get("name")) if isinstance(item, dict) else None


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[Any] = list(yaml.scan(_readable(text)))
        self._newline = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
        self._indent_lists = any(isinstance(token, yaml.BlockSequenceStartToken) for token in self._tokens)

    def _token_before(self, index: int, *ids: str) -> Any:
        return [token for token in self._tokens if token.id in ids and token.end_mark.index <= index][-1]

    def _start(self, parent: Any, first: Any) -> Any:
        """Return the mark at which an entry starts, with its dash."""
        has_dash = isinstance(parent, yaml.SequenceNode) and not parent.flow_style
        return self._token_before(first.start_mark.index, "-").start_mark if has_dash else first.start_mark

    def _margin(self, mark: Any) -> str:
        """Return what is before the mark on its line."""
        return self._text[mark.index - mark.column : mark.index]

    def _next_line(self, index: int) -> int:
        rest = _REST_OF_LINE.match(self._text, index)
        return rest.end() if rest and self._text[index - 1] not in "\r\n" else index

    def _block(self, value: Any, column: int) -> str:
        return self._newline.join(" " * column + line for line in block_lines(value, self._indent_lists))

    def _append(self, node: Any, entry: Any) -> _Edit:
        """Add the only entry of the mapping or list `entry`."""
        first, last = _entries(node)[-1]
        start = self._start(node, first)
        if not node.flow_style:
            at, text = self._next_line(_end(last)), self._block(entry, start.column)
            return _Edit(at, at, text + self._newline if self._text[at - 1] in "\r\n" else self._newline + text)
        if (margin := self._margin(start)).strip():
            return _Edit(_end(last), _end(last), f", {json.dumps(entry, ensure_ascii=False)[1:-1]}")
        outer = self._margin(node.start_mark)
        step = margin[len(outer) - len(outer.lstrip()) :] or "  "
        lines = json.dumps(entry, ensure_ascii=False, indent=step).split("\n")[1:-1]
        return _Edit(_end(last), _end(last), "," + "".join(self._newline + margin + at[len(step) :] for at in lines))

    def _remove(self, node: Any, index: int) -> _Edit:
        first, last = _entries(node)[index]
        start, end, is_last = self._start(node, first), _end(last), index == len(node.value) - 1
        if node.flow_style:
            after = next(token for token in self._tokens if token.start_mark.index >= end and token.id in ",]}")
            if after.id != ",":
                return _Edit(self._token_before(start.index, ",").start_mark.index if index else start.index, end)
            end = after.end_mark.index
        elif not self._margin(start).strip():
            return _Edit(start.index - start.column, self._next_line(end))
        elif is_last:
            return _Edit(start.index, end)
        # The next entry moves up to this one's place.
        return _Edit(start.index, len(self._text) - len(self._text[end:].lstrip()))

    def _in_literal(self, start: int, old: Any, new: Any) -> _Edit | None:
        """Change the first line that differs in a `|` block, so that a script keeps its form."""
        if not (self._text.startswith("|", start) and isinstance(new, str) and old.count("\n") == new.count("\n")):
            return None
        lines = _REST_OF_LINE.finditer(self._text, self._next_line(start + 1))
        for line, before, after in zip(lines, old.split("\n"), new.split("\n"), strict=False):
            if before != after:
                end = line.start(1)
                has_same_indent = before.removesuffix(before.lstrip()) == after.removesuffix(after.lstrip())
                is_simple = before.strip() and after.strip() and has_same_indent and after.isprintable()
                return (
                    _Edit(end - len(before), end, after) if is_simple and self._text.endswith(before, 0, end) else None
                )
        return None

    def _replace(self, parent: Any, index: int, old: Any, new: Any) -> _Edit:
        first, node = _entries(parent)[index]
        start, end = node.start_mark.index, _end(node)
        anchor = f" {found[0]}" if (found := _ANCHOR.match(self._text, start, end)) else ""
        if parent.flow_style:
            return _Edit(start, end, f"{anchor} {json.dumps(new, ensure_ascii=False)}".lstrip())
        if self._text[start : start + 1] in ("|", ">") and old == f"{new}\n":
            # The text had ended without a newline, which has since become part of its last value.
            return _Edit(start + 1, start + 1, "-")
        if edit := self._in_literal(start, old, new):
            return edit
        column, is_item = self._start(parent, first).column + 2, first is node
        if not _is_collection(new):
            text = f" {_inline(new)}"
        elif is_item and not anchor:
            text = f" {self._block(new, column).lstrip()}"
        else:
            is_level = isinstance(new, list) and not (self._indent_lists or is_item)
            text = self._newline + self._block(new, column - 2 if is_level else column)
        start = self._token_before(start, "-", ":").end_mark.index
        return _Edit(start, start + len(self._text[start:end].rstrip()), anchor + text)

    def _in_entry(self, parent: Any, index: int, old: Any, new: Any) -> _Edit:
        node = _entries(parent)[index][1]
        is_kept = _entries(node) and type(old) is type(new)
        return self.first_edit(node, old, new) if is_kept else self._replace(parent, index, old, new)

    def _in_list(self, node: Any, old: list[Any], new: list[Any]) -> _Edit:
        for index, item in enumerate(old):
            if index < len(new) and _same(item, new[index]):
                continue
            is_gone = _identity(item) not in map(_identity, new[index:])
            if is_gone or _same(old[index + 1 :], new[index:]):
                return self._remove(node, index)
            return self._in_entry(node, index, item, new[index])
        return self._append(node, [new[len(old)]])

    def _in_mapping(self, node: Any, old: dict[Any, Any], new: dict[Any, Any]) -> _Edit:
        own = {key.value: index for index, (key, _value) in enumerate(node.value)}
        for key, index in own.items():
            if key in old and key not in new:
                return self._remove(node, index)
            if key in old and not _same(old[key], new[key]):
                return self._in_entry(node, index, old[key], new[key])
        # A key that comes from a merge key goes only with the merge key, so the other keys are written out first.
        loses_inherited = bool(old.keys() - new.keys())
        for key, value in new.items():
            if key not in own and (loses_inherited or key not in old or not _same(old[key], value)):
                return self._append(node, {key: value})
        return self._remove(node, own["<<"])

    def first_edit(self, node: Any, old: Any, new: Any) -> _Edit:
        return self._in_list(node, old, new) if isinstance(old, list) else self._in_mapping(node, old, new)


def edit_documents(source: str, text: str, wanted: list[Any]) -> str:
    """Return the text, edited so that it reads as exactly these documents. Raise SettingsError if that fails."""
    reason = ""
    try:
        for _ in range(_MAX_EDITS):
            found = read_documents("The result", text)
            if _same(found, wanted):
                return text
            documents = zip(yaml.compose_all(_readable(text), _Loader), found, wanted, strict=True)
            edit = _Text(text).first_edit(*next(item for item in documents if not _same(*item[1:])))
            text = text[: edit.start] + edit.text + text[edit.end :]
    except SettingsError as error:
        reason = f" {error}"
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        pass
    raise SettingsError(f"{source} is written in a way that Railyard cannot edit, so apply the patch by hand.{reason}")
