import pytest

from lab.software import NEWEST_NCCL, OLDER_NCCL
from lab.vms import VmCluster
from tests.support.runs import provision


def pytest_collection_modifyitems(items):
    """Only one VM lab runs at a time, so a test that boots its own comes before the one that the others share."""
    items.sort(key=lambda item: "_provisioned" in item.fixturenames)


@pytest.fixture(scope="session")
def _provisioned(pytestconfig):
    with VmCluster(3, pytestconfig.getoption("--debian"), torch=True, nccl=(OLDER_NCCL, NEWEST_NCCL)) as cluster:
        provision(cluster)
        cluster.save()
        yield cluster


@pytest.fixture
def vms(_provisioned):
    _provisioned.restore()
    return _provisioned
