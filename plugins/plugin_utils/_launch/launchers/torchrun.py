"""torchrun and torch.distributed.launch, with the static or the c10d rendezvous."""

from __future__ import annotations

from functools import cached_property
from statistics import mode

from ..._cluster.nccl import release
from ..._common.addresses import parse_ip_literal
from ..._validation.plan.pairing import pairs
from ..cluster_view import is_loopback_or_any
from ..process import Process
from ..words import is_known
from .launcher import MASTER_PORT, NUMBER, PORT, Endpoint, Launcher, RankTable, split_endpoint
from .options import Grammar
from .values import Values

_WITH_VALUE = """nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval role
    start-method event-log-handler log-dir redirects tee local-ranks-filter duplicate-stdout-filters
    duplicate-stderr-filters node-rank master-addr master-port local-addr logs-specs numa-binding signals-to-handle
    shutdown-timeout"""
_FLAGS = ("standalone", "module", "no-python", "run-path", "virtual-local-rank", "use-env")
_DEFAULTS = {"nnodes": "1", "nproc-per-node": "1", "rdzv-backend": "static", "rdzv-id": "none", "node-rank": "0"}
_OWN_ADDRESSES = ("localhost", "127.0.0.1")
_C10D_PORT = 29400
_MAX_NODES_FOR_ALL_PAIRS = 128


def node_limits(nnodes: str) -> tuple[int, int]:
    """Return the minimum and the maximum that --nnodes gives."""
    minimum, _colon, maximum = nnodes.partition(":")
    return int(minimum), int(maximum or minimum)


