"""Railyard's predictions against real NCCL, over soft-RoCE."""

import pytest

from tests.faults.differential import NODES, assert_agreement, observe


@pytest.fixture(scope="module")
def observed(_provisioned):
    """A third RDMA device is on the management network, and its name starts as that of a rail's."""
    _provisioned.restore()
    _provisioned.each(lambda node: _provisioned.sh(node, "rdma link add rxe10 type rxe netdev eth0"), NODES)
    return _provisioned, observe(_provisioned)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 80))])
def test_nccl_does_what_railyard_predicts(observed, seed):
    assert_agreement(*observed, seed)
