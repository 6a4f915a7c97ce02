"""Parsing of the output of NCCL, nccl-tests and perftest. Text that is written out here is synthetic."""

import contextlib
import json
from types import SimpleNamespace

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common import commands
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import encode
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import (
    GroupRequest,
    LaunchHost,
    LaunchRequest,
    NcclLink,
    ProbeError,
    VerbsEndpoint,
)
from ansible_collections.railyard.fabric.plugins.module_utils._probe import gpu_memory, launchers, perftest
from ansible_collections.railyard.fabric.plugins.module_utils._probe.allreduce import AllreduceProbe
from ansible_collections.railyard.fabric.plugins.module_utils._probe.nccl_log import NcclLog
from ansible_collections.railyard.fabric.plugins.module_utils._probe.nccl_tests import NcclTestsOutput
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.bundle import probe_sources

from lab.host import wait_until
from tests.faults.judge import job_log
from tests.support.synthetic_sysfs import BRIDGES, build, gpu_server

PORTS = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB ib0:192.0.2.1<0>"
CHANNEL = "Channel 00/0 : 3[0] -> 4[1] [send] via "
FUSED = ("mlx5_0", "mlx5_1")


@pytest.mark.parametrize(
    ("name", "host", "network", "transports", "why_no_rdma"),
    [
        ("roce-mtu-differs", "node2", "IB", {"NET/IB rxe0:1", "NET/IB rxe1:1"}, None),
        ("gpu-gives-wrong-sums", "node3", "Socket", {"NET/Socket eth1", "NET/Socket eth2"}, None),
        ("nccl-falls-back-to-sockets", "node1", "Socket", {"NET/Socket eth1"}, "dlvsym failed on ibv_get_device_list"),
        ("library-missing", "node3", "Socket", {"NET/Socket eth1"}, "Could not open libibverbs.so.1"),
        ("provider-missing", "node3", "Socket", {"NET/Socket eth1"}, "NET/IB : No device found."),
    ],
)
def test_recorded_logs_of_nccl(name, host, network, transports, why_no_rdma):
    log = NcclLog()
    for line in job_log(name).splitlines():
        if f"{host}:" in line:
            log.read(line)
    assert (log.network, {" ".join([link.transport, *link.devices]) for link in log.links()}) == (network, transports)
    assert (log.why_no_rdma and log.why_no_rdma.partition(" - ")[0]) == why_no_rdma


@pytest.mark.parametrize(
    ("lines", "link"),
    [
        ([PORTS, "Ring 00 : 3 -> 4 [send] via NET/IB/1"], ("NET/IB", ("mlx5_1:1",), False)),
        ([PORTS, "Ring 00 : 3[1a000] -> 4[3b000] [receive] via NET/IB/0/GDRDMA"], ("NET/IB", ("mlx5_0:1",), True)),
        ([PORTS, "Channel 00 : 3[1a] -> 4[3b] [send] via NET/IB/0/GDRDMA/Shared"], ("NET/IB", ("mlx5_0:1",), True)),
        ([PORTS, CHANNEL + "NET/IB/1(5)/GDRDMA(PCI)/Shared/flush=x"], ("NET/IB", ("mlx5_1:1",), True)),
        ([PORTS, CHANNEL + "NET/IBext_v8/0/GDRDMA"], ("NET/IBext_v8", ("mlx5_0:1",), True)),
        ([PORTS, "CollNet 00/0 : 3 [send] via COLLNET/SHARP/1/GDRDMA"], ("COLLNET/SHARP", ("mlx5_1:1",), True)),
        (["NET/IB : Using [0]mlx5_0_dma:1:2:0/IB ; OOB", CHANNEL + "NET/IB/0"], ("NET/IB", ("mlx5_0:1",), False)),
        (
            ["NET/IB : Using [0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [RO]; OOB", CHANNEL + "NET/IB/0"],
            ("NET/IB", ("mlx5_0:1", "mlx5_1:1"), False),
        ),
        (
            [PORTS, "NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 speed=400000 ndevs=2", CHANNEL + "NET/IB/2"],
            ("NET/IB", FUSED, False),
        ),
        (
            ["NET/Some Plugin : GPU Direct RDMA Disabled for HCA 0 'mlx5_0+mlx5_1'", CHANNEL + "NET/Some Plugin/0"],
            ("NET/Some Plugin", FUSED, False),
        ),
        (
            [PORTS, "NET/Socket : Using [0]eth0:fe80::1%eth0<0>", CHANNEL + "NET/Socket/0"],
            ("NET/Socket", ("eth0",), False),
        ),
        (["NET/IB : Using [RO]; OOB eth0:192.0.2.1<0>", CHANNEL + "NET/IB/0"], ("NET/IB", (), False)),
        (["Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer"], ("P2P", (), False)),
        (["Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL"], ("P2P/MNNVL", (), False)),
        (["Channel 00 : 0[1a] -> 1[3b] via direct shared memory"], ("SHM", (), False)),
        (["Channel 00 : 0[0] -> 1[1] via SHM/direct/direct", "Channel 00/02 :    0   1"], ("SHM", (), False)),
    ],
)
def test_formats_of_other_releases_and_hardware(lines, link):
    log = NcclLog()
    for line in ["Using network Some Plugin", *lines, *lines]:
        log.read(f"gpu1:70:71 [0] NCCL INFO {line}")
    assert (log.network, log.links()) == ("Some Plugin", (NcclLink(*link, 2),))


