"""Real NCCL and Gloo as the judge of a row: its error must break a plain job, and the printed fix must cure it."""

from dataclasses import replace
from pathlib import Path

from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.faults.case import injected, run_scripts
from tests.support.plain_jobs import run_job
from tests.support.runs import apply_fixes

JOB_LOGS = Path(__file__).with_name("job_logs")
_CRAWLS_FROM = 3


def blamed_nodes(case):
    return sorted({node for code, nodes in case.expect.items() if not code.endswith("?") for node in nodes.split()})


def with_errors(cases):
    return [case for case in cases if blamed_nodes(case)]


def keep_log(name, log):
    (JOB_LOGS / f"{name}.log").write_text(log)


def job_log(name):
    return (JOB_LOGS / f"{name}.log").read_text()


def _placed(cluster, case, job):
    """Return the job with its nodes. Two are enough to break, and far quicker than three on emulated guests."""
    blamed = blamed_nodes(case)
    healthy = [node for node in reversed(case.aliases.values() or cluster.nodes) if node not in blamed]
    return replace(job, nodes=job.nodes or tuple(sorted([*blamed[: 2 - bool(healthy)], *healthy[:1]])))


def _report(cluster, case):
    """Diagnose the row's recording, so that the fixes are today's without two more validations."""
    invocation = Invocation(("ansible-playbook", "-i", str(cluster.inventory)))
    return build_report(diagnose(replace(load(case.recording), invocation=invocation)))


def judge(cluster, case, record):
    jobs = [_placed(cluster, case, job) for job in case.jobs]
    count = max(case.gpus, *(job.gpus * (job.library == "nccl") for job in jobs))
    with injected(cluster, replace(case, gpus=count)):
        broken = [run_job(cluster, job) for job in jobs]
        if record:
            keep_log(case.name, "".join(outcome.log for outcome in broken))
        run_scripts(cluster, case.repair)
        apply_fixes(cluster, _report(cluster, case))
        for job, before in zip(jobs, broken, strict=True):
            after = run_job(cluster, job)
            print(f"{case.name}: {job.library} {before.verdict} ({before.seconds} s against {after.seconds} s)")
            assert after.verdict == "works", after
            if case.survived:
                assert before.verdict == "works", before
            else:
                assert before.verdict != "works" or before.seconds > _CRAWLS_FROM * after.seconds > 0, before
