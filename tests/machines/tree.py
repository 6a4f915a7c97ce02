"""Write the synthetic /sys, /proc/driver, /dev and tools of a described server."""

import ipaddress
import os
from pathlib import Path

from tests.machines.spec import EFA, ETHERNET, INFINIBAND
from tests.support.synthetic_amd import write_mi300x, write_rocm_torch
from tests.support.synthetic_efa import write_software
from tests.support.synthetic_gpu_tools import write_gpu_tools, write_tool

_RATES = {10: "4X SDR", 40: "4X QDR", 50: "2X EDR", 100: "4X EDR", 200: "4X HDR", 400: "4X NDR", 800: "4X XDR"}
_NVIDIA_DRIVER = "580.95.05"
_AMD = "0x1002"


def write(directory, files):
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink():
        path.symlink_to(os.path.relpath(target, path.parent.resolve()))


class _Bus:
    """The PCI tree. Its bridges are in a domain of their own, so that they collide with no published address."""

    def __init__(self, sys, virtual):
        self.sys, self.virtual, self.numbers = sys, virtual, {}

    def _bridge(self, parent, key):
        address = f"00ff:{self.numbers.setdefault(key, len(self.numbers)):02x}:00.0"
        # Without root, only the first 64 bytes of the configuration space can be read.
        return self._add(parent / address, {"vendor": "0x1000", "class": "0x060400", "config": "\0" * 63})

    def _add(self, directory, files):
        write(directory, files)
        link(self.sys / "bus/pci/devices" / directory.name, directory)
        return directory

    def add(self, address, pci_id, kind, switch=None, pcie=None):
        parent, slot = self.sys / f"devices/pci{address[:4]}:00", address[:-2]
        if switch is not None:
            parent = self.sys / "devices/pci00ff:00"
            for key in (("root", switch), ("upstream", switch), slot):
                parent = self._bridge(parent, key)
        elif not self.virtual:
            parent = self._bridge(parent, slot)
        node = int(address[5:7], 16) >> 7
        files = {"vendor": pci_id[0], "device": pci_id[1], "class": kind, "numa_node": node}
        files["local_cpulist"] = f"{56 * node}-{56 * node + 55}"
        for state in ("current", "max") if pcie else ():
            files |= {f"{state}_link_speed": f"{pcie[0]}.0 GT/s PCIe", f"{state}_link_width": pcie[1]}
        return self._add(parent / address, files)


def _mac(number, index):
    return f"02:00:00:{number >> 8:02x}:{number & 255:02x}:{index:02x}"


def _gid_files(nic, guid, address):
    link_local = ipaddress.IPv6Address(bytes.fromhex(f"fe80{'0' * 12}{guid}")).exploded
    if nic.link_layer != ETHERNET:
        return {"gids/0": link_local}
    entries = []
    for owner in (*nic.other_gids, *([(nic.master or nic.interface, address)] if nic.interface else [])):
        name, own = owner or (None, "0.0.0.0")
        values = [link_local, *([ipaddress.IPv6Address(f"::ffff:{own}").exploded] if own else [])]
        entries += [(name, value, version) for value in values for version in nic.roce_versions]
    files = {}
    for index, (name, value, version) in enumerate(entries):
        files[f"gids/{index}"] = value if name else ipaddress.IPv6Address("::").exploded
        if name:
            files[f"gid_attrs/types/{index}"] = "RoCE v2" if version == 2 else "IB/RoCE v1"
            files[f"gid_attrs/ndevs/{index}"] = name
    return files


def _port_files(nic, guid, lid, address):
    # A port without a link shows a rate that means nothing.
    rate = nic.rate_gbps if nic.up else 10 if nic.link_layer == INFINIBAND else 40
    no_link = "2: Polling" if nic.link_layer == INFINIBAND else "3: Disabled"
    files = {
        "link_layer": nic.link_layer,
        "state": "4: ACTIVE" if nic.up else "1: DOWN",
        "phys_state": "5: LinkUp" if nic.up else no_link,
        "rate": f"{rate} Gb/sec ({_RATES[rate]})",
        "lid": hex(lid if nic.link_layer == INFINIBAND else 0),
        **{f"pkeys/{index}": hex(key) for index, key in enumerate(nic.pkeys)},
        **_gid_files(nic, guid, address),
    }
    if nic.link_layer == EFA:
        return files | {f"hw_counters/{name}": 0 for name in ("tx_pkts", "rx_pkts", "rx_drops", "retrans_pkts")}
    return files | {f"counters/{name}": 0 for name in ("symbol_error", "link_downed", "port_rcv_errors")}


