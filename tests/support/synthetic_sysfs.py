"""Synthetic /sys and /proc files for adapters and GPUs, as shell scripts that make them in the working directory."""

import struct
import subprocess

BRIDGES = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0"
CC_PARAMS = "sys/kernel/debug/mlx5/0000:1{}:00.0/cc_params"
TOS = "sys/kernel/config/rdma_cm/mlx5_{}/ports/1/default_roce_tos"
DRIVER = "570.124.06"

# The ACS capability comes first after the 256 standard bytes, and its control is the last word.
_ACS = "".join(f"\\{byte:03o}" for byte in struct.pack("<IHH", 0x000D, 0x5F, 0x1D))


def files(contents):
    return "".join(f"mkdir -p {path.rpartition('/')[0]}; echo '{text}' > {path}\n" for path, text in contents.items())


def roce_port(index, interface):
    """An inbox mlx5 port. Its configfs directory is there already, since only the kernel can fill a new one."""
    port, function = f"sys/class/infiniband/mlx5_{index}/ports/1", f"sys/devices/0000:1{index}:00.0"
    contents = {
        f"{port}/link_layer": "Ethernet",
        f"{port}/state": "4: ACTIVE",
        f"{function}/net/{interface}/dev_port": 0,
        f"sys/class/net/{interface}/mtu": 4200,
        f"{CC_PARAMS.format(index)}/np_cnp_dscp": 0,
        f"{CC_PARAMS.format(index)}/np_cnp_prio": 6,
        TOS.format(index): 0,
    }
    owners = (f"sys/class/infiniband/mlx5_{index}", f"sys/class/net/{interface}")
    return files(contents) + "".join(f"ln -sfrn {function} {owner}/device\n" for owner in owners)


def gpu_server(nvswitch=False, driver="Open Kernel Module"):
    """An adapter and a GPU below one PCIe switch, and a disk beside them. ACS is on at every bridge."""
    functions = {
        f"{BRIDGES}/0000:02:00.0/0000:03:00.0": ("0x15b3", "0x020000"),
        f"{BRIDGES}/0000:02:01.0/0000:04:00.0": ("0x10de", "0x030200"),
        f"{BRIDGES}/0000:02:02.0/0000:05:00.0": ("0x144d", "0x010802"),
        **({"sys/devices/pci0000:80/0000:81:00.0": ("0x10de", "0x068000")} if nvswitch else {}),
    }
    bridges = [BRIDGES.rpartition("/")[0], BRIDGES, *(f"{BRIDGES}/0000:02:0{at}.0" for at in range(3))]
    script = files({"sys/module/nvidia/version": DRIVER, "proc/driver/nvidia/version": f"NVIDIA UNIX {driver}"})
    for directory, (vendor, kind) in functions.items():
        script += files({f"{directory}/vendor": vendor, f"{directory}/class": kind})
    for directory in bridges:
        script += f"{{ head -c 256 /dev/zero; printf '{_ACS}'; }} > {directory}/config\n"
    return f"{script}mkdir -p sys/bus/pci/devices; ln -sfr {' '.join([*functions, *bridges])} sys/bus/pci/devices\n"


def build(root, script):
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)


def acs_controls(root):
    """By bridge, the control word of those that no longer have the one that they started with."""
    words = {path.parent.name: path.read_bytes()[-2] for path in root.glob("sys/bus/pci/devices/*/config")}
    return {bridge: word for bridge, word in words.items() if word != 0x1D}
