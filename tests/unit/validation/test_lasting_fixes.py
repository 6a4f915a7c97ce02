"""Findings that a role fixes name its variable and its run. The faults are synthetic."""

import pytest

from tests.faults.hardware import HARDWARE_CASES
from tests.support.synthetic import change, report_of

CASES = {case.name: case for case in HARDWARE_CASES}
GPU = "--tags gpu --limit gpu2 -e"


def last_step(records):
    (finding,) = report_of(records)["findings"]
    return finding["fix"][-1]


@pytest.mark.parametrize(
    ("name", "line", "options"),
    [
        ("no-peermem", "gpudirect_enabled: true", f"{GPU} gpudirect_enabled=true"),
        ("no-fabric-manager", "gpudirect_enabled: true", f"{GPU} gpudirect_enabled=true"),
        ("acs", "gpudirect_clear_acs: true", f"{GPU} 'gpudirect_enabled=true gpudirect_clear_acs=true'"),
        ("pfc-lost-at-reboot", "fabric_roce_dscp: 26", "--tags links,env -e fabric_roce_dscp=26"),
        ("traffic-class-given-as-dscp", "fabric_roce_dscp: 26", "--tags links,env -e fabric_roce_dscp=26"),
    ],
)
def test_the_fix_ends_with_the_role(name, line, options):
    step = last_step(CASES[name].records())
    assert line in step["text"]
    assert step["command"].endswith(f"site.yml {options}")


def test_the_inventorys_code_point_is_not_overridden():
    records = change(CASES["pfc-lost-at-reboot"].records(), "*.settings.roce_dscp", 24)
    assert last_step(records)["command"].endswith("site.yml --tags links,env")


def test_a_site_with_two_lossless_priorities_is_not_sent_to_a_role_that_keeps_one():
    records = change(
        CASES["traffic-class-given-as-dscp"].records(), "*.snapshot.host.qos.*.lossless_priorities", (3, 4)
    )
    assert last_step(records)["command"].endswith("site.yml --tags env")