class Torchrun(Launcher):
    NAME = "torchrun"
    GRAMMAR = Grammar(tuple(_WITH_VALUE.split()), _FLAGS, {"-m": "module", "-r": "redirects", "-t": "tee"})
    CHECKED = {
        "nnodes": r"[1-9]\d{0,8}(:\d{1,9})?",
        "nproc-per-node": r"[1-9]\d{0,8}|[a-z]+",
        "node-rank": NUMBER,
        "master-port": PORT,
        "rdzv-endpoint": rf"\s*(\[[\w.:]+\]|[\w.-]*|[\da-f]*(:[\da-f]*){{2,7}})(:({PORT}))?\s*",
        **dict.fromkeys(("master-addr", "local-addr", "rdzv-backend", "rdzv-conf"), ".*"),
    }
    JOB_IDS = ("rdzv-id",)
    corrected_endpoint: Endpoint | None = None
    """The endpoint that a correction has moved the store to."""

    @classmethod
    def settings(cls, process: Process) -> dict[str, str]:
        """Return the options, including defaults and those given as PET_ variables."""
        variables = {
            name[4:].lower().replace("_", "-"): value
            for name, value in process.environment.items()
            if name.startswith("PET_")
        }
        return _DEFAULTS | variables | cls.GRAMMAR.values(process)

    @classmethod
    def is_single_node(cls, process: Process) -> bool:
        given = cls.settings(process)
        # Whatever an unknown size is, a static rendezvous with nothing but rank 0 works on one node only.
        has_no_peers = not is_known(given["nnodes"]) and (given["rdzv-backend"], given["node-rank"]) == ("static", "0")
        has_no_peers &= not given.get("rdzv-endpoint") and given.get("master-addr", "localhost") in _OWN_ADDRESSES
        return (given["nnodes"] in ("1", "1:1") or has_no_peers) and not cls.GRAMMAR.unknown_argument(process)

    def ignores(self, process: Process, name: str) -> bool:
        given = self.settings(process)
        if "standalone" in given:
            return name.startswith("rdzv-") or name in ("node-rank", "master-addr", "master-port")
        if given["rdzv-backend"] == "c10d":
            return name in ("node-rank", "master-addr", "master-port")
        unused = ("master-addr", "master-port") if given.get("rdzv-endpoint") else ()
        return given["rdzv-backend"] == "static" and name in ("local-addr", "rdzv-conf", *unused)

    def valid_value(self, process: Process, name: str) -> object:
        valid = {
            "nnodes": self.needed_count(process, name, range(0), len(self.processes)),
            "nproc-per-node": self.gpu_limit(process) or 1,
            "node-rank": self.processes.index(process),
            "rdzv-endpoint": Endpoint(self.hosts[0], _C10D_PORT),
        }
        return valid.get(name, super().valid_value(process, name))

    def majority(self, name: str) -> str:
        """Return the value that most processes give this option."""
        return mode(options[name] for options in self.values.values())

    @cached_property
    def backend(self) -> str:
        return self.majority("rdzv-backend")

    def _endpoint(self, options: Values) -> Endpoint:
        if self.backend != "static":
            return split_endpoint(options.word("rdzv-endpoint") or "localhost", _C10D_PORT)
        if options.word("rdzv-endpoint"):
            return split_endpoint(options.word("rdzv-endpoint"), MASTER_PORT)
        return Endpoint(options.word("master-addr", "127.0.0.1"), options.port("master-port", MASTER_PORT))

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        found = {process: self._endpoint(options) for process, options in self.values.items()}
        first = self.processes[0]
        picks_a_port = not self.processes[1:] and ("standalone" in self.values[first] or not found[first].port)
        return {} if picks_a_port or self.backend not in ("static", "c10d") else found

    def configuration(self, process: Process) -> dict[str, str]:
        """Return the parsed --rdzv-conf."""
        items = self.values[process].get("rdzv-conf", "").split(",")
        return {key.strip(): value.strip() for key, _equals, value in (item.partition("=") for item in items) if key}

    def configured_as_host(self, process: Process) -> bool | None:
        """Return `is_host` from --rdzv-conf, or None if it is not set."""
        is_host = self.configuration(process).get("is_host")
        return None if is_host is None else is_host.lower() in ("1", "true", "t", "yes", "y")

    @cached_property
    def node_ranks(self) -> dict[Process, int]:
        """Each process's --node-rank, or just its index if the rendezvous assigns the ranks."""
        if self.backend == "static":
            return {process: int(options["node-rank"]) for process, options in self.values.items()}
        return {process: rank for rank, process in enumerate(self.processes)}

    @cached_property
    def first(self) -> Process:
        """The process with node rank 0 or, with c10d, the one that should host the store."""
        owner = self.endpoint_owner
        if self.backend == "static":
            intended = [process for process, rank in (self.known(lambda: self.node_ranks) or {}).items() if rank == 0]
        else:
            intended = [] if owner else [process for process in self.processes if self.configured_as_host(process)]
        candidates = intended if len(intended) == 1 else self.processes
        return next((process for process in candidates if process.host == owner), (intended or candidates)[0])

    @property
    def store_host(self) -> str:
        return self.first.host

    @property
    def rank_table(self) -> RankTable:
        minimum, maximum = node_limits(self.majority("nnodes"))
        ranks = {process: range(rank, rank + 1) for process, rank in self.node_ranks.items()}
        if self.backend == "static":
            return RankTable("node rank", maximum, ranks)
        return RankTable("node", min(max(minimum, len(ranks)), maximum), ranks)

    def set_endpoint(self, endpoint: Endpoint) -> None:
        self.corrected_endpoint = endpoint
        for process, options in self.values.items():
            if self.backend != "static" or options.word("rdzv-endpoint"):
                self.set_option(process, "rdzv-endpoint", endpoint.replacing(options.word("rdzv-endpoint")))
                continue
            self.set_option(process, "master-addr", endpoint.address)
            if endpoint.port not in (0, self.endpoints[process].port):
                self.set_option(process, "master-port", endpoint.port)

    def node_address(self, process: Process) -> str:
        """Return the address that c10d sorts the nodes by. The first node's becomes the workers' MASTER_ADDR."""
        return self.values[process].get("local-addr") or self.cluster.nodes[process.host].job.names.fqdn

    @cached_property
    def peers_by_host(self) -> dict[str, list[Process]]:
        """The processes whose names each host must resolve: the first node's, and all or a sample of the others."""
        first = min(self.processes, key=self.node_address)
        peers = {host: [first] for host in self.hosts}
        for process, peer in pairs(self.processes, full=len(self.processes) <= _MAX_NODES_FOR_ALL_PAIRS):
            peers[process.host].append(peer)
        return peers

    @property
    def preferred_store_name(self) -> str | None:
        """With c10d, a script gets the node's name, since that alone makes the node host the store."""
        if self.processes[0].origin.lines and self.known_endpoints and self.backend == "c10d":
            return self.cluster.nodes[self.store_host].job.names.hostname
        return super().preferred_store_name

    def names_to_resolve(self, host: str) -> tuple[str, ...]:
        peers = self.attempt(lambda: self.peers_by_host[host] if self.backend != "static" else [])
        return (*super().names_to_resolve(host), *map(self.node_address, peers))

    def spelling_error(self, process: Process, spelling: str) -> str | None:
        torch = self.cluster.torch(process.host)
        if "-" in spelling[2:] and torch and release(torch.version) < (2, 0):
            return f"torch {torch.version} accepts only underscores in option names"
        return "it mixes hyphens and underscores" if "-" in spelling[2:] and "_" in spelling else None

    def is_own_name(self, process: Process, name: str) -> bool | None:
        """Return whether torch takes `name` for this node, or None if its check would fail with a resolver error.

        torch compares names and their addresses, and never looks at the interfaces.
        """
        names, address = self.cluster.nodes[process.host].job.names, parse_ip_literal(name)
        if name in ("localhost", names.hostname) or (address and is_loopback_or_any(address)):
            return True
        if not names.lookup.addresses:
            return None
        return bool(set(self.cluster.resolve(process.host, name).addresses) & set(names.lookup.addresses))
