"""A namespace node with RoCE NICs and GPUs whose /sys, `dcb` and `modprobe` are synthetic."""

import json
from pathlib import Path

from tests.support import synthetic_dcb
from tests.support.synthetic_dcb import STATE, port
from tests.support.synthetic_sysfs import TOS, gpu_server, roce_port

_INTERFACES = ("eth0", "eth1", "eth2")
AS_AFTER_BOOT = f"""
mount -t tmpfs synthetic /sys; mount -t tmpfs synthetic /proc/driver; cd /
{"".join(roce_port(index, name) for index, name in enumerate(_INTERFACES))}{gpu_server(driver="Kernel Module")}
echo '{json.dumps(dict.fromkeys(_INTERFACES, port()))}' > {STATE}
"""
_TOOLS = """
cd /usr/local/sbin; cat > dcb
printf '#!/bin/sh\\nmkdir /sys/module/$1\\n' > modprobe; printf '#!/bin/sh\\n' > modinfo
chmod +x dcb modprobe modinfo
touch /run/cpuinfo; mount --bind /run/cpuinfo /proc/cpuinfo
"""


def install(cluster, node):
    cluster.sh(node, _TOOLS + AS_AFTER_BOOT, stdin=Path(synthetic_dcb.__file__).read_text())


def state(cluster, node):
    """Return the NICs with PFC, rdma_cm's traffic class, a bridge's ACS bits, and whether nvidia_peermem is loaded."""
    ports = json.loads(cluster.sh(node, f"cat {STATE}"))
    tos, acs, *modules = cluster.sh(
        node, f"cat /{TOS.format(1)}; od -An -tx1 -j262 -N1 /sys/bus/pci/devices/0000:02:01.0/config; ls /sys/module"
    ).split()
    return [name for name in ports if ports[name]["pfc"] == [3]], tos, acs, "nvidia_peermem" in modules
