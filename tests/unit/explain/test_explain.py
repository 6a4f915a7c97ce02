import gzip
import json
import re

import jsonschema
import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._catalogue import CATALOGUE
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._explain.explain import explain
from ansible_collections.railyard.fabric.plugins.plugin_utils._explain.files import CHUNK_BYTES
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text

from tests.faults.case import assert_expected
from tests.faults.judge import job_log, with_errors
from tests.faults.logs import CHECKED_IN, CLOSED, LOG_CASES, NO_LIBRARY, REFUSED, RETRY
from tests.faults.namespaces import NODE_CASES
from tests.faults.table import was_printed
from tests.faults.vms import VM_CASES
from tests.support.ansible import ansible
from tests.support.runs import SCHEMA, blamed

TEXT = f"{REFUSED}\n{NO_LIBRARY}\n{CHECKED_IN}\n{REFUSED}\n"


def explained(directory, content):
    (directory / "job.log").write_bytes(content if isinstance(content, bytes) else content.encode())
    report = explain([directory / "job.log"], Invocation())
    jsonschema.validate(report, SCHEMA)
    return report


@pytest.mark.parametrize("case", LOG_CASES, ids=lambda case: case.name)
def test_log(case, tmp_path):
    report = explained(tmp_path, case.inject["job.log"])
    assert_expected(case, report, report_text(report))


# Gloo reports a missing interface as a wrong name, and torch reports a rank that never starts as a missing rank.
# The lab ends a rank whose GPU hangs, and a node with another's name cannot resolve its own.
_REPORTED_AS = {
    "rail-missing": "ifname-invalid",
    "rank-hangs": "rank-layout",
    "rank-hangs-at-a-large-size": "rank-stalled",
    "gpu-hangs": "job-crashed",
    "hostname-duplicate": "peer-name-unresolved",
}


@pytest.mark.parametrize("case", with_errors((*NODE_CASES, *VM_CASES)), ids=lambda case: case.name)
def test_a_real_jobs_log_is_not_attributed_to_another_fault(case, tmp_path):
    errors = [item for item in explained(tmp_path, job_log(case.name))["findings"] if item["severity"] == "error"]
    named = {code for finding in errors for code in (finding["code"], *finding["candidates"])}
    assert not named or (named & {*case.expect, _REPORTED_AS.get(case.name)} and not case.survived)


def test_a_job_that_worked_without_gpudirect_is_only_warned_about(tmp_path):
    report = explained(tmp_path, job_log("roce-mtu-differs"))
    assert (report["verdict"], list(blamed(report))) == ("incomplete", ["gpudirect-unavailable?"])


@pytest.mark.parametrize("name", ["rdma-turned-off-on-one-node", "nccl-falls-back-to-sockets-on-one-node"])
def test_the_node_on_sockets_is_named_only_if_a_rank_lost_its_peer(name, tmp_path):
    log = job_log(name)
    (host,) = set(re.findall(r"(node\d):.*Using network Socket", log))
    assert blamed(explained(tmp_path, log), "error") == {"transport-mismatch": host}
    without_errors = "\n".join(line for line in log.splitlines() if "Using network" in line)
    assert blamed(explained(tmp_path, without_errors)) == {"transport-mismatch?": host}


def test_an_error_that_is_repeated_without_its_host_adds_no_writer(tmp_path):
    repeated = f"{CHECKED_IN}\nLast error:\n{CHECKED_IN.partition('NCCL WARN ')[2]}"
    assert blamed(explained(tmp_path, repeated)) == {"rank-layout": "node1"}


def test_jobs_see_quotes_a_real_job_unless_the_fault_needs_hardware():
    lines = ((fault.code, line) for fault in CATALOGUE.values() for line in fault.jobs_see.split("; "))
    assert {code for code, line in lines if not was_printed(line)} == {
        "acs-enabled",
        "fabric-manager-down",
        "link-flapping",
        "link-layer-mixed",
        "subnet-manager-missing",
    }


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " "),
        TEXT.replace("node", "[1,0]<stdout>:node"),
        TEXT.replace("node", " 7: node"),
        TEXT.replace("checked", "\x1b[01;31m\x1b[Kchecked\x1b[m"),
        TEXT.replace(" ", "\u00a0"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b"\xff\x00\xc3 " + TEXT.encode(),
        gzip.compress(TEXT.encode()),
        gzip.compress(TEXT.encode() * 20)[:-10],
    ],
    ids=range(12),
)
def test_line_endings_prefixes_and_encodings_do_not_matter(content, tmp_path):
    (finding,) = explained(tmp_path, content)["findings"]
    assert (finding["code"], finding["hosts"], finding["affected"]) == ("rank-layout", ["node1"], ["node2"])
    assert finding["evidence"][0].endswith(CHECKED_IN)


