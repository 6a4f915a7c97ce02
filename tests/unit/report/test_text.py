"""What the report's text quotes, and how long it is."""

import json
import re

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._catalogue import CATALOGUE
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.transports import EFA, INFINIBAND, ROCE, TCP
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text

from tests.support import reports

# Wider than the product's own patterns, so that a new line which they miss is noticed.
OF_RDMA = re.compile(r"rdma|\bIB\b|ibv|verbs|HCA|completion|async event|state is Init", re.IGNORECASE)


@pytest.mark.parametrize("fault", [fault for fault in CATALOGUE.values() if fault.jobs_see], ids=lambda item: item.code)
def test_jobs_see_only_what_their_transport_prints(fault):
    lines = fault.jobs_see.split("; ")
    over_tcp = [line for line in lines if not OF_RDMA.search(line) and fault.code != "nccl-socket-fallback"]
    assert fault.jobs_see_on(TCP) == over_tcp
    assert fault.jobs_see_on(ROCE) == fault.jobs_see_on(INFINIBAND) == lines
    assert not re.search("NET/IB|RDMA_CM", "; ".join(fault.jobs_see_on(EFA)))


@pytest.mark.parametrize(
    ("recording", "transport", "jobs_see"),
    [
        ("route-through-management", "soft_roce", "RDMA_CM_EVENT_ADDR_ERROR"),
        ("default-route-takes-over", "tcp", ""),
        ("interface-down", "tcp", "connect to ADDRESS returned No route to host"),
    ],
)
def test_a_report_quotes_what_jobs_see_on_its_fabric(recording, transport, jobs_see):
    report = reports.recorded(recording)
    assert (report["fabrics"][0]["transport"], report["findings"][0]["jobs_see"]) == (transport, jobs_see)
    assert ("Jobs see:" in report_text(report)) == bool(jobs_see)


def test_a_line_of_a_log_shows_whether_the_job_used_rdma():
    def jobs_see(line):
        return CATALOGUE["port-down"].on("node1", "", evidence=(line,)).jobs_see(())

    assert "NET/IB" in jobs_see("job.log:3: NET/IB : No device found.")
    assert jobs_see("job.log:3: No route to host") == "connect to ADDRESS returned No route to host"


def test_a_brief_pass_keeps_the_first_of_many_notes():
    report = reports.recorded("healthy-roce")
    found = report["fabrics"][0]["discovered"]
    found["left_out"] = [f"eth{number}: it has no address" for number in range(3, 43)]
    brief = report_text(report, "Report: report.html", brief=True)
    assert len(brief.splitlines()) == 21
    assert json.dumps(found["fabric_networks"]) in brief
    assert "37 more notes are in report.json" in brief
    assert report_text(report).count("it has no address") == 40
