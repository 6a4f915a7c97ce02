"""What nodes are asked about one job, before it starts or while it hangs, and what they answer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._common.codec import stored_as
from .operation import Operation
from .snapshot import Limit, Lookup
from .traffic import Failure

READ_PROCESSES = Operation("read_processes", "job.JobProbe")
READ_LAUNCHER_HOST = Operation("read_launcher_host", "job.JobProbe")
TRY_SSH = Operation("try_ssh", "job.JobProbe")
OPEN_PORTS = Operation("open_ports", "job.JobProbe")
START_CONNECTS = Operation("start_connects", "job.JobProbe", "start")
COLLECT_CONNECTS = Operation("collect_connects", "job.JobProbe", "collect")

CONNECT_THREADS = 64


@dataclass(frozen=True)
class Socket:
    """A TCP socket that is `listening`, `dialling` or `connected`."""

    state: str
    local: str
    local_port: int
    remote: str
    remote_port: int


@dataclass(frozen=True)
class RunningProcess:
    """A launcher or a rank, with the sockets of the helper processes under it."""

    pid: int
    parent: int | None
    """The nearest launcher or rank above it."""
    user: str
    age_s: float
    stopped: bool
    argv: tuple[str, ...]
    environment: dict[str, str]
    memlock_bytes: Limit
    open_files: Limit
    files_open: int
    sockets: tuple[Socket, ...]
    directory: str = stored_as("folder")


@dataclass(frozen=True)
class Processes:
    running: tuple[RunningProcess, ...]
    listening: tuple[Socket, ...]
    """Anybody's."""


@dataclass(frozen=True)
class TextFile:
    path: str
    lines: tuple[str, ...] = ()
    error: str | None = None
    encoding: str = "utf-8"
    """utf-8-sig or utf-16 if it starts with a byte order mark."""


@dataclass(frozen=True)
class LauncherHost:
    """The place where DeepSpeed's launcher would be started."""

    user: str
    os_family: str
    python: str | None
    environment: dict[str, str]
    hostfile: TextFile
    environment_files: tuple[TextFile, ...]
    pdsh_error: str | None
    directory: str = stored_as("folder")


@dataclass(frozen=True)
class SshResult:
    """What a command sees that is sent to a host by ssh, as DeepSpeed sends its own."""

    error: str | None = None
    hostname: str = ""
    first_word: str = ""
    """Of the output of `hostname -I`, or of what the shell prints before that."""
    lacks: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OpenedPorts:
    lookups: dict[str, Lookup]
    ports: dict[str, int]
    """By address, a listener on an ephemeral port."""
    taken: dict[str, str]
    """By port, why the job cannot listen there."""
    spare_port: int | None
    torch_version: str | None
    page_bytes: int = 4096


@dataclass(frozen=True)
class ConnectRequest:
    peer: str
    address: str
    port: int
    rdma: bool = False
    source: str | None = None


@dataclass(frozen=True)
class ConnectResult:
    dial: ConnectRequest
    failure: Failure | None
    interface: str | None
    """Where the route leaves."""


@dataclass(frozen=True)
class JobFacts:
    """Each is None until it has been asked for."""

    processes: Processes | None = None
    launching: LauncherHost | None = None
    reached: dict[str, SshResult] | None = None
    opened: OpenedPorts | None = None
    dialled: tuple[ConnectResult, ...] | None = None

    def updated(self, new: JobFacts) -> JobFacts:
        """Return these facts, with those that `new` has in their place."""
        return replace(self, **{name: value for name, value in vars(new).items() if value is not None})
