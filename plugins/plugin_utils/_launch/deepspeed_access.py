"""Whether DeepSpeed can start its command on every host: pdsh, ssh without a password, and the same paths."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._diagnose.command import command, operands
from .._diagnose.finding import Finding, Step, listing
from .launcher import RELAUNCH

if TYPE_CHECKING:
    from .deepspeed import DeepSpeed

_INSTALL_PDSH = {
    "debian": command("apt-get", "install", "--yes", "pdsh"),
    "rhel": command("dnf", "install", "--assumeyes", "pdsh", "pdsh-rcmd-ssh"),
}


def working_name(launcher: DeepSpeed, entry: str) -> str:
    """The entry, or its node's address if ssh cannot resolve it."""
    reached, node = launcher.reached.get(entry), launcher.scene.nodes.get(launcher.node_of.get(entry, ""))
    unresolved = reached and "Could not resolve" in (reached.error or "")
    return node.management.ip if unresolved and node and node.management else entry


def _ssh_fix(launcher: DeepSpeed, entry: str, error: str) -> tuple[Step, ...]:
    port = ["-p", launcher.given["ssh-port"]] if "ssh-port" in launcher.given else []
    if working_name(launcher, entry) != entry:
        return launcher.rewritten_hostfile
    if "Host key verification failed" in error and "HAS CHANGED" not in error and "has changed" not in error:
        accept = command("ssh", *port, "-o", "StrictHostKeyChecking=accept-new", *operands(entry), "true")
        return (launcher.own_step("Accept its host key, if you trust the way there.", accept), RELAUNCH)
    if "Permission denied" in error:
        copy = command("ssh-copy-id", *port, *operands(entry))
        return (
            launcher.own_step(
                "Let your key in there; ssh-keygen makes one. A key in an agent counts only where the agent is.", copy
            ),
            RELAUNCH,
        )
    return (
        launcher.own_step(
            "Mend the hostfile or ~/.ssh until this works.", command("ssh", *port, *operands(entry), "true")
        ),
    )


def rules(launcher: DeepSpeed) -> Iterator[Finding]:
    launching = launcher.launching
    if launcher.by_ssh and launcher.given.get("launcher", "pdsh").lower() == "pdsh" and launching.pdsh_error:
        text = "Install pdsh. Without root, start DeepSpeed on each node yourself, with --no_ssh and --node_rank."
        install = _INSTALL_PDSH.get(launching.os_family)
        step = Step(text, install, launcher.at if install else None, for_admin=True)
        yield launcher.config(
            f"On {launcher.at}, {launching.pdsh_error}, and DeepSpeed starts the ranks with it.", step, RELAUNCH
        )
    lacking = defaultdict(list)
    for entry, reached in launcher.reached.items():
        if reached.error:
            summary = f"{launching.user} cannot ssh from {launcher.at} to {entry} without being asked: {reached.error}"
            yield launcher.config(
                summary,
                *_ssh_fix(launcher, entry, reached.error),
                evidence=("DeepSpeed tries only the first host beforehand.",),
            )
        for path in reached.lacks:
            lacking[path].append(entry)
    for path, entries in lacking.items():
        what = "folder" if path == launching.folder else "Python"
        step = Step(f"Put it at that path on {listing(entries)} too, or start from a {what} that all nodes share.")
        yield launcher.config(
            f"DeepSpeed will use the {what} {path} on every host, and it is not on {listing(entries)}.", step
        )
