"""Seeded corruption of what nodes read. Each reader must return its declared types. All text here is synthetic."""

import contextlib
import json
import random
import socket
import struct

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common import children, commands, redaction
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode, encode
from ansible_collections.railyard.fabric.plugins.module_utils._configure.opensm import subnets
from ansible_collections.railyard.fabric.plugins.module_utils._delegate.scheduler import kubernetes, program
from ansible_collections.railyard.fabric.plugins.module_utils._delegate.scheduler import slurm as slurm_nodes
from ansible_collections.railyard.fabric.plugins.module_utils._model.scheduler import Access, SchedulerError
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import LaunchHost
from ansible_collections.railyard.fabric.plugins.module_utils._observe import (
    connection,
    counters,
    deepspeed,
    environment,
    gpus,
    host,
    libnccl,
    limits,
    names,
    netlink,
    netlink_messages,
    pci,
    processes,
    qos,
    slurm,
    sockets,
    software,
    sysfs,
    work,
)
from ansible_collections.railyard.fabric.plugins.module_utils._probe import log_tail, nccl_log, nccl_tests, perftest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.nccl import parse_integer
from ansible_collections.railyard.fabric.plugins.plugin_utils._scheduler.reason import parse_reason

from tests.support import synthetic_sysfs
from tests.support.damage import damaged, damaged_data

