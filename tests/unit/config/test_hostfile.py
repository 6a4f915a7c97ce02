import json
import re

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.files import decoded
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.hostfile import expand_node_list, parse_hostfile

from tests.support.ansible import ansible

CLEAN = "gpu2 slots=8\ngpu1 slots=8\n"


def listed(source):
    return json.loads(ansible("ansible-inventory", "-i", source, "--list"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"# the job\n\n  gpu2\tslots = 8  # first\n\ngpu1 slots=8 max_slots=8",
        "gpu2\u00a0slots=8\rgpu1".encode(),
        b"gpu2:8\ngpu1:8\n",
        b"gpu2\ngpu2\ngpu1\ngpu1\n",
    ],
)
def test_hostfiles_as_people_save_them(content):
    assert list(parse_hostfile("f", decoded(content))) == ["gpu2", "gpu1"]


@pytest.mark.parametrize("line", ["gpu1 gpu2", "gpu[1-2] slots=8", "-oProxyCommand=x", "{{ x }}", "gpu1,slots=8"])
def test_an_invalid_line_is_reported_by_number(line):
    with pytest.raises(SettingsError, match="f:2 is not a host"):
        parse_hostfile("f", f"gpu0\n{line}")


def test_slurm_node_lists():
    assert expand_node_list("gpu[09-10,7],r[1-2]n[3].x,login") == [
        "gpu09",
        "gpu10",
        "gpu7",
        "r1n3.x",
        "r2n3.x",
        "login",
    ]
    for nodes in ("gpu[1-", "gpu[3-1]", "a[1-9999]b[1-9999]", "a b"):
        with pytest.raises(SettingsError, match="node list"):
            expand_node_list(nodes)


def test_ansible_reads_a_hostfile_and_an_allocation_and_ignores_other_inventories(tmp_path, monkeypatch):
    (tmp_path / "nodes.txt").write_bytes(f"\ufeff# mine\r\nme@{CLEAN}".encode())
    found = listed(tmp_path / "nodes.txt")
    assert found["fabric"]["hosts"] == ["gpu2", "gpu1"]
    assert re.search(r'"gpu2": {[^}]*"ansible_user": [^}]*"me"', json.dumps(found))

    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu[1-2]")
    assert listed("slurm")["fabric"]["hosts"] == ["gpu1", "gpu2"]

    (tmp_path / "hosts").write_text("login slots=1\n[gpus]\ngpu1 slots=8\n")
    assert "fabric" not in listed(tmp_path / "hosts")
