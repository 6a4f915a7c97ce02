"""Misspelt variable names, wherever people set them."""

import json
import re

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.spelling import check_spelling, role_defaults
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.variables import DEFAULTS, INPUTS

from lab.host import PROJECT
from tests.support.ansible import ansible
from tests.support.manual import PAGES

KNOWN = [*DEFAULTS, *INPUTS, *(name for defaults in role_defaults().values() for name in defaults)]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("fabric_network", "fabric_networks"),
        ("fabirc_load", "fabric_load"),
        ("fabric_laod", "fabric_load"),
        ("FABRIC_DEPTH", "fabric_depth"),
        ("fabric-job-user", "fabric_job_user"),
        ("fabric_logs", "fabric_log"),
        ("validate_path_timeout_s", "validate_path_timeout"),
        ("job_env_override", "job_env_overrides"),
    ],
)
def test_a_typo_is_refused_unless_the_variable_is_set_too(typed, meant):
    message = f"{typed} is not a Railyard variable. Did you mean {meant}?"
    with pytest.raises(SettingsError, match=re.escape(message)):
        check_spelling({typed: 1})
    assert check_spelling({typed: 1, meant: "set"}) == [message]


def test_a_misspelt_remove_variable_matters_only_in_remove_yml(tmp_path):
    assert check_spelling({"remove_paths": ["/tmp/a"]}) == []
    (tmp_path / "hosts").write_text("[fabric]\ngpu1\n")
    arguments = ["-i", tmp_path / "hosts", "playbooks/remove.yml", "-e", "remove_part=env", "--tags", "no-part"]
    assert "Did you mean remove_parts?" in ansible("ansible-playbook", *arguments, status=2)


def test_any_missing_letter_is_detected():
    for name in [*DEFAULTS, *INPUTS]:
        for typed in {name[:at] + name[at + 1 :] for at in range(len(name))}:
            with pytest.raises(SettingsError, match=rf"Did you mean {name}\?"):
                check_spelling({typed: 1})


def test_a_part_of_a_name_warns_and_other_names_pass():
    assert check_spelling({"fabric_user": 1}) == [
        "fabric_user is not a Railyard variable. Did you mean fabric_job_user?"
    ]
    assert check_spelling(dict.fromkeys([*KNOWN, "fabric_switch_password", "ansible_user", "fabric", 7], 1)) == []


@pytest.mark.parametrize(("meant", "suffix"), [("fabric_history_dir", "ectory"), ("fabric_job_python", "_path")])
def test_a_name_with_a_suffix_warns(meant, suffix):
    assert check_spelling({meant + suffix: 1}) == [f"{meant}{suffix} is not a Railyard variable. Did you mean {meant}?"]


def test_the_manual_has_every_variable_and_names_no_other():
    assert [name for name in KNOWN if f"`{name}`" not in (PROJECT / "docs/variables.md").read_text()] == []
    named = {name for page in PAGES for name in re.findall(r"\bfabric_\w*[a-z]\b(?!\*)", page.read_text())}
    assert named - {*KNOWN, *role_defaults()} == {"fabric_facts", "fabric_network", "fabric_result"}


@pytest.mark.parametrize(
    ("inventory", "options", "status", "message"),
    [
        ("fabric_load=all", ["-e", "fabric_laod=none"], 2, "Did you mean fabric_load?"),
        ("fabric_load=None", [], 2, "On gpu1: fabric_load is null"),
        ("fabric_group=gpus\n[gpus]\ngpu1", [], 2, "where plays cannot see it"),
        ("", ["-e", "fabric_group=gpu*,!absent,gpu_2"], 2, "fabric_group has 'gpu_2', which matches no host"),
        (
            "fabric_waivers="
            + json.dumps([{"code": "mtu-mismach", "hosts": "*", "reason": "a", "expires": "2031-01-01"}]),
            [],
            2,
            "Did you mean mtu-mismatch?",
        ),
        (
            "fabric_networks=192.0.2.7/24,2001:db8::/64\nfabric_pipelining=No",
            ["-e", "fabric_rollout=1,25% fabric_gpus="],
            0,
            "ok=1",
        ),
    ],
)
def test_through_ansible(tmp_path, inventory, options, status, message):
    (tmp_path / "hosts").write_text(f"[fabric]\ngpu1\n[fabric:vars]\n{inventory}\n")
    arguments = ["-i", tmp_path / "hosts", "playbooks/_check_inventory.yml", *options]
    assert message in ansible("ansible-playbook", *arguments, status=status)
