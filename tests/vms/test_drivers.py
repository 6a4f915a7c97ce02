"""A real kernel and systemd. DOCA is synthetic, but its module is a relabelled mlx5_core that really loads."""

import pytest

from lab.doca import DRIVER_VERSIONS, DocaRepository
from lab.ibsim import Subnet
from tests.support.drivers import DOCA, drivers, flat_output

pytestmark = pytest.mark.long

BOOT = "cat /proc/sys/kernel/random/boot_id"


def test_doca_comes_into_use_by_a_reboot_with_consent(vms, tmp_path):
    DocaRepository(tmp_path).offer(vms, "node1")
    vms.write_inventory(rdma_drivers_extra_modules=["mlx5_core"], **DOCA)
    before = vms.sh("node1", f"modprobe mlx5_core; {BOOT}")
    run = drivers(vms, "--limit", "node1", rdma_drivers_replace_on="node1", rdma_drivers_reboot_on="node1")
    assert run.ok
    assert "Pending" not in flat_output(run)
    assert vms.sh("node1", BOOT) != before
    assert vms.sh("node1", "cat /sys/module/mlx5_core/version").strip() == DRIVER_VERSIONS["3.2.1"]
    assert vms.sh("node1", "ls /sys/class/infiniband").split() == ["rxe0", "rxe1"]


def test_systemd_runs_the_roles_opensm_and_not_debians(vms):
    Subnet(vms, "node1", ["node1"])
    assert "State: Initializing" in vms.sh("node1", "ibstat")
    assert drivers(vms, "--limit", "node1", opensm_hosts="node1").ok
    assert "State: Active" in vms.sh("node1", "ibstat")
    states = vms.ssh("node1", "systemctl is-enabled opensm railyard-opensm@0x0000000000100001; pgrep --count opensm")
    assert states.stdout.split() == ["masked", "enabled", "1"]
    again = drivers(vms, "--limit", "node1", opensm_hosts="node1")
    assert again.ok
    assert not again.recap("changed")
    assert "Pending" not in flat_output(again)
