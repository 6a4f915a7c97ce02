"""site.yml from bare nodes, judged by real Gloo and real libnccl."""

import pytest

from lab.cluster import JOB_USER
from lab.namespaces import NamespaceCluster
from lab.software import JOB_PYTHON, NCCL_RELEASES, WHEELS, libnccl
from tests.support.runs import GLOO_SCRIPT, blamed, play, provision, statuses, validate

ASK_NCCL = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128))"


def run_gloo(cluster, timeout_s):
    def rank(node):
        command = f"timeout {3 * timeout_s} {JOB_PYTHON} - {cluster.nodes.index(node)} {len(cluster.nodes)} {timeout_s}"
        done = cluster.ssh(node, command, user=JOB_USER, stdin=GLOO_SCRIPT)
        return done.stdout + done.stderr

    return cluster.each(rank)


def etc_digest(cluster):
    return cluster.each(lambda node: cluster.sh(node, "find /etc -type f -printf '%p %T@ %m\n' | sort | sha256sum"))


def test_site_cures_gloo_dialling_loopback(bare):
    assert any("Connection refused" in output and "127.0.1.1" in output for output in run_gloo(bare, 8))
    before = validate(bare)
    assert blamed(before.report, "error") == {"hostname-loopback": "node1 node2 node3"}
    assert statuses(before.report)["allreduce"] == "blocked"
    assert "FAIL  hostname-loopback  node1, node2 and node3" in before.output

    after = play(bare, "site.yml")
    assert after.ok
    assert after.report["findings"] == []
    assert statuses(after.report) == {
        **dict.fromkeys(("node", "names", "environment", "tcp", "cabling", "loss"), "passed"),
        **dict.fromkeys(("bandwidth", "allreduce"), "passed"),
        **dict.fromkeys(("gpu", "rdma_cm", "verbs"), "not_applicable"),
    }
    assert all("sum 6" in output for output in run_gloo(bare, 60))


def test_profile_reaches_libnccl_and_every_kind_of_shell(cluster):
    cluster.sh("node1", "echo NCCL_SOCKET_IFNAME=eth0 >> /etc/nccl.conf")
    provision(
        cluster, "--tags", "env", job_env_debug=True, job_env_overrides={"NCCL_CROSS_NIC": True, "UCX_TLS": "a b"}
    )
    assert cluster.sh("node1", "tail -n 1 /etc/nccl.conf") == "NCCL_SOCKET_IFNAME=eth0\n"
    assert "\nNCCL_CROSS_NIC=1\n" in cluster.sh("node1", "cat /etc/nccl.conf")
    for release in NCCL_RELEASES:
        log = cluster.sh("node1", f"python3 -c '{ASK_NCCL}' {libnccl(release)}", user=JOB_USER)
        assert "Using eth1:192.0.2.1<0>" in log

    pdsh = f"PDSH_SSH_ARGS_APPEND='-F {cluster.ssh_config}' pdsh -N -R ssh -l {JOB_USER} -w node2 env"
    for environment in (
        cluster.sh("node2", "env", user=JOB_USER),
        cluster.sh("node2", "env -i bash -lc env", user=JOB_USER),
        cluster.run_ansible(["sh", "-c", pdsh]).stdout,
    ):
        assert {"GLOO_SOCKET_IFNAME=eth1", "UCX_TLS=a b"} <= set(environment.splitlines())
        assert "NCCL_" not in environment


@pytest.mark.long
def test_an_interface_name_that_differs_between_nodes_is_not_exported(cluster):
    cluster.sh("node2", "ip link set eth1 down; ip link set eth1 name fab0 up; chmod 600 /etc/environment")
    provision(cluster, "--tags", "env")
    assert "NCCL_SOCKET_IFNAME==fab0,eth2\n" in cluster.sh("node2", "cat /etc/nccl.conf")
    assert cluster.sh("node2", "stat -c %a /etc/environment") == "600\n"
    assert not any("GLOO" in output for output in cluster.each(lambda node: cluster.sh(node, "bash -lc env")))


@pytest.mark.long
def test_runtime_is_installed_where_there_is_no_torch():
    with NamespaceCluster(1) as node:
        node.write_inventory(fabric_job_python=None)
        without = validate(node)
        assert (without.report["verdict"], statuses(without.report)["allreduce"]) == ("incomplete", "not_run")
        assert "allreduce_runtime_install=true" in without.output

        pip = ["--no-index", "--no-compile", "--find-links", WHEELS]
        options = {"allreduce_runtime_install": True, "allreduce_runtime_pip_options": pip}
        assert provision(node, "--tags", "runtime", **options).recap("changed")
        assert not provision(node, "--tags", "runtime", **options).recap("changed")
        assert statuses(validate(node).report)["allreduce"] == "passed"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"fabric_networks": None}, 'fabric_networks: [\\"192.0.2.0/24\\", \\"203.0.113.0/24\\"]'),
        ({"fabric_networks": ["198.18.0.0/24"]}, "No node in this run has an address in 198.18.0.0/24"),
    ],
)
def test_provisioning_refuses_unknown_rails_before_changing_anything(bare, variables, message):
    bare.write_inventory(**variables)
    run = play(bare, "site.yml")
    assert not run.ok
    assert message in run.output
    assert not run.recap("changed")


def test_a_file_limit_that_would_stop_logins_is_refused(bare):
    run = play(bare, "site.yml", "--tags", "memlock", memlock_nofile=2**31)
    assert "fs.nr_open" in run.output
    assert run.recap("failed") == set(bare.nodes)
    assert not run.recap("changed")


@pytest.mark.long
def test_a_sites_higher_file_limit_is_kept(bare):
    bare.sh("node1", "echo '* - nofile 500000' > /etc/security/limits.d/site.conf")
    provision(bare, "--tags", "memlock", memlock_nofile=65536)
    written = bare.each(lambda node: bare.sh(node, "grep '^. - nofile' /etc/security/limits.d/zz-railyard.conf"))
    assert [line.split()[-1] for line in written] == ["500000", "65536", "65536"]


@pytest.mark.long
def test_a_rollout_stops_at_the_first_failure_and_then_gives_what_one_batch_would():
    with NamespaceCluster(4) as nodes:
        nodes.write_inventory({"node2": {"memlock_nofile": 2**31}}, fabric_rollout="1, 50%")
        run = play(nodes, "site.yml")
        assert (run.recap("failed"), run.report) == ({"node2"}, None)
        assert run.recap("changed") == {"node1", "node2", "node3"}

        nodes.write_inventory({"node2": {"ansible_port": 1}}, fabric_rollout=[2, 2])
        nodes.disconnect()
        run = play(nodes, "site.yml", "--tags", "memlock")
        assert "node2 dropped out" in run.output
        assert not run.recap("changed")

        nodes.write_inventory(fabric_rollout=[1, 3])
        provision(nodes)
        nodes.write_inventory()
        assert not provision(nodes).recap("changed")


def test_provisioning_does_not_start_the_jobs_container():
    with NamespaceCluster(1) as node:
        container = {"runtime": "podman", "image": "localhost/absent:1"}
        node.write_inventory(fabric_job_context="container", fabric_job_container=container)
        assert provision(node).recap("changed") == {"node1"}
