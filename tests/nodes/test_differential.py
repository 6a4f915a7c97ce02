"""Railyard's predictions against real NCCL, over sockets."""

import pytest

from tests.faults.differential import assert_agreement, observe
from tests.support.provisioned import provisioned_namespaces


@pytest.fixture(scope="module")
def observed():
    with provisioned_namespaces(3) as cluster:
        yield cluster, observe(cluster)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 120))])
def test_nccl_does_what_railyard_predicts(observed, seed):
    assert_agreement(*observed, seed)
