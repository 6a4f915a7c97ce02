"""Pods on the synthetic GPU servers, through the real observers, planner and rules. Kubernetes is a stand-in."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import NodeRecord, Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.machines.catalogue import DGX_RAILS, MACHINES
from tests.machines.observe import build_libibverbs, observe
from tests.machines.pods import Site, manifest, patched, seen_in
from tests.machines.probes import probed
from tests.machines.spec import port_down
from tests.machines.test_machines import rail_devices
from tests.support.runs import blamed
from tests.support.synthetic import report_of

_MACHINES = {machine.name: machine for machine in MACHINES}
ROCE, INFINIBAND, EFA = (_MACHINES[name] for name in ("hgx-h100-with-roce", "dgx-h100", "aws-p5"))
RESOURCE, ALL, BOTH = "rdma/fabric", range(8), "gpu1 gpu2"
FUNCTIONS = [f"nvidia.com/rail{at}" for at in ALL]
SHARED, SHARED_INFINIBAND = (Site(machine, {RESOURCE: DGX_RAILS}) for machine in (ROCE, INFINIBAND))
MACVLAN, IPOIB = replace(SHARED, plugin="macvlan"), replace(SHARED_INFINIBAND, plugin="ipoib")
SRIOV, SRIOV_INFINIBAND = Site(ROCE, plugin="sriov"), Site(INFINIBAND, plugin="ib-sriov")
EXCLUSIVE = replace(SRIOV, exclusive=True)
ON_HOST = manifest(RESOURCE, hostNetwork=True)
ATTACHED, WITH_FUNCTIONS = manifest(RESOURCE, networks=ALL), manifest(*FUNCTIONS, networks=ALL)
ACCESS, NETWORK = {"rdma-device-access": BOTH}, {"container-network": BOTH}
BY_DEVICE = [{"cidrs": [f"100.126.{at}.0/24"], "devices": [device]} for at, device in enumerate(DGX_RAILS)]


def on_gpu2(fault):
    return lambda number, server: fault(server, DGX_RAILS[-1]) if number == 2 else server


def not_granted(server, device):
    return replace(server, nics=tuple(replace(nic, has_file=nic.device != device) for nic in server.nics))


@dataclass(frozen=True)
class Row:
    name: str
    site: Site
    pod: dict
    expect: dict = field(default_factory=dict)
    says: str = ""
    scope: str = "job"
    is_patched: bool = True
    """The printed patches cure it."""
    rails: int = 8
    variables: dict = field(default_factory=dict)
    ci: bool = False


ROWS = (
    Row("host-network", SHARED, ON_HOST, says="the pod cannot see PCIe ACS, the fabric manager, PFC"),
    Row("host-network-without-resource", SHARED, manifest(hostNetwork=True), ACCESS, "NCCL falls back to TCP", ci=True),
    Row(
        "resource-lacks-a-rail",
        replace(SHARED, shared={RESOURCE: DGX_RAILS[1:]}),
        ON_HOST,
        ACCESS,
        "selectors of rdma/fabric match the interfaces of mlx5_0",
        scope="fabric",
        is_patched=False,
    ),
    Row(
        "resource-lacks-a-rail-on-one-node",
        replace(SHARED_INFINIBAND, change=on_gpu2(not_granted)),
        manifest(RESOURCE),
        {"rdma-device-access": "gpu2"},
        scope="node",
        is_patched=False,
    ),
    Row("second-resource", replace(SHARED, shared={RESOURCE: DGX_RAILS[:4], "rdma/b": DGX_RAILS[4:]}), ON_HOST, ACCESS),
    Row(
        "privileged",
        SHARED_INFINIBAND,
        manifest(privileged=True, hostNetwork=True),
        {"hca-selection?": BOTH},
    ),
    Row("roce-on-the-pod-network", SHARED, manifest(RESOURCE), NETWORK, "hostNetwork"),
    Row("roce-with-the-nodes-gids", replace(SHARED, shows_all_gids=True), manifest(RESOURCE), NETWORK, "node's GIDs"),
    Row("roce-with-nothing", SHARED, manifest(), NETWORK | ACCESS),
    Row("infiniband-on-the-pod-network", SHARED_INFINIBAND, manifest(RESOURCE), ci=True),
    Row("infiniband-without-resource", SHARED_INFINIBAND, manifest(), ACCESS),
    Row("infiniband-rails-with-ipoib", SHARED_INFINIBAND, manifest(RESOURCE), variables={"fabric_networks": BY_DEVICE}),
    Row(
        "infiniband-port-down",
        replace(SHARED_INFINIBAND, change=on_gpu2(port_down)),
        manifest(RESOURCE),
        {"port-down": "gpu2"},
        scope="node",
        is_patched=False,
    ),
    Row("macvlan", MACVLAN, ATTACHED),
    Row(
        "without-gpus",
        SHARED,
        manifest(RESOURCE, gpus=0, hostNetwork=True),
        variables={"fabric_gpus": 0, "fabric_load": "all"},
    ),
    Row("ipoib", IPOIB, ATTACHED),
    Row("macvlan-not-attached", MACVLAN, manifest(), NETWORK, "Attach the pod to"),
    Row("macvlan-on-half-the-rails", MACVLAN, manifest(RESOURCE, networks=range(4)), NETWORK, ci=True),
    Row("macvlan-without-resource", MACVLAN, manifest(networks=ALL), ACCESS),
    Row(
        "macvlan-with-the-nodes-gid-index",
        MACVLAN,
        manifest(RESOURCE, networks=ALL, env={"NCCL_IB_GID_INDEX": "3"}),
        {"gid-invalid": BOTH},
    ),
    Row("macvlan-behind-the-nodes-gids", replace(MACVLAN, shows_all_gids=True), ATTACHED, {"gid-invalid?": BOTH}),
    Row(
        "macvlan-with-the-nodes-interface-name",
        MACVLAN,
        manifest(RESOURCE, networks=ALL, env={"NCCL_SOCKET_IFNAME": "=enp24s0np0"}),
        {"ifname-invalid": BOTH},
    ),
    Row(
        "macvlan-port-down",
        replace(MACVLAN, change=on_gpu2(port_down)),
        ATTACHED,
        {"port-down": "gpu2"},
        scope="node",
        is_patched=False,
    ),
    Row(
        "two-gpus-and-two-rails",
        MACVLAN,
        manifest(RESOURCE, gpus=2, networks=(0, 1), env={"NCCL_IB_HCA": "=mlx5_0,mlx5_3"}),
        says="the pod has 2 of the node's 8 GPUs",
        variables={"fabric_load": "all"},
        rails=2,
    ),
    Row("functions", SRIOV, WITH_FUNCTIONS),
    Row("functions-in-exclusive-mode", EXCLUSIVE, WITH_FUNCTIONS),
    Row(
        "functions-of-named-rails",
        EXCLUSIVE,
        WITH_FUNCTIONS,
        variables={"fabric_networks": [{"devices": [name]} for name in DGX_RAILS]},
    ),
    Row(
        "privileged-with-functions",
        SRIOV,
        manifest(*FUNCTIONS, networks=ALL, privileged=True),
        {"hca-selection": BOTH},
    ),
    Row(
        "functions-with-the-nodes-device-names",
        SRIOV,
        manifest(*FUNCTIONS, networks=ALL, env={"NCCL_IB_HCA": "=mlx5_0,mlx5_3"}),
        {"hca-selection": BOTH},
    ),
    Row("infiniband-functions", SRIOV_INFINIBAND, WITH_FUNCTIONS),
    Row("infiniband-functions-without-annotation", SRIOV_INFINIBAND, manifest(*FUNCTIONS)),
    Row("infiniband-functions-not-requested", SRIOV_INFINIBAND, manifest(), ACCESS),
    Row("functions-without-annotation", SRIOV, manifest(*FUNCTIONS), NETWORK, ci=True),
    Row("functions-not-requested", SRIOV, manifest(), NETWORK),
    Row("exclusive-mode-without-annotation", EXCLUSIVE, manifest(*FUNCTIONS), NETWORK, "exclusive mode"),
    Row("exclusive-mode-with-nothing", EXCLUSIVE, manifest(), NETWORK),
    Row("without-is-rdma", replace(SRIOV, is_rdma=False), WITH_FUNCTIONS, ACCESS, "isRdma", "fabric", is_patched=False),
    Row("without-rdma-cni", replace(EXCLUSIVE, rdma_cni=False), WITH_FUNCTIONS, ACCESS, "`rdma`", is_patched=False),
    Row("efa-without-resource", Site(EFA), manifest(), ACCESS, "vpc.amazonaws.com/efa", rails=32),
    Row("one-efa-device", Site(EFA), manifest("vpc.amazonaws.com/efa"), {"rdma-device-access?": BOTH}, rails=32),
)


@pytest.fixture(scope="module")
def libibverbs(tmp_path_factory):
    build_libibverbs(path := tmp_path_factory.mktemp("verbs") / "libibverbs.so.1")
    return path


def validate(row, pod, libibverbs):
    def record(number):
        snapshot = observe(seen_in(row.site, pod, number), number, libibverbs)
        return NodeRecord(f"gpu{number}", parse_settings(row.variables), snapshot=snapshot, pod=row.site.view(pod))

    with ThreadPoolExecutor() as pool:
        records = {item.name: item for item in pool.map(record, (1, 2))}
    # NCCL's log names the devices of each pod.
    rails = rail_devices(records)
    return probed(row.site.machine, records, rails), rails


@pytest.mark.parametrize(
    "row", [pytest.param(row, id=row.name, marks=() if row.ci else pytest.mark.long) for row in ROWS]
)
def test_a_layout_passes_or_has_one_finding_whose_patch_cures_it(row, libibverbs):
    records, rails = validate(row, row.pod, libibverbs)
    report, findings = report_of(records), diagnose(Observations(records)).findings
    assert blamed(report) == row.expect, report_text(report)
    assert row.says in " ".join(report_text(report).split()) + str(report)
    assert {item.scope or item.fault.scope for item in findings} <= {row.scope}
    if row.expect and not row.is_patched:
        return
    pod = row.pod
    for step in dict.fromkeys(step for item in findings for step in item.fix if getattr(step, "patch", None)):
        pod = patched(pod, step.patch)
    if row.expect:
        records, rails = validate(row, pod, libibverbs)
        report = report_of(records)
    assert (report["verdict"], blamed(report)) == ("pass", {}), report_text(report)
    assert {name: len(own) for name, own in rails.items()} == dict.fromkeys(records, row.rails)
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    done = ("passed", "skipped", "not_applicable") if row.variables.keys() - {"fabric_networks"} else ("passed",)
    traffic = () if row.site.machine is EFA else ("verbs", "bandwidth")
    assert [name for name in ("gpu", "allreduce", *traffic) if statuses[name] not in done] == []


@pytest.mark.long
@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.name)
def test_a_pod_on_each_healthy_server_passes_on_its_rails(machine, libibverbs):
    """It is on the node's network only where RoCE needs that."""
    server = machine.server(1)
    options = {"gpus": len(server.gpus.switches), "env": server.environment}
    pod = manifest(RESOURCE, **options, hostNetwork=machine.transport == "roce")
    records, rails = validate(Row("", Site(machine, {RESOURCE: machine.rails}), pod), pod, libibverbs)
    report = report_of(records)

    assert report["verdict"] == "pass", report_text(report)
    assert blamed(report).keys() <= {f"{code}?" for code in machine.warnings}, report_text(report)
    assert rails == dict.fromkeys(records, sorted(machine.rails))
