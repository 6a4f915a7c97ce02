"""torchrun and torch.distributed.launch, with the static rendezvous or c10d's."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from .._cluster.addresses import literal
from .._cluster.nccl import release
from .._diagnose.finding import Finding, Step, listing, unique
from .._diagnose.gpus import GPU_MISSING
from .._diagnose.names import HOSTNAME_NOT_LOCAL, PEER_NAME_MISMATCH, PEER_NAME_UNRESOLVED
from .._plan.paths import pairs
from .launcher import LAUNCHER_CONFIG, NUMBER, PORT, RANK_LAYOUT, RELAUNCH, Endpoint, Launcher, Roster, split_endpoint
from .master import MASTER_ADDRESS, why_astray
from .options import Grammar
from .process import Process
from .scene import leads_nowhere

_VALUED = """nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval role
    start-method event-log-handler log-dir redirects tee local-ranks-filter duplicate-stdout-filters
    duplicate-stderr-filters node-rank master-addr master-port local-addr logs-specs numa-binding signals-to-handle
    shutdown-timeout"""
_FLAGS = ("standalone", "module", "no-python", "run-path", "virtual-local-rank", "use-env")
_DEFAULTS = {"nnodes": "1", "nproc-per-node": "1", "rdzv-backend": "static", "rdzv-id": "none", "node-rank": "0"}
_STATIC_PORT, _C10D_PORT = 29500, 29400
_ALL_NAMES_UP_TO = 128


class Torchrun(Launcher):
    NAME = "torchrun"
    GRAMMAR = Grammar(tuple(_VALUED.split()), _FLAGS, {"-m": "module", "-r": "redirects", "-t": "tee"})
    JUDGED = {
        "nnodes": r"[1-9]\d{0,8}(:\d{1,9})?",
        "nproc-per-node": r"\d{1,9}|[a-z]+",
        "node-rank": NUMBER,
        "master-port": PORT,
        "rdzv-endpoint": rf"(\[[\w.:]+\]|[\w.-]*)(:({PORT}))?",
        **dict.fromkeys(("master-addr", "local-addr", "rdzv-backend", "rdzv-conf"), ".*"),
    }
    _moved_to: Endpoint | None = None

    @classmethod
    def settings(cls, process: Process) -> dict[str, str]:
        """Each option has a variable too."""
        variables = {
            name[4:].lower().replace("_", "-"): value
            for name, value in process.environment.items()
            if name.startswith("PET_")
        }
        return _DEFAULTS | variables | cls.GRAMMAR.values(process)

    @cached_property
    def _given(self) -> dict[Process, dict[str, str]]:
        return {process: self.settings(process) for process in self.processes}

    def _usual(self, name: str) -> str:
        return Counter(given[name] for given in self._given.values()).most_common(1)[0][0]

    @cached_property
    def _backend(self) -> str:
        return self._usual("rdzv-backend")

    def _endpoint(self, given: dict[str, str]) -> Endpoint:
        if self._backend != "static":
            return split_endpoint(given.get("rdzv-endpoint") or "localhost", _C10D_PORT)
        if given.get("rdzv-endpoint"):
            return split_endpoint(given["rdzv-endpoint"], _STATIC_PORT)
        return Endpoint(given.get("master-addr", "127.0.0.1"), int(given.get("master-port", _STATIC_PORT)))

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        found = {process: self._endpoint(given) for process, given in self._given.items()}
        first = self.processes[0]
        picks_a_port = not self.processes[1:] and ("standalone" in self._given[first] or not found[first].port)
        return {} if picks_a_port or self._backend not in ("static", "c10d") else found

    def _configuration(self, process: Process) -> dict[str, str]:
        items = self._given[process].get("rdzv-conf", "").split(",")
        return {key.strip(): value.strip() for key, _equals, value in (item.partition("=") for item in items) if key}

    def _told_to_host(self, process: Process) -> bool | None:
        told = self._configuration(process).get("is_host")
        return None if told is None else told.lower() in ("1", "true", "t", "yes", "y")

    @cached_property
    def _first(self) -> Process:
        """The one with node rank 0, or with c10d the one that should host the store."""
        owner = next(filter(None, map(self.owner_of, unique(self.endpoints.values()))), None)
        if self._backend == "static":
            meant = [process for process, given in self._given.items() if int(given["node-rank"]) == 0]
        else:
            meant = [] if owner else [process for process in self.processes if self._told_to_host(process)]
        candidates = meant if len(meant) == 1 else self.processes
        return next((process for process in candidates if process.host == owner), (meant or candidates)[0])

    @property
    def store_host(self) -> str:
        return self._first.host

    @property
    def roster(self) -> Roster:
        least, _colon, most = self._usual("nnodes").partition(":")
        if self._backend == "static":
            ranks = {process: int(given["node-rank"]) for process, given in self._given.items()}
            return Roster(
                "node rank", int(most or least), {process: range(rank, rank + 1) for process, rank in ranks.items()}
            )
        size = min(max(int(least), len(self.processes)), int(most or least))
        return Roster("node", size, {process: range(at, at + 1) for at, process in enumerate(self.processes)})

    def set_endpoint(self, endpoint: Endpoint) -> None:
        self._moved_to = endpoint
        for process, given in self._given.items():
            if self._backend != "static" or given.get("rdzv-endpoint"):
                self.set_option(process, "rdzv-endpoint", endpoint)
                continue
            self.set_option(process, "master-addr", endpoint.address)
            if endpoint.port != self.endpoints[process].port:
                self.set_option(process, "master-port", endpoint.port)

    def _address(self, process: Process) -> str:
        """What c10d sorts the nodes by, and gives the workers as MASTER_ADDR for the first."""
        return self._given[process].get("local-addr") or self.scene.nodes[process.host].job.names.fqdn

    @cached_property
    def _dialled_by(self) -> dict[str, list[Process]]:
        first = min(self.processes, key=self._address)
        dialled = {host: [first] for host in self.hosts}
        for process, peer in pairs(self.processes, full=len(self.processes) <= _ALL_NAMES_UP_TO):
            dialled[process.host].append(peer)
        return dialled

    def names(self, host: str) -> list[str]:
        peers = self._dialled_by[host] if self._backend != "static" else []
        return list(unique([*super().names(host), *map(self._address, peers)]))

    def wrong_spelling(self, process: Process, spelling: str) -> str | None:
        torch = self.scene.view(process.host, {}).software.torch
        if "-" in spelling[2:] and torch and release(torch.version) < (2, 0):
            return f"torch {torch.version} has only underscores in its options"
        return "it mixes hyphens and underscores" if "-" in spelling[2:] and "_" in spelling else None

    def _layout(self, process: Process, summary: str, *evidence: str) -> Finding:
        return Finding(RANK_LAYOUT, (process.host,), f"On {process.host}, {summary}.", (RELAUNCH,), evidence)

    def _agreement(self) -> Iterator[Finding]:
        count = len(self.processes)
        for process, given in self._given.items():
            least, _colon, most = given["nnodes"].partition(":")
            if count > 1 and "standalone" in given:
                self.set_option(process, "standalone", None)
                yield self._layout(process, "--standalone makes a job of this node alone")
            if not self.miscounted and not int(least if self._backend != "static" else most or least) <= count <= int(
                most or least
            ):
                self.set_option(process, "nnodes", count)
                other = "If the job is meant for other nodes than these, give those."
                yield self._layout(process, f"--nnodes is {given['nnodes']}, and {count} start torchrun", other)
            for name in ("rdzv-backend", "rdzv-id"):
                if given[name] != (usual := self._usual(name)):
                    self.set_option(process, name, usual)
                    yield self._layout(process, f"--{name} is not the others', so it waits in a rendezvous of its own")
            if self._backend == "static" and ":" not in (given.get("rdzv-endpoint") or ":").rpartition("]")[2]:
                self.set_option(process, "rdzv-endpoint", self._moved_to or self.endpoints[process])
                summary = f"On {process.host}, --rdzv-endpoint has no port, which the static rendezvous needs."
                yield Finding(LAUNCHER_CONFIG, (process.host,), summary, (RELAUNCH,))

    def _node_ranks(self) -> Iterator[Finding]:
        given = {process: int(settings["node-rank"]) for process, settings in self._given.items()}
        order = sorted(self.processes, key=lambda process: (process is not self._first, given[process]))
        if self.miscounted or sorted(given.values()) == list(range(len(given))):
            return
        evidence = [f"The node ranks must be {listing([f'{at} on {item.host}' for at, item in enumerate(order)])}."]
        if not any(given.values()) and any(settings.get("rdzv-endpoint") for settings in self._given.values()):
            evidence.append("--rdzv-endpoint alone does not select c10d, which would hand the ranks out.")
        if self._first.origin.by_srun:
            evidence.append(
                "The script expands $SLURM_NODEID once, before srun; in `srun bash -c '...'` each node does."
            )
        for rank, process in enumerate(order):
            if given[process] != rank:
                self.set_option(process, "node-rank", rank)
                yield self._layout(process, f"--node-rank is {given[process]}, and must be {rank}", *evidence)

    def _workers(self) -> Iterator[Finding]:
        with_gpus = any(map(self.gpus, self.processes))
        for process, given in self._given.items():
            workers, gpus = given["nproc-per-node"], self.gpus(process)
            if not gpus and (with_gpus or workers == "gpu"):
                why = self.scene.nodes[process.host].job.software.gpu_error or "CUDA_VISIBLE_DEVICES hides them"
                step = Step(f"Leave {process.host} out of the job, or have its GPUs mended.", for_admin=True)
                yield Finding(GPU_MISSING, (process.host,), f"On {process.host}, the job sees no GPU: {why}.", (step,))
            elif gpus and workers.isdigit() and int(workers) > gpus:
                self.set_option(process, "nproc-per-node", gpus)
                yield self._layout(process, f"--nproc-per-node is {workers}, and the job sees {gpus} GPUs")

    def _knows_itself(self, process: Process, name: str) -> bool | None:
        """As torch tells, which never looks at interfaces. None if trying ends it with a resolver error."""
        names, address = self.scene.nodes[process.host].job.names, literal(name)
        if name in ("localhost", names.hostname) or (address and leads_nowhere(address)):
            return True
        if not names.lookup.addresses:
            return None
        return bool(set(self.scene.resolve(process.host, name).addresses) & set(names.lookup.addresses))

    def _hosting(self) -> Iterator[Finding]:
        for process, endpoint in self.endpoints.items():
            name, told = (self._moved_to or endpoint).address, self._told_to_host(process)
            hosts = self._knows_itself(process, name) if told is None else told
            if hosts is None or (process is self._first and not hosts):
                configuration = self._configuration(process) | {"is_host": str(int(process is self._first))}
                self.set_option(process, "rdzv-conf", ",".join(map("=".join, configuration.items())))
                names = self.scene.nodes[process.host].job.names
                if hosts is None:
                    summary = f"On {process.host}, torchrun will stop: the host name {names.hostname} does not resolve."
                    yield Finding(HOSTNAME_NOT_LOCAL, (process.host,), summary, (RELAUNCH,))
                elif not self._moved_to:
                    why = (
                        "it has is_host=0"
                        if told is False
                        else f"torchrun goes by its host name, which resolves to {listing(names.lookup.addresses)}"
                    )
                    summary = f"No node will host the store at {endpoint}. That is {process.host}, but {why}."
                    yield Finding(MASTER_ADDRESS, (process.host,), summary, (RELAUNCH,))

    def _node_names(self) -> Iterator[Finding]:
        first, troubles = min(self.processes, key=self._address), defaultdict(list)
        for host, peers in self._dialled_by.items():
            for peer in unique(peers):
                if why := why_astray(self.scene, host, self._address(peer), peer.host):
                    troubles[peer, why].append(host)
        network = self.scene.working_network(self.hosts) if troubles else {}
        for process in self.processes if network else ():
            self.set_option(process, "local-addr", network[process.host].ip)
        fix = RELAUNCH if network else Step("Give every node's name its real address on all nodes.", for_admin=True)
        # The first node is rank 0 only while it is there.
        certain = any(peer is first for peer, _why in troubles) or ":" in self._usual("nnodes")
        for (peer, why), hosts in troubles.items():
            yield Finding(
                PEER_NAME_UNRESOLVED if why.startswith("does not resolve") else PEER_NAME_MISMATCH,
                tuple(hosts),
                f"On {listing(hosts)}, {peer.host}'s name {self._address(peer)} {why}.",
                (fix,),
                (f"Whatever the endpoint, MASTER_ADDR is the name of rank 0's node, {first.host}.",),
                severity="error" if certain else "warning",
                affected=(peer.host,),
            )

    def findings(self) -> Iterator[Finding]:
        yield from self.misspelt_options()
        yield from self._agreement()
        yield from self._workers()
        if self._backend == "static":
            yield from self._node_ranks()
            return
        if self._backend != "c10d":
            self.gaps.append(f"the {self._backend} rendezvous is not checked")
        yield from self._hosting()
        yield from self._node_names()
