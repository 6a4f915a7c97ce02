"""One node against its reference, on synthetic snapshots and on saved runs."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import jsonschema
import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._health.compare import compare
from ansible_collections.railyard.fabric.plugins.module_utils._health.reading import Reading
from ansible_collections.railyard.fabric.plugins.module_utils._model.adapters import Bond, BondMember
from ansible_collections.railyard.fabric.plugins.module_utils._model.reference import KnownGpus
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._health.reference import SavedValidation
from ansible_collections.railyard.fabric.plugins.plugin_utils._health.report import node_report

from lab.host import PROJECT
from tests.faults.recordings import RECORDED, as_text
from tests.support import synthetic
from tests.support.runs import SCHEMA, blamed
from tests.support.synthetic import change

RELEASED = sorted((PROJECT / "tests/releases/0.1.0/runs").iterdir())
PORT, INTERFACE = "rdma.ports.0", "network.interfaces.ens0"


class SnapshotReading(Reading):
    """A synthetic node that is as its job view says, and routes each peer through its rail."""

    def __init__(self, job):
        self.network, self.routes = job.network, list(job.network.routes)
        self.ports = {str(port): port for port in job.rdma.ports}
        self.pci_addresses = [adapter.pci_address for adapter in job.rdma.adapters]

    def egress(self, known, _peer):
        return known.name


def bond(mode, *members):
    return Bond("bond0", mode, tuple(BondMember(f"p{at}", *member, 400) for at, member in enumerate(members)))


def changed(value, changes):
    for path, new in changes.items():
        value = change(value, path, new)
    return value


def save(directory, records):
    (directory / "observations.json").write_text(as_text(Observations(synthetic.probed(records))))
    return directory


def check(reference, job):
    """The GPUs are read from the machine itself, so tests/machines has their cases."""
    report = node_report(reference, compare(replace(reference, gpus=KnownGpus()), SnapshotReading(job)), "good")
    jsonschema.validate(report, SCHEMA)
    return report


def moved(gids):
    return tuple(replace(gid, index=gid.index + 2 * (gid.index > 1)) for gid in gids)


UP, STANDBY, DOWN = (True, True), (True, False), (False, False)
LACP, BACKUP = ({f"{PORT}.bond": bond("802.3ad", UP, UP)}, {f"{PORT}.bond": bond("active-backup", UP, STANDBY)})
CASES = {
    "faster": ("roce", {}, {f"{PORT}.rate_gbps": 800}, "pass"),
    "new-nic": ("infiniband", {}, {f"{PORT}.node_guid": "1", f"{PORT}.gids": (), f"{PORT}.lid": 99}, "pass"),
    "docker-stopped": ("roce", {}, {"network.interfaces.docker0.up": False}, "pass"),
    "slower": ("roce", {}, {f"{PORT}.rate_gbps": 200}, "fail link-degraded"),
    "slower-tcp": ("tcp", {f"{INTERFACE}.rate_gbps": 100}, {f"{INTERFACE}.rate_gbps": 25}, "fail link-degraded"),
    "larger-mtu": ("roce", {}, {f"{INTERFACE}.mtu": 9000}, "fail mtu-mismatch"),
    "no-carrier": ("tcp", {}, {f"{INTERFACE}.running": False}, "fail port-down"),
    "no-subnet-manager": ("infiniband", {}, {f"{PORT}.state": "INIT"}, "fail subnet-manager-missing"),
    "other-partition": ("infiniband", {}, {f"{PORT}.pkeys": {"0": 0x7FFF}}, "fail pkey-mismatch"),
    "no-driver": ("roce", {}, {"rdma.ports": lambda ports: ports[1:]}, "fail rdma-driver-missing"),
    "no-nic": ("roce", {}, dict.fromkeys(("rdma.ports", "rdma.adapters"), lambda all: all[1:]), "fail rail-missing"),
    "no-gid": ("roce", {}, {f"{PORT}.gids": lambda gids: gids[:3]}, "fail gid-invalid"),
    "no-address": ("roce", {}, {f"{PORT}.gids": (), "network.addresses.2.ip": "10.0.0.1"}, "fail address-missing"),
    "gid-moved": ("roce", {}, {f"{PORT}.gids": moved}, "pass"),
    "pinned-gid-moved": (
        "roce",
        {"environment": {"NCCL_IB_GID_INDEX": "3"}},
        {f"{PORT}.gids": moved},
        "fail gid-invalid",
    ),
    "narrow-pcie": ("roce", {}, {f"{PORT}.pci.width": 8}, "fail pcie-degraded"),
    "member-down": ("roce", LACP, {f"{PORT}.bond": bond("802.3ad", UP, DOWN)}, "fail bond-degraded"),
    "member-left-out": ("roce", LACP, {f"{PORT}.bond": bond("802.3ad", UP, STANDBY)}, "fail bond-degraded"),
    "member-released": ("roce", LACP, {f"{PORT}.bond": None}, "fail bond-degraded"),
    "failover": ("roce", BACKUP, {f"{PORT}.bond": bond("active-backup", STANDBY, UP)}, "pass"),
    "standby-down": ("roce", BACKUP, {f"{PORT}.bond": bond("active-backup", UP, DOWN)}, "pass bond-degraded?"),
    "state-unread": ("roce", {}, {f"{PORT}.state": ""}, "incomplete"),
    "rate-unread": ("roce", {}, {f"{PORT}.rate_gbps": None}, "incomplete"),
    "mtu-unread": ("roce", {}, {f"{INTERFACE}.mtu": 0}, "incomplete"),
    "unread-and-lost": ("roce", {}, {f"{PORT}.state": "", "rdma.ports.1.state": "DOWN"}, "fail port-down"),
}


@pytest.mark.parametrize(("kind", "before", "after", "outcome"), CASES.values(), ids=CASES)
def test_only_what_matters_to_jobs_fails_a_node(tmp_path, kind, before, after, outcome):
    records = change(synthetic.cluster(3, kind), "*.snapshot.job", lambda job: changed(job, before))
    reference, job = SavedValidation(save(tmp_path, records)).reference("gpu2"), records["gpu2"].snapshot.job
    assert check(reference, job)["verdict"] == "pass"
    report = check(reference, changed(job, after))
    assert " ".join([report["verdict"], *blamed(report)]) == outcome


def test_a_read_that_hangs_is_incomplete_at_the_deadline(tmp_path):
    class Hanging(Reading):
        network = property(lambda _self: released.wait(30) and job.network)

    records, released = synthetic.cluster(3, "tcp", gpus=0), threading.Event()
    job = records["gpu1"].snapshot.job
    comparison = compare(SavedValidation(save(tmp_path, records)).reference("gpu1"), Hanging(), deadline_s=0.2)
    released.set()
    assert (comparison.passed, comparison.unread[0]) == (False, "rail0: there was no answer within 0.2 s")


ON_NODES = sorted(path for path in RECORDED.iterdir() if not path.name.startswith("pod-"))


@pytest.mark.parametrize("run", [*RELEASED, *ON_NODES[::8]], ids=lambda path: path.stem)
def test_a_saved_node_passes_against_itself_unless_it_failed(run):
    validation, records = SavedValidation(run), load(run).records
    for name, record in records.items():
        try:
            reference = validation.reference(name)
        except SettingsError as error:
            assert "is no reference, since" in str(error)
        else:
            assert reference.rails
            assert check(reference, record.snapshot.host_login or record.snapshot.job)["findings"] == []


@pytest.mark.parametrize("run", RELEASED, ids=lambda path: path.stem)
def test_the_nodes_that_a_released_run_found_fit_have_a_reference_and_the_unfit_have_none(run):
    validation = SavedValidation(run)
    for node in json.loads((run / "report.json").read_text())["nodes"]:
        if node["status"] == "fit":
            assert validation.reference(node["name"]).node == node["name"]
        elif node["status"] == "unfit":
            with pytest.raises(SettingsError, match="is no reference"):
                validation.reference(node["name"])


def as_this_machine(records, *names):
    return changed(records, {f"{name}.snapshot.job.names.hostname": os.uname().nodename for name in names})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda records: records, "has no node named"),
        (lambda records: as_this_machine(records, "gpu1", "gpu2"), "gpu1 and gpu2 all have the host name"),
        (
            lambda records: change(as_this_machine(records, "gpu2"), f"gpu2.snapshot.job.{PORT}.state", "DOWN"),
            "gpu2 failed it, with port-down",
        ),
        ('{"railyard_observations": 1, "observ', "is not valid JSON"),
        ('# railyard health_check, format 1.\n{"reference": 7}', "is damaged"),
        ("# railyard health_check, format 2.\n{}", "is not in format 1"),
    ],
)
def test_the_command_refuses_a_reference_that_proves_nothing(tmp_path, content, message):
    if callable(content):
        save(tmp_path, content(synthetic.cluster(3)))
    else:
        (tmp_path / "observations.json").write_text(content)
    argv = [sys.executable, PROJECT / "lab/bin/railyard", "node", "--json", "--reference", "observations.json"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), done.stderr
