"""Namespace clusters as provisioning leaves them. It runs once for each size, and its files are copied after that."""

import contextlib

from lab.namespaces import NamespaceCluster
from tests.support.runs import provision

_FILES = "/etc/hosts /etc/nccl.conf /etc/environment /etc/profile.d /etc/security/limits.d"
_archives = {}


@contextlib.contextmanager
def provisioned_namespaces(size):
    with NamespaceCluster(size) as cluster:
        if size in _archives:
            cluster.each(lambda node: cluster.sh(node, "base64 -d | tar -xPf -", stdin=_archives[size][node]))
        else:
            provision(cluster)
            packed = cluster.each(lambda node: cluster.sh(node, f"tar -cPf - {_FILES} | base64"))
            _archives[size] = dict(zip(cluster.nodes, packed, strict=True))
        yield cluster
