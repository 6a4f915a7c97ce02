"""DeepSpeed's hostfile, its slots and node ranks, and the variables that its ranks get."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

from ..._common.text import join_names
from ..._findings.finding import Finding, Severity, Step
from ..launchers import deepspeed_edits, deepspeed_files
from ..launchers.deepspeed import DeepSpeed
from ..launchers.launcher import RELAUNCH
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT
from .libraries import gloo_trouble


def misconfigured(
    job: DeepSpeed, summary: str, *fix: Step, evidence: tuple[str, ...] = (), severity: Severity = "error"
) -> Finding:
    return Finding(LAUNCHER_CONFIG, (job.at,), summary, fix, evidence, severity)


def _hosts(job: DeepSpeed) -> Iterator[Finding]:
    file = job.launching.hostfile
    if file.error and "hostfile" not in job.given and int(job.given.get("num-nodes", 1)) <= 1:
        job.gaps.append("with no hostfile DeepSpeed runs on one machine, so there is no network to check")
        return
    if file.error and os.path.basename(file.path) in job.processes[0].origin.written:
        job.gaps.append(f"the script writes {file.path}, which is not there yet")
        return
    if file.error:
        summary = f"The hostfile {file.path} cannot be read: {file.error}."
        yield misconfigured(
            job,
            summary,
            *job.rewritten_hostfile,
            evidence=("Without one, DeepSpeed only warns, and runs on this machine alone.",),
        )
        return
    yield from (misconfigured(job, fault, *job.rewritten_hostfile) for fault in job.hostfile.faults)
    yield from _selections(job)
    if unseen := [entry for entry in job.slots if entry not in job.node_of]:
        job.gaps.append(f"{join_names(unseen)} of the hostfile cannot be found among this run's nodes")


def _selections(job: DeepSpeed) -> Iterator[Finding]:
    for name in ("include", "exclude"):
        selection, slots = job.selection(name), job.hostfile.slots
        strangers = [host for host in selection if host not in slots]
        strangers += [
            f"slot {slot} of {host}"
            for host, own in selection.items()
            for slot in own
            if int(slot) >= (slots.get(host) or math.inf)
        ]
        counted = name in job.given and job.given.keys() & {"num-nodes", "num-gpus"}
        if strangers or counted:
            why = (
                f"names {join_names(strangers)}, which the hostfile lacks"
                if strangers
                else "cannot go with --num_nodes or --num_gpus"
            )
            yield misconfigured(job, f"--{name} {why}.", Step(f"Correct --{name}, or take it out."))


def _slots(job: DeepSpeed) -> Iterator[Finding]:
    for entry, count in job.slots.items():
        if count and 0 < (gpus := job.gpus_of(entry)) < count:
            if "num-gpus" in job.given:
                job.set_option(job.processes[0], "num-gpus", min(filter(None, map(job.gpus_of, job.slots))))
            summary = f"DeepSpeed will use {count} slots on {entry}, which has {gpus} GPUs."
            yield Finding(
                RANK_LAYOUT,
                (job.node_of[entry],),
                summary,
                (RELAUNCH,) if "num-gpus" in job.given else job.rewritten_hostfile,
            )


def _node_ranks(job: DeepSpeed) -> Iterator[Finding]:
    places = {job.node_of.get(entry): rank for rank, entry in enumerate(job.slots)}
    for process in job.processes if "no-ssh" in job.given else ():
        given = job.settings(process).get("node-rank", "not given")
        if process.host in places and given != str(places[process.host]):
            job.set_option(process, "node-rank", place := places[process.host])
            summary = f"On {process.host}, --node_rank is {given}, and must be its place in the hostfile, {place}."
            yield Finding(RANK_LAYOUT, (process.host,), summary, (RELAUNCH,))
    if idle := [host for host in places if host and host not in job.hosts]:
        step = Step("With --no_ssh, start it on every host of the hostfile.")
        yield Finding(
            RANK_LAYOUT,
            tuple(idle),
            f"Nothing is started on {join_names(idle)}, and the others wait for that.",
            (step,),
        )


def _variables(job: DeepSpeed) -> Iterator[Finding]:
    for file in job.launching.environment_files if job.by_ssh else ():
        step = job.own_step("Keep only the NAME=VALUE lines.", deepspeed_edits.clean_environment(file))
        yield from (misconfigured(job, fault, step, RELAUNCH) for fault in deepspeed_files.environment_faults(file))
    for name, value in job.left_behind.items():
        entries = {entry: job.environment_on(entry) for entry in job.slots if entry in job.node_of}
        if lacking := [entry for entry, variables in entries.items() if variables.get(name) != value]:
            views = ((job.node_of[entry], job.scene.view(job.node_of[entry], entries[entry])) for entry in lacking)
            needed = name == "GLOO_SOCKET_IFNAME" and any(map(job.why_gloo, job.members))
            harm = next(filter(None, (gloo_trouble(job.scene, *item) for item in views)), None) if needed else None
            yield misconfigured(
                job,
                f"DeepSpeed does not forward {name}, so the ranks on {join_names(lacking)} will not have it.",
                *job.forward(name, value),
                RELAUNCH,
                evidence=(f"Without it, {harm.what}.",) if harm else (),
                severity="error" if harm else "warning",
            )


def rules(job: DeepSpeed) -> Iterator[Finding]:
    yield from _hosts(job)
    yield from _slots(job)
    yield from _node_ranks(job)
    yield from _variables(job)
