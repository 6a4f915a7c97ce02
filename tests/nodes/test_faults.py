import pytest

from tests.faults.case import run_live
from tests.faults.judge import judge, with_errors
from tests.faults.namespaces import NODE_CASES
from tests.support.provisioned import provisioned_namespaces


@pytest.mark.parametrize("live_case", NODE_CASES, ids=lambda case: case.name)
def test_fault(live_case, pytestconfig):
    with provisioned_namespaces(live_case.size) as cluster:
        run_live(cluster, live_case, record=pytestconfig.getoption("--all-faults"))


@pytest.mark.parametrize("judged_case", with_errors(NODE_CASES), ids=lambda case: case.name)
def test_the_error_breaks_a_job_and_the_fix_cures_it(judged_case, pytestconfig):
    with provisioned_namespaces(judged_case.size) as cluster:
        judge(cluster, judged_case, record=pytestconfig.getoption("--all-faults"))
