"""Find a container's mounts and their volumes, and where its /dev/shm comes from."""

from __future__ import annotations

from .objects import Object, field_of, items_of

SHM = "/dev/shm"


def mount_at(container: Object, path: str) -> Object:
    """Return the container's mount at a path, which is empty if it has none."""
    return next((it for it in items_of(container, "volumeMounts") if it["mountPath"].rstrip("/") == path), {})


def volume_of(spec: Object, mount: Object) -> Object:
    """Return the volume that a mount names, which is empty if the pod lacks it."""
    return next((item for item in items_of(spec, "volumes") if item["name"] == mount.get("name")), {})


def has_node_shm(spec: Object, container: Object) -> bool:
    """Return whether the container's /dev/shm is the node's own, mounted for writing.

    A mount of the node's /dev does not give it, since the runtime mounts the pod's own /dev/shm over that.
    """
    if mount := mount_at(container, SHM):
        source = field_of(volume_of(spec, mount), "hostPath.path", str).rstrip("/")
        return source == SHM and not mount.get("readOnly")
    return bool(field_of(spec, "hostIPC", bool))
