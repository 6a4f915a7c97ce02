"""Every finding code, defined once. docs/findings.md is generated from this."""

from __future__ import annotations

from dataclasses import dataclass

_EVERYTHING = ("tcp", "rdma_cm", "verbs", "allreduce")
_RDMA = ("rdma_cm", "verbs", "allreduce")


@dataclass(frozen=True)
class Fault:
    code: str
    check: str
    meaning: str
    fix: str
    jobs_see: str
    blocks: tuple[str, ...] = ("allreduce",)
    """The checks that it dooms on the blamed nodes, as an error."""
    scope: str = "node"


_FAULTS = (
    Fault(
        "node-unreachable",
        "node",
        "Ansible cannot reach the node or run Python on it, or lost it during the run.",
        "Restore ssh and Python 3.8 or later on the node.",
        "",
        _EVERYTHING,
    ),
    Fault(
        "job-login-failed",
        "node",
        "A login of the job's user cannot be opened, so the node cannot be tested as the job would see it.",
        "Create the user, mend its shell or login scripts, or connect with the right to become root.",
        "",
        _EVERYTHING,
    ),
    Fault(
        "rdma-driver-missing",
        "node",
        "The fabric needs RDMA, and a rail has no RDMA device or a kernel module for user space is not loaded.",
        "Provision with the tag `drivers`.",
        "NET/IB : No device found.",
        _RDMA,
    ),
    Fault(
        "verbs-library-missing",
        "node",
        "The node has an RDMA device, but libibverbs or librdmacm does not load for the job.",
        "Provision with the tag `drivers`.",
        "Failed to open libibverbs.so[.1]",
        _RDMA,
    ),
    Fault(
        "verbs-provider-missing",
        "node",
        "The kernel lists an RDMA device that libibverbs does not, for want of its provider library.",
        "Provision with the tag `drivers`.",
        "NET/IB : No device found.",
        _RDMA,
    ),
    Fault(
        "rdma-device-access",
        "node",
        "The job cannot open a file under /dev/infiniband that the fabric needs.",
        "Give the file mode 666, or allow the device in the job's cgroup.",
        "NET/IB : Unable to open device",
        _RDMA,
    ),
    Fault(
        "port-down",
        "node",
        "A rail's interface or RDMA port has no link. Ports that are not on a rail are not judged.",
        "Bring the interface up, or check the cable and the switch port.",
        "NET/IB : No device found.",
        _EVERYTHING,
    ),
    Fault(
        "subnet-manager-missing",
        "node",
        "An InfiniBand port has a link, but no subnet manager has configured it.",
        "Start a subnet manager on a switch or on one node.",
        "Port number 1 state is Init",
        _EVERYTHING,
        "fabric",
    ),
    Fault(
        "memlock-low",
        "node",
        "The job's user cannot register memory, or may lock less than 1 GiB.",
        "Change the line that sets the limit, or provision with the tag `memlock`.",
        "Call to ibv_reg_mr failed with error Cannot allocate memory",
    ),
    Fault(
        "address-missing",
        "node",
        "The node has no address on a rail.",
        "Give the rail's interface an address in the node's network configuration.",
        "RDMA_CM_EVENT_ADDR_ERROR",
        _EVERYTHING,
    ),
    Fault(
        "address-duplicate",
        "node",
        "Two nodes have the same address on a rail.",
        "Give one of them another address.",
        "Connection refused",
        _EVERYTHING,
    ),
    Fault(
        "mtu-mismatch",
        "node",
        "A rail's MTU differs from the one in `fabric_networks`, or from that of most nodes.",
        "Set the interface's MTU.",
        "NET/IB : Got completion with error 12",
        _EVERYTHING,
    ),
    Fault(
        "hostname-loopback",
        "names",
        "The node's own name resolves to loopback, which Gloo then gives to its peers. "
        "A warning where GLOO_SOCKET_IFNAME shields Gloo, since torchrun still uses the name.",
        "Provision with the tag `hosts`.",
        "connect [127.0.1.1]:3210: Connection refused",
    ),
    Fault(
        "hostname-not-local",
        "names",
        "The node's own name resolves to none of its addresses, so Gloo falls back on loopback. "
        "A warning where GLOO_SOCKET_IFNAME shields Gloo.",
        "Provision with the tag `hosts`.",
        "Unable to resolve hostname to a (local) address. Using the loopback address as fallback.",
    ),
    Fault(
        "hostname-duplicate",
        "names",
        "Two nodes have the same host name, up to the first dot.",
        "Provision with the tag `hosts` and `fabric_hosts_set_hostname: true`.",
        "The connection to the C10d store has failed.",
        (),
    ),
    Fault(
        "peer-name-unresolved",
        "names",
        "A peer's host name does not resolve on this node.",
        "Provision with the tag `hosts`.",
        "The IPv6 network addresses of (NAME, PORT) cannot be retrieved (gai error: -2 - Name or service not known).",
        (),
    ),
    Fault(
        "peer-name-mismatch",
        "names",
        "On this node, a peer's host name resolves to an address that the peer does not have.",
        "Provision with the tag `hosts`.",
        "The client socket has timed out while trying to connect",
        (),
    ),
    Fault(
        "ifname-invalid",
        "environment",
        "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME selects no interface, by that library's own rules.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "Bootstrap : no socket interface found; Unable to find address for: NAME",
    ),
    Fault(
        "ifname-not-fabric",
        "environment",
        "NCCL or Gloo will use an address that peers cannot reach. "
        "A warning where a TCP fabric's traffic would only take another network than the rails.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "socketStartConnect: Connect to ADDRESS failed",
    ),
    Fault(
        "hca-selection",
        "environment",
        "NCCL_IB_HCA selects no port, or one that is not on a rail.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "NET/IB : No device found.",
    ),
    Fault(
        "gid-invalid",
        "environment",
        "The GID that NCCL would use on a RoCE rail is empty, link-local, RoCE v1 or of another network.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "Call to ibv_modify_qp failed with error Invalid argument",
        ("verbs", "allreduce"),
    ),
    Fault(
        "route-missing",
        "tcp",
        "The node has no route to its peers' rail addresses.",
        "Add the route, or delete the one that discards the packets.",
        "Network is unreachable",
    ),
    Fault(
        "route-wrong-device",
        "tcp",
        "The route to a peer's rail address leaves by an interface that is not on that rail.",
        "Delete that route, or add the rail's own.",
        "RDMA_CM_EVENT_ADDR_ERROR",
    ),
    Fault(
        "neighbour-unresolved",
        "tcp",
        "ARP or neighbour discovery gets no answer on a rail: a filter, the wrong VLAN or partition, or broken IPoIB.",
        "Let ARP through on the node, or have the switch port checked.",
        "RDMA_CM_EVENT_ADDR_ERROR; No route to host",
    ),
    Fault(
        "tcp-blocked",
        "tcp",
        "The neighbour resolves, but TCP to an ephemeral port is refused or dropped.",
        "Allow TCP to all ports on the rail's interface.",
        "Connect timeout; Connection refused",
    ),
    Fault(
        "path-mtu",
        "tcp",
        "Small packets cross a rail and full-size ones vanish.",
        "Raise the MTU of the switch ports on the way.",
        "NET/IB : Got completion with error 12; a hang in the first large collective",
    ),
    Fault(
        "rdma-unreachable",
        "verbs",
        "IP works on a rail, but RDMA packets get no answer.",
        "Allow UDP port 4791 on the nodes and switches, and use one RoCE version.",
        "NET/IB : Got completion with error 12; RDMA_CM_EVENT_UNREACHABLE",
    ),
    Fault(
        "rdma-cm-failed",
        "rdma_cm",
        "The rdma_cm handshake failed, and no known cause explains it. NCCL does not use rdma_cm.",
        "Repeat it with rping, and go by the event and status.",
        "RDMA_CM_EVENT_ADDR_ERROR; RDMA_CM_EVENT_ROUTE_ERROR; RDMA_CM_EVENT_REJECTED",
        (),
    ),
    Fault(
        "verbs-failed",
        "verbs",
        "A queue pair could not be set up or its data did not arrive intact, and no known cause explains it.",
        "Repeat it with ib_write_bw, and read the kernel's log on both ends.",
        "NET/IB : Got completion with error",
    ),
    Fault(
        "allreduce-failed",
        "allreduce",
        "An all-reduce failed or hung, and no known cause explains it.",
        "Go by the phase, the first rank to fail and its log.",
        "",
        (),
    ),
    Fault(
        "allreduce-wrong-result",
        "allreduce",
        "An all-reduce finished with wrong values.",
        "Keep jobs off these nodes until their GPUs, memory and adapters have been tested.",
        "a loss that diverges or turns to NaN",
        (),
    ),
    Fault(
        "nccl-socket-fallback",
        "allreduce",
        "The fabric has RDMA, but NCCL sent its traffic over TCP sockets.",
        "Take out the setting that turns RDMA off, or read NCCL's log for why it found no device.",
        "NCCL INFO Using network Socket",
        (),
    ),
)

CATALOGUE = {fault.code: fault for fault in _FAULTS}
