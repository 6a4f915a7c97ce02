"""Run kubectl, on the controller or on another host."""

from __future__ import annotations

import os
import subprocess

from .._common.commands import Output, find_tool

# Not kubectl's own --request-timeout, which keeps it from using a pod's service account.
_TIMEOUT_S = 120


def run_kubectl(kubeconfig: str, arguments: list[str], stdin: str) -> Output:
    """Return kubectl's standard output, or its error output if it fails."""
    if not (program := find_tool("kubectl")):
        return Output(False, "kubectl is not on PATH")
    access = [f"--kubeconfig={os.path.expanduser(kubeconfig)}"] if kubeconfig else []
    try:
        done = subprocess.run(
            [program, *access, *arguments],
            env={**os.environ, "LC_ALL": "C"},
            input=stdin.encode(),
            capture_output=True,
            timeout=_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Output(False, f"timed out after {_TIMEOUT_S} s", timed_out=True)
    except OSError as error:
        return Output(False, f"{program}: {error.strerror}")
    ok = done.returncode == 0
    return Output(ok, (done.stdout if ok else done.stderr).decode(errors="replace").strip())
