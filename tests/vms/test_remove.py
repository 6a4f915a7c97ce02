"""remove.yml under systemd, udev, three network managers, Docker and Podman."""

import re

import pytest

from lab.host import PROJECT, run
from lab.vms import VmCluster
from tests.support.drivers import flat_output
from tests.support.removal import remove
from tests.support.runs import play, provision

pytestmark = pytest.mark.long

RAILS = [{"cidrs": ["192.0.2.0/24"], "devices": [name], "mtu": 4200} for name in ("eth1", "eth2")]
FORGET = """
    rm /etc/systemd/network/50-rail*; networkctl reload; sleep 2
    for name in eth1 eth2; do ip address flush dev $name; ip link set $name mtu 1500 up; done
"""

# The site configures eth1, with too small an MTU, and leaves eth2 to the role.
NETWORKD = """
    printf '[Match]\\nName=eth1\\n[Network]\\nAddress=192.0.2.1/24\\n' > /etc/systemd/network/site.network
    systemctl restart systemd-networkd
"""
NETPLAN = """
    rm /etc/systemd/network/site.network
    echo '{network: {ethernets: {fast: {match: {name: eth1}, addresses: [192.0.2.1/24]}}}}' > /etc/netplan/site.yaml
    chmod 600 /etc/netplan/*; netplan generate; systemctl restart systemd-networkd
"""
NETWORK_MANAGER = """
    printf '%s\\n' '[main]' 'no-auto-default=*' rc-manager=unmanaged '[keyfile]' unmanaged-devices=eth0 \\
        > /etc/NetworkManager/conf.d/site.conf
    systemctl enable --now NetworkManager
    nmcli connection add type ethernet con-name site ifname eth1 ip4 192.0.2.2/24 \\
        ipv4.routes '198.18.0.0/24 192.0.2.254'
    nmcli connection up site
"""
DOCKER = """mkdir -p /etc/docker; echo '{ "dns": ["192.0.2.53"] }' > /etc/docker/daemon.json"""
# The packages that provisioning installs bring files of their own to /etc, and stay.
DIRECTORIES = (
    "hosts environment nccl.conf profile.d security/limits.d systemd/network netplan sysctl.d docker containers"
)
LOOK = f"""
    cd /etc; find {DIRECTORIES} cloud -type f -exec sha256sum {{}} + 2> /dev/null || true
    find /etc /run/systemd/network /usr/local/lib -path '*railyard*'
    systemctl show --property DefaultLimitMEMLOCK; systemctl show-environment
    {{ ip -4 -brief address; ip -4 route show table all; }} | grep eth; grep . /sys/class/net/eth?/mtu; ip -4 rule
    grep -hv timestamp NetworkManager/system-connections/* || true
"""


def state(vms):
    vms.each(lambda node: vms.sh(node, "until ip address show eth1 | grep -q 192.0.2; do sleep 1; done"))
    return vms.each(lambda node: set(vms.sh(node, LOOK).splitlines()))


def provision_with_release(vms, commit, directory):
    archive = directory / "release.tar"
    run("git", "-c", "safe.directory=*", "-C", PROJECT, "archive", "--output", archive, commit)
    run("tar", "-xf", archive, "-C", directory)
    # Ansible takes the collection that is beside the playbook.
    assert play(vms, directory / "playbooks/provision.yml").ok


def test_an_upgrade_changes_only_the_boot_program_and_removal_restores_files_and_links(tmp_path):
    with VmCluster(2) as vms:
        sites = {"node1": f"{NETWORKD}\n{DOCKER}", "node2": NETWORK_MANAGER}
        vms.each(lambda node: vms.sh(node, f"{FORGET}\n{sites[node]}"))
        vms.switch.sh("for n in 1 2; do ip link set rail1-$n master rail0; done")
        before = state(vms)

        hosts = {node: {"fabric_links_addresses": {"rail1": f"192.0.2.10{node[-1]}"}} for node in vms.nodes}
        hosts["node1"] |= {"containers_runtimes": "docker,podman", "fabric_hosts_set_hostname": True}
        links = {"fabric_networks": RAILS, "fabric_links_enabled": True, "fabric_links_change_on": vms.nodes}
        vms.write_inventory(hosts, **links, fabric_roce_dscp=26)
        provision_with_release(vms, "de17dee", tmp_path)
        released = state(vms)
        provision(vms)
        for old, new in zip(released, state(vms), strict=True):
            assert any("/_tune/" in line for line in old - new)
            assert all(line.startswith("/usr/local/lib/railyard/") for line in old ^ new)
        assert all("7401" in rules for rules in vms.each(lambda node: vms.sh(node, "ip rule")))

        vms.write_inventory()
        held = remove(vms)
        assert sorted(re.findall(r"add (\w+) to remove_change_on", flat_output(held))) == vms.nodes
        assert "192.0.2.101" in vms.sh("node1", "ip address; ls /etc/systemd/network/00-railyard-eth2.network")
        remove(vms, remove_change_on=vms.nodes)
        assert state(vms) == before
        assert not remove(vms).recap("changed")

        vms.sh("node1", NETPLAN)
        before = state(vms)
        vms.write_inventory(hosts, **links)
        provision(vms, "--tags", "drivers,links")
        vms.sh("node1", "ls /etc/netplan/90-railyard-eth1.yaml /etc/netplan/90-railyard-eth2.yaml")
        remove(vms, remove_change_on=vms.nodes)
        assert state(vms) == before