def _interface(sys, name, parent, files):
    write(parent / "net" / name, files)
    link(sys / "class/net" / name, parent / "net" / name)


def _nic(bus, server, nic, number, index, addresses):
    sys, guid = bus.sys, f"a088c203{number:06x}{index:02x}"
    kind = "0x020700" if nic.link_layer == INFINIBAND else "0x020000"
    function = bus.add(nic.pci, nic.pci_id, kind, nic.switch, nic.pcie)
    (sys / "bus/pci/drivers" / nic.driver).mkdir(parents=True, exist_ok=True)
    link(function / "driver", sys / "bus/pci/drivers" / nic.driver)
    device = function / "infiniband" / nic.device
    identity = {"fw_ver": "28.41.1000", "node_guid": bytes.fromhex(guid).hex(":", 2), "board_id": "MT_0000000838"}
    write(device, identity | nic.files)
    address = addresses.get(nic.master or nic.interface, "").partition("/")[0]
    write(device / "ports/1", _port_files(nic, guid, 64 * number + index, address))
    link(device / "device", function)
    if nic.listed:
        link(sys / "class/infiniband" / nic.device, device)
    if nic.parent:
        link(function / "physfn", (sys / "bus/pci/devices" / nic.parent).resolve())
    write(function / "infiniband_verbs", {f"uverbs{index}/ibdev": nic.device})
    link(sys / f"class/infiniband_verbs/uverbs{index}", function / f"infiniband_verbs/uverbs{index}")
    write(sys.parent / "dev/infiniband", {f"uverbs{index}": ""} if nic.has_file else {})
    ipoib = bytes.fromhex(f"00001049fe80{'0' * 12}{guid}").hex(":")
    files = {"mtu": server.mtu, "address": _mac(number, index), "dev_port": 0, "operstate": "up" if nic.up else "down"}
    files |= {"mtu": 2044, "address": ipoib} if nic.link_layer == INFINIBAND else {}
    for name, rate in zip(nic.members, nic.member_rates, strict=True):
        state = {"speed": 1000 * rate if nic.up else -1, "bonding_slave/mii_status": files["operstate"]}
        owner = function if name == nic.interface else bus.add(f"{nic.pci[:-1]}1", nic.pci_id, kind, nic.switch)
        _interface(sys, name, owner, files | state | {"bonding_slave/state": "active", "carrier": int(nic.up)})
        link(sys / "class/net" / name / "device", owner)
    if nic.interface and not nic.members:
        _interface(sys, nic.interface, function, files | {"speed": 1000 * nic.rate_gbps})
        link(sys / "class/net" / nic.interface / "device", function)


def _virtual_interfaces(sys, server, number, addresses):
    for index, name in enumerate(addresses, 128):
        if not (sys / "class/net" / name).exists():
            files = {"mtu": server.mtu, "address": _mac(number, index), "operstate": "up"}
            _interface(sys, name, sys / "devices/virtual", files)
    for bond in {nic.master for nic in server.nics if nic.master and nic.master.startswith("bond")}:
        members = [name for nic in server.nics if nic.master == bond for name in nic.members or [nic.interface]]
        files = {"uevent": "DEVTYPE=bond", "bonding/slaves": " ".join(members), "bonding/mode": "802.3ad 4"}
        write(sys / "class/net" / bond, files)
        for name in members:
            link(sys / "class/net" / bond / f"lower_{name}", (sys / "class/net" / name).resolve())
            link(sys / "class/net" / name / "master", (sys / "class/net" / bond).resolve())


