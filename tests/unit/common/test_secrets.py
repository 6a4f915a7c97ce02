"""Redaction of secrets. All the secrets here are made up."""

import random

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.redaction import redact, redact_argv, redact_value
from ansible_collections.railyard.fabric.plugins.module_utils._probe.log_tail import LogTail
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.reading.fabric_launch import read_launch


@pytest.mark.parametrize(
    "form",
    [
        "+ export HF_TOKEN={}",
        'PASSWORD="{} two" A=1',
        "env 'API_KEY={} two' python",
        "--wandb-api-key {} --lr 1",
        "['--hf_token', '{}']",
        '{{"client_secret": "{}", "a": 1}}',
        "db_password: {}",
        "invalid API key: {}",
        "wandb:\n  key: {}",
        "SLURM_JWT={}; srun",
        "--export=ALL,HF_TOKEN2={},A=1",
        "Authorization: Bearer {}",
        "https://{}@example.org/a",
        "https://example.org/?a=1&sig={}&b=2",
    ],
)
def test_only_the_secret_is_redacted(form):
    assert redact(form.format("hush-hush")) == form.replace("{} two", "{}").format("(hidden)")


@pytest.mark.parametrize("mark", "&;,})")
def test_punctuation_does_not_cut_a_password_short(mark):
    assert redact(f"+ export DB_PASSWORD=ab{mark}hush") == "+ export DB_PASSWORD=(hidden)"


@pytest.mark.parametrize("token", ["hf_" + "a" * 34, "ghp_" + "a" * 36, "AKIA" + "A" * 16, "sk-proj-" + "a" * 30])
def test_a_well_known_token_needs_no_name(token):
    assert redact_argv(["login", token, f"a/{token}"]) == ("login", "(hidden)", "a/(hidden)")


@pytest.mark.parametrize(
    "text",
    [
        "NCCL_IB_PKEY=0x8001",
        "rkey=0x1f lkey=0x2f",
        "--eos_token </s>",
        "--max-token 512",
        "HF_TOKEN=$HF_TOKEN",
        "for key: store_based_barrier_key:1",
        "--sort-key length --metric_key loss",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert redact(text) == text


def test_a_variable_is_hidden_whole_whatever_its_value():
    pick = random.Random(0)
    for _ in range(500):
        value = "".join(pick.choices(["hush", *" \n\"'\\=,;&$@-"], k=6)).lstrip("-") + "hush"
        assert redact_value("NCCL_AUTH_TOKEN", value) == "(hidden)"
        assert "hush" not in " ".join(redact_argv(["--token", value, f"--token={value}", f"TOKEN={value}"]))


def test_the_jobs_own_variables_are_used_and_only_nccl_and_rank_variables_are_printed():
    given = {"LICENCE": "hush", "NODES": "2", "NCCL_DEBUG": "INFO", "MASTER_PORT": "29501", "NCCL_TOKEN": "hush"}
    [process] = read_launch({"gpu1": "torchrun --nnodes $NODES t.py"}, {"gpu1": given})
    assert str(process) == 'NCCL_DEBUG=INFO MASTER_PORT=29501 NCCL_TOKEN="$NCCL_TOKEN" torchrun --nnodes 2 t.py'


def test_the_jobs_own_variables_stay_variables_in_a_corrected_command():
    script = 'export X=$DB; torchrun --nnodes 1 --master_addr $FIRST t.py --db="$DB"'
    [process] = read_launch({"gpu1": script}, {"gpu1": {"DB": "hush", "FIRST": "gpu1"}})
    assert str(process) == 'X="$DB" torchrun --nnodes 1 --master_addr gpu1 t.py --db="$DB"'


def test_a_variable_is_expanded_if_the_rules_need_its_value():
    script = "export NCCL_SOCKET_IFNAME=$IFACE; torchrun --nnodes 1 --rdzv_endpoint $RDZV t.py --db=$DB"
    [process] = read_launch({"gpu1": script}, {"gpu1": {"DB": "hush", "IFACE": "ib0", "RDZV": "gpu1.example:29400"}})
    assert (
        str(process) == 'NCCL_SOCKET_IFNAME=ib0 torchrun --nnodes 1 --rdzv_endpoint gpu1.example:29400 t.py --db="$DB"'
    )


def test_a_ranks_log_tail_is_redacted():
    tail = LogTail()
    tail.read("KeyError in environ({'HF_TOKEN': 'hush', 'RANK': '0'})")
    assert tail.lines() == ("KeyError in environ({'HF_TOKEN': '(hidden)', 'RANK': '0'})",)


@pytest.mark.parametrize(
    "variables",
    [
        {"fabric_job_env": "A=hush"},
        {"fabric_job_env": ["A=hush"]},
        {"fabric_job_env": {"A=hush": None}},
        {"fabric_job_env": {"A": ["hush"]}},
        {"fabric_job_context": "container", "fabric_job_container": "docker run -e HF_TOKEN=hush a"},
        {"fabric_job_context": "container", "fabric_job_container": {"image": "a", "options": "-e 'A=hush"}},
        {"fabric_job_context": "srun", "fabric_job_srun_options": "--export=A=hush python"},
        {"fabric_nccl_tests": {"options": "-x HF_TOKEN=hush"}},
    ],
)
def test_a_settings_error_quotes_no_secret(variables):
    with pytest.raises(SettingsError, match=list(variables)[-1]) as error:
        parse_settings(variables)
    assert "hush" not in str(error.value)
