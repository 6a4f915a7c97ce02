"""The health check on the synthetic GPU servers, through the real observers and without privileges."""

import json

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import encode
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._health.reference import SavedValidation

from tests.faults.recordings import as_text
from tests.machines.catalogue import MACHINES
from tests.machines.observe import build_libibverbs, run_on
from tests.machines.probes import probed
from tests.machines.spec import gpu_lost, port_down, port_slow
from tests.machines.test_machines import Cluster

_COMPARE = """
import json, os
from plugins.module_utils._common.codec import decode
from plugins.module_utils._health.compare import compare
from plugins.module_utils._model.reference import NodeReference
os.system({damage!r}); os.chdir("/"); os.setgroups([]); os.setgid(65534); os.setuid(65534)
losses, unread = compare(decode(NodeReference, json.loads({reference!r})))
print(json.dumps([loss.code for loss in losses] + ["incomplete"] * bool(unread)))
"""


_IN_CI = ("azure-nd-h100-v5", "bonded-roce", "aws-p5")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(item, id=item.name, marks=() if item.name in _IN_CI else pytest.mark.long) for item in MACHINES
    ],
)
def losses(request, tmp_path_factory):
    """A function that checks gpu2 with a fault, after a shell script has damaged it."""
    build_libibverbs(libibverbs := tmp_path_factory.mktemp("verbs") / "libibverbs.so.1")
    cluster = Cluster(request.param, libibverbs)
    path = tmp_path_factory.mktemp("reference") / "observations.json"
    path.write_text(as_text(Observations(probed(cluster.machine, cluster.healthy))))
    reference = json.dumps(SavedValidation(path).reference("gpu2"), default=encode)

    def check(fault=lambda server, _device: server, damage=""):
        server, device = cluster.machine.server(2), cluster.machine.rails[-1]
        damage = damage.format(device=device, gpu=next(iter(server.gpus.switches)))
        program = _COMPARE.format(reference=reference, damage=damage)
        return run_on(fault(server, device), 2, cluster.libibverbs, program)

    return check


def test_it_passes_a_healthy_node_and_gives_one_finding_for_one_loss(losses):
    found = [losses(), losses(port_down), losses(port_slow), losses(gpu_lost)]
    assert found == [[], ["port-down"], ["link-degraded"], ["gpu-missing"]]


@pytest.mark.long
def test_what_vanishes_fails_it_and_what_cannot_be_read_is_incomplete(losses):
    assert losses(damage="rm /sys/class/infiniband/{device}") in (["rdma-driver-missing"], ["efa-driver-missing"])
    fall_off = "printf '" + r"\377" * 64 + "' > /sys/bus/pci/devices/{gpu}/config"
    assert losses(damage=fall_off) == ["gpu-missing"]
    assert losses(damage="rm -rf /proc/driver/nvidia /sys/bus/pci/drivers/amdgpu") == ["gpu-missing"]
    assert losses(damage="chmod 0 /sys/class/infiniband") == ["incomplete"]
    assert losses(damage="chmod 0 /sys/bus/pci/devices") == ["incomplete"]
