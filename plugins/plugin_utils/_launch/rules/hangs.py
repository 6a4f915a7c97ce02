"""What only a running job shows: ranks that are absent, doubled or stopped, and who dials whom."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ....module_utils._model.launch import RunningProcess
from ..._common.command import command
from ..._common.text import join_names, unique
from ..._findings.finding import Fault, Finding, Step
from ..._validation.diagnose.resources import NOFILE_LOW
from ..cluster_view import leads_nowhere
from ..launchers.launcher import RELAUNCH, Endpoint, Launcher, Roster
from .faults import RANK_LAYOUT
from .master import MASTER_ADDRESS, PORT_IN_USE, shut_out

RANK_STOPPED = Fault(
    "rank-stopped",
    check="launch",
    meaning="A rank of a running job is stopped, by Ctrl-Z, a signal or a debugger, and the others wait for it.",
    fix="Let it go on with `kill -CONT`.",
    jobs_see="Watchdog caught collective operation timeout",
    scope="job",
)

_STARTING_S = 60


def _family(job: Launcher) -> Iterator[tuple[str, RunningProcess, Endpoint | None]]:
    """The job's processes and the workers under them, each with the store that it looks for."""
    for process in job.processes:
        for item in job.scene.running(process.host).values():
            if item.pid == process.pid:
                yield process.host, item, job.endpoints.get(process)
            elif item.parent == process.pid and item.environment.get("MASTER_PORT", "").isdigit():
                yield (
                    process.host,
                    item,
                    Endpoint(item.environment.get("MASTER_ADDR", ""), int(item.environment["MASTER_PORT"])),
                )


def _listener(job: Launcher, host: str, endpoint: Endpoint) -> str | None:
    """The node that listens at the place which this node dials."""
    scene = job.scene
    for address in scene.resolve(host, endpoint.address).addresses:
        own = leads_nowhere(address) or host in scene.owners(address)
        for owner in [host] if own else scene.owners(address):
            if scene.listens(owner, address, endpoint.port):
                return owner
    return None


def _state(item: RunningProcess, endpoint: Endpoint) -> str:
    states = {socket.state for socket in item.sockets if endpoint.port in (socket.remote_port, socket.local_port)}
    return next((state for state in ("dialling", "connected", "listening") if state in states), "unconnected")


def ranks_data(job: Launcher) -> Iterator[dict[str, Any]]:
    for host, item, store in _family(job):
        dials = {store: _state(item, store)} if store else {}
        dials |= {
            Endpoint(socket.remote, socket.remote_port): "dialling"
            for socket in item.sockets
            if socket.state == "dialling"
        }
        rank = item.environment.get("RANK", "")
        yield {
            "node": host,
            "pid": item.pid,
            "rank": int(rank) if rank.isdigit() else None,
            "dials": [
                {"address": end.address, "port": end.port, "state": state, "listener": _listener(job, host, end)}
                for end, state in dials.items()
            ],
        }


def _numbers(noun: str, numbers: list[int]) -> str:
    listed = join_names(list(map(str, numbers)), most=12)
    return f"{noun}s {listed} are" if numbers[1:] else f"{noun} {listed} is"


def _roll_call(job: Launcher, roster: Roster) -> Iterator[Finding]:
    counts = Counter(number for numbers in roster.places.values() for number in numbers)
    absent = [number for number in range(min(roster.size, 1 << 20)) if number not in counts]
    doubled = sorted(number for number, count in counts.items() if count > 1)
    if not job.miscounted:
        if absent and doubled:
            twice, never = (_numbers(roster.noun, numbers) for numbers in (doubled, absent))
            summary = f"Of {roster.size}, {twice} doubled, and {never} absent."
            yield Finding(RANK_LAYOUT, (), summary, (RELAUNCH,))
        return
    running = {process: job.scene.running(process.host)[process.pid or 0] for process in roster.places}
    if counts.total() < roster.size:
        idle = tuple(host for host in job.scene.nodes if host not in job.hosts)
        fewest = min(Counter(process.host for process in job.processes).items(), key=lambda item: item[1])[0]
        which = "" if roster.noun == "node" else f": {_numbers(roster.noun, absent)} absent"
        evidence = [f"None of its processes runs on {join_names(idle)}."] if idle else []
        if (age_s := min(item.age_s for item in running.values())) < _STARTING_S:
            evidence.append(f"The last of the others started only {age_s:.0f} s ago, so it may still be starting.")
        step = Step(
            "What is absent has died or was never started; explain.yml reads its log. Or the job's size is too large."
        )
        summary = f"The job waits for {roster.size} {roster.noun}s, and has {counts.total()}{which}."
        yield Finding(
            RANK_LAYOUT,
            idle or (fewest,),
            summary,
            (step,),
            tuple(evidence),
            affected=tuple(host for host in job.hosts if idle or host != fewest),
        )
        return
    newest = {roster.places[process]: process for process in sorted(running, key=lambda item: -running[item].age_s)}
    stale = [process for process in running if process not in newest.values()]
    for process in stale:
        item = running[process]
        step = Step(
            "End the older one, if it is left from an earlier run. Then start the job again.",
            command("kill", item.pid),
            process.host,
            user=item.user,
        )
        which = _numbers(roster.noun, list(roster.places[process])).capitalize()
        summary = f"{which} doubled: process {item.pid} on {process.host} is the older, at {item.age_s:.0f} s."
        yield Finding(RANK_LAYOUT, (process.host,), summary, (step,))
    if not stale:
        summary = f"The job has room for {roster.size} {roster.noun}s, and {counts.total()} run."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (Step("End it, and start it with the size that it has."),))


