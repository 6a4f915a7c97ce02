"""roce_qos on real soft-RoCE, and gpudirect with real apt and systemd beside a synthetic GPU."""

import re

import pytest

from lab import host
from tests.support.runs import play_tasks
from tests.support.synthetic_sysfs import DRIVER, gpu_server

pytestmark = pytest.mark.long

COUNTERS = """nft 'flush ruleset; table bridge qos { chain seen { type filter hook prerouting priority 0;
    ip saddr 192.0.2.1 udp dport 4791 ip dscp 26 counter; }; }'"""
UNIT = "railyard-roce-qos.service"


def role(vms, name, *options, **variables):
    tasks = [{"include_role": {"name": f"railyard.fabric.{name}"}}]
    return play_tasks(vms, tasks, "--limit", "node1", *options, vars=variables)


def marked_packets(vms):
    """How many of rping's packets from node1 the switch sees with DSCP 26."""
    vms.switch.sh(COUNTERS)
    vms.sh("node2", "timeout 120 rping -s -a 192.0.2.2 -C 3 >/dev/null 2>&1 &")
    vms.sh("node1", "for try in $(seq 20); do timeout 30 rping -c -a 192.0.2.2 -C 3 && exit; sleep 1; done; exit 1")
    return int(re.search(r"packets (\d+)", vms.switch.sh("nft list ruleset"))[1])


def finished_run(vms):
    """When the service last ran to its end, or nothing if it is queued, running or failed."""
    script = f"systemctl list-jobs | grep -q {UNIT} || systemctl show {UNIT} -p ActiveState -p InactiveEnterTimestamp"
    shown = vms.ssh("node1", f"timeout 60 sh -c '{script}'").stdout
    return shown if "=inactive" in shown and "UTC" in shown else ""


def await_run_after(vms, earlier):
    def failure():
        return vms.ssh("node1", f"journalctl -u {UNIT}").stdout

    host.wait_until(lambda: finished_run(vms) not in ("", earlier), 400, failure)


def test_rdma_cm_is_marked_now_on_a_new_device_and_after_a_reboot(vms):
    assert role(vms, "roce_qos", "--check", fabric_roce_dscp=26).recap("changed") == {"node1"}
    assert marked_packets(vms) == 0
    assert role(vms, "roce_qos", fabric_roce_dscp=26).ok
    assert marked_packets(vms) > 0

    vms.sh("node1", "rdma link delete rxe0; rdma link add rxe0 type rxe netdev eth1; udevadm settle")
    await_run_after(vms, "")
    assert marked_packets(vms) > 0

    boot_id = "cat /proc/sys/kernel/random/boot_id"
    old_boot = vms.sh("node1", boot_id)
    vms.disconnect()
    vms.sh("node1", "systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
    host.wait_until(lambda: vms.ssh("node1", boot_id).stdout not in ("", old_boot), 600, lambda: "node1 is not back")
    vms.sh("node1", "systemctl is-system-running --wait || true; udevadm settle")
    await_run_after(vms, "")
    assert marked_packets(vms) > 0
    again = role(vms, "roce_qos", fabric_roce_dscp=26)
    assert again.ok
    assert not again.recap("changed")
    assert vms.sh("node1", "ls /sys/kernel/config/rdma_cm") == ""


# Like the real one, this fabric manager runs only beside a driver of its own version.
SYNTHETIC_GPU = f"""
mkdir /run/synthetic; cd /run/synthetic
{gpu_server(nvswitch=True)}
for link in sys/bus/pci/devices/*; do ln -sfn "$(realpath $link)" $link; done
for directory in sys/bus/pci/devices sys/module proc/driver; do mount --bind $directory /$directory; done
mkdir -p /srv/nvidia package/DEBIAN package/usr/bin package/lib/systemd/system
cat > package/lib/systemd/system/nvidia-fabricmanager.service <<'END'
[Service]
ExecStartPre=/bin/sh -c 'nv-fabricmanager --version | grep -Ff /sys/module/nvidia/version'
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
END
for version in {DRIVER} 570.133.20; do
    printf '#!/bin/sh\\necho Fabric Manager version is : %s\\n' $version > package/usr/bin/nv-fabricmanager
    chmod +x package/usr/bin/nv-fabricmanager
    printf '%s\\n' 'Package: nvidia-fabricmanager-570' "Version: $version-1" 'Architecture: all' \\
        'Maintainer: lab' 'Description: synthetic' > package/DEBIAN/control
    dpkg-deb -Znone --build package /srv/nvidia
done
cd /srv/nvidia; apt-ftparchive packages . > Packages
echo 'deb [trusted=yes] file:/srv/nvidia ./' > /etc/apt/sources.list
dpkg --install nvidia-fabricmanager-570_570.133.20-1_all.deb
"""


def test_a_fabric_manager_newer_than_the_driver_is_replaced_and_started(vms):
    vms.sh("node1", SYNTHETIC_GPU)
    assert role(vms, "gpudirect", gpudirect_enabled=True).ok
    shown = "systemctl is-enabled nvidia-fabricmanager; systemctl is-active nvidia-fabricmanager"
    assert vms.sh("node1", f"{shown}; nv-fabricmanager --version").split("\n")[:3] == [
        "enabled",
        "active",
        f"Fabric Manager version is : {DRIVER}",
    ]
    again = role(vms, "gpudirect", gpudirect_enabled=True)
    assert again.ok
    assert not again.recap("changed")
