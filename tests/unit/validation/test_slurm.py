"""Slurm's limits and options, on synthetic observations."""

import subprocess
from dataclasses import replace

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Limit, Line, Slurm
from ansible_collections.railyard.fabric.plugins.module_utils._observe.work import other_work
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Problem
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.srun import parse_srun, srun_options

from tests.support.runs import blamed
from tests.support.synthetic import change, cluster, report_of

HARD_LOW, SOFT_LOW, UNLIMITED = Limit(8 << 20, 8 << 20), Limit(8 << 20, None), Limit(None, None)


def memlock_fix(slurm, submitted=HARD_LOW, job=SOFT_LOW, options=""):
    records = change(cluster(2), "*.snapshot.slurm", slurm)
    records = change(records, "*.settings.srun", replace(parse_srun(options), submitted={"memlock": submitted}))
    (finding,) = report_of(change(records, "*.snapshot.job.memlock_bytes", job))["findings"]
    assert finding["code"] == "memlock-low"
    return finding["fix"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "PropagateResourceLimitsExcept=MEMLOCK"),
        ("PropagateResourceLimits=ALL", "PropagateResourceLimitsExcept=MEMLOCK"),
        ("PropagateResourceLimits=MEMLOCK", "PropagateResourceLimits=NONE"),
        ("PropagateResourceLimits=core,memlock", "PropagateResourceLimits=CORE"),
        ("PropagateResourceLimitsExcept=CPU,AS", "PropagateResourceLimitsExcept=CPU,AS,MEMLOCK"),
    ],
)
def test_the_edit_of_a_slurm_conf_that_the_nodes_share(before, after, tmp_path):
    path = tmp_path / "slurm.conf"
    path.write_text(f"ClusterName=a\n{before}".strip())
    slurm = Slurm("n", before, str(path), Line(str(path), 2, before) if before else None, {"memlock": UNLIMITED})
    for step in memlock_fix(slurm)[1:]:
        subprocess.run(step["command"].partition(" && ")[0], shell=True, check=True)
    assert path.read_text().splitlines() == ["ClusterName=a", after]


def test_the_fix_fits_the_source():
    slurm = Slurm("n", "PropagateResourceLimits=ALL", None, None, {})
    own, roots = memlock_fix(slurm, submitted=SOFT_LOW)
    assert "ulimit -S -l hard" in own["text"]
    assert "PropagateResourceLimitsExcept=MEMLOCK in slurmctld's slurm.conf" in roots["text"]

    kept = replace(slurm, propagation="PropagateResourceLimitsExcept=MEMLOCK")
    assert "Remove that --propagate from" in memlock_fix(kept, options="--propagate")[-1]["text"]
    (restart,) = memlock_fix(kept, job=HARD_LOW)
    assert "--tags memlock" in restart["command"]
    assert "memlock_restart_on" in restart["command"]


def test_a_cluster_with_no_free_node_is_not_proved():
    busy = change(change(cluster(2), "*.snapshot", None), "*.problem", Problem("unavailable", "Slurm did not grant it"))
    report = report_of(busy)
    assert (report["verdict"], blamed(report)) == ("incomplete", {})
    assert {node["status"] for node in report["nodes"]} == {"untested"}


def test_the_runs_own_allocation_is_not_other_work():
    assert list(other_work("slurmstepd: [7.extern]\nslurmstepd: [8.0]", own_job="7")) == [("slurm_job", "8")]


def test_the_users_options_come_after_the_defaults():
    options = srun_options("-p gpu --time=5 --oversubscribe", None)
    assert options.index("--time=30") < options.index("--time=5")
    assert "--exclusive" not in options


@pytest.mark.parametrize(
    ("options", "message"),
    [("srun -p gpu", "only options"), ("-N4", "cannot have -N4"), ("--pty", "cannot have --pty")],
)
def test_options_that_would_break_the_probe_are_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        parse_srun(options)
