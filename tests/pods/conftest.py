import pytest

from lab.kubelets import KubeletCluster
from tests.support.pods import new_namespace


@pytest.fixture(scope="session")
def kubelets():
    """Two nodes with two GPUs each. All tests share them, so a test undoes what it does to a node."""
    with KubeletCluster(2) as cluster:
        yield cluster


@pytest.fixture
def namespace(kubelets):
    kubelets.write_inventory()
    with new_namespace(kubelets) as namespace:
        yield namespace


@pytest.fixture
def cluster(namespace):
    """The cluster, with a new namespace as its kubeconfig's."""
    return namespace.cluster
