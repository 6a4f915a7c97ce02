"""The playbooks' output under the real JSON callback, and under the oldest and newest ansible-core."""

import json
import os
import subprocess

import pytest

from lab import software
from lab.host import PROJECT
from tests.support.provisioned import provisioned_namespaces
from tests.support.their_playbook import ARGUMENTS, assert_summarised

RELEASES = {"3.10": software.OLDEST_ANSIBLE, "3.13": software.NEWEST_ANSIBLE}


@pytest.fixture(scope="module")
def site():
    with provisioned_namespaces(2) as cluster:
        cluster.stdout_callback = None
        cluster.write_inventory(ansible_python_interpreter=None, fabric_load="none")
        yield cluster


def test_the_json_callback_prints_only_json(site):
    environment = os.environ | site.ansible_environment() | {"ANSIBLE_STDOUT_CALLBACK": "ansible.posix.json"}
    environment["ANSIBLE_COLLECTIONS_PATH"] = str(software.ansible_posix())
    # No Slurm runs here, so the scheduler has a failure to print.
    argv = ["ansible-playbook", "-i", site.inventory, "playbooks/validate.yml", "-e", "fabric_scheduler=slurm"]
    argv += ["-e", "fabric_scheduler_host=node1"]
    done = subprocess.run(argv, cwd=PROJECT, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    tasks = json.loads(done.stdout)["plays"][-1]["tasks"]
    lines = [line for task in tasks for result in task["hosts"].values() for line in result.get("output", ())]
    assert {"Verdict: PASS", "FAIL  scheduler"} <= set(lines)


@pytest.mark.long
@pytest.mark.parametrize("python", RELEASES)
def test_the_summary_with_another_release_of_ansible(site, python):
    playbook = software.tools(f"ansible-on-{python}", RELEASES[python], software.python(python)) / "ansible-playbook"
    assert_summarised(site.run_ansible([playbook, *ARGUMENTS]).stdout)
    done = site.run_ansible([playbook, "-i", site.inventory, "playbooks/validate.yml"])
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[-3]) == (0, "Verdict: PASS"), done.stdout
    assert len(lines) <= 30
