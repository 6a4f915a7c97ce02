"""Job profiles for synthetic InfiniBand and RoCE nodes."""

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.topology import build_topology
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.job_env import plan_profiles
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.plan import Survey

from tests.support.synthetic import change, cluster, roce_gids

OPTIONS = {"profile": "auto", "debug": False, "overrides": {}, "nccl_version": ""}
ROCE = {"NCCL_IB_DISABLE": "0", "NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1", "NCCL_SOCKET_IFNAME": "=ens0"}


def plan(records, absent=(), second=None, **options):
    per_host = {name: OPTIONS | options | ((second or {}) if name == "gpu2" else {}) for name in records}
    return plan_profiles(Survey(build_topology(Observations(records)), per_host, absent))


def test_roce_pins_no_gid_unless_nccl_is_too_old_to_choose():
    assert plan(cluster()).hosts["gpu1"]["nccl_conf"] == ROCE
    assert plan(cluster(), nccl_version="2.18.3").hosts["gpu1"]["nccl_conf"] == ROCE | {"NCCL_IB_GID_INDEX": "3"}


def test_the_roce_code_point_gives_nccls_traffic_class():
    assert plan(cluster(fabric_roce_dscp=26)).hosts["gpu1"]["nccl_conf"] == ROCE | {"NCCL_IB_TC": "106"}
    assert "NCCL_IB_TC" not in plan(cluster(2, "infiniband", fabric_roce_dscp=26)).hosts["gpu1"]["nccl_conf"]


def test_another_address_on_the_port_is_steered_around_by_range():
    gids = roce_gids("ens0", "172.16.0.1", "192.0.2.1")
    profile = plan(change(cluster(), "gpu1.snapshot.job.rdma.ports.0.gids", gids)).hosts
    assert profile["gpu1"]["nccl_conf"] == ROCE | {"NCCL_IB_ADDR_RANGE": "192.0.0.0/4"}
    assert profile["gpu2"]["nccl_conf"] == ROCE


def test_infiniband_without_addresses_meets_on_the_management_network():
    records = cluster(2, "infiniband", fabric_networks=[{"devices": "mlx5_1"}])
    records = change(records, "*.snapshot.job.network.addresses", lambda addresses: addresses[:2])
    profile = plan(records).hosts["gpu1"]
    assert profile["nccl_conf"] == {"NCCL_IB_DISABLE": "0", "NCCL_IB_HCA": "=mlx5_1:1", "NCCL_SOCKET_IFNAME": "=eno1"}


def test_overrides_are_written_as_nccl_reads_them():
    overrides = {"NCCL_A": True, "NCCL_B": "False", "NCCL_C": '"=x"', "NCCL_IB_HCA": None, "NCCL_BLOCKING_WAIT": 1}
    profile = plan(cluster(), overrides=overrides, second={"overrides": overrides | {"NCCL_A": 5}}).hosts
    assert profile["gpu1"]["nccl_conf"].items() >= {"NCCL_A": "1", "NCCL_B": "0", "NCCL_C": "=x"}.items()
    assert "NCCL_IB_HCA" not in profile["gpu1"]["nccl_conf"]
    assert profile["gpu2"]["nccl_conf"]["NCCL_A"] == "5"
    assert profile["gpu1"]["exports"] == {"GLOO_SOCKET_IFNAME": "ens0", "NCCL_BLOCKING_WAIT": "1"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"UCX_NET_DEVICES": "mlx5_0"}, "differs between"),
        ({"NCCL_DEBUG": "INFO # why"}, "do not keep as written"),
        ({"NCCL_HOSTID": "x"}, "several nodes as one"),
        ({"A B": "x"}, "letters, digits and underscores"),
    ],
)
def test_overrides_that_would_do_harm_are_refused(overrides, message):
    with pytest.raises(SettingsError, match=message):
        plan(cluster(), second={"overrides": overrides})


def test_a_partial_run_keeps_gloos_interface_but_does_not_add_it():
    records = change(cluster(2), "gpu1.snapshot.job.environment", {"GLOO_SOCKET_IFNAME": "ens0"})
    profile = plan(records, absent=("gpu3",)).hosts
    assert [profile[name]["exports"] for name in records] == [{"GLOO_SOCKET_IFNAME": "ens0"}, {}]


def test_a_node_that_lost_a_port_keeps_its_profile():
    result = plan(change(cluster(2), "gpu2.snapshot.job.rdma.ports", lambda ports: ports[:1]))
    assert list(result.hosts) == ["gpu1"]
    assert result.warnings == ["gpu2 has no RDMA device on rail1, so its job profile is not changed."]
