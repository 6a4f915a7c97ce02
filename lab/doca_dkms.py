"""Synthetic: runs on a node in place of DKMS, and installs an mlx5_core of the given version from outside the tree.

In a guest that is the kernel's own module, relabelled, which really loads. Elsewhere it is the label alone.
"""

from __future__ import annotations

import os
import re
import struct
import subprocess
import sys
from pathlib import Path

_SIGNATURE_END = b"~Module signature appended~\n"


def _relabelled(module: bytes, label: bytes) -> bytes:
    if module.endswith(_SIGNATURE_END):
        module = module[: -len(_SIGNATURE_END)]
        module = module[: -12 - int.from_bytes(module[-4:], "big")]
    module = re.sub(rb"description=Mellanox[^\0]*", lambda found: label.ljust(len(found[0]), b"\0"), module, count=1)
    return module.replace(b"intree=Y\0", bytes(9))


def _label_alone(label: bytes) -> bytes:
    """Return an ELF file with a .modinfo section and no code."""
    names, about = b"\0.shstrtab\0.modinfo\0", label + b"\0"
    start = 64 + 3 * 64
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHIQQQIHHHHHH", 1, 62, 1, 0, 0, 64, 0, 64, 0, 0, 64, 3, 1
    )
    sections = ((0, 0, 0, 0), (1, 3, start, len(names)), (11, 1, start + len(names), len(about)))
    table = (struct.pack("<IIQQQQIIQQ", name, kind, 0, 0, at, size, 0, 0, 1, 0) for name, kind, at, size in sections)
    return b"".join((header, *table, names, about))


def main() -> None:
    modules, label = Path("/lib/modules", os.uname().release), f"version={sys.argv[1]}".encode()
    if not (modules / "build").is_dir():
        return
    own = modules / "kernel/drivers/net/ethernet/mellanox/mlx5/core/mlx5_core.ko"
    built = modules / "updates/dkms/mlx5_core.ko"
    built.parent.mkdir(parents=True, exist_ok=True)
    built.write_bytes(_relabelled(own.read_bytes(), label) if own.exists() else _label_alone(label))
    subprocess.run(["depmod"], check=True)


if __name__ == "__main__":
    main()
