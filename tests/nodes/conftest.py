import pytest

from lab.namespaces import NamespaceCluster
from tests.support.provisioned import provisioned_namespaces


@pytest.fixture
def bare():
    with NamespaceCluster(3) as cluster:
        yield cluster


@pytest.fixture
def cluster():
    with provisioned_namespaces(3) as cluster:
        yield cluster