@pytest.mark.parametrize(
    ("provider", "used", "network"),
    [("tcp;ofi_rxm", "AWS Libfabric", "Socket"), ("efa", "Libfabric", "Libfabric"), ("sockets", "IB", "IB")],
)
def test_libfabric_over_tcp_is_sockets(provider, used, network):
    log = NcclLog()
    for line in (f"NET/OFI Selected Provider is {provider} (found 1 nics)", f"Using network {used}"):
        log.read(f"gpu1:70:71 [0] NCCL INFO {line}")
    assert log.network == network


MEMBERS = (LaunchHost("gpu1.example", 1), LaunchHost("gpu2", 1))
RANKS = "#  Rank  0 Group  0 Pid 70 on gpu2 device  0 [0x04] X\n#   Rank  1 Pid 80 on gpu1 device  0 [0x04] X\n"
HEADER = "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
ROW = " 1024 256 float sum -1 1.5e+02 0.01 0.01 0 9.0 0.11 0.11 0\n"
END = "# Out of bounds values : 0 OK\n"


def results(text, status=0, **slurm_names):
    output = NcclTestsOutput(MEMBERS, slurm_names)
    for line in text.splitlines():
        output.read(line)
    return list(output.results(status))


@pytest.mark.parametrize(
    "table",
    [
        HEADER + " 0 0 float sum -1 5.0 0.00 0.00 0 5.0 0.00 0.00 0\n" + ROW,
        HEADER.replace(" root", "").replace("#wrong", "error") + " 1024 256 float sum 150 0 0 2e-07 9 0 0 N/A\n",
        HEADER + ROW.replace("-1", "-1gpu1:80:81 [0] NCCL INFO Connected all rings\n"),
    ],
)
@pytest.mark.parametrize("label", ["", " 0: ", "[1,0]<stdout>:", "[prterun-gpu1-7@1,0]<stdout>: "])
def test_nccl_tests_table(table, label):
    text = f"{RANKS}gpu2:70:71 [0] NCCL INFO Using network IB\n{table}{END}"
    first, second = results("".join(label + line for line in text.splitlines(True)))
    assert [(timing.bytes, timing.time_us) for timing in first.timings] == [(1024, 150)]
    assert (first.outcome, first.network, second.outcome, second.network) == ("passed", None, "passed", "IB")


