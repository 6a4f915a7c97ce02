"""Nodes that could not be tested at all."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from .._cluster.observations import Observations
from .finding import Finding, Step, on_node


def rules(observations: Observations) -> Iterator[Finding]:
    for name, record in observations.records.items():
        if not record.problem:
            continue
        if record.problem.kind == "context":
            user = record.settings.job_user
            text = "Mend the login, or name another user in fabric_job_user. This shows what a login does."
            step = on_node(name, text, "su", "-l", user, "-c", "id") if user else Step(text)
            summary = (
                f"On {name}, a login of {user or 'the connection user'} cannot be tested: {record.problem.message}."
            )
            yield Finding("job-login-failed", (name,), summary, (step,))
        elif record.problem.kind == "earlier":
            step = Step(f"Mend the error that Ansible printed for {name} further up.")
            summary = f"{name} left the play before validation."
            yield Finding("node-unreachable", (name,), summary, (step,), (record.problem.message,))
        else:
            ping = ("ansible", *observations.invocation.command[1:], "-m", "ping", name)
            step = Step(f"Bring {name} back, so that this answers.", shlex.join(ping), "controller")
            summary = f"{name} was lost during the run." if record.snapshot else f"Ansible cannot run Python on {name}."
            yield Finding("node-unreachable", (name,), summary, (step,), (record.problem.message,))
