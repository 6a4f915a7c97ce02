"""remove.yml, and provisioning's care of files, on nodes that have other people's lines in the same files."""

import os

import pytest

from lab.cluster import ADMIN_USER, JOB_USER
from lab.host import PROJECT
from lab.namespaces import NamespaceCluster
from lab.software import oldest_ansible
from tests.support.drivers import flat_output
from tests.support.removal import remove, snapshot
from tests.support.runs import play, play_tasks, provision

BEFORE = r"""
hostname debian; echo '# named by hand
debian' > /etc/hostname
printf '127.0.0.1 localhost node1  # mine \r\n198.51.100.77\tnfs\n127.0.1.1 node2' > /etc/hosts
printf 'NCCL_DEBUG=WARN\n' > /etc/nccl.conf; printf 'HF_TOKEN=hunter2\nX=\377' > /etc/environment
chmod 600 /etc/nccl.conf /etc/environment
mkdir -p /etc/cloud/cloud.cfg.d /dev/infiniband; touch /dev/infiniband/rdma_cm
printf 'cloud_init_modules:\n - set_hostname\n - update_etc_hosts\n# - ssh\n' > /etc/cloud/cloud.cfg
mkdir -p /opt/railyard/runtime /opt/railyard/venv; touch /opt/railyard/runtime/theirs /opt/railyard/venv/theirs
echo '* - nofile 4096' > /etc/security/limits.d/not-railyard.conf
"""
BETWEEN = """
sed -i '1i 198.51.100.78 backup' /etc/hosts; echo NCCL_ALGO=Ring >> /etc/nccl.conf; sed -i '1i A=b' /etc/environment
echo 'umask 027' > /etc/profile.d/site.sh
"""
OPTIONS = {"fabric_hosts_set_hostname": True, "containers_runtimes": "containerd"}


def changes(run):
    return [line for line in run.output.splitlines() if line[:1] in "+-" or line.startswith(("remove ", "chmod "))]


def test_removal_restores_every_byte():
    # node3 is never provisioned, and has what node1 should have in the end.
    with NamespaceCluster(3) as nodes:
        nodes.write_inventory(ansible_user=ADMIN_USER)
        nodes.sh("node1", BEFORE)
        nodes.sh("node3", BEFORE + BETWEEN)
        nodes.sh("node2", "rm /etc/environment")
        first, second, third = nodes.each(lambda node: snapshot(nodes, node))
        nodes.sh("node1", f"cp -a /etc /root/etc; {BETWEEN.replace('/etc/', '/root/etc/')}")
        provision(nodes, "--limit", "node1,node2", **OPTIONS, job_env_overrides={"UCX_TLS": "rc"})
        assert nodes.sh("node1", "hostname; grep -c '^# railyard' /etc/cloud/cloud.cfg").split() == ["node1", "2"]
        nodes.sh("node1", BETWEEN)
        provisioned = snapshot(nodes, "node1")

        dry = remove(nodes, "--check", "--diff")
        assert snapshot(nodes, "node1") == provisioned != first
        real = remove(nodes, "--diff")
        assert real.recap("changed") == {"node1", "node2"}
        assert "HF_TOKEN=(hidden)" in real.output
        assert "hunter2" not in real.output
        assert "Installed packages stay" in real.output
        assert sorted(changes(dry)) == sorted(changes(real))
        assert "-# BEGIN railyard fabric_hosts, format 1. Changes inside this block are overwritten." in changes(real)
        nodes.sh("node1", "diff --recursive --no-dereference /root/etc /etc >&2")
        modes = "hostname; stat -c '%n %a %U' /etc/nccl.conf /etc/environment /etc/hosts /etc/hostname"
        assert nodes.sh("node1", modes) == nodes.sh("node3", modes)
        assert (snapshot(nodes, "node2"), snapshot(nodes, "node3")) == (second, third)
        nodes.sh("node1", "ls /opt/railyard/runtime/theirs /opt/railyard/venv/theirs")
        assert not remove(nodes).recap("changed")

        assert provision(nodes, "--limit", "node1,node2", **OPTIONS).recap("changed") == {"node1", "node2"}
        assert "NCCL_SOCKET_IFNAME" in nodes.sh("node1", "cat /etc/nccl.conf", user=JOB_USER)