@pytest.mark.parametrize(
    ("text", "status", "outcomes", "phase"),
    [
        (RANKS + HEADER + ROW + "# Out of bounds values : 3 FAILED", 1, "wrong wrong", "finish"),
        (RANKS.splitlines(True)[0] + HEADER + ROW + END, 0, "unsupported unsupported", "finish"),
        (RANKS + HEADER + ROW + "gpu2: Test NCCL failure common.cu:1 'x'", 3, "ended failed", "all-reduce"),
        (RANKS + HEADER + ROW, 0, "failed failed", "all-reduce"),
        (RANKS + "Warning: Permanently added 'gpu2' (ED25519)\n\t\n", 1, "failed failed", "connect"),
        ("ssh: connect to host gpu2 port 22: No route to host", 1, "ended failed", "launch"),
        (RANKS + "mpirun noticed that process rank 1 on node gpu2 exited on signal 9", 1, "ended failed", "connect"),
        (RANKS, None, "timeout timeout", "connect"),
        ("srun: error: gpu2: task 1: Exited with exit code 2", 2, "ended failed", "launch"),
        ("srun: error: Unable to allocate resources: Requested nodes are busy", 1, "unsupported unsupported", "launch"),
        ("srun: error: invalid partition specified", 1, "failed failed", "launch"),
    ],
)
def test_how_nccl_tests_ends(text, status, outcomes, phase):
    assert [(rank.outcome, rank.phase) for rank in results(text, status)] == [(one, phase) for one in outcomes.split()]


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        ("srun: error: n2: task 1: Segmentation fault\nsrun: error: gpu2: task 0: Terminated", ["ended", "failed"]),
        ("srun: error: gpu2: task 0: Segmentation fault", ["failed", "ended"]),
        ("ssh: connect to host gpu2 port 22: No route to host", ["ended", "failed"]),
    ],
)
def test_only_srun_calls_hosts_by_slurms_names(text, outcomes):
    assert [rank.outcome for rank in results(text, 1, gpu1="gpu2", gpu2="n2")] == outcomes


@pytest.mark.parametrize(("name", "slurm_names"), [("n2.site", {"gpu2": "n2.site"}), ("gpu2", {"gpu2-mgmt": "gpu2"})])
def test_srun_names_a_node_as_it_was_asked_for(name, slurm_names):
    ranks = results(f"srun: error: {name}: task 1: Segmentation fault", 1, **slurm_names)
    assert [rank.outcome for rank in ranks] == ["ended", "failed"]


def test_nccl_tests_stops_at_the_size_after_its_last_row():
    assert [(rank.outcome, rank.phase_bytes) for rank in results(RANKS + HEADER + ROW, None)] == [("timeout", 4096)] * 2


def test_srun_gets_the_nodes_a_time_limit_and_last_the_sites_options():
    request = GroupRequest("nccl", "", "", 0, 0, 8, 16, 180, 60, sizes=(1024, 4096))
    argv = launchers.command(
        request, LaunchRequest("/opt/bin/srun", ("--mpi=pmix",), "all_reduce_perf", (), MEMBERS), {"gpu2": "n2"}
    )
    assert {"--nodelist=gpu1,n2", "--nodes=2", "--ntasks-per-node=8", "--time=5"} < set(argv)
    assert " ".join(argv).endswith("--mpi=pmix all_reduce_perf -b 1024 -e 4096 -f 4 -g 1 -c 1 -w 2 -n 5")


def start(ranks, groups):
    ranks.start_allreduce("token", json.loads(json.dumps(groups, default=encode)))


def start_launcher(launcher, join_timeout_s=180):
    ranks, launch = AllreduceProbe(probe_sources()), LaunchRequest(str(launcher), (), "all_reduce_perf", (), MEMBERS)
    request = GroupRequest(
        "nccl", "", "", 0, 0, 1, 2, join_timeout_s, 60, sizes=(1024,), tool="nccl-tests", launch=launch
    )
    start(ranks, [request])
    return ranks


def synthetic_mpirun(directory, script):
    """Write an mpirun that runs `script` with $N as the number of its launch. `launches` has a line for each."""
    (directory / "mpirun").write_text(f"#!/bin/sh\ncd {directory}; echo >> launches; N=$(wc -l < launches)\n{script}\n")
    (directory / "mpirun").chmod(0o755)
    return directory / "mpirun"


