"""Tell from the output of ssh, sudo or Ansible why a node refused the run, and what lets it in."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..._cluster.commands import login_command
from ..._cluster.observations import Invocation, NodeRecord
from ..._common.command import chained, command
from ..._common.text import join_names
from ..._findings.finding import Step

_ACCEPT_NEW = "StrictHostKeyChecking=accept-new"
_FEW_KEYS = 4

Fix = Callable[[Invocation, Sequence[NodeRecord]], Iterator[Step]]


@dataclass(frozen=True)
class Cause:
    pattern: str
    summary: str
    """A sentence in which {node} stands for the node."""
    fix: Fix
    """Yields the steps for all nodes that have this cause."""


def _advice(text: str, to_railyard: str = "", to_playbook: str = "") -> Fix:
    """Return a fix that a person must carry out. Its text may go on differently for each front end."""

    def fix(invocation: Invocation, records: Sequence[NodeRecord]) -> Iterator[Step]:
        nodes = join_names([record.name for record in records])
        yield Step(text.format(nodes=nodes) + (to_railyard if invocation.is_railyard else to_playbook))

    return fix


def _restore_access(invocation: Invocation, records: Sequence[NodeRecord]) -> Iterator[Step]:
    hosts = [record.name for record in records]
    if invocation.by_srun:
        yield Step(f"See slurmd's log on {join_names(hosts)}, and whether the job is still running.")
    else:
        text = f"Restore access to {join_names(hosts)}, so that this command succeeds."
        yield Step(text, login_command(invocation, hosts, "LogLevel=INFO"), "controller")


def _record_keys(invocation: Invocation, records: Sequence[NodeRecord]) -> Iterator[Step]:
    text = (
        "If your site publishes its host keys, add those to known_hosts. Otherwise this records the keys that the "
        "nodes now present, so run it only on a network that you trust. It replaces no key that is already known."
    )
    yield Step(text, login_command(invocation, [record.name for record in records], _ACCEPT_NEW), "controller")


def _replace_key(invocation: Invocation, record: NodeRecord) -> Step:
    message = record.problem.message if record.problem else ""
    sent = re.search(
        r"fingerprint for the (RSA|ECDSA|ED25519) key sent by the remote host is (SHA256:[\w+/]+)", message
    )
    stored = re.search(r"Offending \S+ key in (.+?):\d+ .*?[Hh]ost key for (\S+) has changed", message)
    if not (sent and stored):
        return Step(f"Ask the administrator for the host key of {record.name}, and put that in known_hosts.")
    show = command("ssh-keygen", "-l", "-f", f"/etc/ssh/ssh_host_{sent[1].lower()}_key.pub")
    forget = command("ssh-keygen", "-f", stored[1], "-R", stored[2])
    # This is not the step's command, which a script might run without the comparison.
    return Step(
        f"Have `{show}` run on the console of {record.name}, not over ssh. Only if that shows {sent[2]}, replace the "
        f"key: `{chained(forget, login_command(invocation, [record.name], _ACCEPT_NEW))}`. If not, another machine "
        "answers at its address: tell the administrator."
    )


def _replace_keys(invocation: Invocation, records: Sequence[NodeRecord]) -> Iterator[Step]:
    if len(records) <= _FEW_KEYS:
        yield from (_replace_key(invocation, record) for record in records)
    else:
        yield Step(
            "Ask the administrator whether these nodes were reinstalled. If so, replace their lines in known_hosts "
            "with keys from the site's own records or the nodes' consoles, not with those that ssh now receives."
        )


SUDO = Cause(
    r"sudo: (a password is required|a terminal is required)|(Missing|Incorrect) (sudo|become) password",
    "On {node}, sudo wants a password.",
    _advice(
        "Only testing another user's login needs root. Connect to {nodes} as the job's user, with -e ansible_user=USER",
        ", or as a user whose sudo asks for no password.",
        " and without become, or give the password with --ask-become-pass.",
    ),
)

# The first that matches counts. An account that PAM refuses ends in the same `Connection closed` whatever the reason.
_CAUSES = (
    Cause(
        r"(IDENTIFICATION HAS CHANGED|has changed and you have requested|REVOKED HOST KEY).*key verification failed",
        "The host key of {node} is not the one that this machine trusts. It was reinstalled, or is being impersonated.",
        _replace_keys,
    ),
    Cause(r"Host key verification failed", "This machine does not know the host key of {node}.", _record_keys),
    Cause(
        r"pam_slurm_adopt|Access denied: user \S+ \(uid=\d+\) has no active jobs",
        "Slurm lets a user log in to {node} only while that user has a job there.",
        _advice(
            "Run this inside an allocation of {nodes}, from salloc or sbatch",
            ", or give a running job of yours with --job. Without --ssh-config or a user, that needs no ssh.",
            ", with `-i slurm`, or connect as a user whom the site exempts.",
        ),
    ),
    Cause(
        r"[Yy]our account has expired|Account expired",
        "The account that logs in to {node} has expired.",
        _advice("Have the administrator renew it on {nodes}: `chage --expiredate -1 USER`, or in the directory."),
    ),
    Cause(
        r"password has expired|Password change required|required to change your password",
        "The password of the account that logs in to {node} must be changed first.",
        _advice("Log in to {nodes} on a terminal, and set a new password."),
    ),
    Cause(
        r"account is currently not available",
        "The account that logs in to {node} has nologin as its shell.",
        _advice("Connect as another user, or have the administrator run `usermod --shell /bin/bash USER` on {nodes}."),
    ),
    Cause(
        r"Permission denied \([\w,@.-]*\)|Too many authentication failures",
        "{node} accepts none of the ssh keys that this machine offers for that user.",
        _advice(
            "Check the user name, and load its key with ssh-add or name it with IdentityFile in ssh's configuration. "
            "If both are right, add the public key to that user's authorized_keys on {nodes}."
        ),
    ),
    Cause(
        r"Could not resolve hostname",
        "This machine cannot resolve the name by which it reaches {node}.",
        _advice("Correct the name, or give {nodes} an address: in DNS, /etc/hosts or ssh's HostName."),
    ),
    Cause(
        r"port \d+: Connection refused",
        "The ssh port of {node} refuses connections.",
        _advice(
            "Start sshd on {nodes}, or correct the port or the firewall.",
            " Where a site allows no ssh to its nodes, run this inside a Slurm allocation, or with --job.",
        ),
    ),
    Cause(
        r"port \d+: (Connection timed out|Operation timed out|No route to host|Network is unreachable)"
        r"|timed out during banner exchange",
        "{node} does not answer on its ssh port.",
        _advice(
            "Check the power, the management link and the firewall of {nodes}. If the nodes are reached only "
            "through a login node, set ProxyJump in ssh's configuration."
        ),
    ),
    Cause(
        r"^(?!.*exchange_identification).*Connection closed by \S+ port \d+",
        "{node} closes the connection at login, as it does with /etc/nologin or when PAM denies the account.",
        _advice(
            "If the maintenance or boot of {nodes} is over, have the administrator remove /etc/nologin and "
            "/run/nologin. Otherwise sshd's log there names the rule that refuses the account."
        ),
    ),
    Cause(
        r"no Python 3\.8 or later|module interpreter .* was not found|python[\d.]*: (not found|No such file|Permission)"
        r"|is older than Python 3\.8|requires (a minimum of )?Python|future feature annotations",
        "{node} has no working Python 3.8 or later where the run looked for one.",
        _advice(
            "Install python3 on {nodes} (on RHEL 8, python3.11), or give the path of one that is there with "
            "-e ansible_python_interpreter=PATH.",
            to_playbook=" Recent releases of ansible-core need a later Python than 3.8.",
        ),
    ),
    Cause(
        r"^$",
        "ssh to {node} fails without a message, as it does with a LogLevel below INFO when PAM refuses the login.",
        _restore_access,
    ),
)
_UNKNOWN = Cause("", "Railyard cannot run Python on {node}.", _restore_access)
_LOST = Cause("", "{node} was lost during the run.", _restore_access)


def cause_of(record: NodeRecord) -> Cause | None:
    """Return why the connection to the node, or its sudo or Python, failed. Return None for any other problem."""
    if not (problem := record.problem) or problem.kind not in ("connection", "python", "agent", "context"):
        return None
    if problem.kind == "context":
        return SUDO if re.search(SUDO.pattern, problem.message) else None
    if record.snapshot:
        return _LOST
    causes = _CAUSES if problem.kind != "agent" else ()
    return next((cause for cause in causes if re.search(cause.pattern, problem.message)), _UNKNOWN)