@pytest.mark.long
def test_tags_choose_what_goes_and_a_later_format_stops_everything():
    with NamespaceCluster(1) as node:
        node.sh("node1", "mkdir /dev/infiniband; touch /dev/infiniband/rdma_cm")
        bare = snapshot(node, "node1")
        provision(node, containers_runtimes="containerd")
        assert "nccl.conf" in node.sh("node1", "cat /etc/cdi/railyard.yaml")
        remove(node, "--tags", "env,hosts", "--skip-tags", "hosts")
        node.sh("node1", "test ! -e /etc/nccl.conf; grep railyard /etc/hosts /etc/security/limits.d/zz-railyard.conf")
        spec = node.sh("node1", "cat /etc/cdi/railyard.yaml")
        assert ("rdma_cm" in spec, "nccl.conf" in spec, "GLOO" in spec) == (True, False, False)

        node.sh("node1", "sed -i 's/format 1/format 2/' /etc/hosts")
        held = snapshot(node, "node1")
        assert "a later release of Railyard" in play(node, "playbooks/remove.yml").output
        assert snapshot(node, "node1") == held
        node.sh("node1", "sed -i 's/format 2/format 1/' /etc/hosts")
        remove(node, "--skip-tags", "memlock", environment={"PATH": f"{oldest_ansible()}:{os.environ['PATH']}"})
        assert {line.split()[-1] for line in snapshot(node, "node1") ^ bare if "  " in line} == {
            "/etc/security/limits.d/zz-railyard.conf"
        }


RUNTIME = """
mkdir -p /srv/big/venv /etc/apt/keyrings; ln -s /srv/big /opt/railyard; cp /bin/sleep /srv/big/venv/python
echo '# railyard allreduce_runtime, format 1.' > /srv/big/venv/railyard.txt
(exec -a python /opt/railyard/venv/python 600) > /dev/null 2>&1 & echo $!
touch /etc/apt/keyrings/railyard-doca.gpg
echo 'deb [signed-by=/etc/apt/keyrings/railyard-doca.gpg] file:/doca ./' > /etc/apt/sources.list.d/site.list
printf '#!/bin/sh\\ntouch /root/trapped\\n' > /usr/local/sbin/nmcli; chmod 777 /usr/local/sbin/nmcli
mkdir -p /etc/NetworkManager/system-connections; touch /etc/NetworkManager/system-connections/railyard-eth1
"""


def test_what_is_in_use_stays_and_an_import_with_never_waits_for_its_tag(tmp_path):
    site = tmp_path / "site.yml"
    site.write_text(f"[{{import_playbook: {PROJECT}/playbooks/remove.yml, tags: [never, teardown]}}]")
    with NamespaceCluster(1) as node:
        provision(node, "--tags", "memlock")
        job = node.sh("node1", RUNTIME).strip()
        provisioned = snapshot(node, "node1")
        assert play(node, site).ok
        assert snapshot(node, "node1") == provisioned
        assert f"stays while process {job} may use it" in flat_output(play(node, site, "--tags", "teardown"))
        node.sh("node1", "test ! -e /etc/security/limits.d/zz-railyard.conf; test ! -e /root/trapped")
        node.sh("node1", f"ls /srv/big/venv/python /etc/apt/keyrings/railyard-doca.gpg; kill {job}")
        node.sh("node1", "rm /etc/apt/sources.list.d/site.list")
        remove(node)
        node.sh("node1", "test ! -e /srv/big/venv; test ! -e /etc/apt/keyrings/railyard-doca.gpg")


# A synthetic systemctl says that networkd runs. The rule is one that it would remove, so all is done with `ip`.
NETWORKD = """
printf '#!/bin/sh\\necho 0\\n' > /usr/local/sbin/systemctl; chmod +x /usr/local/sbin/systemctl
mkdir -p /etc/systemd/network /etc/sysctl.d; ip rule add from 198.18.0.1 table 9; ip link set eth1 mtu 1400
"""
LINKS = "ip -4 -brief address; grep . /sys/class/net/eth?/mtu; ip rule; ip -4 route show table all"


@pytest.mark.long
def test_links_go_back_only_with_consent_on_an_idle_node():
    with NamespaceCluster(1) as node:
        node.sh("node1", NETWORKD)
        bare = snapshot(node, "node1"), node.sh("node1", LINKS)
        node.write_inventory(
            fabric_networks=[{"cidrs": ["192.0.2.0/24"], "devices": [name], "mtu": 1500} for name in ("eth1", "eth2")],
            fabric_links_enabled=True,
            fabric_links_addresses={"rail0": "192.0.2.11", "rail1": "192.0.2.12"},
        )
        provision(node, "--tags", "links", fabric_links_change_on="node1")
        provisioned = node.sh("node1", LINKS)
        assert "from 192.0.2.12 lookup 7401" in provisioned

        assert "add node1 to remove_change_on" in flat_output(remove(node))
        job = node.sh("node1", "(exec -a 'slurmstepd: [7.0]' sleep 600) >/dev/null 2>&1 & echo $!")
        assert "node1 is busy with Slurm job 7" in flat_output(remove(node, remove_change_on="node1"))
        assert node.sh("node1", f"kill {job}{LINKS}") == provisioned
        remove(node, remove_change_on="node1")
        assert (snapshot(node, "node1"), node.sh("node1", LINKS)) == bare