CRASH = "mpirun noticed that process rank 1 with PID 0 on node gpu2 exited on signal 11 (Segmentation fault).\n"
PASS = RANKS + HEADER + ROW + END


@pytest.mark.parametrize(
    ("outputs", "outcomes", "retried"),
    [
        ([PASS], "passed passed", False),
        ([CRASH, PASS], "passed passed", True),
        ([CRASH, CRASH], "ended failed", False),
        ([CRASH, RANKS + HEADER + ROW + "# Out of bounds values : 3 FAILED"], "wrong wrong", True),
        ([CRASH, "srun: error: Unable to allocate resources: Requested nodes are busy"], "ended failed", False),
        ([CRASH, "an error that names no host"], "ended failed", False),
        ([CRASH, RANKS.splitlines(True)[0] + HEADER + ROW + END], "ended failed", False),
        ([RANKS + CRASH], "ended failed", False),
        (["# Using devices\n" + CRASH], "ended failed", False),
        (["[gpu2:71] [ 1] /lib/libcuda.so.1(cuInit+0x1)\n" + CRASH], "ended failed", False),
        (["Invalid number of GPUs: 1 requested but only 0 were found.\n" + CRASH], "ended failed", False),
        ([" .. gpu2 pid 71: Test failure common.cu:1100\n" + CRASH], "ended failed", False),
        (["[gpu2:71:0:71] Transport retry count exceeded on mlx5_0:1/RoCE\n" + CRASH], "ended failed", False),
        (["gpu2:70:71 [0] NCCL INFO Using network IB\n" + CRASH], "ended failed", False),
        (["gpu2: Test CUDA failure common.cu:1 'unknown error'\n" + CRASH], "ended failed", False),
        (["srun: error: Unable to allocate resources: Requested nodes are busy"], "unsupported unsupported", False),
    ],
)
def test_only_a_launch_that_used_no_gpu_is_retried_and_only_once(tmp_path, outputs, outcomes, retried):
    for number, output in enumerate(outputs, 1):
        (tmp_path / str(number)).write_text(output)
    ranks = start_launcher(synthetic_mpirun(tmp_path, "cat $N; grep -q ': 0 OK' $N")).collect_allreduce()
    assert (tmp_path / "launches").read_text() == "\n" * len(outputs)
    assert [rank.outcome for rank in ranks] == outcomes.split()
    first_failure = ("the launcher exited with status 1", CRASH.strip()) if retried else ()
    assert [rank.failed_launch for rank in ranks] == [(), first_failure]


# Not synthetic: Open MPI 4.1.4 printed this under Slurm 22.05 on healthy lab nodes.
OPEN_MPI_CRASH = """\
srun: cluster configuration lacks support for cpu binding
[node1:13003] *** Process received signal ***
[node1:13003] Signal: Segmentation fault (11)
[node1:13003] Signal code: Address not mapped (1)
[node1:13003] Failing at address: (nil)
[node1:13003] [ 0] /lib/x86_64-linux-gnu/libc.so.6(+0x3c050)[0x7fdfd9027050]
[node1:13003] *** End of error message ***
srun: error: gpu1: task 1: Segmentation fault
srun: launch/slurm: _step_signal: Terminating StepId=212.0
slurmstepd-gpu1: error: *** STEP 212.0 ON gpu1 CANCELLED AT 2026-12-29T23:50:50 ***
srun: error: gpu1: task 0: Terminated
srun: error: gpu2: tasks 2-3: Terminated
srun: error: gpu3: tasks 4-5: Terminated
srun: Force Terminated StepId=212.0
"""


