"""The rows of the fault table that need no RDMA. They run on provisioned namespace nodes."""

from tests.support.cases import Case
from tests.support.vm_cases import FORGET, drop

UNSHIELD = "sed -i /GLOO/d /etc/environment /etc/profile.d/railyard.sh"

NODE_CASES = (
    # Nodes
    Case(
        "job-user-missing",
        {"node2": "userdel trainer"},
        {"job-login-failed": "node2"},
        says=("there is no user trainer",),
        repair={"node2": "useradd -s /bin/bash trainer"},
        ci=True,
    ),
    Case(
        "python-broken",
        {"node3": "chmod 0 /usr/bin/python3.11"},
        {"node-unreachable": "node3"},
        repair={"node3": "chmod 755 /usr/bin/python3.11"},
    ),
    Case("interface-down", {"node1": "ip link set eth1 down"}, {"port-down": "node1"}, ci=True),
    Case(
        "cable-pulled",
        {"switch": "ip link set rail1-3 down"},
        {"port-down": "node3"},
        says=("has no carrier",),
        repair={"switch": "ip link set rail1-3 up"},
    ),
    Case(
        "address-missing",
        {"node2": "ip address flush dev eth1"},
        {"address-missing": "node2"},
        repair={"node2": "ip address add 192.0.2.2/24 dev eth1"},
    ),
    Case(
        "address-duplicate",
        {"node3": "ip address flush dev eth2; ip address add 203.0.113.2/24 dev eth2"},
        {"address-duplicate": "node2 node3"},
        repair={"node3": "ip address flush dev eth2; ip address add 203.0.113.3/24 dev eth2"},
    ),
    Case("mtu-differs", {"node2": "ip link set eth2 mtu 1500"}, {"mtu-mismatch": "node2"}),
    # Names
    Case(
        "hostname-loopback-shielded",
        {"node2": "sed -i '1i 127.0.1.1 node2' /etc/hosts"},
        {"hostname-loopback?": "node2"},
        allreduce=True,
        checks={"allreduce": "passed"},
    ),
    Case(
        "hostname-on-localhost-line",
        {"all": UNSHIELD, "node2": "sed -i '1s/$/ node2/' /etc/hosts"},
        {"hostname-loopback": "node2"},
    ),
    Case("hostname-unknown", {"all": UNSHIELD, "node3": "hostname gpu3"}, {"hostname-not-local": "node3"}),
    Case("hostname-duplicate", {"node3": "hostname node2.other"}, {"hostname-duplicate": "node2 node3"}),
    Case("peer-name-missing", {"node1": "sed -i /node=node3/d /etc/hosts"}, {"peer-name-unresolved": "node1"}),
    Case(
        "peer-name-stale",
        {"node2": "sed -i '1i 192.0.2.99 node1' /etc/hosts"},
        {"peer-name-mismatch": "node2"},
        ci=True,
    ),
    # Environment
    Case(
        "nccl-ifname-quoted",
        {"node1": "echo 'NCCL_SOCKET_IFNAME=\"eth1\"' > /home/trainer/.nccl.conf"},
        {"ifname-invalid": "node1"},
        says=("/home/trainer/.nccl.conf:1",),
    ),
    Case(
        "gloo-ifname-in-nccl-syntax",
        {"node3": "echo 'export GLOO_SOCKET_IFNAME=^lo' >> /home/trainer/.profile"},
        {"ifname-invalid": "node3"},
        says=("Gloo looks for exactly '^lo'",),
        ci=True,
    ),
    Case(
        "nccl-exclusion-lets-loopback-win",
        {"all": "echo 'export NCCL_SOCKET_IFNAME=^docker,eth0' > /etc/profile.d/site.sh"},
        {"ifname-not-fabric": "node1 node2 node3"},
    ),
    # Paths
    Case("route-deleted", {"node2": "ip route del 203.0.113.0/24"}, {"route-missing": "node2"}),
    Case("route-blackholed", {"node1": "ip route add blackhole 192.0.2.3/32"}, {"route-missing": "node1"}),
    Case(
        "default-route-takes-over",
        {"node2": "ip route add default via 198.51.100.254; ip route del 192.0.2.0/24"},
        {"route-wrong-device": "node2"},
        says=("ip route replace 192.0.2.0/24 dev eth1 src 192.0.2.2",),
    ),
    Case(
        "policy-route",
        {"node3": "ip rule add to 192.0.2.0/24 lookup 7; ip route add default via 198.51.100.254 table 7"},
        {"route-wrong-device": "node3"},
        says=("throw 192.0.2.0/24 table 7",),
        ci=True,
    ),
    Case("arp-off", {"node1": "ip link set eth2 arp off", "all": FORGET}, {"neighbour-unresolved": "node1"}),
    Case(
        "firewall-with-two-nodes",
        {"node2": drop("inet", "input", "iifname eth1 tcp dport 1024-65535 reject")},
        {"tcp-blocked": "node2"},
        size=2,
    ),
    Case(
        "firewall-policy",
        {
            "node3": "nft 'add table inet f; add chain inet f inbound { type filter hook input priority 0; policy drop; };"
            " add rule inet f inbound ct state established,related accept; add rule inet f inbound tcp dport { 22, 29500 } accept'"
        },
        {"tcp-blocked": "node3"},
        says=("the policy of chain inbound of nftables table inet f",),
        ci=True,
    ),
    Case(
        "small-mtu-on-switch",
        {"switch": "ip link set rail0-1 mtu 1500"},
        {"path-mtu": "node1"},
        repair={"switch": "ip link set rail0-1 mtu 4200"},
    ),
)
