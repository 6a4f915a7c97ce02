"""Compare the kernel's RoCE QoS with the wanted settings, and change it. The boot service runs this file."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Callable, Iterator

from ..._common.commands import read_value
from ..._observe.qos import parse_qos
from ..boot_settings import read_settings
from ..change import Change, Machine, ProvisionError, apply_at_boot

ROLE = "roce_qos"

_ECN_CAPABLE = 2


@dataclass(frozen=True)
class Marking:
    """The DSCP values of RoCE traffic and of congestion notifications, and whether PFC is set."""

    dscp: int
    cnp_dscp: int
    pfc: bool

    @property
    def priority(self) -> int:
        return self.dscp >> 3

    @property
    def cnp_priority(self) -> int:
        return self.cnp_dscp >> 3


@dataclass(frozen=True)
class QosPort:
    """A rail's RDMA port."""

    device: str
    port: int
    interfaces: tuple[str, ...]
    """The physical interfaces. Soft-RoCE has none."""


@dataclass(frozen=True)
class QosSettings:
    """The boot service's settings."""

    marking: Marking
    rails: dict[str, QosPort]
    queues: dict[str, Marking]
    """The trust and PFC that each interface has been given. They lag behind `marking` until there is consent."""


def _set(path: str, value: int) -> None:
    try:
        with open(path, "w") as file:
            file.write(f"{value}\n")
    except OSError as error:
        raise ProvisionError(f"The kernel refuses {value} in {path}: {error.strerror}.") from None
    if (now := read_value(path)) != str(value):
        raise ProvisionError(f"{path} was set to {value}, and reads {now!r}.")


@contextlib.contextmanager
def _tos_file(machine: Machine, port: QosPort) -> Iterator[str]:
    """Yield the path of the port's ToS file in configfs.

    It exists only while its directory does, and a directory left there keeps rdma_cm from being unloaded.
    """
    directory = f"{machine.root}/sys/kernel/config/rdma_cm/{port.device}"
    created = not os.path.isdir(directory)
    if created:
        os.mkdir(directory)
    try:
        yield f"{directory}/ports/{port.port}/default_roce_tos"
    finally:
        if created:
            os.rmdir(directory)


def _set_tos(machine: Machine, port: QosPort, tos: int) -> None:
    configfs = f"{machine.root}/sys/kernel/config"
    if not os.path.isdir(f"{configfs}/rdma_cm"):
        machine.check_output(["modprobe", "rdma_cm"])
        if not os.path.ismount(configfs):
            # This may lose a race with systemd, which mounts it too.
            machine.run(["mount", "-t", "configfs", "configfs", configfs])
    if not os.path.isdir(f"{configfs}/rdma_cm"):
        raise ProvisionError("There is no /sys/kernel/config/rdma_cm. The kernel needs INFINIBAND_ADDR_TRANS_CONFIGFS.")
    with _tos_file(machine, port) as path:
        _set(path, tos)


def tos_changes(machine: Machine, port: QosPort, marking: Marking) -> Iterator[Change]:
    """Yield the change of rdma_cm's default ToS, if it needs one."""
    tos, now = marking.dscp << 2 | _ECN_CAPABLE, ""
    # Until rdma_cm is loaded and has the device, there is nothing to read, and it will start at 0.
    with contextlib.suppress(OSError), _tos_file(machine, port) as path:
        now = read_value(path)
    if now != str(tos):
        text = f"set rdma_cm's ToS on {port.device}:{port.port} from {now or 0} to {tos}"
        yield Change(text, partial(_set_tos, machine, port, tos))


