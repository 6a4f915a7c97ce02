import pytest

from tests.faults.case import run_live
from tests.faults.judge import judge, with_errors
from tests.faults.vms import VM_CASES


@pytest.mark.parametrize("live_case", VM_CASES, ids=lambda case: case.name)
def test_fault(vms, live_case, pytestconfig):
    run_live(vms, live_case, record=pytestconfig.getoption("--all-faults"))


@pytest.mark.parametrize("judged_case", with_errors(VM_CASES), ids=lambda case: case.name)
def test_the_error_breaks_a_job_and_the_fix_cures_it(vms, judged_case, pytestconfig):
    judge(vms, judged_case, record=pytestconfig.getoption("--all-faults"))
