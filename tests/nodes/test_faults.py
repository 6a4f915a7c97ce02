import pytest

from tests.support.cases import run_live
from tests.support.node_cases import NODE_CASES
from tests.support.provisioned import provisioned_namespaces


@pytest.mark.parametrize("live_case", NODE_CASES, ids=lambda case: case.name)
def test_fault(live_case):
    with provisioned_namespaces(live_case.size) as cluster:
        run_live(cluster, live_case)
