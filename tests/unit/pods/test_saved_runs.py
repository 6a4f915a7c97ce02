"""What the recorded runs in pods may and may not be used for."""

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._health.reference import SavedValidation
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.faults.recordings import RECORDED


@pytest.mark.parametrize(
    ("name", "hostnames"), [("pod-shm-default", ["node1", "node2"]), ("pod-dns-of-node", [None] * 2)]
)
def test_a_pods_own_name_is_not_reported_as_its_nodes(name, hostnames):
    report = build_report(diagnose(load(RECORDED / f"{name}.json")))

    assert [node.get("hostname") for node in report["nodes"]] == hostnames


def test_a_run_in_pods_is_no_reference_for_the_health_check():
    with pytest.raises(SettingsError, match="is of a validation in pods"):
        SavedValidation(RECORDED / "pod-shm-default.json")
