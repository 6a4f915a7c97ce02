"""The VMs' disks: Debian without the RDMA tools, and NCCL."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

import yaml

from lab import host
from lab.cluster import ssh_key
from lab.network import NETWORKS
from lab.software import libnccl

MAX_GUESTS = 8
RELEASES = {12: "bookworm", 13: "trixie"}

_SETUP = Path(__file__).with_name("guest-setup.sh")
_PACKAGES = (
    "apt-utils,cloud-init,containerd,dbus,docker.io,iproute2,kmod,linux-image-amd64,netplan.io,network-manager,"
    "munge,nftables,openssh-server,podman,procps,python3,python3-apt,slurm-client,slurmctld,slurmd,"
    "sudo,systemd-sysv,udev"
)
# Debian 13 packages Docker's client on its own. The others are what rootless Podman needs.
_RELEASE_PACKAGES = {12: (), 13: ("docker-cli", "catatonit", "dbus-user-session", "passt", "uidmap")}
_EXCLUDED_PATHS = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/lib/libtorch-test/*")


def mac_address(number: int, network_index: int) -> str:
    return f"52:54:00:00:{network_index:02x}:{number:02x}"


def _early_files() -> dict[str, str]:
    """Return the files that must be in place before the packages are installed."""
    files = {
        "etc/ssh/lab_key.pub": ssh_key().with_suffix(".pub").read_text(),
        "etc/initramfs-tools/conf.d/lab": "MODULES=list\nCOMPRESS=gzip\nCOMPRESSLEVEL=1\n",
        "usr/share/initramfs-tools/modules.d/lab": "virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n",
    }
    for number in range(1, MAX_GUESTS + 1):
        for index, network in enumerate(NETWORKS):
            files[f"etc/systemd/network/50-{network.port(number)}.network"] = (
                f"[Match]\nMACAddress={mac_address(number, index)}\n[Link]\nMTUBytes={network.mtu}\n"
                f"[Network]\nAddress={network.address(number)}/24\nIPv6AcceptRA=no\n"
            )
    return files


def guest_image(debian: int, torch: bool) -> Path:
    """Return the directory that holds `disk.raw`, `vmlinuz` and `initrd.img`."""
    role_variables = yaml.safe_load((host.PROJECT / "roles/rdma_drivers/vars/main.yml").read_text())
    repository = shlex.join(role_variables["__rdma_drivers_packages"]["debian"])
    files = _early_files()
    packages = ",".join([_PACKAGES, *_RELEASE_PACKAGES[debian], *(["python3-torch"] if torch else [])])

    def build(directory: Path) -> None:
        host.progress("Building the guest image (once; a few minutes)")
        root, early = directory / "root", directory / "early"
        for name, content in files.items():
            (early / name).parent.mkdir(parents=True, exist_ok=True)
            (early / name).write_text(content)
        host.run(
            "mmdebstrap",
            "--variant=minbase",
            f"--include={packages}",
            "--dpkgopt=force-unsafe-io",
            *(f"--dpkgopt=path-exclude={pattern}" for pattern in _EXCLUDED_PATHS),
            f"--essential-hook=sync-in {early} /",
            f'--customize-hook=chroot "$1" sh -s {repository} < {shlex.quote(str(_SETUP))}',
            RELEASES[debian],
            root,
        )
        host.progress("Packing the guest image")
        (root / "etc/resolv.conf").write_text("")
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(root / name, directory / name)
        host.run("mke2fs", "-q", "-t", "ext4", "-d", root, directory / "disk.raw", "6G")
        shutil.rmtree(root)

    name = f"guest-{debian}{'-torch' if torch else ''}"
    return host.cached(name, repr((packages, _EXCLUDED_PATHS, repository, files, _SETUP.read_text())), build)


def write_disk(path: Path, label: str, contents: Path) -> Path:
    """Write a disk that holds a directory's files."""
    size = sum(file.lstat().st_size + 4096 for file in contents.rglob("*")) // 900_000 + 8
    host.run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-L", label, "-d", contents, path, f"{size}M")
    return path


def nccl_disk(release: str) -> Path:
    """Return a disk with that release's libnccl. Its label is the release."""
    library = libnccl(release)

    def build(directory: Path) -> None:
        write_disk(directory / "disk.raw", release, library.parent)

    return host.cached(f"nccl-disk-{release}", release, build) / "disk.raw"
