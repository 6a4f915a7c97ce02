"""Ansible's commands, for what needs no node."""

import os
import subprocess
import sys
from pathlib import Path

from lab.host import PROJECT


def ansible(tool, *arguments, status=0):
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    argv = [Path(sys.executable).with_name(tool), *arguments]
    done = subprocess.run(argv, cwd=PROJECT, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout
