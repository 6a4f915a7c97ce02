"""The programs that the boot services run have all that they import."""

import subprocess
import sys

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.boot_program import boot_program


@pytest.mark.parametrize(("role", "entry"), [("roce_qos", "boot"), ("gpudirect", "boot"), ("health_check", "program")])
def test_it_loads_with_the_standard_library_alone(role, entry, tmp_path):
    for name, text in boot_program(role).items():
        (path := tmp_path / role / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    argv = [sys.executable, "-E", "-S", "-c", f"import {role}._configure.{role}.{entry}"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