@pytest.mark.parametrize("filler", [" ", "\n"])
def test_a_line_split_between_two_chunks(filler, tmp_path):
    assert blamed(explained(tmp_path, filler * (CHUNK_BYTES - 90) + CHECKED_IN + filler * 99)) == {
        "rank-layout": "node1"
    }


def test_a_flood_of_similar_lines_does_not_hide_the_one_that_matters(tmp_path):
    flushed = RETRY.replace("RETRY_EXC_ERR(12)", "WR_FLUSH_ERR(5)")
    lines = [*[flushed] * 1000, RETRY.replace("node2", "gpu1").replace("RETRY_EXC_ERR(12)", "LOC_PROT_ERR(4)")]
    assert blamed(explained(tmp_path, "\n".join(lines))) == {"acs-enabled": "gpu1"}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "no error that Railyard knows"),
        ("NCCL INFO Channel 00/0 : 1[1] -> 2[6] [receive] via NET/IB/12(5)/GDRDMA", "have Railyard inspect it"),
        (NO_LIBRARY, "ignored job.log:1: libibverbs is missing"),
        (CLOSED, "only that another rank failed first"),
        ("cma event RDMA_CM_EVENT_REJECTED, error 8", "only that another rank failed first"),
        ("NET/Plugin: Could not find: libnccl-net.so", "ignored job.log:1: NCCL has no network plugin"),
        ("The hostname of the client socket cannot be retrieved. err=-3", "ignored job.log:1: the store"),
        ("Unable to find hostfile, will proceed with training with local resources only.", "on one machine only"),
    ],
)
def test_it_does_not_guess(content, reason, tmp_path):
    report = explained(tmp_path, content)
    assert (report["verdict"], report["findings"]) == ("incomplete", [])
    assert reason in report["checks"][0]["reason"]


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "Cannot read"), ("empty", "no readable files"), ("a.zip", "zip")]
)
def test_an_unreadable_log_is_rejected(name, message, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.zip").write_bytes(b"PK\x03\x04 and more")
    with pytest.raises(SettingsError, match=message):
        explain([tmp_path / name], Invocation())


def test_a_checkpoint_beside_the_logs_is_skipped(tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes(b"PK\x03\x04 and more")
    (tmp_path / "job.log").write_text(TEXT)
    report = explain([tmp_path], Invocation())
    assert blamed(report) == {"rank-layout": "node1"}
    assert report["checks"][0]["coverage"]["tested"] == 1
    assert "checkpoint.pt is compressed with zip" in report["checks"][0]["reason"]


def test_the_messages_in_a_program_beside_the_logs_are_not_read(tmp_path):
    (tmp_path / "a.out").write_bytes(b"\x7fELF\0" + TEXT.encode())
    (tmp_path / "job.log").write_text("Training completed.\n")
    report = explain([tmp_path], Invocation())
    assert report["findings"] == []
    assert "a.out is a program" in report["checks"][0]["reason"]


def test_the_playbook_reads_a_directory_of_ranks(tmp_path):
    (tmp_path / "logs/0").mkdir(parents=True)
    (tmp_path / "logs/0/stderr.log").write_text("RuntimeError: Unable to find address for: {{ eth9 }}\n")
    (tmp_path / "logs/1.log.gz").write_bytes(gzip.compress(b"Connection closed by peer [192.0.2.1]:5\n"))
    variables = {"fabric_log": str(tmp_path / "logs"), "fabric_report_dir": str(tmp_path)}
    output = ansible("ansible-playbook", "playbooks/explain.yml", "-e", json.dumps(variables), status=2)
    assert "FAIL  ifname-invalid  0/stderr.log" in output
    assert "{{ eth9 }}" in output
    assert json.loads((tmp_path / "report.json").read_text())["findings"][0]["affected"] == ["1.log.gz"]


@pytest.mark.parametrize(
    "text",
    [
        "curl: (7) Couldn't connect to server",
        "Read timed out while trying to connect to s3",
    ],
)
def test_another_programs_network_error_is_not_the_fabrics(tmp_path, text):
    assert explained(tmp_path, text)["verdict"] == "incomplete"


def test_a_quoted_line_is_redacted(tmp_path):
    [finding] = explained(tmp_path, f"{CHECKED_IN} HF_TOKEN=hush --api-key hush")["findings"]
    assert finding["evidence"][0].endswith("checked in HF_TOKEN=(hidden) --api-key (hidden)")
