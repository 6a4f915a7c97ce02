"""Run the real observers on a synthetic server, as a user without privileges, in namespaces of its own.

The interfaces, addresses, routes and rules are the kernel's. The namespace has no link to the outside.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Limit, Snapshot

from tests.machines.spec import ETHERNET
from tests.machines.tree import write, write_tree
from tests.support.synthetic import change

_PROJECT = Path(__file__).parents[2]

# It lists the devices in sysfs, and opens each of them.
_LIBIBVERBS = """
#include <glob.h>
#include <string.h>
char **ibv_get_device_list(int *count) {
    glob_t found = {0};
    glob("/sys/class/infiniband/*", 0, 0, &found);
    *count = found.gl_pathc;
    return found.gl_pathv;
}
char *ibv_get_device_name(char *path) { return strrchr(path, '/') + 1; }
#define SUCCEEDS(name) void *name(void *handle) { return handle; }
SUCCEEDS(ibv_free_device_list) SUCCEEDS(ibv_open_device) SUCCEEDS(ibv_close_device) SUCCEEDS(ibv_alloc_pd)
SUCCEEDS(ibv_dealloc_pd) SUCCEEDS(ibv_reg_mr) SUCCEEDS(ibv_dereg_mr)
"""
_MOUNTS = """
hostname "$NODE"; mount -t tmpfs synthetic /run; mount -t tmpfs synthetic /mnt
ip netns add switch; ip -batch links; ip -netns switch -batch cables; ip -batch addresses; sysctl -q -p sysctls
mkdir -p dev/shm; mount -t tmpfs -o size=512g synthetic dev/shm
for name in null urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
while read -r name source; do mkdir /mnt/$name; mount -t tmpfs "$source" /mnt/$name; done < mounts
for name in sys dev proc/driver proc/cpuinfo etc/hosts; do mount --no-mtab --rbind $name /$name; done
mount --bind proc/neigh /proc/sys/net/ipv4/neigh; mount --bind bin /usr/local/bin; mount --bind lib /usr/local/lib
exec /usr/bin/python3 -B -c "$1"
"""
_OBSERVE = """
import json, os
from plugins.module_utils._common.codec import encode
from plugins.module_utils._model.snapshot import Snapshot
from plugins.module_utils._observe.host import observe_host
from plugins.module_utils._observe.job import observe_job
address = os.environ.pop("ADDRESS")
del os.environ["PYTHONPATH"]
os.chdir("/"); os.setgroups([]); os.setgid(65534); os.setuid(65534)
print(json.dumps(Snapshot(observe_job(None), observe_host(ssh=("10.100.255.1", address))), default=encode))
"""


def management_address(number):
    return f"10.100.{number // 250}.{number % 250 + 1}"


def build_libibverbs(path):
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=_LIBIBVERBS, text=True, check=True)


def _network(server, addresses):
    """Return the files that set up the network. Each interface is a veth whose peer has the carrier."""
    carriers = dict.fromkeys(addresses, True)
    for nic in (nic for nic in server.nics if nic.interface):
        carriers |= dict.fromkeys(nic.members or [nic.interface], nic.up)
        carriers |= {nic.master: nic.up} if nic.members else {}
    # IPoIB stays down where it has no address.
    down = {nic.interface for nic in server.nics if nic.link_layer != ETHERNET and not nic.address}
    return {
        "links": "\n".join(f"link add name {name} type veth peer name {name} netns switch" for name in carriers),
        "cables": "\n".join(f"link set dev {name} up" for name, carrier in carriers.items() if carrier),
        "addresses": "\n".join(
            [
                *(f"link set dev {name} up" for name in ["lo", *carriers] if name not in down),
                *(f"address add {address} dev {name}" for name, address in addresses.items()),
                f"route add default via 10.100.255.254 dev {server.management} onlink",
                *server.routing,
            ]
        ),
        "sysctls": "\n".join(f"net.ipv4.conf.all.{name} = {value}" for name, value in server.sysctls.items()),
    }


def run_on(server, number, libibverbs, program):
    """Run a Python program on the node gpuNUMBER, and return the JSON data that it prints."""
    addresses = {server.management: server.pod_address or f"{management_address(number)}/16"}
    own = addresses[server.management].partition("/")[0]
    addresses |= {nic.master or nic.interface: nic.address for nic in server.nics if nic.address}
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_tree(root, server, number, addresses)
        for name in ("libibverbs.so.1", "librdmacm.so.1"):
            (root / "lib" / name).write_bytes(libibverbs.read_bytes())
        write(root, {**_network(server, addresses), "etc/hosts": f"127.0.0.1 localhost\n{own} gpu{number}"})
        (root / "mounts").write_text("".join(f"{name} {source}\n" for name, source in server.mounts.items()))
        paths = {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin", "LD_LIBRARY_PATH": "/usr/local/lib"}
        environment = {**server.environment, **paths, "PYTHONPATH": _PROJECT, "NODE": f"gpu{number}", "ADDRESS": own}
        unshare = ["unshare", "--mount", "--net", "--uts", "--pid", "--fork", "--mount-proc"]
        argv = [*unshare, "sh", "-ec", _MOUNTS, "sh", program]
        done = subprocess.run(argv, cwd=root, env=environment, stdout=subprocess.PIPE, check=True, timeout=300)
    return json.loads(done.stdout)


def observe(server, number, libibverbs):
    """Return the snapshot of the node gpuNUMBER."""
    # A namespace cannot raise this limit.
    return change(
        decode(Snapshot, run_on(server, number, libibverbs, _OBSERVE)), "job.memlock_bytes", Limit(None, None)
    )