def test_open_mpis_own_crash_is_retried_and_quoted(tmp_path):
    (tmp_path / "1").write_text(OPEN_MPI_CRASH)
    (tmp_path / "2").write_text(PASS)
    first, second = start_launcher(synthetic_mpirun(tmp_path, "cat $N; [ $N = 2 ]")).collect_allreduce()
    assert (first.outcome, second.outcome, second.failed_launch) == ("passed", "passed", ())
    assert "srun: error: gpu1: task 1: Segmentation fault" in first.failed_launch


def test_a_launch_that_was_slow_to_fail_is_not_retried(tmp_path):
    ranks = start_launcher(synthetic_mpirun(tmp_path, "sleep .2; exit 1"), join_timeout_s=0.2).collect_allreduce()
    assert ([rank.outcome for rank in ranks], (tmp_path / "launches").read_text()) == (["failed"] * 2, "\n")


def test_a_launcher_is_asked_to_end_when_another_round_starts(tmp_path):
    script = "trap 'touch ended; exit' TERM; touch started; for i in $(seq 300); do sleep .1; done"
    ranks = start_launcher(synthetic_mpirun(tmp_path, script))
    wait_until((tmp_path / "started").exists, 30, lambda: "The launcher did not start.")
    start(ranks, [])
    assert (tmp_path / "ended").exists()


def test_a_launcher_that_is_missing_proves_nothing():
    ranks = start_launcher("/nowhere/mpirun").collect_allreduce()
    assert [(rank.outcome, "/nowhere/mpirun was not found" in rank.error) for rank in ranks] == [
        ("unsupported", True)
    ] * 2


def test_a_rank_that_torchs_watchdog_aborts_keeps_the_reason(tmp_path):
    warning = "gpu1:70:71 [0] net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer 192.0.2.2<1> with status=12"
    reason = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4) ran for 60001 milliseconds"
    lines = [warning, *["gpu1:70:71 [0] NCCL INFO net.cc:1 -> 6"] * 40, f"[rank0]:[E] [Rank 0] {reason}"]
    (tmp_path / "output").write_text("\n".join(lines + [f"frame #{number}: c10::Error" for number in range(40)]))
    (tmp_path / "python").write_text(f"#!/bin/sh\ncat {tmp_path}/output >&2; exit 134\n")
    (tmp_path / "python").chmod(0o755)
    ranks = AllreduceProbe(probe_sources())
    start(ranks, [GroupRequest("nccl", f"{tmp_path}/python", "127.0.0.1", 0, 0, 1, 2, 180, 60)])
    (rank,) = ranks.collect_allreduce()
    assert (rank.outcome, rank.error, rank.log[-2:]) == ("failed", reason, (lines[-1], warning))


def test_a_ranks_error_and_nccl_warning_are_redacted_and_truncated(tmp_path):
    message = "HF_TOKEN=hush " + "x" * 2000
    result = {"outcome": "failed", "error": message, "nccl_warning": message, "waited_for_peer": False}
    (tmp_path / "output").write_text(f"railyard:{{}}\nrailyard:{json.dumps(result)}\n")
    (tmp_path / "python").write_text(f"#!/bin/sh\ncat {tmp_path}/output\n")
    (tmp_path / "python").chmod(0o755)
    ranks = AllreduceProbe(probe_sources())
    start(ranks, [GroupRequest("nccl", f"{tmp_path}/python", "127.0.0.1", 0, 0, 1, 2, 180, 60)])
    (rank,) = ranks.collect_allreduce()
    assert rank.error == rank.nccl_warning == "HF_TOKEN=(hidden) ".ljust(1000, "x")


def test_perftests_latency():
    header = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]\n"
    assert perftest.parse_latency(f"{header} 8       100     1.71     9.20   1.80  \t 1.92 \n---\n") == 1.71
    assert perftest.parse_latency(header) is None


