"""Runs of the tag `drivers`."""

import re

from lab.doca import MIRROR
from tests.support.runs import play

DOCA = {
    "fabric_transport": "roce",
    "rdma_drivers_stack": "doca",
    "rdma_drivers_doca_version": "3.2.1",
    "rdma_drivers_doca_mirror": MIRROR,
    "rdma_drivers_doca_keys": ["file:/srv/doca/key.asc"],
}


def drivers(cluster, *options, **variables):
    return play(cluster, "playbooks/provision.yml", "--tags", "drivers", *options, **variables)


def flat_output(run):
    """The output on one line, since older Ansible wraps warnings."""
    return re.sub(r"\s+", " ", run.output)


def etc_digest(cluster):
    return cluster.each(lambda node: cluster.sh(node, "find /etc ! -type d -printf '%p %C@\n' | sort | sha256sum"))
