"""What removal does for each of provisioning's tags. All of it is worked out before anything changes."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Collection

from ..._common import hosts_file
from ..._common.batch import Batch
from ..._common.commands import entries, read
from ..._observe.work import command_lines, disruption_blocker
from .. import allreduce_runtime, job_env
from ..apply import as_changes, error_context
from ..boot_service import PROGRAMS
from ..change import Change, ChangeSet, Machine
from ..containers import runtimes
from ..fabric_hosts import restore_name
from ..managed_files import edits_for, text_of
from ..opensm import instances
from ..rdma_drivers.repository import FILES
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
        return disruption_blocker(self.consent, "remove_change_on", self.host, drops_links)

    def files(self, role: str) -> list[Change]:
        return as_changes(self.module, marked(role))


def _containers(request: Request) -> ChangeSet:
    return ChangeSet(as_changes(request.module, runtimes.docker_removal()) + request.files("containers"))


def _env(request: Request) -> ChangeSet:
    changes = job_env.remove_blocks(request.module) + request.files("job_env")
    if "containers" in request.parts:
        return ChangeSet(changes)
    # No container would start with a CDI device that mounts a missing file.
    edits = runtimes.profile_edits([], job_env.without_profile(job_env.NCCL_CONF) is not None)
    return ChangeSet(
        as_changes(request.module, [edit for edit in edits if changes and edit.old and edit.new]) + changes
    )


def _hosts(request: Request) -> ChangeSet:
    text = text_of(hosts_file.PATH)
    with error_context(f"Cannot edit {hosts_file.PATH}:"):
        edits = edits_for({hosts_file.PATH: text and hosts_file.restore(text)})
    return ChangeSet(restore_name(request.module) + request.files("fabric_hosts") + as_changes(request.module, edits))


def _uses_runtime(real_directory: str, process: str) -> bool:
    directories = (f"{real_directory}/", f"{allreduce_runtime.DIRECTORY}/", f"{allreduce_runtime.LINK}/")
    return directories[0] in read(f"{process}/maps") or read(f"{process}/cmdline").startswith(directories)


def _runtime(request: Request) -> ChangeSet:
    if not marked("allreduce_runtime"):
        return ChangeSet()
    processes, real_directory = glob.glob("/proc/[0-9]*"), os.path.realpath(allreduce_runtime.DIRECTORY)
    # One that is stuck in a driver gives no answer.
    answers = Batch(partial(_uses_runtime, real_directory), processes, threads=16).results(30)
    if user := next((process for process in processes if answers.get(process, True)), None):
        return ChangeSet(
            warnings=[f"Pending on {request.host}: {allreduce_runtime.LINK} stays while process {user[6:]} may use it."]
        )
    is_ours = os.path.islink(allreduce_runtime.LINK) and os.path.realpath(allreduce_runtime.LINK) == real_directory
    return ChangeSet((trees(allreduce_runtime.LINK) if is_ours else []) + trees(allreduce_runtime.DIRECTORY))


def _boot_service(request: Request, role: str) -> ChangeSet:
    unit = f"railyard-{role.replace('_', '-')}.service"
    enabled = os.path.exists(f"/etc/systemd/system/{unit}") and Machine().has_systemd
    # A reload here would have netplan write all its files again, and networkd then set up every interface.
    disabling = [Machine().call("systemctl", "disable", "--now", "--no-reload", unit)] if enabled else []
    return ChangeSet([*disabling, *request.files(role), *trees(f"{PROGRAMS}/{role}")])


def _links(request: Request) -> ChangeSet:
    return _boot_service(request, "roce_qos") + remove_links(request.module, request.host, request.why_wait)


def _subnet_manager(request: Request) -> ChangeSet:
    guids = sorted({*instances.enabled_guids(), *entries(instances.CONFIGURATION_DIRECTORY)})
    if set(guids) & set(instances.running_guids(command_lines())) and (why := request.why_wait(drops_links=False)):
        return ChangeSet(warnings=[f"Pending on {request.host}: OpenSM runs on, since its subnet may need it; {why}."])
    has_unit = guids and os.path.exists(instances.UNIT_FILE)
    changes = [Machine().call("systemctl", "disable", "--now", *map(instances.unit, guids))] if has_unit else []
    changes += request.files("opensm") + trees(f"{instances.STATE_DIRECTORY}0x*")
    return ChangeSet(changes + instances.unmask(request.module))


def _drivers(request: Request) -> ChangeSet:
    own = marked("rdma_drivers")
    sources = {path for place in _SOURCES for path in glob.glob(place)} - {edit.path for edit in own}
    staying = "".join(map(read, sources))
    keys = edits_for({files.keyring: None for files in FILES.values() if files.keyring not in staying}, shown=False)
    return _subnet_manager(request) + ChangeSet(as_changes(request.module, [*own, *keys]))


# In the reverse of provisioning's order.
_PARTS: dict[str, Callable[[Request], ChangeSet]] = {
    "containers": _containers,
    "env": _env,
    "memlock": lambda request: ChangeSet(request.files("memlock")),
    "hosts": _hosts,
    "runtime": _runtime,
    "gpu": lambda request: _boot_service(request, "gpudirect"),
    "links": _links,
    "drivers": _drivers,
}


def _tidied(work: ChangeSet) -> ChangeSet:
    """With the directories that it empties gone too, and systemd and udev told."""
    paths = [change.path for change in work.changes if change.path]
    after = [Change("", lambda: prune(paths))] if paths else []
    if any(path.startswith("/etc/systemd/system") for path in paths) and Machine().has_systemd:
        after.append(Machine().call("systemctl", "daemon-reload"))
    if any(path.startswith("/etc/udev/") for path in paths) and os.path.exists("/run/udev/control"):
        after.append(Machine().call("udevadm", "control", "--reload"))
    return work + ChangeSet(after)


def plan_removal(module: Any, host: str, parts: Collection[str], may_change: bool) -> ChangeSet:
    request = Request(module, host, parts, may_change)
    return _tidied(sum((plan(request) for name, plan in _PARTS.items() if name in request.parts), ChangeSet()))
