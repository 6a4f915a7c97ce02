"""python -m lab: the VM lab from the command line."""

from __future__ import annotations

import argparse
import os
import signal
import sys

from lab import gpus
from lab.demo import demo
from lab.host import PROJECT, LabError, progress
from lab.vms import VmCluster

_GUESTS = 2


def _play(cluster: VmCluster, arguments: list[str]) -> int:
    return cluster.run_ansible(["ansible-playbook", "-i", "inventories/lab", *arguments], show=True).returncode


def _molecule(cluster: VmCluster, arguments: list[str]) -> int:
    # With a galaxy.yml beside it, molecule would look under extensions/ instead.
    scenarios = {"MOLECULE_GLOB": f"{PROJECT}/molecule/*/molecule.yml"}
    return cluster.run_ansible(["molecule", *arguments], show=True, environment=scenarios).returncode


def _return_reports() -> None:
    """What a run under sudo wrote into the clone belongs to the user."""
    if "SUDO_UID" in os.environ:
        for path in (*PROJECT.glob("reports"), *PROJECT.glob("reports/*.json")):
            os.lchown(path, int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lab", description="Two soft-RoCE VMs with emulated GPUs, to try Railyard on."
    )
    parser.add_argument("command", choices=("up", "down", "demo", "play", "molecule"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for ansible-playbook (play) or molecule")
    given = parser.parse_args()
    cluster = VmCluster(_GUESTS)
    cluster.stdout_callback = None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if given.command == "up":
            cluster.up()
            gpus.install(cluster)
            progress("The lab is up, and its nodes have only an emulated GPU and libnccl. As root:")
            print("  .venv/bin/python -m lab play site.yml    # ansible-playbook -i inventories/lab, with Mitogen")
            print(f"  ssh -F {cluster.ssh_config} node1\n  make lab-down")
        elif given.command == "down":
            cluster.down()
        elif given.command == "demo":
            demo(cluster)
        else:
            return {"play": _play, "molecule": _molecule}[given.command](cluster, given.arguments)
    except LabError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        _return_reports()
    return 0


if __name__ == "__main__":
    sys.exit(main())
