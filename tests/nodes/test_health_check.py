"""`railyard node` and the role health_check, on live nodes and under a real Slurm that knows node N as gpuN."""

import json
import shutil

import pytest

from lab import gpus, host, slurm
from lab.cluster import JOB_USER
from lab.installed_command import install_command
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import Run

PROGRAMS, INSTALLED = "/usr/local/lib/railyard/health_check", "/etc/railyard/health_check.conf"
SLURM_SETTINGS = (f"HealthCheckProgram={PROGRAMS}/check", f"Prolog={PROGRAMS}/prolog")
ROUTE = "198.18.0.0/24 via 192.0.2.254 dev eth1"


def play(cluster, playbook, *options, **variables):
    run = Run(cluster.play(f"playbooks/{playbook}.yml", *options, **variables), None)
    assert run.ok, run.output
    return run


def provision(cluster, *options, **variables):
    reference = str(cluster.directory / "good.json")
    return play(cluster, "provision", "--tags", "health", *options, health_check_reference=reference, **variables)


def take_reference(cluster, **variables):
    cluster.play("playbooks/validate.yml", fabric_load="none", **variables)
    return shutil.copy(cluster.reports / "observations.json", cluster.directory / "good.json").read_text()


def drained(cluster):
    lines = cluster.sh("node1", "sinfo --noheader --Node --states=drain --format='%N %E'").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def wait_for_drained(cluster, *names):
    host.wait_until(lambda: tuple(drained(cluster)) == names, 60, lambda: f"Drained are: {drained(cluster)}")
    return drained(cluster)


def run_check(cluster, node):
    """Run the health check as slurmd does."""
    return cluster.ssh(node, f"env -i SLURMD_NODENAME={slurm.node_name(node)} {PROGRAMS}/check")


@pytest.fixture
def site():
    with provisioned_namespaces(3) as cluster:
        take_reference(cluster)
        yield cluster


def test_slurm_drains_a_node_whose_mtu_has_changed_and_its_prolog_stops_a_job(site):
    assert provision(site).recap("changed") == set(site.nodes)
    slurm.start(site, *SLURM_SETTINGS, "HealthCheckInterval=2", "HealthCheckNodeState=ANY")
    mtu = site.sh("node3", "cat /sys/class/net/eth2/mtu; ip link set eth2 mtu 1400").strip()
    summary = f"eth2 on node3 has MTU 1400, but had {mtu}."
    reason = f"railyard: mtu-mismatch: Health check: {summary} [format 1; recheck node]"
    assert wait_for_drained(site, "gpu3") == {"gpu3": reason}
    site.sh("node3", f"ip link set eth2 mtu {mtu}")
    wait_for_drained(site)

    site.each(lambda node: site.sh(node, f"sed -i /^HealthCheck/d {slurm.CONFIGURATION}"))
    site.sh("node1", "scontrol reconfigure")
    assert site.sh("node1", "srun --immediate=60 -w gpu3 hostname", user=JOB_USER) == "node3\n"
    site.sh("node3", "ip link set eth2 mtu 1400")
    site.sh("node1", "sbatch -w gpu3 -o /dev/null --wrap 'touch /tmp/started'", user=JOB_USER)
    host.wait_until(lambda: "held" in site.sh("node1", "squeue -h -o %r"), 60, lambda: site.sh("node1", "squeue"))
    assert drained(site) == {"gpu3": reason}
    assert site.ssh("node3", "test -e /tmp/started").returncode == 1


@pytest.mark.long
def test_it_keeps_to_its_limit_and_its_own_reasons_and_a_validation_resumes_what_it_drained(site):
    slurm.start(site)
    provision(site, health_check_resume=False)
    site.each(lambda node: site.sh(node, "ip link set eth2 down"))
    assert [done.returncode for done in site.each(lambda node: run_check(site, node))] == [1, 1, 1]
    assert len(drained(site)) <= 1
    outputs = [run_check(site, node).stdout for node in site.nodes]
    (out,) = drained(site)
    assert sum("health_check_max_out (1) has been reached" in text for text in outputs) == 2
    other = next(node for node in site.nodes if slurm.node_name(node) != out)
    assert site.ssh(other, f"env -i SLURMD_NODENAME={slurm.node_name(other)} {PROGRAMS}/prolog").returncode == 0

    site.sh("node1", f"scontrol update NodeName={slurm.node_name(other)} State=DRAIN Reason='new cable'")
    assert run_check(site, other).returncode == 1
    site.each(lambda node: site.sh(node, "ip link set eth2 up"))
    assert [run_check(site, node).returncode for node in site.nodes] == [0, 0, 0]
    assert drained(site).keys() == {out, slurm.node_name(other)}
    play(site, "validate", fabric_load="none", fabric_scheduler="slurm", fabric_scheduler_host="node1")
    assert drained(site) == {slurm.node_name(other): "new cable"}


