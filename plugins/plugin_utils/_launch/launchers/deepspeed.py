"""DeepSpeed's launcher, which starts the ranks on every host of a hostfile."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ....module_utils._model.launch import LauncherHost, SshResult, TextFile
from ..._common.command import Command
from ..._common.text import join_names, unique
from ..._findings.finding import Step
from ..process import Process
from ..words import as_path, is_known, known
from . import deepspeed_edits, deepspeed_files
from .launcher import MASTER_PORT, NUMBER, PORT, RELAUNCH, Endpoint, Launcher
from .options import Grammar

_VALUED = """hostfile include exclude num-nodes num-gpus num-accelerators master-port master-addr node-rank launcher
    launcher-args enable-each-rank-log autotuning bind-core-list ssh-port venv-script log-level min-elastic-nodes
    max-elastic-nodes"""
_FLAGS = """module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid bind-cores-to-rank quiet
    elastic-training"""
_SELECTION = r"([\w.-]+(:\d{1,6}(,\d{1,6})*)?(@|$))*"
_NOT_FORWARDED = re.compile(r"(GLOO|TORCH|CUDA|FI)_\w+|LD_LIBRARY_PATH")
INFERRED = "Without --master_addr, DeepSpeed takes the first word that `ssh {} hostname -I` prints."
_NOTHING = LauncherHost("", "", None, {}, TextFile(""), (), None, "")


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
        known("The directory that DeepSpeed starts in", as_path(process.directory))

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
    def launching(self) -> LauncherHost:
        return self.scene.answers(self.at).launching or _NOTHING

    @property
    def reached(self) -> dict[str, SshResult]:
        return self.scene.answers(self.at).reached or {}

    def files_wanted(self) -> dict[str, Any]:
        process = self.processes[0]
        return {
            "directory": as_path(process.directory),
            "program": as_path(process.argv[0]),
            "hostfile": as_path(self.given.get("hostfile", "/job/hostfile")),
            "environment_file": self.given.get("DS_ENV_FILE"),
        }

    def logins_wanted(self) -> dict[str, Any] | None:
        hosts = list(self.slots) if self.by_ssh else list(self.slots)[:1] if "master-addr" not in self.given else []
        paths = [self.launching.directory, *filter(None, [self.launching.python])] if self.by_ssh else []
        return {"hosts": hosts, "port": self.given.get("ssh-port"), "paths": paths} if hosts else None

    @cached_property
    def hostfile(self) -> deepspeed_files.Hostfile:
        return deepspeed_files.read_hostfile(self.launching.hostfile)

    def selection(self, option: str) -> dict[str, list[str]]:
        """The hosts that --include or --exclude names, each with its slots."""
        items = (item.partition(":") for item in self.given.get(option, "").split("@"))
        return {host: slots.split(",") if slots else [] for host, _colon, slots in items if host}

    @cached_property
    def slots(self) -> dict[str, int | None]:
        """The hostfile's entries that the options leave."""
        include, exclude = (self.selection(name) for name in ("include", "exclude"))
        nodes, gpus = (int(self.given.get(name, -1)) for name in ("num-nodes", "num-gpus"))

        def needed(host: str, count: int | None) -> int | None:
            """Up to the last slot that is used. One that the hostfile lacks is a fault of its own."""
            used = {int(slot) for slot in include.get(host, [])} or set(range(count or 0))
            used -= set(map(int, exclude.get(host, [])))
            return min(max(used) + 1, count or 1) if used else count

        chosen = {
            host: gpus if gpus > 0 else needed(host, count)
            for host, count in self.hostfile.slots.items()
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
        for entry in self.hostfile.slots:
            host, reached = entry.rpartition("@")[2], self.reached.get(entry, SshResult())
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
    def left_behind(self) -> dict[str, str]:
        """What the command sets for the ranks, and they do not get."""
        own = self.processes[0].environment if self.by_ssh else {}
        return {
            name: value
            for name, value in own.items()
            if _NOT_FORWARDED.fullmatch(name) and name not in self._from_files and name != "CUDA_VISIBLE_DEVICES"
        }

    def environment_on(self, entry: str) -> dict[str, str]:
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
        first, meant = self.processes[0], {name: value for name, value in self.left_behind.items() if is_known(value)}
        on_nodes = {
            entry: replace(first, host=self.node_of[entry], environment=first.environment | self._from_files)
            for entry in self.slots
            if entry in self.node_of
        }
        if not self.by_ssh:
            return {process: self.scene.environment(process) for process in on_nodes.values()}
        return {process: self.environment_on(entry) | meant for entry, process in on_nodes.items()}

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        first = next(iter(self.slots), "")
        inferred = self.reached.get(first, SshResult())
        if first not in self.node_of or not ("master-addr" in self.given or inferred.hostname):
            return {}
        given = {process: self.settings(process) for process in self.members}
        return {
            process: Endpoint(own.get("master-addr") or inferred.first_word, int(own.get("master-port", MASTER_PORT)))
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
            if endpoint.port != int(self.settings(process).get("master-port", MASTER_PORT)):
                self.set_option(process, "master-port", endpoint.port)

    def own_step(self, text: str, command: Command) -> Step:
        return Step(text, command, self.at, user=self.launching.user)

    def forward(self, name: str, value: str | None) -> Iterator[Step]:
        """The last file that is read wins."""
        files = [file.path for file in self.launching.environment_files if name in deepspeed_files.variables_of(file)]
        last = os.path.join(self.launching.directory, self.given.get("DS_ENV_FILE", ".deepspeed_env"))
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
            each = join_names([f"{value} on {process.host}" for process, value in values.items()])
            text = f"DeepSpeed sends all nodes one value, so export {name} first in each node's own ~/.bashrc: {each}."
            return (Step(text), *self.forward(name, None))
        if name in self.processes[0].environment:
            self.set_variable(self.processes[0], name, None)
        value = wanted[0] if not wanted[1:] else "=" + ",".join(str(item).lstrip("=") for item in wanted)
        return (*self.forward(name, value), RELAUNCH)

    def wrong_spelling(self, process: Process, spelling: str) -> str | None:
        return "its options have underscores" if "-" in spelling[2:] else None

    def gpus_of(self, entry: str) -> int:
        return self.scene.gpus(self.node_of[entry], {}) if entry in self.node_of else 0

    def working_name(self, entry: str) -> str:
        """The entry, or its node's address if ssh cannot resolve it."""
        reached, node = self.reached.get(entry), self.scene.nodes.get(self.node_of.get(entry, ""))
        unresolved = reached and "Could not resolve" in (reached.error or "")
        return node.management.ip if unresolved and node and node.management else entry

    @cached_property
    def rewritten_hostfile(self) -> tuple[Step, ...]:
        """With every fault mended, and under a new name."""
        slots = self.hostfile.slots or dict.fromkeys(self.scene.nodes)
        right = {}
        for entry, count in slots.items():
            gpus = self.gpus_of(entry) if self.hostfile.slots else self.scene.gpus(entry, {})
            right[self.working_name(entry)] = min(count or gpus or 1, gpus or count or 1)
        path = (
            f"{self.launching.hostfile.path}.fixed"
            if not self.launching.hostfile.error
            else f"{self.launching.directory}/hostfile.fixed"
        )
        for process in self.processes:
            self.set_option(process, "hostfile", path)
        command = deepspeed_edits.write_hostfile(path, right)
        text = "Write a hostfile that works."
        return (*(Step(text, command, process.host, user=self.launching.user) for process in self.processes), RELAUNCH)
