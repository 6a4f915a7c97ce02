"""torchrun and torch.distributed.launch, with the static rendezvous or c10d's."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from ..._cluster.nccl import release
from ..._common.addresses import literal
from ..._common.text import unique
from ..._validation.plan.paths import pairs
from ..cluster_view import leads_nowhere
from ..process import Process
from .launcher import MASTER_PORT, NUMBER, PORT, Endpoint, Launcher, Roster, split_endpoint
from .options import Grammar

_VALUED = """nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval role
    start-method event-log-handler log-dir redirects tee local-ranks-filter duplicate-stdout-filters
    duplicate-stderr-filters node-rank master-addr master-port local-addr logs-specs numa-binding signals-to-handle
    shutdown-timeout"""
_FLAGS = ("standalone", "module", "no-python", "run-path", "virtual-local-rank", "use-env")
_DEFAULTS = {"nnodes": "1", "nproc-per-node": "1", "rdzv-backend": "static", "rdzv-id": "none", "node-rank": "0"}
_C10D_PORT = 29400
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
    moved_to: Endpoint | None = None
    """Where a correction has put the store."""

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
    def given(self) -> dict[Process, dict[str, str]]:
        return {process: self.settings(process) for process in self.processes}

    def usual(self, name: str) -> str:
        return Counter(given[name] for given in self.given.values()).most_common(1)[0][0]

    @cached_property
    def backend(self) -> str:
        return self.usual("rdzv-backend")

    def _endpoint(self, given: dict[str, str]) -> Endpoint:
        if self.backend != "static":
            return split_endpoint(given.get("rdzv-endpoint") or "localhost", _C10D_PORT)
        if given.get("rdzv-endpoint"):
            return split_endpoint(given["rdzv-endpoint"], MASTER_PORT)
        return Endpoint(given.get("master-addr", "127.0.0.1"), int(given.get("master-port", MASTER_PORT)))

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        found = {process: self._endpoint(given) for process, given in self.given.items()}
        first = self.processes[0]
        picks_a_port = not self.processes[1:] and ("standalone" in self.given[first] or not found[first].port)
        return {} if picks_a_port or self.backend not in ("static", "c10d") else found

    def configuration(self, process: Process) -> dict[str, str]:
        items = self.given[process].get("rdzv-conf", "").split(",")
        return {key.strip(): value.strip() for key, _equals, value in (item.partition("=") for item in items) if key}

    def told_to_host(self, process: Process) -> bool | None:
        told = self.configuration(process).get("is_host")
        return None if told is None else told.lower() in ("1", "true", "t", "yes", "y")

    @cached_property
    def first(self) -> Process:
        """The one with node rank 0, or with c10d the one that should host the store."""
        owner = self.endpoint_owner
        if self.backend == "static":
            meant = [process for process, given in self.given.items() if int(given["node-rank"]) == 0]
        else:
            meant = [] if owner else [process for process in self.processes if self.told_to_host(process)]
        candidates = meant if len(meant) == 1 else self.processes
        return next((process for process in candidates if process.host == owner), (meant or candidates)[0])

    @property
    def store_host(self) -> str:
        return self.first.host

    @property
    def roster(self) -> Roster:
        least, _colon, most = self.usual("nnodes").partition(":")
        if self.backend == "static":
            ranks = {process: int(given["node-rank"]) for process, given in self.given.items()}
            return Roster(
                "node rank", int(most or least), {process: range(rank, rank + 1) for process, rank in ranks.items()}
            )
        size = min(max(int(least), len(self.processes)), int(most or least))
        return Roster("node", size, {process: range(at, at + 1) for at, process in enumerate(self.processes)})

    def set_endpoint(self, endpoint: Endpoint) -> None:
        self.moved_to = endpoint
        for process, given in self.given.items():
            if self.backend != "static" or given.get("rdzv-endpoint"):
                self.set_option(process, "rdzv-endpoint", endpoint)
                continue
            self.set_option(process, "master-addr", endpoint.address)
            if endpoint.port != self.endpoints[process].port:
                self.set_option(process, "master-port", endpoint.port)

    def node_address(self, process: Process) -> str:
        """What c10d sorts the nodes by, and gives the workers as MASTER_ADDR for the first."""
        return self.given[process].get("local-addr") or self.scene.nodes[process.host].job.names.fqdn

    @cached_property
    def dialled_by(self) -> dict[str, list[Process]]:
        first = min(self.processes, key=self.node_address)
        dialled = {host: [first] for host in self.hosts}
        for process, peer in pairs(self.processes, full=len(self.processes) <= _ALL_NAMES_UP_TO):
            dialled[process.host].append(peer)
        return dialled

    def names(self, host: str) -> list[str]:
        peers = self.dialled_by[host] if self.backend != "static" else []
        return list(unique([*super().names(host), *map(self.node_address, peers)]))

    def wrong_spelling(self, process: Process, spelling: str) -> str | None:
        torch = self.scene.view(process.host, {}).software.torch
        if "-" in spelling[2:] and torch and release(torch.version) < (2, 0):
            return f"torch {torch.version} has only underscores in its options"
        return "it mixes hyphens and underscores" if "-" in spelling[2:] and "_" in spelling else None

    def knows_itself(self, process: Process, name: str) -> bool | None:
        """As torch tells, which never looks at interfaces. None if trying ends it with a resolver error."""
        names, address = self.scene.nodes[process.host].job.names, literal(name)
        if name in ("localhost", names.hostname) or (address and leads_nowhere(address)):
            return True
        if not names.lookup.addresses:
            return None
        return bool(set(self.scene.resolve(process.host, name).addresses) & set(names.lookup.addresses))
