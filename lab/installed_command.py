"""The `railyard` command on a lab node, laid out and compiled as pip leaves it."""

from __future__ import annotations

from lab import packages
from lab.cluster import Cluster
from lab.host import PROJECT

_SITE = "/usr/local/lib/railyard-command"
_SCRIPT = f"""#!/usr/bin/python3
import sys
sys.path.insert(0, "{_SITE}")
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.main import main
main()
"""


def install_command(cluster: Cluster, node: str) -> None:
    """Install /usr/local/bin/railyard without its dependencies, which `railyard node` does not need."""
    for part in ("plugins", "roles"):
        packages.send(cluster, node, PROJECT / part, f"{_SITE}/ansible_collections/railyard/fabric/{part}")
    cluster.sh(node, f"/usr/bin/python3 -m compileall -fq {_SITE}")
    cluster.sh(node, "install /dev/stdin /usr/local/bin/railyard", stdin=_SCRIPT)
