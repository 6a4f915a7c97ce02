"""What removal does for each of provisioning's tags. All of it is worked out before anything changes."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Collection

from .. import _hosts_file, _opensm, _profile, _venv
from .._block import BlockError
from .._concurrent import Batch
from .._containers import runtimes
from .._drivers.repository import FILES
from .._files import edits_for, text_of
from .._host_name import restore_name
from .._observe.commands import entries, read
from .._observe.work import command_lines, why_undisturbed
from .._tune.boot import PROGRAMS
from .._tune.change import Change, Machine, TuneError, Work
from .._tune.result import as_changes
from .links import remove_links
from .marks import marked, prune, trees

_SOURCES = (
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/*.list",
    "/etc/apt/sources.list.d/*.sources",
    "/etc/yum.repos.d/*.repo",
)


@dataclass(frozen=True)
class Request:
    module: Any
    host: str
    parts: Collection[str]
    consent: bool

    def why_wait(self, drops_links: bool = True) -> str | None:
        return why_undisturbed(self.consent, "remove_change_on", self.host, drops_links)

    def files(self, role: str) -> list[Change]:
        return as_changes(self.module, marked(role))


def _containers(request: Request) -> Work:
    return Work(as_changes(request.module, runtimes.docker_removal()) + request.files("containers"))


def _env(request: Request) -> Work:
    changes = _profile.remove_blocks(request.module) + request.files("job_env")
    if "containers" in request.parts:
        return Work(changes)
    # No container would start with a CDI device that mounts a missing file.
    edits = runtimes.profile_edits([], _profile.without_profile(_profile.NCCL_CONF) is not None)
    return Work(as_changes(request.module, [edit for edit in edits if changes and edit.old and edit.new]) + changes)


def _hosts(request: Request) -> Work:
    try:
        text = text_of(_hosts_file.PATH)
        edits = edits_for({_hosts_file.PATH: text and _hosts_file.restore(text)})
    except BlockError as error:
        raise TuneError(f"Cannot edit {_hosts_file.PATH}: {error}") from None
    return Work(restore_name(request.module) + request.files("fabric_hosts") + as_changes(request.module, edits))


def _uses_runtime(real_folder: str, process: str) -> bool:
    folders = (f"{real_folder}/", f"{_venv.FOLDER}/", f"{_venv.LINK}/")
    return folders[0] in read(f"{process}/maps") or read(f"{process}/cmdline").startswith(folders)


def _runtime(request: Request) -> Work:
    if not marked("allreduce_runtime"):
        return Work()
    processes, real_folder = glob.glob("/proc/[0-9]*"), os.path.realpath(_venv.FOLDER)
    # One that is stuck in a driver gives no answer.
    answers = Batch(partial(_uses_runtime, real_folder), processes, threads=16).results(30)
    if user := next((process for process in processes if answers.get(process, True)), None):
        return Work(pending=[f"Pending on {request.host}: {_venv.LINK} stays while process {user[6:]} may use it."])
    is_ours = os.path.islink(_venv.LINK) and os.path.realpath(_venv.LINK) == real_folder
    return Work((trees(_venv.LINK) if is_ours else []) + trees(_venv.FOLDER))


def _boot_service(request: Request, role: str) -> Work:
    unit = f"railyard-{role.replace('_', '-')}.service"
    enabled = os.path.exists(f"/etc/systemd/system/{unit}") and os.path.isdir("/run/systemd/system")
    # A reload here would have netplan write all its files again, and networkd then set up every interface.
    disabling = [Machine().call("systemctl", "disable", "--now", "--no-reload", unit)] if enabled else []
    return Work([*disabling, *request.files(role), *trees(f"{PROGRAMS}/{role}")])


def _links(request: Request) -> Work:
    return _boot_service(request, "roce_qos") + remove_links(request.module, request.host, request.why_wait)


def _subnet_manager(request: Request) -> Work:
    guids = sorted({*_opensm.enabled_guids(), *entries(_opensm.CONFIGURATION_FOLDER)})
    if set(guids) & set(_opensm.running_guids(command_lines())) and (why := request.why_wait(drops_links=False)):
        return Work(pending=[f"Pending on {request.host}: OpenSM runs on, since its subnet may need it; {why}."])
    has_unit = guids and os.path.exists(_opensm.UNIT_FILE)
    changes = [Machine().call("systemctl", "disable", "--now", *map(_opensm.unit, guids))] if has_unit else []
    changes += request.files("opensm") + trees(f"{_opensm.STATE_FOLDER}0x*")
    return Work(changes + _opensm.unmask(request.module))


def _drivers(request: Request) -> Work:
    own = marked("rdma_drivers")
    sources = {path for place in _SOURCES for path in glob.glob(place)} - {edit.path for edit in own}
    staying = "".join(map(read, sources))
    keys = edits_for({files.keyring: None for files in FILES.values() if files.keyring not in staying}, shown=False)
    return _subnet_manager(request) + Work(as_changes(request.module, [*own, *keys]))


# In the reverse of provisioning's order.
_PARTS: dict[str, Callable[[Request], Work]] = {
    "containers": _containers,
    "env": _env,
    "memlock": lambda request: Work(request.files("memlock")),
    "hosts": _hosts,
    "runtime": _runtime,
    "gpu": lambda request: _boot_service(request, "gpudirect"),
    "links": _links,
    "drivers": _drivers,
}


def _tidied(work: Work) -> Work:
    """With the folders that it empties gone too, and systemd and udev told."""
    paths = [change.path for change in work.changes if change.path]
    after = [Change("", lambda: prune(paths))] if paths else []
    if any(path.startswith("/etc/systemd/system") for path in paths) and os.path.isdir("/run/systemd/system"):
        after.append(Machine().call("systemctl", "daemon-reload"))
    if any(path.startswith("/etc/udev/") for path in paths) and os.path.exists("/run/udev/control"):
        after.append(Machine().call("udevadm", "control", "--reload"))
    return work + Work(after)


def work_out(request: Request) -> Work:
    return _tidied(sum((plan(request) for name, plan in _PARTS.items() if name in request.parts), Work()))
