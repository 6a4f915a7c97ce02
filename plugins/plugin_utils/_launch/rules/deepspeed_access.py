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
    port = ["-p", job.options["ssh-port"]] if "ssh-port" in job.options else []
    if job.resolvable_name(entry) != entry:
        return job.rewritten_hostfile
    if "Host key verification failed" in error and "HAS CHANGED" not in error and "has changed" not in error:
        accept = command("ssh", *port, "-o", "StrictHostKeyChecking=accept-new", *operands(entry), "true")
        return (job.user_step("Accept its host key, if you trust the network path to it.", accept), RELAUNCH)
    if "Permission denied" in error:
        copy = command("ssh-copy-id", *port, *operands(entry))
        text = "Authorize your key there (ssh-keygen creates one). A key in ssh-agent works only where that agent runs."
        return (job.user_step(text, copy), RELAUNCH)
    test = command("ssh", *port, *operands(entry), "true")
    return (job.user_step("Fix the hostfile or ~/.ssh so that this command works.", test),)


def rules(job: DeepSpeed) -> Iterator[Finding]:
    facts = job.host_facts
    if job.uses_ssh and job.options.get("launcher", "pdsh").lower() == "pdsh" and facts.pdsh_error:
        text = "Install pdsh. Without root, start DeepSpeed on each node yourself, with --no_ssh and --node_rank."
        install = _INSTALL_PDSH.get(facts.os_family)
        step = Step(text, install, job.launch_host if install else None, for_admin=True)
        summary = f"On {job.launch_host}, {facts.pdsh_error}, and DeepSpeed needs it to start the ranks."
        yield misconfigured(job, summary, step, RELAUNCH)
    missing = defaultdict(list)
    for entry, ssh in job.ssh_results.items():
        if ssh.error:
            summary = f"{facts.user} cannot ssh from {job.launch_host} to {entry} without a prompt: {ssh.error}"
            evidence = ("DeepSpeed itself tests ssh only to the first host.",)
            yield misconfigured(job, summary, *_ssh_fix(job, entry, ssh.error), evidence=evidence)
        for path in ssh.missing_paths:
            missing[path].append(entry)
    for path, entries in missing.items():
        what = "directory" if path == facts.directory else "Python"
        step = Step(f"Put it at that path on {join_names(entries)} too, or use a {what} that all nodes share.")
        summary = f"DeepSpeed will use the {what} {path} on every host, but it is missing on {join_names(entries)}."
        yield misconfigured(job, summary, step)