NCCL = """gpu1:80:81 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]={[0] mlx5_1:1/IB} [RO]; OOB ib0:192.0.2.1<0>
gpu1:80:81 [0] NCCL INFO Using network IB
gpu1:80:81 [0] NCCL INFO Channel 00/0 : 3[0] -> 4[1] [send] via NET/IB/0/GDRDMA
"""
TABLE = f"""#  Rank  0 Group  0 Pid 80 on gpu1 device  0 [0x04] X
{NCCL}#  size count type redop root time algbw busbw #wrong
 1024 256 float sum -1 150.5 0.01 0.01 0
# Out of bounds values : 0 OK
"""
NODE = {
    "metadata": {"name": "gpu1", "managedFields": [{"manager": "a", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]},
    "spec": {"unschedulable": True},
    "status": {"conditions": [{"type": "Ready", "status": "True"}], "addresses": [{"address": "192.0.2.1"}]},
}
ACCESS = Access("slurm", "", "", "")


def by_line(reader, text):
    for line in text.split("\n"):
        reader.read(line)
    return reader


def own_processes(_text):
    return [process.identity for process in processes._processes(own_container=False).values()]


# Each row has the text that every file and tool returns, the reader, and part of its result for the intact text.
READERS = {
    "sockets": (
        "   0: 010200C0:733C 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1000        0 77 1 0\n",
        sockets.parse_sockets,
        '"local": "192.0.2.1", "local_port": 29500',
    ),
    "dcb": ("prio-pfc 2:off 3:on dscp-prio 26:3", lambda text: qos.parse_qos(text, text), '{"26": 3}'),
    "libnccl": (
        "release 23007\nNCCL INFO Bootstrap: Using ib0:192.0.2.1<0>",
        lambda text: libnccl.parse_bootstrap_log("path", text),
        '"2.30.7"',
    ),
    "ib_write_bw": ("BW average[Gb/sec]\n 65536  1000  0.00  392.10  0.747\n", perftest.parse_bandwidth, "392.1"),
    "ib_write_lat": ("t_min[usec]\n 2  1000  1.75  9.5  1.9\n", perftest.parse_latency, "1.75"),
    "nccl log": (NCCL, lambda text: by_line(nccl_log.NcclLog(), text).links(), '["mlx5_0:1"]'),
    "nccl-tests": (
        TABLE,
        lambda text: list(by_line(nccl_tests.NcclTestsOutput([LaunchHost("gpu1", 1)], {}), text).results(0)),
        "150.5",
    ),
    "log tail": (
        "frame #1: a\nNCCL WARN b\nc",
        lambda text: by_line(log_tail.LogTail(), text).lines(),
        '["c", "NCCL WARN b"]',
    ),
    "ibstat": (
        "CA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\n\t\tPort GUID: 0x2f\n\t\tLink layer: InfiniBand\n",
        subnets.parse_ports,
        "0x000000000000002f",
    ),
    "reason": ("railyard: a,b: Low. [format 1; recheck node]", lambda text: str(parse_reason(text)), "a,b: Low."),
    "nccl's numbers": (" -0x1f", parse_integer, "-31"),
    "nccl's decimals": ("106", parse_integer, "106"),
    "secrets": ("""A=1 --key 'b' {"token": "c"} s3://d:e@f""", redaction.redact, "A=1 --key '(hidden)'"),
    "limits": ("Max open files   1024   unlimited   files\n", lambda _text: limits.limits_of(1), '"soft": 1024'),
    "limits.conf": ("* soft memlock 64 # low\n", lambda _text: list(host.read_limit_lines()), '"* soft memlock 64"'),
    "nccl.conf": (
        "# mine\nNCCL_DEBUG=INFO\n",
        lambda _text: environment.observe_nccl_conf(),
        '2, "text": "NCCL_DEBUG=INFO"',
    ),
    "logins": ("ulimit -l 64; export NCCL_A=1\n", lambda _text: environment.observe_login_lines(), '"ulimit -l 64"'),
    "os-release": ("ID=rocky\nID_LIKE='rhel fedora'\n", lambda _text: software.os_family(), '"rhel"'),
    "nvidia-smi": ("GPU-1\nWARNING: infoROM is corrupted\nGPU-2", lambda _text: software._visible_gpus(), "[2, null]"),
    "torch": ("__version__ = '2.9.0'\n", lambda _text: software._torch("python", "/absent"), '"2.9.0"'),
    "tc": ("qdisc tbf 1: dev eth1 root rate 1Mbit", lambda _text: host._shapers(), '{"eth1": "tbf"}'),
    "nft": ('{"nftables": [{"table": {"name": "a"}}]}', lambda _text: host.observe_firewall(), '[{"table"'),
    "work": (
        "slurmstepd: [7.0]\n41\n",
        lambda text: list(map(str, work.other_work(text))),
        '["Slurm job 7", "GPU process 41"]',
    ),
    "storage": (
        "a:/y /data nfs rw,proto=rdma 0 0\nlink a/1 type RC pid 0 comm [nvme_rdma]",
        lambda _text: list(work._kernel_users()),
        '["the RDMA mount /data", "RDMA connections of nvme_rdma"]',
    ),
    "sinfo": ("gpu1 gpu1 192.0.2.1 idle, none", lambda _text: slurm.list_nodes(), '"192.0.2.1", "idle, none"'),
    "slurm.conf": (
        "SLURM_CONF = /a\nPropagateResourceLimits = NONE\n",
        lambda _text: slurm.observe_slurm("gpu1", slurm.read_configuration()),
        '"PropagateResourceLimits=NONE"',
    ),
    "drained": ("gpu1|gpu1|192.0.2.1|idle+drain|a|b", lambda _text: slurm_nodes.list_nodes(ACCESS), '"reason": "a|b"'),
    "ssh": (
        "192.0.2.1\n\nrailyard is gpu1\nrailyard lacks 0\nNCCL_A=1",
        lambda _text: deepspeed.try_hosts(["gpu1"], None, ["/a"]),
        '"lacks": ["/a"], "environment": {"NCCL_A": "1"}',
    ),
    "connection": (
        "A=1\0SSH_CONNECTION=192.0.2.9 5 192.0.2.1 22\0",
        lambda _text: connection.ssh_addresses(),
        '["192.0.2.9", "192.0.2.1"]',
    ),
    "hosts": ("127.0.1.1 gpu1 # mine\n", lambda _text: names.observe_names(), '"text": "127.0.1.1 gpu1 # mine"'),
    "proc": ("python\0torchrun\0RANK=3\0) S 1" + " 0" * 20, own_processes, '[["3", null'),
}


def as_json(result):
    """Return the JSON that the controller would receive, checking that it has no NaN and no mistyped field."""
    text = json.dumps(result, default=encode, allow_nan=False)
    for item in result if isinstance(result, (list, tuple)) else [result]:
        if hasattr(item, "__dataclass_fields__"):
            assert decode(type(item), json.loads(json.dumps(item, default=encode))) == item
    return text


@pytest.fixture
def node(monkeypatch):
    """Every file holds `node["text"]`, and every tool prints it."""
    given = {}
    fakes = {
        "read": lambda path: "" if "\0" in path else given["text"],
        "run": lambda *_arguments, **_options: commands.Output(True, given["text"].strip()),
        "find_tool": lambda name: name,
        "entries": lambda _directory: ["7"],
        "look_up": lambda hosts: dict.fromkeys(hosts, names.Lookup((), "unknown")),
        "_full_name": str,
    }
    observers = (connection, host, deepspeed, limits, names, processes, slurm, software, work)
    for module in (children, commands, program, *observers):
        for name in fakes.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, fakes[name])
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu1")
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    return given


