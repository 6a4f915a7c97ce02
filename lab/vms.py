"""Emulated guests on Debian's kernel, which has soft-RoCE. They need no KVM."""

from __future__ import annotations

import json
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from lab import host
from lab.cluster import Cluster
from lab.host import LabError
from lab.image import MAX_GUESTS, guest_image, mac_address, nccl_disk, write_disk
from lab.network import NETWORKS
from lab.software import NEWEST_NCCL, libnccl

_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 net.ifnames=0 apparmor=0 fsck.mode=skip quiet "
    # These only save time. With random addresses, QEMU translates every program's libraries anew at each start.
    "mitigations=off norandmaps cryptomgr.notests "
    # Restoring a snapshot moves the clock forward. systemd would then restart its services in the middle of a test,
    # and a restarted networkd deletes the routes that the test added.
    "systemd.service_watchdogs=no"
)


class VmCluster(Cluster):
    # An emulated guest on a busy machine can take longer to answer than a real node may.
    variables: ClassVar[dict[str, Any]] = {"fabric_transport": "soft_roce", "validate_path_timeout": 15}
    boot_timeout_s = 600
    kernel_options: ClassVar[str] = _KERNEL_OPTIONS

    def __init__(
        self, size: int, debian: int = 12, torch: bool = False, nccl: tuple[str, ...] = (NEWEST_NCCL,)
    ) -> None:
        """With `torch` the guests have Debian's. `nccl` are the releases that `lab.gpus` can give them."""
        if not 1 <= size <= MAX_GUESTS:
            raise LabError(f"The VM lab has 1 to {MAX_GUESTS} guests, not {size}.")
        super().__init__("vms", size)
        self._debian, self._torch, self._nccl = debian, torch, nccl

    def _shared_directories(self) -> list[Path]:
        """Return further directories of this machine that the guests can read at the same paths."""
        return []

    def _shared_by_label(self) -> dict[str, Path]:
        return {f"shared{index}": path for index, path in enumerate(self._shared_directories())}

    def _start(self) -> None:
        image = guest_image(self._debian, self._torch)
        disks = [nccl_disk(release) for release in self._nccl]
        disks += [write_disk(self.directory / label, label, path) for label, path in self._shared_by_label().items()]
        drives = [f"file={disk},if=virtio,format=raw,readonly=on" for disk in disks]
        host.progress(f"Booting {len(self.nodes)} guests")
        for number, node in enumerate(self.nodes, 1):
            disk = self.directory / f"{node}.qcow2"
            host.run("qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", image / "disk.raw", disk)
            argv = [
                *self.switch.enter,
                *("qemu-system-x86_64", "-accel", "tcg", "-m", "2304", "-nodefaults", "-display", "none"),
                # With room for only one CPU, QEMU 7.2 leaves out memory barriers, and a virtio queue can hang.
                *("-smp", "1,maxcpus=2"),
                *("-kernel", f"{image}/vmlinuz", "-initrd", f"{image}/initrd.img", "-append", self.kernel_options),
                *("-drive", f"file={disk},if=virtio,cache=unsafe", "-device", "virtio-rng-pci", "-serial", "stdio"),
                *("-qmp", f"unix:{self.directory}/{node}.qmp,server=on,wait=off"),
                *(argument for drive in drives for argument in ("-drive", drive)),
            ]
            for index, network in enumerate(NETWORKS):
                self.switch.ip(f"tuntap add {network.port(number)} mode tap")
                self.switch.plug(network, number)
                argv += ["-netdev", f"tap,id=n{index},ifname={network.port(number)},script=no,downscript=no"]
                # NCCL takes the devices of one PCI bus for the ports of one card, which it expects in slot 0.
                argv += ["-device", f"pci-bridge,id=b{index},chassis_nr={index + 1},shpc=off"]
                card = f"virtio-net-pci,bus=b{index},addr=0,netdev=n{index},mac={mac_address(number, index)},romfile="
                argv += ["-device", card]
            host.spawn(argv, self.directory / f"{node}.pid")

    def _first_boot(self, node: str) -> str:
        mounts = {release: libnccl(release).parent for release in self._nccl} | self._shared_by_label()
        lines = "".join(f"LABEL={label} {mount} ext4 ro,X-mount.mkdir 0 0\n" for label, mount in mounts.items())
        return f"{super()._first_boot(node)}printf '{lines}' >> /etc/fstab; mount --all"

    def ansible_environment(self) -> dict[str, str]:
        """Add Mitogen, without which every task costs an emulated guest several seconds."""
        mitogen = find_spec("ansible_mitogen")
        if not mitogen or not mitogen.origin:
            raise LabError("Mitogen is not installed. Run: make setup")
        return {
            **super().ansible_environment(),
            "ANSIBLE_STRATEGY": "mitogen_linear",
            "ANSIBLE_STRATEGY_PLUGINS": str(Path(mitogen.origin).parent / "plugins/strategy"),
            "ANSIBLE_DEPRECATION_WARNINGS": "false",
        }

    def save(self) -> None:
        """Keep the guests' memory and disks for `restore`."""
        self.disconnect()
        self.each(lambda node: self._monitor(node, "savevm saved"))

    def restore(self) -> None:
        self.disconnect()
        self.switch.reset(len(self.nodes))
        self.each(lambda node: self._monitor(node, "loadvm saved"))
        self.write_inventory()

    def _monitor(self, node: str, command: str) -> None:
        requests = (
            {"execute": "qmp_capabilities"},
            {"execute": "human-monitor-command", "arguments": {"command-line": command}},
        )
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(300)
            connection.connect(f"{self.directory}/{node}.qmp")
            messages = map(json.loads, connection.makefile())
            for request in requests:
                connection.sendall(json.dumps(request).encode())
                reply = next(message for message in messages if "return" in message or "error" in message)
                if problem := reply.get("error") or reply["return"]:
                    raise LabError(f"{command} failed on {node}: {problem}")
