"""What is shipped, judged by the tools that would receive it."""

import io
import json
import os
import re
import subprocess
import tarfile

import pytest

from lab import conda, host, software
from lab.host import PROJECT

CHECKERS = "galaxy-importer==0.4.44 antsibull-docs==2.28.0"
IMPORT_ALL = """
import importlib, pathlib
for path in pathlib.Path("plugins/modules").glob("*.py"):
    compile(path.read_bytes(), str(path), "exec")
for path in pathlib.Path("plugins/module_utils").rglob("*.py"):
    try:
        print(importlib.import_module(".".join(path.with_suffix("").parts)).__name__)
    except ModuleNotFoundError as error:
        assert error.name == "ansible", error
"""


def check(directory, tool, *arguments, status=0):
    tools = software.tools("checkers", CHECKERS)
    environment = {"PATH": f"{tools}:{os.defpath}", "HOME": str(directory), "LC_ALL": "C.UTF-8"}
    argv = [tools / tool, *arguments]
    done = subprocess.run(
        argv, cwd=directory, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_tarball_holds_the_product_alone(tarball):
    with tarfile.open(tarball) as archive:
        assert not [member.name for member in archive if member.issym() or "__pycache__" in member.name]
        tops = {name.partition("/")[0] for name in archive.getnames()}
    directories = {"docs", "inventories", "kubernetes", "meta", "playbooks", "plugins", "prometheus", "roles"}
    assert tops == {"CHANGELOG.md", "FILES.json", "LICENSE", "MANIFEST.json", "README.md", *directories}


def test_galaxy_would_import_it_only_with_the_projects_address(tarball, tmp_path):
    assert "'repository' is required" in check(tmp_path, "python", "-m", "galaxy_importer.main", tarball, status=1)
    with tarfile.open(tarball) as built, tarfile.open(tmp_path / tarball.name, "w:gz") as addressed:
        for member in built:
            content = built.extractfile(member)
            if member.name == "MANIFEST.json":
                manifest = json.load(content)
                manifest["collection_info"]["repository"] = "https://example.invalid/railyard"
                content = io.BytesIO(json.dumps(manifest).encode())
                member.size = len(content.getvalue())
            addressed.addfile(member, content)
    output = check(tmp_path, "python", "-m", "galaxy_importer.main", tmp_path / tarball.name)
    assert "Importer processing completed successfully" in output
    assert [line for line in output.splitlines() if line.startswith(("WARNING", "ERROR"))] == []


def test_the_documentation_of_plugins_and_roles(tarball, tmp_path):
    check(tmp_path, "ansible-galaxy", "collection", "install", tarball)
    installed = tmp_path / ".ansible/collections/ansible_collections/railyard/fabric"
    assert check(tmp_path, "antsibull-docs", "lint-collection-docs", "--plugin-docs", installed) == ""


@pytest.mark.parametrize("release", ["3.8", "3.13"])
def test_all_node_code_loads(release):
    argv = [software.python(release), "-B", "-W", "error", "-c", IMPORT_ALL]
    done = subprocess.run(argv, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "plugins.module_utils._agent.supervisor" in done.stdout.split()


def test_the_workflow_is_valid_and_runs_what_ci_runs():
    workflow = PROJECT / ".github/workflows/ci.yml"
    host.run(conda.programs("actionlint", "actionlint=1.7.12") / "actionlint", workflow)
    (targets,) = re.findall(r"^test-all: (.+)", (PROJECT / "Makefile").read_text(), re.MULTILINE)
    assert f"target: [{', '.join(targets.split())}]" in workflow.read_text()