def _gpus(root, bus, gpus):
    amd = gpus.pci_id[0] == _AMD
    present = [address for address in gpus.switches if address != gpus.lost]
    for address in present:
        bus.add(address, gpus.pci_id, "0x120000" if amd else "0x030200", gpus.switches[address], (32, 16))
    if gpus.data_direct:
        bus.add(gpus.data_direct, ("0x15b3", "0x2100"), "0x080100", switch=0)
        for address in (gpus.data_direct, *present):
            (bus.sys / "bus/pci/devices" / address / "iommu_group").symlink_to("../kernel/iommu_groups/7")
    for index in range(gpus.nvswitches_on_bus):
        bus.add(f"00fe:{index:02x}:00.0", ("0x10de", "0x22a3"), "0x068000")
    vendor = "amd" if amd else "nvidia"
    given = list(gpus.switches)[: gpus.given]
    write_gpu_tools(root, vendor, gpus.model, given, gpus.links, gpus.fabric, gpus.lost)
    packages = root / "lib/python3.11/dist-packages"
    write(packages, {"pyverbs/__init__.py": ""})
    if amd:
        write_mi300x(root, list(gpus.switches), gpus.lost)
        write_rocm_torch(packages)
        return
    write(packages / "torch", {"__init__.py": "", "version.py": "__version__ = '2.9.0'", "lib/libtorch_cuda.so": ""})
    modules = ("nvidia", "nvidia_peermem") if gpus.peermem else ("nvidia",)
    write(root / "sys/module", {f"{name}/version": _NVIDIA_DRIVER for name in modules})
    write(root / "proc/driver/nvidia", {f"gpus/{address}/information": gpus.model for address in given})
    write(root / "sys/bus/pci/drivers/nvidia", dict.fromkeys(present, ""))
    write(root / "proc/driver/nvidia", {"version": f"NVRM version: NVIDIA UNIX Open Kernel Module {_NVIDIA_DRIVER}"})
    if gpus.given is None:
        write_tool(root, "systemctl", {"'is-active nvidia-fabricmanager'": "active"})
    else:
        # A pod reaches none of the node's daemons, and may not read the kernel log.
        for name in ("systemctl", "nvidia-imex-ctl", "dmesg", "journalctl"):
            write_tool(root, name, {"*": ("Operation not permitted", 1)})


def _dcb(root, lossless):
    pfc = " ".join(f"{priority}:{'on' if priority == lossless else 'off'}" for priority in range(8))
    dscp = " ".join(f"{code_point}:{code_point >> 3}" for code_point in range(64))
    # A bond has no DCB of its own.
    answers = {"*' bond'*": ("Attribute read: Operation not supported", 1)}
    write_tool(root, "dcb", answers | {"pfc*": f"prio-pfc {pfc}", "*app*": f"dscp-prio {dscp}"})


def write_tree(root, server, number, addresses):
    """Write the server under `root`. `addresses` has the address of each interface that has one."""
    bus = _Bus(root / "sys", server.virtual)
    for index, nic in enumerate(server.nics):
        _nic(bus, server, nic, number, index, addresses)
    _virtual_interfaces(bus.sys, server, number, addresses)
    _gpus(root, bus, server.gpus)
    if efas := [nic.device for nic in server.nics if nic.link_layer == EFA]:
        write_software(root, efas)
    else:
        write(root / "dev/infiniband", {"rdma_cm": ""} if any(nic.has_file for nic in server.nics) else {})
        write_tool(root, "ib_write_bw", {})
    if server.pfc_priority:
        _dcb(root, server.pfc_priority)
    for name in ("ib_uverbs", "rdma_ucm", "ib_ipoib", "mlx5_ib"):
        (bus.sys / "module" / name).mkdir(parents=True)
    for path in root.glob("dev/infiniband/*"):
        path.chmod(0o666)
    (root / "proc/driver").mkdir(parents=True, exist_ok=True)
    write(root, {"proc/cpuinfo": f"flags : fpu{' hypervisor' * server.virtual}", **server.files})
    write(root / "proc/neigh", {"default/gc_thresh3": server.neighbour_limit})
