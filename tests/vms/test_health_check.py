"""`railyard node` on soft-RoCE ports."""

import json

import pytest

from lab.cluster import JOB_USER
from lab.installed_command import install_command


@pytest.mark.long
def test_a_lost_port_or_address_gives_one_finding_whose_fix_works(vms):
    vms.play("playbooks/validate.yml", fabric_load="none")
    vms.sh("node2", "cat > /tmp/good.json", stdin=(vms.reports / "observations.json").read_text())
    install_command(vms, "node2")

    def findings():
        done = vms.ssh("node2", "railyard node --reference /tmp/good.json --json", user=JOB_USER)
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return json.loads(done.stdout)["findings"]

    assert findings() == []
    for script, code in (
        ("rdma link delete $(grep -l eth1 /sys/class/infiniband/*/parent | cut -d / -f 5)", "rdma-driver-missing"),
        ("ip -4 address flush dev eth2", "address-missing"),
        ("ip link set eth2 down", "port-down"),
    ):
        vms.sh("node2", script)
        (finding,) = findings()
        assert finding["code"] == code
        vms.sh("node2", "\n".join(step["command"] for step in finding["fix"] if "command" in step))
        assert findings() == []
