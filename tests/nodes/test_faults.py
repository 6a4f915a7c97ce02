import pytest

from tests.faults.case import run_live
from tests.faults.namespaces import NODE_CASES
from tests.support.provisioned import provisioned_namespaces


@pytest.mark.parametrize("live_case", NODE_CASES, ids=lambda case: case.name)
def test_fault(live_case, pytestconfig):
    with provisioned_namespaces(live_case.size) as cluster:
        run_live(cluster, live_case, record=pytestconfig.getoption("--all-faults"))
