"""What makes a node busy, from synthetic files and tools' output."""

import os

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.commands import Output
from ansible_collections.railyard.fabric.plugins.module_utils._observe import work

IDLE_PAIRS = """link mlx5_0/1 lqpn 1 type GSI state RTS sq-psn 0 comm [ib_core]
link mlx5_0/1 lqpn 360 type UD state RTS sq-psn 0 comm [mlx5_ib]
link mlx5_0/1 lqpn 361 rqpn 9 type RC state RTS rq-psn 0 sq-psn 0 path-mig-state MIGRATED comm [ib_ipoib]
link mlx5_0/1 lqpn 362 rqpn 9 type RC state RTS rq-psn 0 sq-psn 0 path-mig-state MIGRATED pdn 4 pid 77 comm ibacm
"""
PAIR = "link mlx5_0/1 lqpn 400 rqpn 9 type RC state RTS rq-psn 0 sq-psn 0 path-mig-state MIGRATED "


@pytest.fixture
def node(monkeypatch):
    outputs = {"nvidia-smi": Output(True, ""), "rdma": Output(True, IDLE_PAIRS)}
    monkeypatch.setattr(work, "run", lambda argv, **_options: outputs[argv[0]])
    monkeypatch.setattr(work, "read", lambda path: outputs.get(path, ""))
    monkeypatch.setattr(work, "find_tool", lambda name: name)
    monkeypatch.setattr(work, "_rdma_users", list)
    return outputs


@pytest.mark.parametrize("hangs", [False, True])
def test_failing_gpus_block_changes_and_only_hanging_ones_block_load(node, hangs):
    node["nvidia-smi"] = Output(False, "error 9", hangs)
    assert work.disruption_blocker(True, "consent", "gpu1") is None
    node["/sys/module/nvidia/version"] = "570.124.06"
    assert "unknown GPU work" in work.disruption_blocker(True, "consent", "gpu1")
    assert work.work_blocking_load("") == ([work.HUNG_GPUS] if hangs else [])


@pytest.mark.parametrize("tool", [None, "/opt/conda/bin/nvidia-smi"])
def test_without_an_nvidia_smi_that_root_may_run_the_devices_holders_count(node, monkeypatch, tool):
    monkeypatch.setattr(work, "find_tool", lambda _name: tool)
    monkeypatch.setattr(work, "is_untrusted", bool)
    monkeypatch.setattr(work, "_holders", {"/dev/nvidia-uvm": [4242]}.get)
    assert work.work_blocking_load("") == []
    node["/sys/module/nvidia/version"] = "570.124.06"
    assert list(map(str, work.work_blocking_load(""))) == ["GPU process 4242"]


def test_the_holders_of_a_file(tmp_path):
    with open(tmp_path / "uverbs0", "w"):
        assert work._holders(f"{tmp_path}/uverbs") == [os.getpid()]
    assert work._holders(f"{tmp_path}/uverbs") == []


@pytest.mark.parametrize(
    ("mount", "pair", "user"),
    [
        ("a:/y /data nfs rw,proto=rdma 0 0", "", "the RDMA mount /data"),
        ("10.0.0.1@o2ib:/z /scratch lustre rw 0 0", "", "the RDMA mount /scratch"),
        ("", f"{PAIR}pid 0 comm [nvme_rdma]", "RDMA connections of nvme_rdma"),
        ("", f"{PAIR}comm beegfs", "RDMA connections of beegfs"),
    ],
)
def test_storage_blocks_only_changes_that_drop_links(node, mount, pair, user):
    node["/proc/mounts"] = f"a:/x /home nfs4 rw,proto=tcp 0 0\n{mount}"
    node["rdma"] = Output(True, IDLE_PAIRS + pair)
    assert work.disruption_blocker(True, "consent", "gpu1") is None
    assert work.disruption_blocker(True, "consent", "gpu1", drops_links=True) == f"gpu1 is busy with {user}"
