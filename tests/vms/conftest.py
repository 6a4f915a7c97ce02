import pytest

from lab.vms import VmCluster
from tests.support.runs import provision


@pytest.fixture(scope="session")
def _provisioned(pytestconfig):
    with VmCluster(3, pytestconfig.getoption("--debian")) as cluster:
        provision(cluster)
        cluster.save()
        yield cluster


@pytest.fixture
def vms(_provisioned):
    _provisioned.restore()
    return _provisioned
