"""mpirun and mpiexec, which start the ranks on every host, over ssh or through Slurm."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from ....module_utils._model.launch import SshResult, TextFile
from ..._common.text import join_names, unique
from ..._findings.finding import Step
from .. import allocation
from ..process import UNCHECKED_NODE, UNKNOWN_PROGRAM, LauncherName, Process, identify_program
from ..words import as_path, is_known
from .files import path_of
from .launcher import RELAUNCH, Endpoint
from .mpirun_options import MpirunGrammar, read_hosts
from .program_ranks import ProgramRanks
from .torchrun import Torchrun
from .values import DIRECTORY, UnknownValueError, Values

INTERFACE_PARAMETERS = tuple(f"{part}_tcp_if_{kind}" for part in ("btl", "oob") for kind in ("include", "exclude"))
_GRAMMAR = MpirunGrammar()


class Mpirun(ProgramRanks):
    NAME: ClassVar[LauncherName] = "mpirun"
    GRAMMAR = _GRAMMAR
    CHECKED = {
        **ProgramRanks.CHECKED,
        **dict.fromkeys(("np", "npernode"), r"\d{1,9}"),
        **dict.fromkeys(("host", "hostfile", "map-by", *(f"mca {name}" for name in INTERFACE_PARAMETERS)), ".*"),
    }

    @classmethod
    def starts_remote_ranks(cls, _process: Process) -> bool:
        return True

    @classmethod
    def settings(cls, process: Process) -> dict[str, str]:
        """Return the options and variables, with each OMPI_MCA_ variable as the option that it stands for."""
        variables = process.environment.items()
        parameters = {f"mca {name[9:]}": value for name, value in variables if name.startswith("OMPI_MCA_")}
        return parameters | super().settings(process)

    @property
    def launch(self) -> Process:
        return self.processes[0]

    @property
    def launch_host(self) -> str:
        return self.launch.host

    @property
    def options(self) -> Values:
        return self.values[self.launch]

    @cached_property
    def command(self) -> tuple[str, ...]:
        """The command that each rank runs."""
        return self.launch.argv[_GRAMMAR.command_start(self.launch) :]

    @cached_property
    def is_hydra(self) -> bool | None:
        """Whether it is Hydra and not Open MPI, or None if that is unknown."""
        # A module or an environment may put another mpirun first on PATH.
        may_differ = any(argv[0] not in ("cd", "ulimit") for argv in self.launch.setup) or self.launch.wrapper
        return _GRAMMAR.is_hydra(self.launch, "" if may_differ else self.files(self.launch_host).mpirun or "")

    @cached_property
    def under_slurm(self) -> bool:
        """Whether it runs in an allocation, whose nodes are its hosts unless it is given others."""
        return bool(self.launch.origin.in_batch or self.cluster.observations.slurm_job)

    @property
    def uses_ssh(self) -> bool:
        by_ssh = self.options.get("mca plm") in ("rsh", "ssh") or self.options.get("launcher") == "ssh"
        by_others = self.options.keys() & {"mca plm", "launcher", "mca plm_rsh_agent", "mca orte_rsh_agent"}
        return by_ssh or not (self.under_slurm or by_others)

    def wanted_files(self) -> Iterator[tuple[Process, dict[str, Any]]]:
        source = self.wanted_source(self.command)
        yield self.launch, {"mpirun": path_of(self.launch, self.launch.argv[0]), **source}

    def file_arguments(self) -> dict[str, Any]:
        """Return the arguments of the request that reads the hostfile, and the login on the launch host."""
        hostfile = path_of(
            self.launch, os.devnull if self.written_hostfile else self.options.get("hostfile", os.devnull)
        )
        if hostfile is None:
            raise UnknownValueError(self.launch, DIRECTORY)
        directory = path_of(self.launch, self.launch.directory) or "."
        return {"directory": directory, "program": "mpirun", "hostfile": hostfile, "environment_file": None}

    def ssh_arguments(self) -> dict[str, Any] | None:
        """Return the arguments of the request that tests ssh, or None if mpirun will not use it as the test would."""
        words = self.options.get("mca plm_rsh_args", "").split()
        port = re.fullmatch(r"(?:-p ?(\d{1,5}))?", " ".join(words))
        hosts = [entry for entry in self.ranks_on if entry not in ("localhost", "127.0.0.1")]
        if not (self.uses_ssh and port and hosts and self.ranks_on.keys() - {hosts[0]}):
            return None
        return {"hosts": hosts, "port": port[1], "paths": []}

    @property
    def hostfile(self) -> TextFile:
        self.file_arguments()  # The file was not read if its path is unknown.
        facts = self.cluster.facts(self.launch_host).launcher_host
        if self.written_hostfile:
            return self.written_hostfile
        return facts.hostfile if facts else TextFile(as_path(self.options["hostfile"]), error="it was not read")

    @property
    def ssh_results(self) -> dict[str, SshResult]:
        return self.cluster.facts(self.launch_host).ssh_results or {}

    @cached_property
    def slots(self) -> dict[str, int | None]:
        """The hosts that mpirun may use, each with its slots if they are known. Empty if the hosts are unknown."""
        if "host" in self.options:
            alone = self.is_hydra is False and not self.under_slurm and "hostfile" not in self.options
            return read_hosts(self.options["host"].split(","), 1 if alone else None)
        if "hostfile" in self.options:
            listed = read_hosts(self.hostfile.lines, None)
            return {host: count for host, count in listed.items() if not UNCHECKED_NODE.fullmatch(host)}
        batch, nodes = self.launch.origin.batch_options, list(self.cluster.nodes)
        nodes = nodes[: self.slurm_nodes.most] if self.slurm_nodes else nodes
        slots, tasks = (allocation.count(batch, name) for name in ("ntasks-per-node", "ntasks"))
        if not slots and tasks and self.slurm_nodes and not tasks % self.slurm_nodes.most:
            slots = tasks // self.slurm_nodes.most
        # Some releases count each of a task's CPUs as a slot.
        return dict.fromkeys(nodes, None if "cpus-per-task" in batch else slots) if self.under_slurm else {}

    @property
    def host_count(self) -> int | None:
        """How many hosts mpirun will have, or None if only sbatch's command line can tell."""
        if self.written_hostfile and "host" not in self.options:
            return len(read_hosts(self.hostfile.lines, None))
        if self.options.keys() & {"host", "hostfile"} or not self.launch.origin.in_batch:
            return len(self.slots)
        return self.slurm_nodes.most if self.slurm_nodes else None

    @cached_property
    def per_node(self) -> int | None:
        """How many ranks the options put on each node, if they say."""
        mapping = re.match(r"ppr:(\d{1,6}):node", self.options.get("map-by", ""), re.IGNORECASE)
        count = mapping[1] if mapping else self.options.get("npernode", "pernode" in self.options)
        return int(count) or None

    @cached_property
    def ranks_on(self) -> dict[str, int | None]:
        """The hosts that get ranks, each with their number if it is known."""
        return self.known(self._place) or dict.fromkeys(self.slots)

    def _place(self) -> dict[str, int | None]:
        total, policy = int(self.options.get("np", 0)), self.options.get("map-by", "").lower()
        if self.options.keys() & {"rankfile", "npersocket", "ppr"} or ":" in self.command:
            return {}
        if not self.per_node and policy.startswith(("ppr", "seq", "dist", "rankfile")):
            return {}
        room = {entry: self.per_node or count for entry, count in self.slots.items()}
        if not total:
            return room if self.per_node or self.is_hydra is False else {}
        counts = [count for count in room.values() if count is not None]
        if not self.per_node and (policy.startswith("node") or "bynode" in self.options):
            even, extra = divmod(total, len(room) or 1)
            counts = [even + (index < extra) for index in range(len(room))]
        if self.host_count != len(room):
            return room if self.per_node else {}
        if len(counts) < len(room) or sum(counts) < total:
            return {}
        placed: dict[str, int | None] = {}
        for entry, count in zip(room, counts, strict=True):
            placed |= {entry: min(count, total)} if min(count, total) > 0 else {}
            total -= count
        return placed

    @cached_property
    def node_of(self) -> dict[str, str]:
        """The node for each of mpirun's hosts that matches a node of this run."""
        names = {name: name for name in self.cluster.nodes}
        for name, node in self.cluster.nodes.items():
            names = {node.job.names.hostname: name, node.job.names.fqdn: name} | names
        found = {}
        for entry in self.slots:
            host, owners = entry.rpartition("@")[2], self.cluster.owners(entry.rpartition("@")[2])
            by_address = owners[0] if len(owners) == 1 else None
            if match := names.get(self.ssh_results.get(entry, SshResult()).hostname) or names.get(host) or by_address:
                found[entry] = match
        return found

    def runs_on(self, entry: str) -> bool:
        """Return whether mpirun itself runs on this host, which it then needs no ssh to reach."""
        node = self.cluster.nodes.get(self.node_of.get(entry, ""))
        names = (self.node_of[entry], node.job.names.hostname) if node else (entry,)
        return self.launch_host in names or self.files(self.launch_host).hostname in names

    @cached_property
    def exported(self) -> dict[str, str]:
        """The variables that the options set or forward."""
        given = self.settings(self.launch)
        listed = re.split("[;,]", f"{given.get('mca mca_base_env_list', '')};{given.get('genvlist', '')}")
        items = [item.partition("=")[::2] for item in listed if item]
        items += [(name[2:], value) for name, value in given.items() if name.startswith("x ")]
        own = self.launch.environment
        found = {
            name: value
            for name, value in own.items()
            for key, _ in items
            if key.endswith("*") and name.startswith(key[:-1])
        }
        return found | {name: value or own.get(name, "") for name, value in items if not name.endswith("*")}

    @cached_property
    def forwards_everything(self) -> bool:
        """Whether the ranks get all of mpirun's variables, or may."""
        if self.is_hydra is not False:
            return not self.options.keys() & {"genvnone", "genvlist"}
        return not self.uses_ssh or "tune" in self.options or not all(map(is_known, self.exported))

    @cached_property
    def members(self) -> dict[Process, dict[str, str]]:
        """One process for each node with ranks, with the variables that its user intends it to have.

        If the hosts are unknown, all nodes of the run stand in for them.
        """
        entries = self.known(lambda: {self.node_of[item]: item for item in self.ranks_on if item in self.node_of})
        variables = self.launch.environment | {name: value for name, value in self.exported.items() if value}
        program = identify_program(self.command, {}) or UNKNOWN_PROGRAM
        setup = tuple(argv for argv in self.launch.setup if argv[0] != "ulimit" or self.under_slurm)
        setup += (("cd", self.options["wdir"]),) if "wdir" in self.options else ()
        rank = replace(self.launch, argv=self.command, environment=variables, program=program, setup=setup)
        processes = [replace(rank, host=node) for node in entries or self.cluster.nodes]
        return {process: self.cluster.environment(process) for process in processes}

    @cached_property
    def inner(self) -> Torchrun | None:
        """The torchrun that mpirun starts on each node, if it does."""
        if not self.members or next(iter(self.members)).program.launcher != Torchrun.NAME:
            return None
        inner = Torchrun(self.cluster, list(self.members))
        inner.gaps, inner.unknowns = self.gaps, self.unknowns
        return inner

    @cached_property
    def knows_hosts(self) -> bool:
        return bool(self.known(lambda: self.slots and self.ranks_on.keys() <= self.node_of.keys()))

    @property
    def endpoints(self) -> dict[Process, Endpoint]:
        if not self.knows_hosts:
            return {}
        return self.inner.endpoints if self.inner else self.given_endpoints

    @property
    def store_host(self) -> str:
        return self.inner.store_host if self.inner else self.hosts[0]

    def names_to_resolve(self, host: str) -> tuple[str, ...]:
        return self.inner.names_to_resolve(host) if self.inner else super().names_to_resolve(host)

    def set_endpoint(self, endpoint: Endpoint) -> None:
        if self.inner:
            self.inner.set_endpoint(endpoint)
        else:
            super().set_endpoint(endpoint)

    def take_inner_corrections(self) -> bool:
        """Put torchrun's corrected command into mpirun's, and return whether it is the same on all nodes."""
        commands = unique(process.argv for process in self.inner.corrected.values()) if self.inner else ()
        if len(commands) == 1:
            self.corrected[self.launch] = _GRAMMAR.with_command(self.corrected[self.launch], commands[0])
        return len(commands) == 1

    @property
    def relaunch(self) -> list[Step]:
        """The steps that apply the corrections. In a script, those of an inner torchrun are further edits."""
        inner = self.inner
        if not (inner and self.launch.origin.lines and any(old is not new for old, new in inner.corrected.items())):
            return super().relaunch
        own, new = self.launch, self.corrected[self.launch]
        is_changed = new.overrides or _GRAMMAR.values(own) != _GRAMMAR.values(new)
        return [*(super().relaunch if is_changed else ()), *inner.relaunch]

    def set_slots(self, count: int) -> Step:
        """Return the step that gives each host of the hostfile this many slots."""
        return Step(f"In {self.hostfile.path}, give each host `slots={count}`.")

    def forward(self, name: str) -> None:
        """Pass one of mpirun's own variables on to every rank, in the corrected command."""
        if self.is_hydra:
            corrected = self.corrected[self.launch]
            self.set_option(self.launch, f"genv {name}", (corrected.environment | corrected.overrides).get(name))
        else:
            self.set_option(self.launch, f"x {name}", "")

    def set_parameter(self, name: str, value: str | None) -> None:
        """Set or remove one of Open MPI's parameters, in the form in which the launch gives it."""
        if f"mca {name}" in _GRAMMAR.values(self.launch):
            self.set_option(self.launch, f"mca {name}", value)
        else:
            self.set_variable(self.launch, f"OMPI_MCA_{name}", value)

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        distinct = unique(values.values())
        if distinct[1:] and not name.startswith("NCCL"):
            each = join_names([f"{value} on {process.host}" for process, value in values.items()])
            return (Step(f"mpirun sends one value to all nodes, so set {name} in a script that it starts: {each}."),)
        value = distinct[0] if not distinct[1:] else "=" + ",".join(str(item).lstrip("=") for item in distinct)
        if value is None or self.settings(self.launch).get(f"x {name}"):
            self.set_option(self.launch, f"x {name}", value)
        if value is None or not self.settings(self.launch).get(f"x {name}"):
            self.set_variable(self.launch, name, value)
        if value is not None and not (self.known(lambda: self.forwards_everything) or name in self.exported):
            self.forward(name)
        return (RELAUNCH,)
