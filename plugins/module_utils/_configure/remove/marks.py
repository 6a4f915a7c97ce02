"""The files and directories that are wholly Railyard's."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
from functools import partial
from typing import Iterable

from .. import allreduce_runtime
from ..change import Change, ProvisionError
from ..managed_files import Edit, text_of

# A copy under another ending, which nothing reads, is someone else's.
_PLACES = (
    "/etc/apt/sources.list.d/railyard*.list",
    "/etc/cdi/railyard.yaml",
    "/etc/cloud/cloud.cfg.d/*railyard.cfg",
    "/etc/containers/containers.conf.d/*railyard.conf",
    "/etc/modules-load.d/railyard.conf",
    "/etc/netplan/*railyard*.yaml",
    "/etc/opensm/railyard/*/*.conf",
    "/etc/profile.d/railyard.sh",
    "/etc/railyard/*.conf",
    "/etc/railyard/job.env",
    "/etc/security/limits.d/*railyard.conf",
    "/etc/sysctl.d/*railyard*.conf",
    "/etc/systemd/*/*.d/*railyard*.conf",
    "/etc/systemd/network/*railyard*.netdev",
    "/etc/systemd/network/*railyard*.network",
    "/etc/systemd/system.conf.d/*railyard*.conf",
    "/etc/systemd/system/railyard*.service",
    "/etc/udev/rules.d/*railyard*.rules",
    "/etc/yum.repos.d/railyard*.repo",
    allreduce_runtime.MARK,
)
_MADE_FOR_THEM = r".*/railyard(/.*)?|/etc/systemd/.*\.d|/etc/cdi|/etc/containers/containers\.conf\.d"


def marked(role: str) -> list[Edit]:
    """The removal of each file whose first line says that it is this role's."""
    edits = []
    for path in sorted(filter(os.path.isfile, (path for place in _PLACES for path in glob.glob(place)))):
        text = text_of(path)
        if mark := re.match(rf"# railyard {role}, format (\d+)\.", text or ""):
            if mark[1] != "1":
                raise ProvisionError(f"{path} is from a later release of Railyard. Remove it with that one.")
            edits.append(Edit(path, text, None))
    return edits


def trees(*patterns: str) -> list[Change]:
    def remove(path: str) -> None:
        if os.path.islink(path):
            os.unlink(path)
        else:
            shutil.rmtree(path)
        prune([path])

    paths = sorted(path for pattern in patterns for path in glob.glob(pattern))
    return [Change(f"remove {path}", partial(remove, path)) for path in paths]


def prune(removed: Iterable[str]) -> None:
    """Take away the directories that are empty without those paths, unless they are the system's."""
    for path in removed:
        with contextlib.suppress(OSError):
            while re.fullmatch(_MADE_FOR_THEM, path := os.path.dirname(path)):
                os.rmdir(path)
