"""Nodes that could not be tested at all."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._cluster.observations import Observations, Problem
from ..._common.command import command, in_login
from ..._common.text import grouped
from ..._contexts.registry import context_of
from ..._contexts.runtime import ContainerRuntime
from ..._findings.finding import Finding, Step, on_node, outage_fault
from . import pod_start
from .access import SUDO, cause_of
from .slurm_step import STEP_FAILURES

NODE_UNREACHABLE = outage_fault(
    "node-unreachable",
    meaning="Railyard cannot log in to the node or run Python on it, or lost it during the run.",
    fix="The finding names the cause: the host key, the account, the name, the ssh port, or Python 3.8 or later.",
)
JOB_LOGIN_FAILED = outage_fault(
    "job-login-failed",
    meaning="A login of the job's user cannot be opened, so the node cannot be tested as the job would see it.",
    fix="Create the user, fix its shell or login scripts, or connect as a user who can become root.",
)
JOB_CONTAINER_FAILED = outage_fault(
    "job-container-failed",
    meaning="The job's container does not start, or has no Python 3.8 or later for the probe.",
    fix="Pull the image, correct its options, or set its Python in `fabric_job_python`.",
)
JOB_STEP_FAILED = outage_fault(
    "job-step-failed",
    meaning="Slurm refuses to start the probe on the node, or ends it early. A busy or drained node is only untested.",
    fix="Set the partition, account or time limit that Slurm requires in `fabric_job_srun_options`.",
)


def _container_finding(node: str, container: ContainerRuntime, user: str | None, problem: Problem) -> Finding:
    message, title, runtime = problem.message.rstrip("."), container.title, container.config.runtime
    if problem.cause == "no_python":
        text = "The probe needs Python. Set fabric_job_python to its path in the image, or add python3 to the image."
        step = Step(text)
    elif problem.cause == "slow_start":
        step = Step("If the image takes longer than that to import or unpack, raise validate_startup_timeout.")
    elif re.search(container.missing_image, message, re.IGNORECASE):
        text, pull = container.fetch_image()
        step = on_node(node, text, *in_login(user, pull)) if pull and user else Step(text, pull, pull and node)
    elif re.search(r'device driver "cdi"|unresolvable CDI devices railyard', message):
        step = Step(
            f"Provision with {runtime} in containers_runtimes. Docker has CDI only after a restart, which "
            "containers_restart_on allows.",
            for_admin=True,
        )
    elif re.search(rf"\b{runtime}: (command )?not found|directory: '{runtime}'", message):
        step = Step(f"Install {title} on {node}, or put it on the job's PATH, as its login or script does.")
    else:
        step = Step(f"Correct {container.variable}, or set fabric_job_user to a user who may run {title}.")
    summary = f"On {node}, the {title} container of {container.config.image} cannot be tested: {message}."
    return JOB_CONTAINER_FAILED.on(node, summary, step)


def _srun_finding(node: str, problem: Problem) -> Finding:
    message = problem.message
    if failure := STEP_FAILURES.get(problem.cause):
        summary, fix = (text.format(node=node) for text in failure)
        return NODE_UNREACHABLE.on(node, summary, Step(fix, for_admin=True), evidence=(message,))
    if problem.cause == "no_srun":
        text = "Install Slurm's commands on the node, or validate with fabric_job_context=login."
    elif "TIME LIMIT" in message:
        text = "Give the run more time: a longer allocation, or --time in fabric_job_srun_options."
    elif "create step" in message or "confirm allocation" in message:
        text = "Validate only the nodes of your own running allocation, or leave the allocation."
    else:
        text = "See the srun error above. Set your jobs' partition, account and GPUs in fabric_job_srun_options."
    return JOB_STEP_FAILED.on(node, f"On {node}, a Slurm step cannot be tested: {message}.", Step(text))


def rules(observations: Observations) -> Iterator[Finding]:
    on_hosts = {name: record for name, record in observations.records.items() if not record.pod}
    causes = {name: cause for name, record in on_hosts.items() if (cause := cause_of(record))}
    by_cause = grouped((cause, observations.records[name]) for name, cause in causes.items())
    fixes = {cause: tuple(cause.fix(observations.invocation, records)) for cause, records in by_cause.items()}
    for name, record in observations.records.items():
        problem = record.problem
        if not problem or problem.kind in ("unavailable", "busy"):
            continue
        if record.pod:
            yield pod_start.finding(name, record.pod, problem)
        elif cause := causes.get(name):
            fault = JOB_LOGIN_FAILED if cause is SUDO else NODE_UNREACHABLE
            evidence = (problem.message,) if problem.message else ()
            yield fault.on(name, cause.summary.format(node=name), *fixes[cause], evidence=evidence)
        elif problem.kind == "container" and (container := record.settings.container):
            yield _container_finding(name, context_of(container), record.settings.job_user, problem)
        elif problem.kind == "srun":
            yield _srun_finding(name, problem)
        elif problem.kind == "context":
            user = record.settings.job_user
            text = "Fix the login, or set fabric_job_user to another user. This command tests the login."
            step = on_node(name, text, *in_login(user, command("id"))) if user else Step(text)
            summary = f"On {name}, a login of {user or 'the connection user'} cannot be tested: {problem.message}."
            yield JOB_LOGIN_FAILED.on(name, summary, step)
        else:
            step = Step(f"Fix the error that Ansible printed for {name} earlier in the output.")
            summary = f"{name} left the play before validation."
            yield NODE_UNREACHABLE.on(name, summary, step, evidence=(problem.message,))
