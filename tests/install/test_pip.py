"""The command as pip installs it, for an ordinary user on a login node, far from the clone."""

import json
import shutil
import zipfile

import pytest

from lab import host, packages, software
from lab.cluster import JOB_USER
from lab.host import PROJECT
from lab.software import JOB_PYTHON
from tests.faults.judge import job_log
from tests.support import jobs, login_node
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import blamed, statuses

TORCHRUN = f"{JOB_PYTHON} -m torch.distributed.run"
PIP = (PROJECT / ".venv/bin/pip", "--quiet")


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    """The wheel that is built from a git URL, with its dependencies and what builds it."""
    directory = tmp_path_factory.mktemp("wheels")
    host.run(*PIP, "wheel", "--wheel-dir", directory, f"git+file://{repository}", "hatchling")
    return directory


def test_the_wheel_holds_the_collection_alone(wheels):
    names = zipfile.ZipFile(next(wheels.glob("railyard-*.whl"))).namelist()
    inside = {name.removeprefix("ansible_collections/railyard/fabric/") for name in names if ".dist-info/" not in name}
    parts = ("galaxy.yml", "kubernetes", "meta", "playbooks", "plugins", "roles")
    tracked = host.run("git", "-c", "safe.directory=*", "-C", PROJECT, "ls-files", "-co", "--exclude-standard", *parts)
    assert inside == set(tracked.split()) - {"playbooks/collections"}


@pytest.mark.long
def test_an_editable_install_runs_the_clone(tmp_path):
    host.run(software.python("3.13"), "-m", "venv", tmp_path)
    host.run(tmp_path / "bin/pip", "install", "--quiet", "--no-deps", "--editable", PROJECT)
    assert host.run("env", "-u", "PYTHONPATH", tmp_path / "bin/railyard", "--version").startswith("railyard ")


@pytest.mark.long
@pytest.mark.parametrize("release", ["3.10", "3.13"])
def test_the_oldest_and_a_new_python_run_it(wheels, tmp_path, release):
    host.run(software.python(release), "-m", "venv", tmp_path)
    host.run(tmp_path / "bin/pip", "install", "--quiet", next(wheels.glob("railyard-*.whl")))
    with provisioned_namespaces(2) as cluster:
        argv = [tmp_path / "bin/railyard", "validate", "--nodes", "node[1-2]", "--ssh-config", cluster.ssh_config]
        output = host.run("env", "--chdir", tmp_path, *argv, "--load", "none", "-e", f"fabric_job_user={JOB_USER}")
    assert "Verdict: PASS" in output


def test_an_ordinary_user_installs_a_clone_and_gets_every_answer(repository, wheels, tmp_path):
    shutil.copytree(repository, tmp_path / "clone", symlinks=True, ignore=shutil.ignore_patterns(".git", "tests"))
    with provisioned_namespaces(3) as cluster:

        def sh(command, status=0, stdin=""):
            prelude = "exec 2>&1; export LC_ALL=C.UTF-8 PATH=$HOME/venv/bin:$PATH"
            done = cluster.ssh("node1", f"{prelude}; {command}", user=JOB_USER, stdin=stdin)
            assert done.returncode == status, done.stdout
            return done.stdout

        def answer(command, status, stdin=""):
            return json.loads(sh(f"railyard {command} --json 2>/dev/null", status, stdin))

        packages.send(cluster, "node1", wheels, "/srv/wheels")
        packages.send(cluster, "node1", tmp_path / "clone", "/srv/clone")
        login_node.allow_ssh(cluster, "node1")
        jobs.prepare(cluster)
        sh("python3 -m venv venv && pip install --isolated --quiet --no-index --find-links /srv/wheels /srv/clone")
        cluster.sh("node1", "rm -r /srv/clone")
        sh("printf 'node1 slots=1\\nnode2 slots=1\\nnode3 slots=1\\n' > hostfile")
        python = f"-e fabric_job_python={JOB_PYTHON}"

        good = answer(f"validate --hostfile hostfile {python} -e validate_bandwidth_duration=0.2", 0)
        assert {statuses(good)[check] for check in ("tcp", "bandwidth", "allreduce")} == {"passed"}
        assert answer("replay reports -e fabric_report_dir=again", 0)["checks"] == good["checks"]
        assert answer("node --reference reports", 0)["findings"] == []
        assert "Verdict: PASS" in sh("ansible-playbook railyard.fabric.replay -e fabric_observations=reports")
        assert [node["name"] for node in answer("validate --nodes localhost --load none", 0)["nodes"]] == ["localhost"]

        sh("cat > job.log", stdin=job_log("memlock-of-the-user"))
        assert blamed(answer("explain job.log", 1), "error") == {"memlock-low": "node2"}

        launch = f"{TORCHRUN} --nnodes 2 --node_rank 0 --master_addr node1 train.py"
        sh(f"echo {launch} > train.sh")
        assert blamed(answer(f"preflight --nodes 'node[1-2]' {python} train.sh", 1)) == {"rank-layout": "node2"}
        beyond = launch.replace("--node_rank 0", "--node_rank 2")
        assert "FAIL  rank-layout" in sh(f"timeout 60 railyard preflight --then-run -- {beyond}", 1)
        alone = f"{TORCHRUN} --nnodes 1 --nproc_per_node 2 --master_addr node1 train.py"
        assert "trained" in sh(f"railyard preflight --nodes localhost {python} --then-run -- {alone}")

        with jobs.Job(cluster, [("node1", launch)]) as job:
            job.wait_for_listener("node1", 29500)
            assert list(blamed(answer("inspect --nodes 'node[1-2]'", 1))) == ["rank-layout"]