def congestion_changes(machine: Machine, interface: str, marking: Marking) -> Iterator[Change]:
    """Yield the changes to ECN and to the marking of congestion notifications.

    The inbox driver has no switch for ECN, which the firmware enables by default, and has the rest only in debugfs.
    """
    directory = f"/sys/class/net/{interface}"
    if os.path.isdir(f"{machine.root}{directory}/ecn"):
        wanted = {
            f"{directory}/ecn/roce_np/enable/{marking.priority}": 1,
            f"{directory}/ecn/roce_rp/enable/{marking.priority}": 1,
            f"{directory}/ecn/roce_np/cnp_dscp": marking.cnp_dscp,
            f"{directory}/ecn/roce_np/cnp_802p_prio": marking.cnp_priority,
        }
    else:
        function = os.path.basename(os.path.realpath(f"{machine.root}{directory}/device"))
        directory = f"/sys/kernel/debug/mlx5/{function}/cc_params"
        wanted = {f"{directory}/np_cnp_dscp": marking.cnp_dscp, f"{directory}/np_cnp_prio": marking.cnp_priority}
    for path, value in wanted.items():
        if (now := read_value(machine.root + path)) and now != str(value):
            yield Change(f"set {path} from {now} to {value}", partial(_set, machine.root + path, value))


def _dcb_commands(machine: Machine, interface: str, marking: Marking) -> dict[str, list[str]]:
    """Return each `dcb` command that is needed, keyed by what is wrong."""
    pfc = machine.check_output(["dcb", "pfc", "show", "dev", interface, "prio-pfc"])
    table = machine.check_output(["dcb", "-N", "app", "show", "dev", interface, "dscp-prio"])
    dcbx = machine.run(["dcb", "dcbx", "show", "dev", interface])
    commands = {}
    if dcbx.ok and "host" not in dcbx.text.split():
        commands["the firmware controls DCBX"] = ["dcb", "dcbx", "set", "dev", interface, "host", "cee", "ieee"]
    # mlx5 trusts DSCP from the first entry on. Some drivers let a code point have several entries.
    wanted = {f"{marking.dscp}:{marking.priority}", f"{marking.cnp_dscp}:{marking.cnp_priority}"}
    found = set(re.findall(rf"\b(?:{marking.dscp}|{marking.cnp_dscp}):\d\b", table))
    if found != wanted:
        wrong = f"DSCP is mapped {' '.join(sorted(found)) or 'otherwise'}" if table else "DSCP is not trusted"
        commands[wrong] = ["dcb", "app", "replace", "dev", interface, "dscp-prio", *sorted(wanted)]
    lossless = parse_qos(pfc, "").lossless_priorities
    if marking.pfc and lossless != (marking.priority,):
        wrong = f"PFC is on for {', '.join(map(str, lossless))}" if lossless else "PFC is off"
        commands[wrong] = ["dcb", "pfc", "set", "dev", interface, "prio-pfc", "all:off", f"{marking.priority}:on"]
    return commands


def queue_changes(machine: Machine, interface: str, marking: Marking) -> list[Change]:
    """Return the change of DSCP trust and PFC.

    It drops traffic: mlx5 recreates its queues for a change of trust, and takes the link down for one of PFC.
    """
    commands = _dcb_commands(machine, interface, marking)

    def apply() -> None:
        for argv in commands.values():
            machine.check_output(argv)
        # `dcb app replace` exits with 0 even if the driver refuses.
        if left := _dcb_commands(machine, interface, marking):
            raise ProvisionError(f"{interface} did not accept its settings: {' and '.join(left)}. See `dmesg`.")

    text = "\n".join(f"{' '.join(argv)}  # {wrong}" for wrong, argv in commands.items())
    return [Change(text, apply)] if commands else []


def restore(machine: Machine, stored: QosSettings) -> Iterator[Callable[[], Iterator[Change] | list[Change]]]:
    """Yield a planner for each setting that is reapplied at boot.

    A device that does not exist yet is skipped, since udev reruns this when it appears.
    """
    for port in stored.rails.values():
        for interface in port.interfaces:
            if os.path.isdir(f"{machine.root}/sys/class/net/{interface}"):
                if interface in stored.queues:
                    yield partial(queue_changes, machine, interface, stored.queues[interface])
                yield partial(congestion_changes, machine, interface, stored.marking)
        if os.path.isdir(f"{machine.root}/sys/class/infiniband/{port.device}"):
            yield partial(tos_changes, machine, port, stored.marking)


if __name__ == "__main__":
    settings = read_settings(Machine(), ROLE, QosSettings)
    apply_at_boot(restore(Machine(), settings) if settings else ())
