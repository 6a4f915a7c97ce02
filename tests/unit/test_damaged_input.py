"""Seeded mutations of user input: each reader returns a result or a clear error, and never a traceback."""

import gzip
import json
import random
import re

import jsonschema
import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode, encode
from ansible_collections.railyard.fabric.plugins.module_utils._model.launch import TextFile
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Limit
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Invocation, Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.hostfile import expand_node_list, parse_hostfile
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import Settings, parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._explain.explain import explain
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.comparison import HistoryComparison
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.model import (
    EMPTY,
    DamagedHistoryError,
    NewerFormatError,
    dumps,
    loads,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.launchers import deepspeed_files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.files import report_files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.replay import replay
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.faults.logs import LOG_CASES
from tests.support.damage import damaged, damaged_data
from tests.support.reports import RECORDED
from tests.support.runs import SCHEMA
from tests.support.synthetic import change, cluster, probed
from tests.support.synthetic_launch import preflight

LAUNCHES = (
    "N=2; cd . && ulimit -l 64; NCCL_X=1 torchrun --nnodes $N --node_rank ${SLURM_NODEID:-0} --master_addr gpu1 t.py",
    "#SBATCH -N 2\nsrun -n2 sh -c 'torchrun --nnodes=1:2 --rdzv_backend c10d --rdzv_endpoint gpu1:29400 t.py'",
    "GLOO_SOCKET_IFNAME=ens0 deepspeed -H hostfile --include gpu1:0,1@gpu2 --master_port 5 --num_gpus 2 t.py",
    "deepspeed --hostfile=hostfile --no_ssh --node_rank $SLURM_NODEID --master_addr gpu1 t.py",
    "fairseq-train d --distributed-world-size 4 --distributed-rank $((SLURM_NODEID * 2)) --distributed-port 9218",
    "export RANK=$SLURM_PROCID WORLD_SIZE=2 MASTER_ADDR=gpu1 MASTER_PORT=29500; python t.py",
    "export DMLC_ENABLE_RDMA=1 DMLC_NUM_WORKER=2 DMLC_PS_ROOT_URI=192.0.2.1 DMLC_PS_ROOT_PORT=9\n"
    "DMLC_ROLE=scheduler bpslaunch & DMLC_ROLE=worker DMLC_WORKER_ID=0 DMLC_NODE_HOST=192.0.2.1 bpslaunch",
)
VARIABLES = {
    "fabric_networks": ["192.0.2.0/24", {"name": "b", "cidrs": "2001:db8::/64", "devices": ["mlx5_0:1"], "mtu": 9000}],
    "fabric_transport": "roce",
    "fabric_job_user": "trainer",
    "fabric_job_env": {"NCCL_DEBUG": "INFO", "A": 1},
    "fabric_job_container": {"runtime": "podman", "image": "trainer:1", "options": "--network host -e 'A=b c'"},
    "fabric_job_srun_options": ["-p gpu", "--propagate=MEMLOCK"],
    "fabric_gpus": 8,
    "fabric_min_busbw_gbytes_s": 1.5,
    "fabric_skip_checks": "verbs, tcp",
    "fabric_report_dir": "~/reports",
    "fabric_waivers": [{"code": "mtu-mismatch", "hosts": ["gpu*"], "reason": "Known.", "expires": "2031-03-31"}],
    "fabric_history_dir": "/history",
    "fabric_history_host": "admin1",
    "fabric_rollout": [1, "25%"],
    "fabric_scheduler": "slurm",
    "fabric_scheduler_max_out": "10%",
}
ROUNDS = 60
NIGHT = "2031-01-02T02:00:00+00:00"


def read_mutations(read, mutations, errors=SettingsError):
    """Return the results and the error messages. Both must occur, and any other exception fails the test."""
    results, refusals = [], []
    for mutation in mutations:
        try:
            results.append(read(mutation))
        except errors as error:
            refusals.append(str(error))
    assert results, "Every mutation was refused."
    assert refusals, "No mutation was refused."
    assert [text for text in refusals if len(text.split()) < 3] == []
    return results, refusals


def assert_reports(report):
    jsonschema.Draft202012Validator(SCHEMA).validate(report)
    assert f"Verdict: {report['verdict'].upper()}" in report_text(report)


@pytest.mark.parametrize("launch", LAUNCHES, ids=range(len(LAUNCHES)))
def test_launches(launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records, pick, hostfile = cluster(2), random.Random(launch), "gpu1 slots=2\ngpu2 slots=2\n"

    def read(files):
        (tmp_path / "hostfile").write_text(files[0])
        return preflight(records, files[1])

    assert_reports(read((hostfile, launch)))
    mutations = ((pick.choice([hostfile, damaged(hostfile, pick)]), damaged(launch, pick)) for _ in range(150))
    reports, _refusals = read_mutations(read, mutations)
    for report in reports[:15]:
        assert_reports(report)


@pytest.mark.parametrize(
    ("read", "text", "source"),
    [
        (lambda text: parse_hostfile("hostfile", text), "# mine\nme@gpu1 slots=8\n192.0.2.2:4\n", "hostfile"),
        (expand_node_list, "gpu[01-03,7]x[1-2],login", "node list"),
    ],
    ids=["hostfile", "node-list"],
)
def test_hostfiles_and_node_lists_give_only_host_names(read, text, source):
    pick = random.Random(0)
    results, refusals = read_mutations(read, (damaged(text, pick) for _ in range(2000)))
    assert all(results)
    assert [message for message in refusals if source not in message] == []
    hosts = [host for result in results for host in result]
    assert [host for host in hosts if not re.fullmatch(r"[\w:][\w.:-]*", host, re.ASCII)] == []


def test_logs_never_pass(tmp_path):
    pick = random.Random(0)
    for case in LOG_CASES:
        (tmp_path / "job.log").write_text(damaged(case.inject["job.log"], pick))
        report = explain([tmp_path / "job.log"], Invocation())
        assert report["verdict"] != "pass"
        assert_reports(report)


@pytest.mark.parametrize("context", ["login", "container", "srun"])
def test_variables_give_settings_that_can_be_saved_or_a_refusal_that_names_one(context):
    given = {**VARIABLES, "fabric_job_context": context}
    given |= {"fabric_nccl_tests": {"launcher": "mpirun", "options": "-x A"}} if context == "login" else {}
    pick = random.Random(context)
    accepted, refusals = read_mutations(parse_settings, (damaged_data(given, pick) for _ in range(500)))
    for settings in (parse_settings(given), *accepted):
        assert decode(Settings, json.loads(json.dumps(settings, default=encode, allow_nan=False))) == settings
    assert [text for text in refusals if "fabric_" not in text or len(text) > 400 or not text.isprintable()] == []


def test_deepspeeds_own_files():
    pick, hosts, refusals = random.Random(0), [], []
    for _ in range(1000):
        file = TextFile("f", tuple(damaged("# mine\ngpu1 slots=8\ngpu2 slots=8", pick).split("\n")))
        slots, faults = deepspeed_files.read_hostfile(file)
        assert slots or faults
        hosts += slots
        refusals += faults
        file = TextFile("f", tuple(damaged("NCCL_DEBUG=INFO\nexport A='b'", pick).split("\n")))
        assert all(name.split() == [name] for name in deepspeed_files.variables_of(file))
        assert len(deepspeed_files.environment_faults(file)) >= sum("=" not in line for line in file.lines)
    assert {"gpu1", "gpu2"} <= set(hosts)
    assert refusals
    assert [host for host in hosts if not re.fullmatch(r"\w[\w.@:-]*", host, re.ASCII)] == []


def test_a_gzipped_log_keeps_what_comes_before_the_damage(tmp_path):
    pick, path = random.Random(0), tmp_path / "job.log.gz"
    noise = pick.randbytes(50_000).hex()
    whole = gzip.compress(f"NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n{noise}".encode())
    for _ in range(20):
        path.write_bytes(whole[: pick.randrange(20_000, len(whole))] + pick.randbytes(pick.choice([0, 100])))
        report = explain([path], Invocation())
        assert [finding["code"] for finding in report["findings"]] == ["memlock-low"]
        assert "corrupt or truncated" in report["checks"][0]["reason"]


@pytest.mark.parametrize("name", ["healthy-roce", "policy-route", "one-pair-cannot-talk"])
def test_saved_observations(name, tmp_path):
    intact, pick, path = json.loads((RECORDED / f"{name}.json").read_text()), random.Random(name), tmp_path / "saved"

    def read(document):
        path.write_text(json.dumps(document))
        return replay(path)

    replayed, refusals = read_mutations(read, (damaged_data(intact, pick) for _ in range(ROUNDS)))
    assert [text for text in refusals if not text.startswith(f"{path} ")] == []
    for report, files in (read(intact), *replayed):
        assert f"Verdict: {report['verdict'].upper()}" in report_text(report)
        assert json.loads(files["report.json"](), parse_constant=pytest.fail)["verdict"] == report["verdict"]


def test_a_damaged_history_never_prevents_the_report():
    records = change(cluster(2), "gpu2.snapshot.job.open_files", Limit(256, 256))
    first = HistoryComparison(
        diagnose(Observations(probed(records), finished_at="2031-01-01T02:00:00+00:00")), EMPTY, True
    )
    intact, pick = json.loads(dumps(first.history)), random.Random(0)
    diagnosis = diagnose(Observations(probed(cluster(2)), finished_at=NIGHT))
    mutations = (json.dumps(damaged_data(intact, pick)).encode() for _ in range(4 * ROUNDS))
    histories, _refusals = read_mutations(loads, mutations, (DamagedHistoryError, NewerFormatError))
    for history in (loads(json.dumps(intact).encode()), *histories):
        review = HistoryComparison(diagnosis, history, False)
        report = review.report()
        assert f"Verdict: {report['verdict'].upper()}" in report_text(report)
        assert json.loads(report_files(report)["report.json"](), parse_constant=pytest.fail)["finished_at"] == NIGHT
        assert json.loads(dumps(review.history), parse_constant=pytest.fail)["history"]["last_run"] == NIGHT
