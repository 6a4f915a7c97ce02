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
        "link-degraded",
        "node",
        "A port's rate is below the one in `fabric_networks`, or below that of most nodes.",
        "Reseat or replace the cable, and check the switch port.",
        "",
        (),
    ),
    Fault(
        "pcie-degraded",
        "node",
        "An adapter's PCIe link is slower than its peers', or has too few lanes for the port's rate. "
        "A warning while it still carries that rate.",
        "Reseat the adapter, or move it to a full slot.",
        "",
        (),
    ),
    Fault(
        "link-errors",
        "node",
        "A rail's error counters rose during the run. A warning until traffic fails there.",
        "Clean, reseat or replace the cable and the transceivers.",
        "NET/IB : Got completion with error 12",
    ),
    Fault(
        "link-flapping",
        "node",
        "A rail's link went down during the run. A warning until traffic fails there.",
        "Clean, reseat or replace the cable and the transceivers.",
        "NET/IB : Got async event : port error",
    ),
    Fault(
        "pkey-mismatch",
        "node",
        "The InfiniBand partition key that NCCL would use is absent, is not that of most nodes, or is limited.",
        "Have the subnet manager add the port, or set NCCL_IB_PKEY to the key's index.",
        "NET/IB : Got completion with error 12",
        _EVERYTHING,
    ),
    Fault(
        "guid-zero",
        "node",
        "An InfiniBand device has no GUID, as a virtual function has until it is given one.",
        "Give it node and port GUIDs.",
        "RDMA_CM_EVENT_ADDR_ERROR",
        _EVERYTHING,
    ),
    Fault(
        "link-layer-mixed",
        "node",
        "A rail's port is Ethernet in an InfiniBand fabric, or the other way round.",
        "Change the port's link type, or give the node its own `fabric_name`.",
        "NET/IB : Attempted to merge incompatible devices",
        _EVERYTHING,
    ),
    Fault(
        "memlock-low",
        "node",
        "The job's user cannot register memory, or may lock less than 1 GiB.",
        "Change the line that sets the limit, or provision with the tag `memlock`.",
        "Call to ibv_reg_mr failed with error Cannot allocate memory",
    ),
    Fault(
        "shm-small",
        "node",
        "/dev/shm is not writable, or holds 64 MiB or less. A warning below 1 GiB.",
        "Remount it larger.",
        "Error while creating shared memory segment; Error: failed to extend /dev/shm/nccl-",
    ),
    Fault(
        "nofile-low",
        "node",
        "A warning: the job may open fewer files than 512 and four for each rank of the fabric.",
        "Change the line that sets the limit, or provision with the tag `memlock`.",
        "Too many open files",
    ),
    Fault(
        "gpu-missing",
        "node",
        "The node has fewer GPUs than `fabric_gpus` or than most nodes of its kind, or the driver lacks some. "
        "A warning where it has none and `fabric_gpus` is unset.",
        "Read the driver's messages; a GPU that fell off the bus needs a power cycle.",
        "CUDA error: invalid device ordinal",
    ),
    Fault(
        "gpudirect-unavailable",
        "node",
        "The node has GPUs and RDMA adapters, but neither nvidia_peermem nor DMA-BUF.",
        "Load nvidia_peermem.",
        "GPU Direct RDMA Disabled for HCA",
        (),
    ),
    Fault(
        "acs-enabled",
        "node",
        "PCIe ACS redirects traffic between a GPU and an adapter. A warning until an all-reduce fails there.",
        "Turn ACS off on those bridges.",
        "NET/IB : Got completion with error 4, vendor err 81",
    ),
    Fault(
        "fabric-manager-down",
        "node",
        "The node has NVSwitches, and NVIDIA's fabric manager is not running.",
        "Start nvidia-fabricmanager.",
        "Error 802: system not yet initialized",
    ),
    Fault(
        "neighbour-table-small",
        "node",
        "The rails have more neighbours than the kernel keeps. Nothing is probed, since that would overflow it.",
        "Raise gc_thresh1 to gc_thresh3.",
        "neighbour: arp_cache: neighbor table overflow!",
        _EVERYTHING,
    ),
    Fault(
        "version-skew",
        "node",
        "The job's NCCL is not the release that most nodes have. A warning for drivers and firmware.",
        "Install the same release on every node.",
        "Mismatched NCCL version detected",
    ),
    Fault(
        "rail-missing",
        "node",
        "The node has no interface or port for a rail that other nodes have.",
        "Find out why the adapter or interface is gone.",
        "",
        _EVERYTHING,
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
        "rails-share-subnet",
        "node",
        "Several rails are in one subnet, without the source routing and ARP settings that keep them apart. "
        "A warning on InfiniBand, where NCCL does not need them.",
        "Add a routing table and rule for each interface, and set arp_ignore and arp_announce.",
        "NET/IB : Got completion with error 12; RDMA_CM_EVENT_REJECTED, error 28",
        _EVERYTHING,
    ),
    Fault(
        "qos-mismatch",
        "node",
        "Where PFC is set up, NCCL's traffic class does not get it, or nodes differ. A warning until jobs fail.",
        "Set NCCL_IB_TC to a lossless class, or set PFC as on the other nodes.",
        "NET/IB : Got completion with error 12",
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
        "NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME or DMLC_INTERFACE selects no interface, by that library's own rules.",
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
        "NCCL_IB_HCA selects no port, or one that is not on a rail. "
        "A warning where it leaves a rail out, or is unset beside other active ports.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "NET/IB : No device found.",
    ),
    Fault(
        "gid-invalid",
        "environment",
        "The GID that NCCL would use is empty, or on RoCE is link-local, RoCE v1 or of another network.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "Call to ibv_modify_qp failed with error Invalid argument",
        ("verbs", "allreduce"),
    ),
    Fault(
        "transport-mismatch",
        "environment",
        "Nodes disagree on NCCL_IB_DISABLE, NCCL_NET, or the address family of NCCL or Gloo.",
        "Take the setting out where it is made, and provision with the tag `env`.",
        "ss1.ss_family == ss2.ss_family; a hang in the first collective",
    ),
    Fault(
        "env-ineffective",
        "environment",
        "A warning: a variable is misspelt, renamed or no longer read, or NCCL reads its value as 0.",
        "Correct it, or take it out.",
        "",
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
        "The route to a peer's rail address leaves by an interface that is not on that rail. "
        "A warning on an RDMA fabric where a rule routes the rail's own source address rightly.",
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
        "The fabric has RDMA, but NCCL used TCP sockets, or every node's settings tell it to.",
        "Take out the setting that turns RDMA off, or read NCCL's log for why it found no device.",
        "NCCL INFO Using network Socket",
        (),
    ),
)

CATALOGUE = {fault.code: fault for fault in _FAULTS}
