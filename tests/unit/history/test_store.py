"""The history directory: damage, other runs, and what is kept."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.packing import pack, unpack
from ansible_collections.railyard.fabric.plugins.module_utils._delegate.history import serve
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.history import parse_history_config
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.model import loads
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.store import HistoryStore
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.files import report_files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.support.synthetic import node, probed


def serve_on_delegate(request):
    """Encode both messages as they are for another host."""
    return unpack(pack(serve(unpack(pack(request)))))


def run(directory, day=1, numbers=(1, 2), left_out=(), dry_run=False, send=serve_on_delegate):
    records = probed({f"gpu{number}": node(number) for number in numbers})
    observations = Observations(records, left_out, finished_at=f"2031-01-{day:02}T02:00:00+00:00")
    store = HistoryStore(
        parse_history_config({"fabric_history_dir": str(directory), "fabric_history_runs": "2"}), send, dry_run
    )
    report = store.report(diagnose(observations))
    store.archive(report, report_files(report))
    return report


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:200],
        lambda data: b"",
        lambda data: b"\xff\x00\xfe" * 9,
        lambda data: b"[]",
        lambda data: data.replace(b'"proved_at": "2031-01-01T02', b'"proved_at": "2031-01-01T0x'),
        lambda data: b'{"railyard_history": 1, "history": {}}',
        lambda data: data.replace(b'"gbps": 370', b'"gbps": "fast"'),
    ],
)
def test_a_damaged_file_is_set_aside_with_a_warning(tmp_path, damage):
    run(tmp_path)
    file = tmp_path / "history.json"
    file.write_bytes(damaged := damage(file.read_bytes()))
    report = run(tmp_path, day=2)
    (aside,) = tmp_path.glob("history.damaged-*")
    assert (report["verdict"], report["changes"]["previous_run"], aside.read_bytes()) == ("pass", None, damaged)
    assert f"It was saved as {aside.name}" in report_text(report)
    assert "history_problem" not in run(tmp_path, day=3)


def test_a_later_releases_file_is_left_alone(tmp_path):
    (tmp_path / "history.json").write_text(text := '{"railyard_history": 2}')
    report = run(tmp_path)
    assert "it has format 2, and this release reads format 1" in report["history_problem"]
    assert ("changes" in report, (tmp_path / "history.json").read_text()) == (False, text)


def test_a_directory_that_cannot_be_used_does_not_cost_the_report(tmp_path):
    (tmp_path / "file").touch()
    report = run(tmp_path / "file/history")
    assert (report["verdict"], "Not a directory" in report["history_problem"]) == ("pass", True)


def test_a_write_that_fails_leaves_the_old_history(tmp_path):
    run(tmp_path)
    before = (tmp_path / "history.json").read_bytes()
    (tmp_path / ".history.draft").mkdir()
    report = run(tmp_path, day=2)
    assert "cannot be written" in report["history_problem"]
    assert (report["changes"]["previous_run"][:10], (tmp_path / "history.json").read_bytes()) == ("2031-01-01", before)


def test_a_dry_run_compares_and_writes_nothing(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    assert run(tmp_path, day=2, dry_run=True)["changes"]["previous_run"]
    assert contents(tmp_path) == before


def test_a_run_that_another_overtakes_is_compared_with_that_one(tmp_path):
    def overtaken(request):
        if request["operation"] == "replace" and not (tmp_path / "history.json").exists():
            run(tmp_path, numbers=(3, 4))
        return serve(request)

    assert run(tmp_path, day=2, send=overtaken)["changes"]["previous_run"][:10] == "2031-01-01"
    assert len(loads((tmp_path / "history.json").read_bytes()).nodes) == 4


def test_slices_that_end_together_all_reach_the_history(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(lambda at: run(tmp_path, numbers=(at, at + 1)), range(1, 17, 2)))
    assert not any("history_problem" in report for report in reports)
    assert len(loads((tmp_path / "history.json").read_bytes()).nodes) == 16


def test_the_last_runs_are_kept_with_the_last_whole_one_and_nothing_of_the_users_is_removed(tmp_path):
    (tmp_path / "runs/mine").mkdir(parents=True)
    run(tmp_path, 1)
    (tmp_path / "history.json").chmod(0o600)
    run(tmp_path, 2)
    for day in (3, 4, 5):
        run(tmp_path, day, left_out=("gpu3",))
    kept = sorted(path.name[:8] for path in (tmp_path / "runs").iterdir())
    assert kept == ["20310102", "20310104", "20310105", "mine"]
    assert (tmp_path / "latest/report.json").resolve(strict=True).parent.name.startswith("20310102")
    assert stat.S_IMODE((tmp_path / "history.json").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"fabric_history_host": "admin1"}, "fabric_history_dir must be an absolute path on that host"),
        ({"fabric_history_host": "a,b", "fabric_history_dir": "/x"}, "a single host name"),
        ({"fabric_history_dir": True}, "must be a path"),
        ({"fabric_history_dir": "x", "fabric_history_runs": 0}, "between 1 and 1000"),
        ({"fabric_history_new_baseline": "Yes"}, "needs fabric_history_dir"),
    ],
)
def test_refusals_name_the_cause(variables, message):
    with pytest.raises(SettingsError, match=message):
        parse_settings(variables)
