"""A node that becomes busy at each point of a run. The nodes are synthetic, and the planner is the real one."""

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._agent import guard
from ansible_collections.railyard.fabric.plugins.module_utils._common.commands import Output
from ansible_collections.railyard.fabric.plugins.module_utils._observe import work as observing

from tests.support import synthetic
from tests.support.runs import blamed


def with_job(monkeypatch, operation, nth=1, **results):
    """Return the report, and the operations requested of gpu2 after it has reported that it is busy."""
    apply_response, seen, later = synthetic.apply_response, [], []

    def answer(record, request, response):
        if record.became_busy and request.arguments.get("groups") != []:
            later.append(request.operation.name)
            response = {"reply": []} if request.operation.is_load else response
        elif record.name == "gpu2" and request.guard and request.operation.name == operation:
            seen.append(request)
            response |= {"busy": ["Slurm job 7"], "gpus_hang": False} if len(seen) == nth else {}
        return apply_response(record, request, response)

    monkeypatch.setattr(synthetic, "apply_response", answer)
    return synthetic.report_of(synthetic.probed(synthetic.cluster(6), **results)), later


def deferred(report):
    return " ".join(node["name"] for node in report["nodes"] if "deferred" in node)


@pytest.mark.parametrize(
    ("operation", "put_off"),
    [
        ("collect_paths", "gpu2"),
        ("start_flows", "gpu2 gpu5"),
        ("collect_flows", "gpu2 gpu5"),
        ("start_allreduce", "gpu2"),
        ("collect_allreduce", "gpu1 gpu2 gpu3 gpu4 gpu5 gpu6"),
    ],
)
def test_what_a_job_disturbed_is_deferred_and_no_more_load_starts(monkeypatch, operation, put_off):
    slowed = {} if operation.endswith("allreduce") else {"slow": {"gpu2": [40]}}
    report, later = with_job(monkeypatch, operation, reducing={"gpu2": ["timeout"]}, **slowed)
    assert (report["verdict"], report["findings"], deferred(report)) == ("pass", [], put_off)
    assert not {"start_flows", "start_allreduce"} & set(later)


@pytest.mark.parametrize("operation", ["start_allreduce", "collect_allreduce"])
def test_a_failure_from_before_the_job_counts_but_unconfirmed_slowness_does_not(monkeypatch, operation):
    report, later = with_job(monkeypatch, operation, nth=2, reducing={"gpu4": ["timeout"]})
    assert (list(blamed(report)), later) == (["allreduce-failed"], [])
    monkeypatch.undo()
    report, later = with_job(monkeypatch, operation, nth=2, reducing={"gpu4": [5]})
    assert (report["findings"], later, report["checks"][-1]["status"]) == ([], [], "deferred")


def test_a_passed_all_reduce_counts_even_if_a_job_started_during_it(monkeypatch):
    report, _later = with_job(monkeypatch, "collect_allreduce")
    assert ({node["status"] for node in report["nodes"]}, deferred(report)) == ({"fit"}, "")


@pytest.mark.parametrize("hangs", [False, True])
def test_gpus_that_hang_get_no_load_and_are_no_pass(monkeypatch, hangs):
    monkeypatch.setattr(observing, "find_tool", lambda name: name)
    monkeypatch.setattr(observing, "run", lambda _argv, **_options: Output(False, "error", hangs))
    monkeypatch.setattr(observing, "read", lambda _path: "570.124.06")
    work = observing.work_blocking_load("")
    records = synthetic.change(synthetic.cluster(), "gpu2.snapshot.host.other_work", tuple(map(str, work)))
    records = synthetic.change(records, "gpu2.snapshot.host.gpus_hang", observing.HUNG_GPUS in work)
    report = synthetic.report_of(
        synthetic.probed(synthetic.change(records, "gpu2.snapshot.job.software.gpus_visible", 0))
    )
    assert (report["verdict"], deferred(report)) == ("incomplete", "gpu2" if hangs else "")
    assert ("gpu2" in {pair["to"] for pair in report["measurements"]["bandwidth"]}) != hangs


@pytest.fixture
def work(monkeypatch):
    running = [observing.Work("slurm_job", "1")]
    monkeypatch.setattr(guard, "work_blocking_load", lambda _commands: list(running))
    monkeypatch.setattr(guard, "_SETTLE_S", 0)
    monkeypatch.setattr(guard.LoadGuard, "_claim_node", lambda _self, _run: True)
    return running


@pytest.mark.parametrize(
    ("only_idle", "submits", "busy"), [(True, False, ["Slurm job 2"]), (True, True, []), (False, False, [])]
)
def test_a_new_slurm_job_counts_unless_it_may_be_the_runs_own(work, only_idle, submits, busy):
    watching = guard.LoadGuard()
    work.append(observing.Work("slurm_job", "2"))
    watching.check_for_work({"run": "a", "only_idle": only_idle, "submits": submits})
    assert watching.busy == busy
