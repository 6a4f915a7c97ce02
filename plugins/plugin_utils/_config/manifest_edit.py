"""Apply a patch to the training templates of a job's manifest, in its file."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...module_utils._common.redaction import redact, redact_argv, redact_value
from .._common.errors import RailyardError, SettingsError
from .manifest import Location, Object, PodTemplate, parse_manifest
from .strategic_merge import MERGE_KEYS, merge
from .template_patch import patch_for, trainer_patch
from .values import read_input_file
from .yaml_edit import edit_documents, read_documents

_MAX_BYTES = 4 << 20
# These keep the byte order mark in the text.
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def parse_patch(value: Any) -> Object:
    """Return the patch, which may be given as JSON or YAML."""
    documents = read_documents("The patch", value) if isinstance(value, str) else [value]
    try:
        (patch,) = json.loads(json.dumps(documents))
        is_valid = patch and patch.keys() <= {"metadata", "spec"} and all(part.keys() for part in patch.values())
    except (ValueError, TypeError, AttributeError, RecursionError):
        is_valid = False
    if not is_valid or "template" in patch.get("spec", ()):
        raise SettingsError('The patch must be that of a pod template, such as {"spec": {"hostNetwork": true}}.')
    return dict(patch)


def _patched(value: Any, location: Location, patch: Object) -> Any:
    """Return a copy of the value with the patch applied at the location, and not at any alias of it."""
    if not location:
        return merge(value, patch)
    result = value.copy()
    result[location[0]] = _patched(value[location[0]], location[1:], patch)
    return result


def _fields(value: Any, path: str = "", name: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield each field's path and value, and the name of the item that it is in."""
    key = MERGE_KEYS.get(path.rpartition(".")[2])
    if isinstance(value, dict) and value:
        for field, item in value.items():
            yield from _fields(item, f"{path}.{field}".lstrip("."), name if field == "value" else field)
    elif isinstance(value, list) and key and all(isinstance(item, dict) and key in item for item in value):
        for item in value:
            rest = {field: part for field, part in item.items() if field != key}
            yield from _fields(rest, f"{path}[{item[key]}]", str(item[key]))
    elif value is not None and (value != {} or path != "metadata"):
        yield path, value, name


def _printable(value: Any, name: str) -> str:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return json.dumps(redact_argv(value), ensure_ascii=False)
    if isinstance(value, str):
        return json.dumps(redact_value(name, value), ensure_ascii=False)
    # A toleration's `key` is no secret.
    return json.dumps(value) if name == "tolerations" else redact(json.dumps(value))


def _fields_of(template: PodTemplate, patch: Object) -> list[tuple[str, Any, str]]:
    return list(_fields(merge({"metadata": template.metadata, "spec": template.spec}, patch)))


def _patch_documents(path: Path, documents: list[Any], patch: Object) -> tuple[list[Any], str]:
    """Return the patched documents, and the fields that differ. A diff of lines could show a neighbouring secret."""
    manifest, lines = parse_manifest(str(path), documents, path), []
    if manifest.lacks_runtime:
        raise SettingsError(f"The TrainJob's pod template is in its runtime, which {path} lacks. Patch that instead.")
    patches = [(template, patch_for(patch, template, manifest)) for template in manifest.training_templates]
    for template, own in patches:
        documents = _patched(documents, template.location, own)
        if trainer := trainer_patch(own, template, manifest):
            documents = _patched(documents, (*manifest.job_location, "spec", "trainer"), trainer)
    results = {item.location: item for item in parse_manifest("The patched manifest", documents, path).templates}
    for template, own in patches:
        if not (result := results.get(template.location)):
            raise SettingsError("The patch would leave a pod without containers.")
        old, new, wanted = _fields_of(template, {}), _fields_of(result, {}), _fields_of(template, own)
        if overridden := [item[0] for item in (*new, *wanted) if (item in new) != (item in wanted)]:
            raise SettingsError(f"The {manifest.kind} overrides {overridden[0]} of its template, so change it there.")
        changes = [("-", item) for item in old if item not in new] + [("+", item) for item in new if item not in old]
        lines += [f"@@ {path}: {manifest.kind} {template.role}".rstrip()] if changes else []
        for sign, (field, value, name) in changes:
            # A script may have a secret that no rule recognises, such as that of `wandb login KEY`.
            is_script = isinstance(value, list) and name in ("command", "args") and " " in "".join(map(str, value))
            lines.append(f"{sign} {field}: {'(not shown)' if is_script and sign == '-' else _printable(value, name)}")
    return documents, "".join(f"{line}\n" for line in lines)


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    """Make patches that run at once take turns, where the file system can."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _replace_file(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        old = path.stat()
        # Only root may give a file away, but a member may give it to the group.
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(PermissionError):
                os.chown(temporary, *owner)
        shutil.copystat(path, temporary)
        os.utime(temporary)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def patch_manifest(path: Path, patch: Object, check: bool = False) -> str | None:
    """Patch the file, unless `check` is set. Return what differs, or None if the file has the patch already."""
    target = Path(os.path.realpath(path))
    with _locked(target.parent):
        content = read_input_file(path, _MAX_BYTES)
        encoding = _UTF16.get(content[:2], "utf-8")
        try:
            text = content.decode(encoding, "surrogateescape")
        except UnicodeError:
            raise SettingsError(f"{path} starts as UTF-16 and does not go on so.") from None
        documents, diff = _patch_documents(path, read_documents(str(path), text), patch)
        if (edited := edit_documents(str(path), text, documents)) == text:
            return None
        if not (os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)):
            raise RailyardError(f"Cannot write {path}: it or its directory is read-only. Nothing was changed.")
        try:
            if not check:
                _replace_file(target, edited.encode(encoding, "surrogateescape"))
        except OSError as error:
            raise RailyardError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from None
        return diff
