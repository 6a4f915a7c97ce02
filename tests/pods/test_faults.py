"""The fault table's rows for pods, on real kubelets."""

import pytest

from tests.faults.pods import POD_CASES, run_in_pods


@pytest.mark.parametrize("live_case", POD_CASES, ids=lambda case: case.name)
def test_a_pods_fault_is_named_and_its_fix_works(namespace, live_case, request):
    cured = run_in_pods(namespace, live_case, record=request.config.getoption("--all-faults"))

    allreduce = next(check for check in cured.report["checks"] if check["name"] == "allreduce")
    assert ("nccl: correct values on 2 ranks" in allreduce["reason"]) == live_case.allreduce