@pytest.mark.parametrize("name", READERS)
def test_text(node, name):
    (intact, reader, expected), pick, results = READERS[name], random.Random(name), set()
    node["text"] = intact
    assert expected in as_json(reader(intact))
    for _ in range(300):
        node["text"] = damaged(intact, pick)
        results.add(as_json(reader(node["text"])))
    assert len(results) > 1


def test_kubectl(node):
    pick, members = random.Random(0), []
    for _ in range(500):
        node["text"] = json.dumps(damaged_data({"items": [NODE]}, pick))
        with contextlib.suppress(SchedulerError):
            members += kubernetes.list_nodes(ACCESS)
    assert 100 < len(members) < 500
    assert '"name": "gpu1", "aliases": ["192.0.2.1"], "out": true' in as_json(members)


def test_sysfs(tmp_path):
    port = {"rate": "400 Gb/sec (4X NDR)", "lid": "0x2f", "gids/0": "fe80::1", "pkeys/0": "0xffff"}
    port |= {"gid_attrs/types/0": "RoCE v2", "gid_attrs/ndevs/0": "ens0", "counters/symbol_error": 3}
    link = {f"{which}_link_{what}": "16.0" for which in ("current", "max") for what in ("speed", "width")}
    contents = {f"sys/class/infiniband/mlx5_0/ports/1/{name}": text for name, text in port.items()}
    contents |= {f"sys/devices/0000:10:00.0/{name}": text for name, text in link.items()}
    contents |= {"proc/sys/kernel/osrelease": "6.8.0"}
    script = synthetic_sysfs.roce_port(0, "ens0") + synthetic_sysfs.gpu_server() + synthetic_sysfs.files(contents)
    synthetic_sysfs.build(tmp_path, script)
    root, pick = f"{tmp_path}/sys", random.Random(0)

    def observed():
        of_gpus = gpus.observe_gpus("", root, f"{tmp_path}/proc")
        counts = counters.read_counters(root).of.get("mlx5_0:1")
        return as_json([*sysfs.read_ports(root), counts, *pci.read_adapters(root), of_gpus])

    intact, results = observed(), set()
    assert '"rate_gbps": 400.0, "lid": 47' in intact
    for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
        content = path.read_bytes()
        for _ in range(10):
            text = damaged(content.decode("latin-1"), pick).encode()
            path.write_bytes(pick.choice([text, text, pick.randbytes(len(content))]))
            results.add(observed())
        path.write_bytes(content)
    assert len(results) > 25
    assert observed() == intact


def test_the_kernels_routes():
    attributes = struct.pack("HH4sHHI", 8, 1, socket.inet_aton("192.0.2.0"), 8, 6, 100)
    body = bytes([socket.AF_INET, 24, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0]) + attributes
    intact, pick = struct.pack("IHHII", 16 + len(body), 24, 0, 1, 0) + body, random.Random(0)

    def routes(data):
        return [netlink._route(body) for _kind, body in netlink_messages.messages(data) if len(body) >= 12]

    assert [(route.destination, route.metric) for route in routes(intact)] == [("192.0.2.0/24", 100)]
    results = set()
    for _ in range(2000):
        at = pick.randrange(len(intact))
        with contextlib.suppress(OSError):
            results.add(as_json(routes(intact[:at] + pick.randbytes(1) + intact[at + pick.randint(0, 2) :])))
    assert len(results) > 100