FULL = """
mkdir /run/small; mount -t tmpfs -o size=64k small /run/small
{ cat /etc/hosts; head -c 4000 /dev/zero | tr '\\0' '#'; echo; } > /run/small/hosts
mount --bind /run/small/hosts /etc/hosts
mkdir /run/small/profile.d /run/small/limits.d
echo '# old' | tee /run/small/profile.d/railyard.sh > /run/small/limits.d/zz-railyard.conf
mount --bind /run/small/profile.d /etc/profile.d; mount --bind /run/small/limits.d /etc/security/limits.d
! cat /dev/zero > /run/small/filler
"""


@pytest.mark.long
def test_on_a_full_or_read_only_disk_the_old_files_are_kept():
    with NamespaceCluster(1) as node:
        node.sh("node1", FULL)
        look = "cd /run/small; find . -type f ! -name filler -exec sha256sum {} + | sort"
        old = node.sh("node1", look)
        for tag, path in {"hosts": "/etc/hosts", "env": "railyard.sh", "memlock": "zz-railyard.conf"}.items():
            run = play(node, "playbooks/provision.yml", "--tags", tag)
            assert not run.ok
            assert "No space left on device" in run.output
            assert path in run.output
            assert node.sh("node1", look) == old
        node.sh("node1", "mount -o remount,ro /run/small")
        for tag, cause in {
            "hosts": "Read-only file system",
            "env": "Read-only file system",
            "memlock": "not writable",
        }.items():
            assert cause in play(node, "playbooks/provision.yml", "--tags", tag).output
        node.sh("node1", "mount -o remount,rw /run/small")
        # As after a module that was killed in the middle of a file.
        node.sh("node1", "rm /run/small/filler; echo half > /etc/profile.d/.railyard-draft-abc")
        provision(node)
        assert node.sh("node1", "ls -A /etc/profile.d") == "railyard.sh\n"


@pytest.mark.long
def test_text_stays_text_and_bad_values_stop_every_node_first():
    with NamespaceCluster(2) as nodes:
        untouched = nodes.each(lambda node: snapshot(nodes, node))
        nodes.write_inventory({"node2": {"containers_runtimes": "Docker, lxc"}})
        run = play(nodes, "site.yml")
        assert "On node2: containers_runtimes cannot be 'lxc'" in run.output
        assert nodes.each(lambda node: snapshot(nodes, node)) == untouched

        # What cannot be worked out yet is left to its role.
        nodes.write_inventory(opensm_options={"a": "{{ later }}"}, containers_shm_size="{{ later }}")
        provision(nodes, "--tags", "hosts")

        value = "{{ 6 * 7 }} %h; a&b (c) *"
        nodes.write_inventory(job_env_overrides={"NOTE": {"__ansible_unsafe": value}}, memlock_nofile="65536")
        for environment in (None, {"PATH": f"{oldest_ansible()}:{os.environ['PATH']}"}):
            provision(nodes, "--tags", "env,memlock", environment=environment)
            for command in ("env", "env -i bash -lc env"):
                assert f"NOTE={value}" in nodes.sh("node1", command, user=JOB_USER).splitlines()

        nodes.sh("node2", """ip link set eth2 down; ip link set eth2 name 'a"{{b' up""")
        assert (
            "which its configuration files cannot hold"
            in play(nodes, "playbooks/provision.yml", "--tags", "env").output
        )


@pytest.mark.long
def test_root_runs_nothing_from_a_directory_that_others_can_change():
    with NamespaceCluster(1) as node:
        node.write_inventory()
        options = {"library": "torch", "requirements": ["torch"], "pip_options": ["--no-index"]}
        task = [{"railyard.fabric._allreduce_runtime": options}]
        node.sh("node1", f"install -d -o {JOB_USER} /opt/railyard")
        assert "Users other than root can change /opt/railyard" in play_tasks(node, task).output
        node.sh("node1", "chown root /opt/railyard")
        assert "pip did not install the runtime" in play_tasks(node, task).output
        assert node.sh("node1", "ls -A /opt/railyard") == ""
        node.sh("node1", "mkdir /opt/railyard/venv")
        assert "/opt/railyard/venv is not Railyard" in play_tasks(node, task).output


@pytest.mark.long
def test_a_name_that_only_the_kernel_has_is_stored():
    with NamespaceCluster(1) as node:
        node.sh("node1", "hostname node1; echo ubuntu > /etc/hostname")
        provision(node, "--tags", "hosts", fabric_hosts_set_hostname=True)
        assert node.sh("node1", "cat /etc/hostname") == "node1\n"
