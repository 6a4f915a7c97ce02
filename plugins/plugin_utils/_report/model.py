"""The structure of report.json, which docs/report.schema.json describes field by field.

Python 3.10 has no `NotRequired`, so a type's optional keys are in a base with `total=False`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict

from ...module_utils._model.counters import CounterKind
from ...module_utils._model.traffic import Backend, RankTool
from .._common.text import grouped
from .._config.transports import TransportName
from .._findings.finding import Scope, Severity
from .._validation.assessment import NodeStatus, Verdict
from .._validation.tally import CoverageUnit, Status
from .acceptance_model import AcceptanceData


class _StepOptional(TypedDict, total=False):
    command: str
    run_on: str | None
    disruptive: bool
    user: str
    launch: bool
    option: str
    patch: dict[str, Any]


class StepData(_StepOptional):
    text: str


class WaiverData(TypedDict):
    reason: str
    expires: str


class FindingHistory(TypedDict):
    state: Literal["new", "open"]
    since: str
    new_on: list[str]


class _SwitchOptional(TypedDict, total=False):
    port: str
    id: str
    planned: Literal[True]


class SwitchData(_SwitchOptional):
    name: str


class _FindingOptional(TypedDict, total=False):
    switch: SwitchData
    switches: list[SwitchData]
    waiver: WaiverData
    expired_waiver: WaiverData
    history: FindingHistory


class FindingData(_FindingOptional):
    code: str
    severity: Severity
    scope: Scope
    hosts: list[str]
    affected: list[str]
    rails: list[str]
    summary: str
    evidence: list[str]
    jobs_see: str
    candidates: list[str]
    fix: list[StepData]


class Coverage(TypedDict):
    tested: int
    possible: int
    unit: CoverageUnit | Literal["files", "pods"]


class CheckData(TypedDict):
    name: str
    status: Status
    reason: str
    coverage: Coverage
    not_run_on: list[str]


class _NodeOptional(TypedDict, total=False):
    hostname: str
    gpus: int
    slurm_name: str
    deferred: str
    last_proved_at: str
    switches: dict[str, SwitchData]


class NodeData(_NodeOptional):
    name: str
    status: NodeStatus
    fabric: str
    job_user: str | None


class DiscoveryData(TypedDict):
    fabric_networks: Sequence[object]
    doubt: str | None
    left_out: list[str]


class FabricData(TypedDict):
    name: str
    transport: TransportName
    rails: list[str]
    discovered: DiscoveryData | None


class PathsData(TypedDict):
    fabric: str
    rail: str
    passed: dict[str, str]
    failed: dict[str, dict[str, str]]


BandwidthData = TypedDict(
    "BandwidthData",
    {"fabric": str, "rail": str, "from": str, "to": str, "gbps": float, "latency_us": float | None, "memory": str},
)


class LossData(TypedDict):
    fabric: str
    rail: str
    node: str
    out_packets: int
    out_lost: int
    in_packets: int
    in_lost: int


class SizeData(TypedDict):
    bytes: int
    time_us: float
    algbw_gbytes_s: float
    busbw_gbytes_s: float


class TransportData(TypedDict):
    transport: str
    devices: list[str]
    gpudirect: bool
    ranks: list[int]


class LibraryData(TypedDict):
    path: str
    version: str
    origin: str
    nodes: list[str]


class _AllreduceOptional(TypedDict, total=False):
    libraries: list[LibraryData]


class AllreduceData(_AllreduceOptional):
    fabric: str
    backend: Backend
    tool: RankTool
    nodes: list[str]
    ranks: int
    sizes: list[SizeData]
    transports: dict[str, list[TransportData]]


class RiseData(TypedDict):
    counter: str
    kind: CounterKind
    rise: int
    share: float | None


class PortCountersData(TypedDict):
    fabric: str
    node: str
    rail: str | None
    seconds: float
    packets_sent: int
    packets_received: int
    rx_power_dbm: float | None
    rises: list[RiseData]


class _MeasurementsOptional(TypedDict, total=False):
    loss: list[LossData]
    counters: list[PortCountersData]


class Measurements(_MeasurementsOptional):
    bandwidth: list[BandwidthData]
    allreduce: list[AllreduceData]


class EarlierFinding(TypedDict):
    code: str
    hosts: list[str]
    summary: str
    since: str


class Drift(TypedDict):
    node: str
    what: str
    before: str | None
    after: str | None


class CounterRise(RiseData):
    node: str
    rail: str
    device: str
    reset: bool


class Changes(TypedDict):
    previous_run: str | None
    resolved: list[EarlierFinding]
    not_retested: list[EarlierFinding]
    drift: list[Drift]
    counters: list[CounterRise]


class ConnectionData(TypedDict):
    address: str
    port: int
    state: Literal["connected", "listening", "dialling", "unconnected"]
    listener: str | None


class _RankOptional(TypedDict, total=False):
    pod: str
    progress: Literal["moving", "quiet"]
    doing: str
    stack: list[str]
    group: int
    outlier: bool


class RankData(_RankOptional):
    node: str
    pid: int
    rank: int | None
    dials: list[ConnectionData]


class _ReportOptional(TypedDict, total=False):
    measurements: Measurements
    paths: list[PathsData]
    finished_at: str
    nodes_missing: int
    slurm_job: str
    next_steps: list[StepData]
    replayed: Literal[True]
    strict: Literal[True]
    acceptance: AcceptanceData
    changes: Changes
    history_problem: str
    note_for_administrator: str
    ranks: list[RankData]


class Report(_ReportOptional):
    schema_version: int
    verdict: Verdict
    fabrics: list[FabricData]
    checks: list[CheckData]
    nodes: list[NodeData]
    left_out: list[str]
    findings: list[FindingData]
    validate_command: str


def finding_kind(finding: FindingData) -> Severity | Literal["waived"]:
    return "waived" if "waiver" in finding else finding["severity"]


def is_blaming(finding: FindingData) -> bool:
    """Return whether the finding makes its hosts unfit."""
    return finding_kind(finding) == "error"


def codes_by_host(findings: Iterable[FindingData]) -> dict[str, list[str]]:
    return dict(grouped((host, finding["code"]) for finding in findings for host in finding["hosts"]))


def blamed_codes(report: Report) -> dict[str, list[str]]:
    """Return, by host, the codes of the findings that make it unfit."""
    return codes_by_host(filter(is_blaming, report["findings"]))


def is_partial(report: Report) -> bool:
    """Return whether the run saw only part of the cluster."""
    return bool(report["left_out"] or report.get("nodes_missing") or report.get("slurm_job"))
