import pytest

from tests.faults.case import run_live
from tests.faults.vms import VM_CASES


@pytest.mark.parametrize("live_case", VM_CASES, ids=lambda case: case.name)
def test_fault(vms, live_case, pytestconfig):
    run_live(vms, live_case, record=pytestconfig.getoption("--all-faults"))
