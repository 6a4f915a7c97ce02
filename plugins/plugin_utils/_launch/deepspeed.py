"""DeepSpeed's launcher, which starts the ranks on every host of a hostfile."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...module_utils._model.launch import Launching, Reached, TextFile
from .._diagnose.command import Command
from .._diagnose.finding import Finding, Step, listing, unique
from . import deepspeed_access, deepspeed_edits, deepspeed_files
from .launcher import LAUNCHER_CONFIG, NUMBER, PORT, RANK_LAYOUT, RELAUNCH, Endpoint, Launcher
from .libraries import gloo_trouble
from .options import Grammar
from .process import Process
from .words import as_path, is_known, known

_VALUED = """hostfile include exclude num-nodes num-gpus num-accelerators master-port master-addr node-rank launcher
    launcher-args enable-each-rank-log autotuning bind-core-list ssh-port venv-script log-level min-elastic-nodes
    max-elastic-nodes"""
_FLAGS = """module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid bind-cores-to-rank quiet
    elastic-training"""
_SELECTION = r"([\w.-]+(:\d{1,6}(,\d{1,6})*)?(@|$))*"
_NOT_FORWARDED = re.compile(r"(GLOO|TORCH|CUDA|FI)_\w+|LD_LIBRARY_PATH")
INFERRED = "Without --master_addr, DeepSpeed takes the first word that `ssh {} hostname -I` prints."
_NOTHING = Launching("", "", "", None, {}, TextFile(""), (), None)


def _selection(text: str) -> dict[str, list[str]]:
    return {
        host: slots.split(",") if slots else []
        for host, _colon, slots in (item.partition(":") for item in text.split("@"))
        if host
    }


class DeepSpeed(Launcher):
    NAME = "DeepSpeed"
    GRAMMAR = Grammar(
        tuple(_VALUED.split()),
        tuple(_FLAGS.split()),
        {"-H": "hostfile", "-i": "include", "-e": "exclude", "-q": "quiet", "--num_accelerators": "num-gpus"},
    )
    JUDGED = {
        **dict.fromkeys(("num-nodes", "num-gpus", "node-rank"), NUMBER),
        **dict.fromkeys(("master-port", "ssh-port"), PORT),
        **dict.fromkeys(("include", "exclude"), _SELECTION),
        **dict.fromkeys(("hostfile", "master-addr", "launcher", "DS_ENV_FILE"), ".*"),
    }

    @classmethod
    def refuse_unreadable(cls, process: Process) -> None:
        super().refuse_unreadable(process)
        known("The folder that DeepSpeed starts in", as_path(process.folder))

    @classmethod
    def starts_its_peers(cls, process: Process) -> bool:
        return "no-ssh" not in cls.settings(process)

    @cached_property
    def given(self) -> dict[str, str]:
        return self.settings(self.processes[0])

    @property
    def at(self) -> str:
        return self.processes[0].host

    @property
    def launching(self) -> Launching:
        return self.scene.answers(self.at).launching or _NOTHING

    @property
    def reached(self) -> dict[str, Reached]:
        return self.scene.answers(self.at).reached or {}

    def files_wanted(self) -> dict[str, Any]:
        process = self.processes[0]
        return {
            "folder": as_path(process.folder),
            "program": as_path(process.argv[0]),
            "hostfile": as_path(self.given.get("hostfile", "/job/hostfile")),
            "environment_file": self.given.get("DS_ENV_FILE"),
        }

    def logins_wanted(self) -> dict[str, Any] | None:
        hosts = list(self.slots) if self.by_ssh else list(self.slots)[:1] if "master-addr" not in self.given else []
        paths = [self.launching.folder, *filter(None, [self.launching.python])] if self.by_ssh else []
        return {"hosts": hosts, "port": self.given.get("ssh-port"), "paths": paths} if hosts else None

    @cached_property
    def _hostfile(self) -> deepspeed_files.Hostfile:
        return deepspeed_files.read_hostfile(self.launching.hostfile)

    @cached_property
    def slots(self) -> dict[str, int | None]:
        """The hostfile's entries that the options leave."""
        include, exclude = (_selection(self.given.get(name, "")) for name in ("include", "exclude"))
        nodes, gpus = (int(self.given.get(name, -1)) for name in ("num-nodes", "num-gpus"))

        def needed(host: str, count: int | None) -> int | None:
            """Up to the last slot that is used. One that the hostfile lacks is a fault of its own."""
            used = {int(slot) for slot in include.get(host, [])} or set(range(count or 0))
            used -= set(map(int, exclude.get(host, [])))
            return min(max(used) + 1, count or 1) if used else count

        chosen = {
            host: gpus if gpus > 0 else needed(host, count)
            for host, count in self._hostfile.slots.items()
            if (host in include or not include) and exclude.get(host) != []
        }
        return dict(list(chosen.items())[: nodes if nodes > 0 else None])

    @property
    def by_ssh(self) -> bool:
        several = len(self.slots) > 1 or "force-multi" in self.given
        return several and "no-ssh" not in self.given and self.given.get("launcher", "").lower() != "slurm"

    @cached_property
    def node_of(self) -> dict[str, str]:
        """The node behind each entry of the hostfile, where that is one of this run."""
        names: dict[str, list[str]] = {}
        for name, node in self.scene.nodes.items():
            for alias in unique(
                (node.job.names.hostname, node.job.names.fqdn, *(item.ip for item in node.job.network.addresses))
            ):
                names.setdefault(alias, []).append(name)
        found = {}
        for entry in self._hostfile.slots:
            host, reached = entry.rpartition("@")[2], self.reached.get(entry, Reached())
            choices = (names.get(reached.hostname), [host] if host in self.scene.nodes else None, names.get(host))
            found[entry] = next((nodes[0] for nodes in choices if nodes and len(nodes) == 1), "")
        return {entry: node for entry, node in found.items() if node}

    @cached_property
    def _from_files(self) -> dict[str, str]:
        return {
            name: value
            for file in self.launching.environment_files
            for name, value in deepspeed_files.variables_of(file).items()
        }

    @cached_property
    def _left_behind(self) -> dict[str, str]:
        """What the command sets for the ranks, and they do not get."""
        own = self.processes[0].environment if self.by_ssh else {}
        return {
            name: value
            for name, value in own.items()
            if _NOT_FORWARDED.fullmatch(name) and name not in self._from_files and name != "CUDA_VISIBLE_DEVICES"
        }

    def _environment(self, entry: str) -> dict[str, str]:
        """A command sent by ssh reads no /etc/profile.d."""
        reached, own = self.reached.get(entry), self.launching.environment | self.processes[0].environment
        shell = (
            reached.environment
            if reached and not reached.error
            else self.scene.nodes[self.node_of[entry]].job.environment
        )
        return (
            shell
            | {name: value for name, value in own.items() if name.startswith("NCCL") and is_known(value)}
            | self._from_files
        )

    @cached_property
    def members(self) -> dict[Process, dict[str, str]]:
        if "no-ssh" in self.given:
            return {process: self.scene.environment(process) for process in self.processes}
        first, meant = self.processes[0], {name: value for name, value in self._left_behind.items() if is_known(value)}
        on_nodes = {
            entry: replace(first, host=self.node_of[entry], environment=first.environment | self._from_files)
            for entry in self.slots
            if entry in self.node_of
        }
        if not self.by_ssh:
            return {process: self.scene.environment(process) for process in on_nodes.values()}
        return {process: self._environment(entry) | meant for entry, process in on_nodes.items()}

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        first = next(iter(self.slots), "")
        inferred = self.reached.get(first, Reached())
        if first not in self.node_of or not ("master-addr" in self.given or inferred.hostname):
            return {}
        given = {process: self.settings(process) for process in self.members}
        return {
            process: Endpoint(own.get("master-addr") or inferred.first_word, int(own.get("master-port", 29500)))
            for process, own in given.items()
        }

    @property
    def store_host(self) -> str:
        return self.node_of[next(iter(self.slots))]

    @property
    def endpoint_source(self) -> tuple[str, ...]:
        return () if "master-addr" in self.given else (INFERRED.format(next(iter(self.slots))),)

    def set_endpoint(self, endpoint: Endpoint) -> None:
        for process in self.processes:
            self.set_option(process, "master-addr", endpoint.address)
            if endpoint.port != int(self.settings(process).get("master-port", 29500)):
                self.set_option(process, "master-port", endpoint.port)

    def own_step(self, text: str, command: Command) -> Step:
        return Step(text, command, self.at, user=self.launching.user)

    def _forward(self, name: str, value: str | None) -> Iterator[Step]:
        """The last file that is read wins."""
        files = [file.path for file in self.launching.environment_files if name in deepspeed_files.variables_of(file)]
        last = os.path.join(self.launching.folder, self.given.get("DS_ENV_FILE", ".deepspeed_env"))
        for path in files if value is None else [last]:
            text = f"Have every rank get {name}." if value is not None else f"Take {name} out."
            yield self.own_step(text, deepspeed_edits.set_in_environment(path, name, value))

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        if not self.by_ssh:
            own = {
                process: value
                for process in self.processes
                for member, value in values.items()
                if member.host == process.host or not self.processes[1:]
            }
            return super().set_for_ranks(name, own)
        wanted = unique(values.values())
        if wanted[1:] and name.startswith("GLOO"):
            each = listing([f"{value} on {process.host}" for process, value in values.items()])
            text = f"DeepSpeed sends all nodes one value, so export {name} first in each node's own ~/.bashrc: {each}."
            return (Step(text), *self._forward(name, None))
        if name in self.processes[0].environment:
            self.set_variable(self.processes[0], name, None)
        value = wanted[0] if not wanted[1:] else "=" + ",".join(str(item).lstrip("=") for item in wanted)
        return (*self._forward(name, value), RELAUNCH)

    def wrong_spelling(self, process: Process, spelling: str) -> str | None:
        return "its options have underscores" if "-" in spelling[2:] else None

    def config(self, summary: str, *fix: Step, evidence: tuple[str, ...] = (), severity: str = "error") -> Finding:
        return Finding(LAUNCHER_CONFIG, (self.at,), summary, fix, evidence, severity)

    def _gpus_of(self, entry: str) -> int:
        return self.scene.gpus(self.node_of[entry], {}) if entry in self.node_of else 0

    @cached_property
    def rewritten_hostfile(self) -> tuple[Step, ...]:
        """With every fault mended, and under a new name."""
        slots = self._hostfile.slots or dict.fromkeys(self.scene.nodes)
        right = {}
        for entry, count in slots.items():
            gpus = self._gpus_of(entry) if self._hostfile.slots else self.scene.gpus(entry, {})
            right[deepspeed_access.working_name(self, entry)] = min(count or gpus or 1, gpus or count or 1)
        path = (
            f"{self.launching.hostfile.path}.fixed"
            if not self.launching.hostfile.error
            else f"{self.launching.folder}/hostfile.fixed"
        )
        for process in self.processes:
            self.set_option(process, "hostfile", path)
        command = deepspeed_edits.write_hostfile(path, right)
        text = "Write a hostfile that works."
        return (*(Step(text, command, process.host, user=self.launching.user) for process in self.processes), RELAUNCH)

    def _hosts(self) -> Iterator[Finding]:
        file = self.launching.hostfile
        if file.error and "hostfile" not in self.given and int(self.given.get("num-nodes", 1)) <= 1:
            self.gaps.append("with no hostfile DeepSpeed runs on one machine, so there is no network to check")
            return
        if file.error and os.path.basename(file.path) in self.processes[0].origin.written:
            self.gaps.append(f"the script writes {file.path}, which is not there yet")
            return
        if file.error:
            summary = f"The hostfile {file.path} cannot be read: {file.error}."
            yield self.config(
                summary,
                *self.rewritten_hostfile,
                evidence=("Without one, DeepSpeed only warns, and runs on this machine alone.",),
            )
            return
        yield from (self.config(fault, *self.rewritten_hostfile) for fault in self._hostfile.faults)
        for name in ("include", "exclude"):
            selection, slots = _selection(self.given.get(name, "")), self._hostfile.slots
            strangers = [host for host in selection if host not in slots]
            strangers += [
                f"slot {slot} of {host}"
                for host, own in selection.items()
                for slot in own
                if int(slot) >= (slots.get(host) or math.inf)
            ]
            counted = name in self.given and self.given.keys() & {"num-nodes", "num-gpus"}
            if strangers or counted:
                why = (
                    f"names {listing(strangers)}, which the hostfile lacks"
                    if strangers
                    else "cannot go with --num_nodes or --num_gpus"
                )
                yield self.config(f"--{name} {why}.", Step(f"Correct --{name}, or take it out."))
        if unseen := [entry for entry in self.slots if entry not in self.node_of]:
            self.gaps.append(f"{listing(unseen)} of the hostfile cannot be found among this run's nodes")

    def _layout(self) -> Iterator[Finding]:
        for entry, count in self.slots.items():
            if count and 0 < (gpus := self._gpus_of(entry)) < count:
                if "num-gpus" in self.given:
                    self.set_option(self.processes[0], "num-gpus", min(filter(None, map(self._gpus_of, self.slots))))
                summary = f"DeepSpeed will use {count} slots on {entry}, which has {gpus} GPUs."
                yield Finding(
                    RANK_LAYOUT,
                    (self.node_of[entry],),
                    summary,
                    (RELAUNCH,) if "num-gpus" in self.given else self.rewritten_hostfile,
                )
        places = {self.node_of.get(entry): rank for rank, entry in enumerate(self.slots)}
        for process in self.processes if "no-ssh" in self.given else ():
            given = self.settings(process).get("node-rank", "not given")
            if process.host in places and given != str(places[process.host]):
                self.set_option(process, "node-rank", place := places[process.host])
                summary = f"On {process.host}, --node_rank is {given}, and must be its place in the hostfile, {place}."
                yield Finding(RANK_LAYOUT, (process.host,), summary, (RELAUNCH,))
        if idle := [host for host in places if host and host not in self.hosts]:
            step = Step("With --no_ssh, start it on every host of the hostfile.")
            yield Finding(
                RANK_LAYOUT,
                tuple(idle),
                f"Nothing is started on {listing(idle)}, and the others wait for that.",
                (step,),
            )

    def _variables(self) -> Iterator[Finding]:
        for file in self.launching.environment_files if self.by_ssh else ():
            step = self.own_step("Keep only the NAME=VALUE lines.", deepspeed_edits.clean_environment(file))
            yield from (self.config(fault, step, RELAUNCH) for fault in deepspeed_files.environment_faults(file))
        for name, value in self._left_behind.items():
            entries = {entry: self._environment(entry) for entry in self.slots if entry in self.node_of}
            if lacking := [entry for entry, variables in entries.items() if variables.get(name) != value]:
                views = (
                    (self.node_of[entry], self.scene.view(self.node_of[entry], entries[entry])) for entry in lacking
                )
                needed = name == "GLOO_SOCKET_IFNAME" and any(map(self.why_gloo, self.members))
                harm = next(filter(None, (gloo_trouble(self.scene, *item) for item in views)), None) if needed else None
                yield self.config(
                    f"DeepSpeed does not forward {name}, so the ranks on {listing(lacking)} will not have it.",
                    *self._forward(name, value),
                    RELAUNCH,
                    evidence=(f"Without it, {harm.what}.",) if harm else (),
                    severity="error" if harm else "warning",
                )

    def findings(self) -> Iterator[Finding]:
        yield from self.misspelt_options()
        yield from self._hosts()
        yield from self._layout()
        yield from self._variables()
        yield from deepspeed_access.rules(self)
