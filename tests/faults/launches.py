"""The rows of the fault table that start a real torchrun or DeepSpeed with a bad setting, on two namespace nodes."""

from dataclasses import dataclass, field

from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.reading.fabric_launch import read_launch

from tests.faults.case import Row, drop

STATIC = "torchrun --nnodes 2 --nproc-per-node 1 --master-addr node1"
C10D = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-id run"
DEEPSPEED = "deepspeed --hostfile hostfile train.py"
HOSTFILE = {"node1": r"printf 'node1 slots=1\nnode2 slots=1\n' > hostfile"}


@dataclass(frozen=True)
class Launch(Row):
    """A bad launch. Root runs the scripts in `inject`, and the job's user runs those in `user_setup`."""

    commands: dict = field(default_factory=dict)
    user_setup: dict = field(default_factory=dict)
    prints: str = ""
    """What the launch prints as it fails. If empty, it hangs instead, once node1 listens on `port`."""
    port: int = 29500
    inspected: dict | None = None
    """What inspect.yml finds while it hangs, if that differs from `expect`."""
    repair: dict = field(default_factory=dict)
    provisioned: bool = True
    ci: bool = False

    @property
    def processes(self):
        return read_launch(dict.fromkeys(("node1", "node2"), self.commands), {})


def static(options="", second="--node-rank 1"):
    return {"node1": f"{STATIC} {options} train.py", "node2": f"{STATIC} {options} {second} train.py"}


def c10d(endpoint, second=""):
    command = f"{C10D} --rdzv-endpoint {endpoint}"
    return {"node1": f"{command} train.py", "node2": f"{command} {second} train.py"}


TORCHRUN_CASES = (
    Launch(
        "node-rank-twice",
        {},
        {"rank-layout": "node2"},
        says=("--node-rank is 0, but must be 1",),
        commands=static(second=""),
    ),
    Launch(
        "more-nodes-than-start",
        {},
        {"rank-layout": "node1 node2"},
        says=("--nnodes is 3, but torchrun is started on 2",),
        commands=static("--nnodes 3"),
        inspected={"rank-layout": "node1"},
    ),
    Launch(
        "master-name-is-loopback",
        {"node2": "echo 127.0.1.1 head >> /etc/hosts", "node1": "echo 127.0.1.1 head >> /etc/hosts"},
        {"master-address": "node1"},
        says=("resolves to 127.0.1.1, which is loopback",),
        commands=static("--master-addr head"),
    ),
    Launch(
        "master-port-taken",
        {"node1": "setsid -f socat TCP-LISTEN:29500,fork,reuseaddr /dev/null > /dev/null 2>&1"},
        {"port-in-use": "node1"},
        says=("a process of root is using it", "--master_port 29501"),
        commands=static(),
        prints="EADDRINUSE",
    ),
    Launch(
        "master-port-filtered",
        {"node1": drop("inet", "input", "iifname != lo tcp dport 29500 drop")},
        {"tcp-blocked": "node1"},
        says=("node2 can reach node1, but not its port 29500",),
        commands=static(),
    ),
    Launch(
        "misspelt-option",
        {},
        {"launcher-config": "node2"},
        says=("Use --node_rank",),
        commands=static(second="--node_rnak=1"),
        prints="unrecognized arguments",
    ),
    Launch(
        "debug-detail-needs-gloo",
        {},
        {"hostname-loopback": "node1 node2"},
        says=("TORCH_DISTRIBUTED_DEBUG=DETAIL creates a Gloo group", "GLOO_SOCKET_IFNAME=eth1"),
        commands={
            node: f"TORCH_DISTRIBUTED_DEBUG=DETAIL {command}"
            for node, command in static("--master-addr 192.0.2.1").items()
        },
        prints="connectFullMesh failed",
        provisioned=False,
    ),
    Launch(
        "nobody-hosts-the-store",
        {},
        {"master-address": "node1"},
        says=("No node will host the store at 203.0.113.1:29400", "is_host=1"),
        commands=c10d("203.0.113.1 --rdzv-conf read_timeout=10"),
        prints="RendezvousConnectionError",
    ),
    Launch(
        "first-name-does-not-resolve",
        {"node2": "grep -vw node1 /etc/hosts > /tmp/hosts; cat /tmp/hosts > /etc/hosts"},
        {"peer-name-unresolved": "node2"},
        says=("MASTER_ADDR is the name of rank 0's node", "--local_addr 192.0.2.1"),
        commands=c10d("192.0.2.1"),
        prints="network addresses of (node1",
        ci=True,
    ),
    Launch(
        "rendezvous-ids-differ",
        {},
        {"rank-layout": "node2"},
        says=("waits in a separate rendezvous",),
        commands=c10d("node1", "--rdzv-id other"),
        port=29400,
    ),
    Launch(
        "rank-twice-without-a-launcher",
        {},
        {"rank-layout": "node2"},
        says=("RANK is 0, but must be 1",),
        commands=dict.fromkeys(
            ("node1", "node2"), "RANK=0 WORLD_SIZE=2 MASTER_ADDR=node1 MASTER_PORT=29500 python train.py"
        ),
    ),
)

DEEPSPEED_CASES = (
    Launch(
        "hostfile-without-slots",
        {},
        {"launcher-config": "node1"},
        says=("hostfile:2 is not `HOST slots=N`", "byte order mark"),
        user_setup={"node1": r"printf '\357\273\277node1 slots=1\r\nnode2:1\r\n' > hostfile"},
        commands={"node1": DEEPSPEED},
        prints="Hostfile contains a bad entry",
    ),
    Launch(
        "blank-line-in-deepspeed-env",
        {},
        {"launcher-config": "node1"},
        says=(".deepspeed_env:2 is blank",),
        user_setup={"node1": HOSTFILE["node1"] + r"; printf 'NCCL_DEBUG=WARN\n\nHF_TOKEN=hush\n' > .deepspeed_env"},
        commands={"node1": DEEPSPEED},
        prints="ValueError",
    ),
    Launch(
        "gloo-variable-not-forwarded",
        {},
        {"launcher-config": "node1"},
        says=("DeepSpeed does not forward GLOO_SOCKET_IFNAME", "advertise a loopback address"),
        user_setup={"node1": r"printf '192.0.2.1 slots=1\n192.0.2.2 slots=1\n' > hostfile"},
        commands={"node1": f"GLOO_SOCKET_IFNAME=eth1 {DEEPSPEED}"},
        prints="connectFullMesh failed",
        provisioned=False,
    ),
    Launch(
        "no-pdsh",
        {"node1": "mv /usr/bin/pdsh /root"},
        {"launcher-config": "node1"},
        says=("pdsh is not installed", "To send to your administrator"),
        user_setup=HOSTFILE,
        commands={"node1": DEEPSPEED},
        prints="launcher 'pdsh' not installed",
        repair={"node1": "mv /root/pdsh /usr/bin"},
    ),
    Launch(
        "second-host-key-unknown",
        {},
        {"launcher-config": "node1"},
        says=("cannot ssh from node1 to node2", "Host key verification failed"),
        user_setup={"node1": HOSTFILE["node1"] + "; ssh node1 true; echo BatchMode yes > .ssh/config"},
        commands={"node1": DEEPSPEED},
        prints="Host key verification failed",
    ),
)

RANK_STOPPED = Launch("rank-stopped", {}, {"rank-stopped": "node2"}, says=("(rank 1) is stopped",), commands=static())

LAUNCH_CASES = (*TORCHRUN_CASES, *DEEPSPEED_CASES)
