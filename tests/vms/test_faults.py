import pytest

from tests.support.cases import run_live
from tests.support.vm_cases import VM_CASES


@pytest.mark.parametrize("live_case", VM_CASES, ids=lambda case: case.name)
def test_fault(vms, live_case):
    run_live(vms, live_case)
