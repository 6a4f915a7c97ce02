"""Whether DeepSpeed can start its command on every host: pdsh, ssh without a password, and the same paths."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..._common.command import command, operands
from ..._common.text import join_names
from ..._findings.finding import Finding, Step
from ..launchers.deepspeed import DeepSpeed
from ..launchers.launcher import RELAUNCH
from .deepspeed import misconfigured

_INSTALL_PDSH = {
    "debian": command("apt-get", "install", "--yes", "pdsh"),
    "rhel": command("dnf", "install", "--assumeyes", "pdsh", "pdsh-rcmd-ssh"),
}


def _ssh_fix(job: DeepSpeed, entry: str, error: str) -> tuple[Step, ...]:
    port = ["-p", job.given["ssh-port"]] if "ssh-port" in job.given else []
    if job.working_name(entry) != entry:
        return job.rewritten_hostfile
    if "Host key verification failed" in error and "HAS CHANGED" not in error and "has changed" not in error:
        accept = command("ssh", *port, "-o", "StrictHostKeyChecking=accept-new", *operands(entry), "true")
        return (job.own_step("Accept its host key, if you trust the way there.", accept), RELAUNCH)
    if "Permission denied" in error:
        copy = command("ssh-copy-id", *port, *operands(entry))
        return (
            job.own_step(
                "Let your key in there; ssh-keygen makes one. A key in an agent counts only where the agent is.", copy
            ),
            RELAUNCH,
        )
    return (
        job.own_step("Mend the hostfile or ~/.ssh until this works.", command("ssh", *port, *operands(entry), "true")),
    )


def rules(job: DeepSpeed) -> Iterator[Finding]:
    launching = job.launching
    if job.by_ssh and job.given.get("launcher", "pdsh").lower() == "pdsh" and launching.pdsh_error:
        text = "Install pdsh. Without root, start DeepSpeed on each node yourself, with --no_ssh and --node_rank."
        install = _INSTALL_PDSH.get(launching.os_family)
        step = Step(text, install, job.at if install else None, for_admin=True)
        yield misconfigured(
            job, f"On {job.at}, {launching.pdsh_error}, and DeepSpeed starts the ranks with it.", step, RELAUNCH
        )
    lacking = defaultdict(list)
    for entry, reached in job.reached.items():
        if reached.error:
            summary = f"{launching.user} cannot ssh from {job.at} to {entry} without being asked: {reached.error}"
            yield misconfigured(
                job,
                summary,
                *_ssh_fix(job, entry, reached.error),
                evidence=("DeepSpeed tries only the first host beforehand.",),
            )
        for path in reached.lacks:
            lacking[path].append(entry)
    for path, entries in lacking.items():
        what = "directory" if path == launching.directory else "Python"
        step = Step(f"Put it at that path on {join_names(entries)} too, or start from a {what} that all nodes share.")
        yield misconfigured(
            job, f"DeepSpeed will use the {what} {path} on every host, and it is not on {join_names(entries)}.", step
        )
