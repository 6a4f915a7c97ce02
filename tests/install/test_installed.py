"""The collection as a user has it: installed, away from the clone, with nothing but ansible-core."""

import json
import os
import subprocess

import pytest

from lab import software
from lab.namespaces import NamespaceCluster
from tests.support.runs import blamed, statuses

# 2.16.20 says this of the task by which it checks a role's arguments.
ANSIBLES_OWN = "Using a mapping for `action` is deprecated"


@pytest.mark.parametrize(
    ("source", "ansible", "controller_python", "node_python"),
    [("tarball", software.OLDEST_ANSIBLE, "3.10", "3.8"), ("repository", software.NEWEST_ANSIBLE, "3.13", "3.13")],
)
def test_bare_nodes_to_a_pass_then_a_fault_and_its_fix(
    request, tmp_path, source, ansible, controller_python, node_python
):
    tools = software.tools(f"ansible-on-{controller_python}", ansible, software.python(controller_python))
    with NamespaceCluster(2) as nodes:
        environment = {**nodes.ansible_environment(), "PATH": f"{tools}:{os.defpath}", "HOME": str(tmp_path)}
        del environment["ANSIBLE_COLLECTIONS_PATH"]

        def sh(command, status=0):
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, text=True, **options)
            assert done.returncode == status, done.stdout
            return done.stdout

        def play(name, options="", status=0):
            output = sh(f"ansible-playbook -i {nodes.inventory} railyard.fabric.{name} {options}", status)
            assert [line for line in output.splitlines() if "WARNING" in line and ANSIBLES_OWN not in line] == []
            return output

        def report():
            return json.loads((tmp_path / "reports/report.json").read_text())

        path = request.getfixturevalue(source)
        sh(f"ansible-galaxy collection install {path if source == 'tarball' else f'git+file://{path}'}")
        nodes.write_inventory(fabric_report_dir=None, ansible_python_interpreter=str(software.python(node_python)))
        bare = nodes.sh("node2", "cat /etc/hosts")
        play("site")
        assert {statuses(report())[check] for check in ("names", "tcp", "bandwidth", "allreduce")} == {"passed"}
        assert "<html" in (tmp_path / "reports/report.html").read_text()

        nodes.sh("node2", "cat > /etc/hosts", stdin=bare)
        play("validate", "-e fabric_load=none", status=2)
        assert blamed(report(), "error") == {"peer-name-unresolved": "node2"}
        play("replay", "-e fabric_observations=reports", status=2)
        (fix,) = (step["command"] for step in report()["findings"][0]["fix"] if "command" in step)
        assert "railyard.fabric.site" in fix
        sh(fix)

        launch = "torchrun --nnodes 2 --node_rank 0 --master_addr 192.0.2.1 train.py"
        play("preflight", f"-e '{json.dumps({'fabric_launch': launch})}'", status=2)
        assert blamed(report()) == {"rank-layout": "node2"}
