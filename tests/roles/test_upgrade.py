"""A node with the files that a release wrote is provisioned again, or cleaned, by today's code.

Its NICs, GPUs, systemctl and udevadm are synthetic.
"""

import json

import pytest

from lab.namespaces import NamespaceCluster
from tests.releases import RELEASES
from tests.support import synthetic_hardware
from tests.support.removal import remove, snapshot
from tests.support.runs import provision

SYSTEMD = """
mkdir -p /run/systemd/system /etc/udev/rules.d /dev/infiniband; touch /dev/infiniband/rdma_cm
for tool in systemctl udevadm; do printf '#!/bin/sh\\n' | install /dev/stdin /usr/local/sbin/$tool; done
"""
BOOT = """
for unit in /etc/systemd/system/railyard-*.service; do
    (cd "$(sed -n s/^WorkingDirectory=//p $unit)"; $(sed -n s/^ExecStart=//p $unit))
done
"""
TUNED = (["eth1", "eth2"], "106", "11", True)


def write_files(cluster, files):
    script = "\n".join(
        f"head -c {len(''.join(file['lines']).encode())} | install -D -m {file['mode']} /dev/stdin {path}"
        for path, file in files.items()
    )
    contents = "".join(line for file in files.values() for line in file["lines"])
    cluster.sh("node1", f"{script}\nhostname --file /etc/hostname", stdin=contents)


def state_after_boot(cluster):
    cluster.sh("node1", synthetic_hardware.AS_AFTER_BOOT + BOOT)
    return synthetic_hardware.state(cluster, "node1")


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_node_is_upgraded_and_removal_restores_it(release):
    sample = json.loads((release / "node.json").read_text())
    with NamespaceCluster(1) as cluster:
        synthetic_hardware.install(cluster, "node1")
        cluster.sh("node1", SYSTEMD)
        cluster.write_inventory(**sample["variables"])
        write_files(cluster, sample["before"])
        original = snapshot(cluster, "node1")

        write_files(cluster, sample["provisioned"])
        assert state_after_boot(cluster) == TUNED
        remove(cluster)
        assert snapshot(cluster, "node1") == original

        write_files(cluster, sample["provisioned"])
        # Without consent, only the stored settings can bring PFC and ACS back at the next boot.
        provision(cluster, "--skip-tags", "drivers")
        assert cluster.sh("node1", "find /usr/local/lib/railyard -path '*/_tune/*'") == ""
        assert state_after_boot(cluster) == TUNED
        remove(cluster)
        assert snapshot(cluster, "node1") == original