def _processes(job: Launcher) -> Iterator[Finding]:
    for host, item, _store in _family(job):
        who = f"On {host}, process {item.pid}" + (
            f" (rank {item.environment['RANK']})" if "RANK" in item.environment else ""
        )
        if item.stopped:
            step = Step("Let it go on.", command("kill", "-CONT", item.pid), host, user=item.user)
            yield Finding(RANK_STOPPED, (host,), f"{who} is stopped, by Ctrl-Z, a signal or a debugger.", (step,))
        soft, hard = item.open_files.soft, item.open_files.hard
        if soft and item.files_open >= soft - 4:
            step = (
                Step(
                    "Raise its limit, and use `ulimit -n` before the next start.",
                    command("prlimit", "--pid", item.pid, f"--nofile={hard or 'unlimited'}:"),
                    host,
                    user=item.user,
                )
                if soft != hard
                else Step(f"Raise the hard limit on {item.user}'s open files on {host}.", for_admin=True)
            )
            yield Finding(NOFILE_LOW, (host,), f"{who} has {item.files_open} files open, and may open {soft}.", (step,))


def _store(job: Launcher) -> Iterator[Finding]:
    """With the settings in order, what else can keep the members from the store."""
    host = job.store_host if job.endpoints and job.meets_over_tcp else None
    family = [(item, store) for name, item, store in _family(job) if name == host and store]
    if not (host and family) or any(_state(item, store) != "unconnected" for item, store in family):
        return
    store, age_s = family[0][1], min(item.age_s for item, _store in family)
    if _listener(job, host, Endpoint("127.0.0.1", store.port)):
        if spare := job.scene.opened(host).spare_port:
            job.set_endpoint(Endpoint(store.address, spare))
        yield Finding(
            PORT_IN_USE,
            (host,),
            f"On {host}, something that is not of this job listens on port {store.port}.",
            (RELAUNCH,),
        )
    elif age_s > _STARTING_S:
        who = f"process {family[0][0].pid} on {host}"
        summary = f"Nobody listens at {store}: after {age_s:.0f} s, {who} has not opened the store."
        yield Finding(
            MASTER_ADDRESS,
            (host,),
            summary,
            (Step("It is held up before init_process_group; `py-spy dump` shows where."),),
        )


def _unanswered(job: Launcher) -> Iterator[Finding]:
    for host, item, _store in _family(job):
        for socket in (socket for socket in item.sockets if socket.state == "dialling"):
            end = Endpoint(socket.remote, socket.remote_port)
            if peer := _listener(job, host, end):
                yield shut_out(peer, [host], f"at {end}, where it listens")


def rules(job: Launcher) -> Iterator[Finding]:
    yield from _roll_call(job, job.roster) if job.roster else ()
    yield from _processes(job)


def last_rules(job: Launcher) -> list[Finding]:
    """For a job in which nothing else is wrong."""
    return list(_store(job)) or list(_unanswered(job))


def gaps(job: Launcher) -> Iterator[str]:
    if waiting := unique(
        f"{rank['node']} (process {rank['pid']})"
        for rank in ranks_data(job)
        if any(dial["state"] in ("unconnected", "dialling") for dial in rank["dials"])
    ):
        yield f"{join_names(waiting)} had not connected; if the job has just started, look again"
