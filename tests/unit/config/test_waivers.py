"""Known faults, on the fault table's recordings and on synthetic nodes."""

from dataclasses import replace
from datetime import date

import jsonschema
import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._catalogue import CATALOGUE
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.waivers import parse_waivers, refuse_unknown_codes
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.summary import summarise
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import failure_lines, report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.faults.table import LIVE_CASES
from tests.support.runs import SCHEMA, statuses
from tests.support.synthetic import change, cluster, probed

WAIVER = {"code": "mtu-mismatch", "hosts": ["gpu2"], "reason": "Switch swap, ticket 41", "expires": "2031-03-31"}


def waived(observations, *waivers, now="2031-03-31T23:59:59+00:00"):
    records = change(observations.records, "*.settings.waivers", parse_waivers(list(waivers)))
    report = build_report(diagnose(replace(observations, records=records, finished_at=now)))
    jsonschema.Draft202012Validator(SCHEMA).validate(report)
    return report


def small_mtu(*hosts):
    records = cluster(6)
    for host in hosts:
        records = change(records, f"{host}.snapshot.job.network.interfaces.ens1.mtu", 1500)
    return Observations(probed(records))


def test_a_waived_error_is_shown_but_not_counted_through_its_last_day():
    report = waived(small_mtu("gpu2"), WAIVER)
    assert (report["verdict"], failure_lines(report), summarise(report)["blamed_hosts"]) == ("pass", {}, [])
    assert {node["status"] for node in report["nodes"]} == {"fit"}
    assert report["findings"][0]["waiver"] == {"reason": WAIVER["reason"], "expires": "2031-03-31"}
    assert "WAIVED  mtu-mismatch  gpu2, rail1\n\n  Waived until 2031-03-31: Switch swap" in report_text(report)
    assert (statuses(report)["node"], report["checks"][0]["reason"]) == ("passed", "waived: mtu-mismatch")


def test_an_expired_waiver_counts_again_and_says_so_until_it_is_renewed():
    next_day = "2031-04-01T00:00:00+00:00"
    report = waived(small_mtu("gpu2"), WAIVER, now=next_day)
    assert (report["verdict"], summarise(report)["blamed_hosts"]) == ("fail", ["gpu2"])
    assert "waiver" not in report["findings"][0]
    assert "Its waiver expired on 2031-03-31, so it counts again: Switch swap" in report_text(report)
    assert "waiver expired on 2031-03-31" in failure_lines(report)["gpu2"]
    assert waived(small_mtu("gpu2"), WAIVER, {**WAIVER, "expires": "2031-05-01"}, now=next_day)["verdict"] == "pass"


def test_a_waiver_covers_only_its_code_on_its_hosts():
    report = waived(small_mtu("gpu2", "gpu5"), WAIVER, {**WAIVER, "code": "link-errors", "hosts": "*"})
    assert [(item["hosts"], "waiver" in item) for item in report["findings"]] == [(["gpu5"], False), (["gpu2"], True)]
    assert "gpu2" not in str(report["findings"][0]["fix"])
    assert (report["verdict"], list(failure_lines(report))) == ("fail", ["gpu5"])


RECORDED_FAULTS = [case for case in LIVE_CASES if case.expect and case.recording.exists()]


@pytest.mark.parametrize("case", RECORDED_FAULTS, ids=lambda case: case.name)
def test_every_recorded_fault_can_be_waived(case):
    observations = load(case.recording)
    skipped = tuple(check for check in ("bandwidth", "allreduce") if not getattr(case, check))
    skipped += ("loss",) if "loss" in observations.records[min(observations.records)].settings.skip_checks else ()
    observations = change(observations, "records.*.settings.skip_checks", skipped)
    report = waived(observations, *({**WAIVER, "code": code.rstrip("?"), "hosts": "*"} for code in case.expect))
    assert (report["verdict"], failure_lines(report)) == ("pass", {})
    assert report["findings"]
    lost = [node for node in report["nodes"] if observations.records[node["name"]].problem]
    assert all(node["status"] == "untested" for node in lost)


def test_waivers_as_people_type_them():
    typed = {"code": " MTU-mismatch", "hosts": "gpu2,", "reason": "Switch swap,\nticket 41\n", "expires": "2031-3-31"}
    assert parse_waivers(typed) == parse_waivers([{**WAIVER, "expires": date(2031, 3, 31)}])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"code": "mtu-mismach"}, "Did you mean mtu-mismatch"),
        ({"expires": None, "reason": ""}, "needs reason and expires"),
        ({"expires": "03/04/2031"}, "year-month-day"),
        ({"expires": "2031-02-30"}, "year-month-day"),
        ({"hosts": "gpu[01:08]"}, "no range"),
        ({"hosts": ["gpu[01-08]"]}, "no range"),
        ({"host": "gpu2"}, "Did you mean hosts"),
    ],
)
def test_refusals_name_the_cause(wrong, message):
    with pytest.raises(SettingsError, match=message):
        refuse_unknown_codes(parse_settings({"fabric_waivers": [{**WAIVER, **wrong}]}).waivers, CATALOGUE)
