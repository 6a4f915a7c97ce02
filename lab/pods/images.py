"""The pods' images, which are made from Debian's files since nothing can be pulled."""

from __future__ import annotations

import hashlib
import json
import tempfile
from pathlib import Path

from lab import debs, host

IMAGE = "localhost/trainer:1"
IMAGE_WITHOUT_PYTHON = "localhost/busybox:1"

_RDMA = ("ibverbs-providers", "ibverbs-utils", "perftest", "python3-pyverbs", "rdmacm-utils")

# Each script fills the current directory. $1 holds the unpacked packages.
_BASE = """
mkdir -p usr/bin usr/sbin usr/lib usr/lib64 etc root home dev proc sys var run
mkdir -m 1777 tmp var/tmp
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
printf 'root:x:0:0::/root:/bin/sh\\nnobody:x:65534:65534::/:/bin/false\\n' > etc/passwd
printf 'root:x:0:\\nnogroup:x:65534:\\n' > etc/group
cp "$1/bin/busybox" usr/bin
"""
_BUSYBOX = "for name in $(usr/bin/busybox --list); do [ -e usr/bin/$name ] || ln -s busybox usr/bin/$name; done"
_TRAINER = r"""
copy() { tar --create "$@" | tar --extract --keep-directory-symlink; }
copy -C "$1" etc/libibverbs.d usr/lib/python3/dist-packages/pyverbs \
    $(cd "$1"; echo usr/bin/{ibv_dev*,ib_*_{bw,lat},rping} usr/lib/*/{libibverbs,lib{ibverbs,rdmacm,mlx?,efa,mana}.so*})
copy -C / --exclude={test,'config-*',lib2to3,distutils,ensurepip,'pydoc*',unittest,'_test*',sitecustomize.py} \
    $(cd /; echo usr/lib/python3.*[0-9] usr/bin/python3{,.*[0-9]})
copy -C / --dereference etc/os-release usr/sbin/ldconfig \
    $(cd /; echo usr/lib/*-gnu/lib{stdc++.so.6,gcc_s.so.1,pthread.so.0,rt.so.1,dl.so.2}) \
    usr/bin/{sh,bash,cat,cut,df,env,find,getent,grep,id,ls,sed,seq,sleep,stat,timeout}
for name in chmod cp date echo false head hostname kill ln mkdir mv nc ps rm tail tar tee touch tr true uname wc; do
    ln -s busybox usr/bin/$name
done
ln -s python3 usr/bin/python
echo 'hosts: files dns' > etc/nsswitch.conf

export LD_LIBRARY_PATH=$(echo "$1"/usr/lib/*-linux-gnu)
needed=$(ldd usr/bin/* $(find usr/lib -name '*.so*') 2> /dev/null || true)
for library in $(grep -oP '/\S+(?= \(0x)' <<< "$needed" | sort -u); do
    [ -e "./${library#"$1"}" ] || cp --dereference "$library" "./${library#"$1"}"
done
ldconfig -r .
"""
_CONTENTS = {IMAGE: _TRAINER, IMAGE_WITHOUT_PYTHON: _BUSYBOX}
_CONFIG = {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"], "Cmd": ["sleep", "2147483647"]}


def _write_image(directory: Path, name: str, packages: Path) -> dict[str, object]:
    """Write an image's one layer and its configuration, and return its entry for the archive's manifest."""
    stem = Path(name).name.partition(":")[0]
    layer, config = directory / f"{stem}.tar", directory / f"{stem}.json"
    with tempfile.TemporaryDirectory() as root:
        script = f"umask 022; chmod 755 .{_BASE}{_CONTENTS[name]}"
        host.run("env", "--chdir", root, "bash", "-eo", "pipefail", "-c", script, "image", packages)
        host.run("tar", "--create", "--file", layer, "--directory", root, ".")
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.read_bytes()).hexdigest()}"]}
    config.write_text(json.dumps({"architecture": "amd64", "os": "linux", "config": _CONFIG, "rootfs": layers}))
    return {"Config": config.name, "RepoTags": [name], "Layers": [layer.name]}


def archive() -> Path:
    """Return a file with both images, in the format of `docker save`. libnccl is too large for it, and is mounted."""

    def build(directory: Path) -> None:
        host.progress("Building the pods' images (once)")
        with tempfile.TemporaryDirectory() as packages, tempfile.TemporaryDirectory() as parts:
            libraries = ("libibverbs1", "librdmacm1")
            debs.unpack(Path(packages), *debs.with_missing_dependencies("busybox-static", *libraries, *_RDMA))
            manifest = [_write_image(Path(parts), name, Path(packages)) for name in _CONTENTS]
            Path(parts, "manifest.json").write_text(json.dumps(manifest))
            host.run("tar", "--create", "--file", directory / "images.tar", "--directory", parts, ".")

    return host.cached("pod-images", repr((_RDMA, _BASE, _CONTENTS, _CONFIG)), build) / "images.tar"