def test_the_nearest_gpu_is_on_the_adapters_own_switch(tmp_path):
    far = "sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0"
    script = f"""
        mkdir -p {far} proc/driver/nvidia/gpus/0000:81:00.0 sys/class/infiniband/mlx5_0
        ln -sr {far} sys/bus/pci/devices
        ln -sr {BRIDGES}/0000:02:00.0/0000:03:00.0 sys/class/infiniband/mlx5_0/device
    """
    build(tmp_path, gpu_server() + script)
    roots = (f"{tmp_path}/sys", f"{tmp_path}/proc")
    assert gpu_memory.nearest_gpu("mlx5_0", *roots) is None
    (tmp_path / "proc/driver/nvidia/gpus/0000:04:00.0").mkdir()
    assert gpu_memory.nearest_gpu("mlx5_0", *roots) == "0000:04:00.0"

    # A container that was given only the far GPU.
    for minor, address in enumerate(("0000:04:00.0", "0000:81:00.0")):
        (tmp_path / f"proc/driver/nvidia/gpus/{address}/information").write_text(f"Device Minor: \t {minor}\n")
    (tmp_path / "dev").mkdir(exist_ok=True)
    (tmp_path / "dev/nvidia1").touch()
    assert gpu_memory.nearest_gpu("mlx5_0", *roots) is None


@pytest.mark.parametrize(
    ("gpu", "methods", "usage", "options", "why"),
    [
        (
            "g",
            "dma-buf peermem",
            "--use_cuda_bus_id=<id> --use_cuda_dmabuf",
            "--use_cuda_bus_id=g --use_cuda_dmabuf",
            "",
        ),
        ("g", "dma-buf peermem", "--use_cuda_bus_id=<id>", "--use_cuda_bus_id=g", ""),
        ("g", "dma-buf", "--use_cuda_bus_id=<id>", "", "without DMA-BUF"),
        ("g", "peermem", "--use_hugepages", "", "without CUDA"),
        (None, "peermem", "--use_cuda_bus_id=<id>", "", "no GPU shares"),
    ],
)
def test_the_memory_that_perftest_sends_from(gpu, methods, usage, options, why):
    memory = gpu_memory.choose_memory(gpu, methods.split(), usage)
    assert " ".join(memory.options) == options
    assert why in memory.why_host if why else memory.why_host is None


@pytest.mark.parametrize(
    ("messages", "duration_s", "gbps"), [(825, 2, 0.21627), (825, 10, 0.07209), (825, 3, 0.14418), (0, 2, 0)]
)
def test_perftest_without_a_clock_has_not_stalled(messages, duration_s, gbps):
    """The row with 825 messages in 2 s is perftest 6.24's own, on a starved guest."""
    output = f"BW average[Gb/sec]\n 65536      {messages}           0.000000            0.000000            0.000000\n"
    assert perftest.parse_bandwidth(output, duration_s) == pytest.approx(gbps, rel=1e-4)


@pytest.mark.parametrize("set_back_s", [0, 3600])
def test_perftest_that_hangs_gets_a_second_try_only_if_the_clock_was_set_back(monkeypatch, set_back_s):
    """The clock and perftest are synthetic."""
    clock = SimpleNamespace(time=lambda: 5000, monotonic=lambda: 0)
    outputs = iter([commands.Output(False, "", timed_out=True), *[commands.Output(True, "")] * len(perftest.SIZES)])

    def client(*_arguments):
        clock.time = lambda: 5000 - set_back_s
        return next(outputs)

    monkeypatch.setattr(perftest, "time", clock)
    monkeypatch.setattr(perftest, "_client", client)
    end, wire = VerbsEndpoint("rxe0", 1, 1, 0, 0, 0), SimpleNamespace(send=dict)
    with contextlib.nullcontext() if set_back_s else pytest.raises(ProbeError, match="no completion"):
        perftest.check(wire, end, end, 5)
    assert len(list(outputs)) == (0 if set_back_s else len(perftest.SIZES))


def test_perftests_help_is_read_beside_warnings(tmp_path, monkeypatch):
    tool = tmp_path / "ib_write_bw"
    tool.write_text("#!/bin/sh\necho 'libibverbs: Warning: no driver' >&2; echo --bind_source_ip; exit 1\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/bin")
    assert "--bind_source_ip" in perftest.usage.__wrapped__()