@pytest.mark.long
def test_at_boot_it_waits_for_a_link_and_drains_a_node_that_slurm_is_about_to_resume(site):
    provision(site)
    slurm.start(site, *SLURM_SETTINGS, "HealthCheckInterval=300")
    site.sh("node2", "echo 20.0 20.0 > /tmp/uptime; mount --bind /tmp/uptime /proc/uptime; ip link set eth2 down")
    site.sh("node2", f"(sleep 4; ip link set eth2 up) & env -i SLURMD_NODENAME=gpu2 {PROGRAMS}/check")
    assert drained(site) == {}

    site.sh("node2", "kill -9 $(cat /run/slurmd.pid); ip link set eth2 down")
    site.sh("node2", "scontrol update NodeName=gpu2 State=DOWN Reason='Not responding'; slurmd -b")
    assert wait_for_drained(site, "gpu2")["gpu2"].startswith("railyard: port-down: Health check:")
    site.sh("node2", "ip link set eth2 up")
    host.wait_until(lambda: not site.sh("node1", "sinfo -h -t down -o %N"), 30, lambda: site.sh("node1", "sinfo"))
    assert (run_check(site, "node2").returncode, drained(site)) == (0, {})


@pytest.mark.long
def test_the_role_changes_only_what_it_must_and_is_removed_once_slurm_lets_go(site):
    assert provision(site, "--check").recap("changed") == set(site.nodes)
    assert site.ssh("node1", f"test -e {PROGRAMS} -o -e {INSTALLED}").returncode == 1
    provision(site)
    assert provision(site).recap("changed") == set()
    stored = site.sh("node2", f"cat {INSTALLED}")
    assert stored.startswith("# railyard health_check, format 1.")

    site.sh("node2", "ip link set eth1 down")
    take_reference(site)
    assert "node2 keeps its earlier reference" in " ".join(provision(site).output.split())
    assert site.sh("node2", f"cat {INSTALLED}") == stored
    assert site.ssh("node2", f"{PROGRAMS}/check", user=JOB_USER).stdout.startswith("railyard: port-down: eth1 on node2")

    site.sh("node1", f"mkdir -p /etc/slurm; echo Prolog={PROGRAMS}/prolog > {slurm.CONFIGURATION}")
    removal = play(site, "remove", "--tags", "health")
    assert removal.recap("changed") == {"node2", "node3"}
    assert "Pending on node1" in removal.output
    assert site.ssh("node2", "ls -d /usr/local/lib/railyard /etc/railyard/health*").stdout == ""


_LOSSES = (
    ("ip link set eth1 mtu 1400", "mtu-mismatch"),
    ("ip link set eth1 down", "port-down"),
    ("ip address flush dev eth1", "address-missing"),
    ("ip address flush dev eth1; ip address add 192.0.2.77/24 dev eth1", "address-missing"),
    ("ip address flush dev eth1; ip address add 192.0.2.2/25 dev eth1", "address-missing"),
    (f"ip route del {ROUTE}", "route-missing"),
    ("ip route replace 198.18.0.0/24 via 192.0.2.253 dev eth1", "route-missing"),
    ("ip route del 203.0.113.0/24 dev eth2", "route-missing"),
)


@pytest.mark.long
def test_each_loss_gives_one_finding_whose_fix_works(cluster):
    gpus.install(cluster, count=2, nccl=None)
    cluster.sh("node2", f"ip route add {ROUTE}")
    cluster.sh("node2", "cat > /tmp/good.json", stdin=take_reference(cluster))
    install_command(cluster, "node2")

    def check():
        done = cluster.ssh("node2", "railyard node --reference /tmp/good.json --json", user=JOB_USER)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        return done.returncode, [item["code"] for item in report["findings"]], report

    cluster.sh("node2", "ip link add docker0 type bridge; ip address add 192.0.2.200/24 dev eth1")
    assert check()[:2] == (0, [])
    for script, code in _LOSSES:
        cluster.sh("node2", script)
        status, codes, report = check()
        assert (script, status, codes) == (script, 1, [code])
        cluster.sh("node2", "\n".join(step["command"] for step in report["findings"][0]["fix"] if "command" in step))
        assert (script, *check()[:2]) == (script, 0, [])
    for script, undo, outcome in (
        ("ip route add blackhole 203.0.113.0/25", "ip route del 203.0.113.0/25", (1, ["route-missing"])),
        ("ip route add 203.0.113.0/25 dev eth0", "ip route del 203.0.113.0/25", (1, ["route-wrong-device"])),
        (gpus.set_health("lost"), gpus.set_health(""), (1, ["gpu-missing"])),
        (gpus.set_health("garbage"), gpus.set_health(""), (3, [])),
        ("ip link del eth2", "true", (1, ["rail-missing"])),
    ):
        cluster.sh("node2", script)
        assert (script, check()[:2]) == (script, outcome)
        cluster.sh("node2", undo)
