"""Apply a patch to the training templates of a job's manifest, in its file."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...module_utils._common.redaction import redact, redact_argv, redact_value
from .._common.errors import RailyardError, SettingsError
from .manifest import Location, Manifest, Object, PodTemplate, parse_manifest
from .multus import NETWORKS_ANNOTATION, network_names, with_networks
from .objects import field_of, items_of
from .strategic_merge import MERGE_KEYS, merge, patch_items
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


def _only_adding(patch: Object, original: Object, path: str) -> Object:
    """Return the patch with its list at a dotted path extended to keep the original's items."""
    key, _dot, rest = path.partition(".")
    if not (value := patch.get(key)):
        return patch
    if rest and isinstance(value, dict):
        return {**patch, key: _only_adding(value, field_of(original, key, dict), rest)}
    if not rest and isinstance(value, list):
        kept = field_of(original, key, list)
        return {**patch, key: [*kept, *(item for item in value if item not in kept)]}
    return patch


def _metadata_patch(metadata: Object, template: PodTemplate) -> Object:
    """Return the patch of the metadata, with the secondary networks that the template has kept."""
    own = field_of(template.metadata, "annotations", dict).get(NETWORKS_ANNOTATION)
    if not (own and (wanted := field_of(metadata, "annotations", dict).get(NETWORKS_ANNOTATION))):
        return metadata
    lacking = Counter(network_names(str(wanted))) - Counter(network_names(str(own)))
    networks = with_networks(str(own), lacking.elements()) if lacking else own
    return metadata | {"annotations": {**metadata["annotations"], NETWORKS_ANNOTATION: networks}}


def _container_patches(spec: Object, template: PodTemplate, manifest: Manifest) -> Iterator[Object]:
    """Yield the patches of the template's containers. The name of any main container stands for its own."""
    templates = manifest.training_templates
    for container in patch_items(spec["containers"], "containers"):
        name = container["name"]
        if not any(name == item["name"] for other in templates for item in other.spec["containers"]):
            raise SettingsError(f"The patch is for the container {name}, which the job in {manifest.path} lacks.")
        name = template.container["name"] if any(name == other.container["name"] for other in templates) else name
        if original := next((item for item in template.spec["containers"] if item["name"] == name), None):
            variables = patch_items(container.get("env") or [], "env")
            env = [{"valueFrom": None, **item} if "value" in item else item for item in variables]
            fields = _only_adding(container, original, "securityContext.capabilities.add")
            yield {**fields, "name": name, **({"env": env} if env else {})}


def _patch_for(patch: Object, template: PodTemplate, manifest: Manifest) -> Object:
    """Adapt the patch to a template that it may not have been made for, or that another patch has changed since.

    No toleration, capability or secondary network is lost, and a variable or a volume has only one source.
    """
    spec = dict(_only_adding(patch.get("spec", {}), template.spec, "tolerations"))
    if "containers" in spec:
        spec["containers"] = list(_container_patches(spec, template, manifest))
    if spec.get("volumes"):
        volumes = patch_items(spec["volumes"], "volumes")
        spec["volumes"] = [{"$retainKeys": list(item), **item} if len(item) > 1 else item for item in volumes]
    metadata = {"metadata": _metadata_patch(patch["metadata"], template)} if "metadata" in patch else {}
    return {**metadata, "spec": spec}


def _trainer_patch(patch: Object, template: PodTemplate, manifest: Manifest) -> Object:
    """Return the part of a template's patch that a TrainJob's `spec.trainer` would otherwise override."""
    trainer = field_of(manifest.job, "spec.trainer", dict) if manifest.kind == "TrainJob" else {}
    own: Object = next(
        (it for it in patch["spec"].get("containers", ()) if it["name"] == template.container["name"]), {}
    )
    names = {item["name"] for item in items_of(trainer, "env", "name")}
    parts = {
        **{key: own.get(key) for key in ("image", "command", "args")},
        "env": [item for item in own.get("env", ()) if item["name"] in names],
        "resourcesPerNode": own.get("resources"),
    }
    return {key: value for key, value in parts.items() if value and key in trainer}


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
    patches = [(template, _patch_for(patch, template, manifest)) for template in manifest.training_templates]
    for template, own in patches:
        documents = _patched(documents, template.location, own)
        if trainer := _trainer_patch(own, template, manifest):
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
