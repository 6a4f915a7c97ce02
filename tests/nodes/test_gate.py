"""The command as an ordinary user's gate before a job, in a real Slurm whose nodes run no sshd."""

import contextlib
import json
import re
import shlex
import subprocess
import time

import jsonschema
import pytest

from lab import gpus
from lab.batch_site import BatchSite
from lab.host import wait_until
from lab.software import JOB_PYTHON
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import SCHEMA, blamed, statuses

QUICK = "railyard validate --load none"
WITH_TORCH = f"-e fabric_job_python={JOB_PYTHON}"
PROBES = "pgrep --full 'railyard[:]'"
SUPERVISOR = "pgrep --oldest --full '^/usr/bin/python3 .*railyard[:]'"


class Site(BatchSite):
    def root(self, node, script):
        return self.sh(script, node, "root")

    def submit(self, options, script):
        """Submit a batch script, and return the job's number."""
        text = shlex.quote(f"#!/bin/bash\n{script}")
        return self.sh(f"echo {text} | sbatch --parsable --output 'job-%j.out' {options}").strip()

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.sh(f"scontrol show job {job}"))[1]

    def finish(self, job):
        """Wait for a job, and return its exit status and its output."""
        wait_until(lambda: not self.sh(f"squeue --noheader --jobs {job}"), 500, lambda: self.sh("squeue"))
        output = self.sh(f"cat job-{job}.out", self.first_node(job))
        print(output)
        return int(self.field(job, "ExitCode").split(":")[0]), output

    def first_node(self, job):
        return self.field(job, "BatchHost").replace("gpu", "node")

    def report(self, job=None):
        """Return a batch job's report, or else the login node's."""
        place = (f"cat reports/slurm-{job}/report.json", self.first_node(job)) if job else ("cat reports/report.json",)
        jsonschema.validate(report := json.loads(self.sh(*place)), SCHEMA)
        return report

    def allocate(self, options):
        return re.search(r"Granted job allocation (\d+)", self.sh(f"salloc --no-shell {options}"))[1]

    def background(self, script):
        argv = self.argv("node1", f"exec 2>&1; {script}")
        return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)

    def wait_for_ranks(self, node):
        """Wait until the all-reduce has begun on the node."""
        wait_until(lambda: self.run(f"pgrep --full '^{JOB_PYTHON} -B -u'", node).stdout, 200, lambda: "No rank began.")

    def leftovers(self):
        steps = self.run("squeue --noheader --steps --format='%j %i' | grep railyard; pgrep --list-full srun").stdout
        return steps + "".join(self.run(PROBES, node).stdout for node in self.cluster.nodes)

    @contextlib.contextmanager
    def fault(self, node, script, repair):
        self.root(node, script)
        try:
            yield
        finally:
            self.root(node, repair)


@pytest.fixture(scope="module")
def started():
    with provisioned_namespaces(4) as cluster:
        gpus.install(cluster, 4)
        (site := Site(cluster)).start(gpus=4)
        assert cluster.ssh("node2", "true").returncode
        yield site


@pytest.fixture
def site(started):
    yield started
    started.root("node1", "scancel --partition lab")
    wait_until(lambda: not started.sh("squeue --noheader") + started.leftovers(), 120, started.leftovers)


def exclusion(output):
    """Return the printed option, or None."""
    return found[1] if (found := re.search(r"^ +(--exclude=\S+)$", output, re.MULTILINE)) else None


def gpus_seen(report):
    return [node["gpus"] for node in report["nodes"]]


def test_a_job_with_a_bad_node_stops_and_passes_when_submitted_as_printed(site):
    script = "#SBATCH --exclude=gpu4\nrailyard validate || exit\nsrun echo training"
    with site.fault("node2", "mount -o remount,size=1M /dev/shm", "mount -o remount,size=50% /dev/shm"):
        status, output = site.finish(job := site.submit("--nodes 2 --gpus-per-node 1", script))
        assert (status, blamed(site.report(job)), "training" in output) == (1, {"shm-small": "gpu2"}, False)
        assert exclusion(output) == "--exclude='gpu[2,4]'"
        assert site.sh(f"cat reports/slurm-{job}/job-exclude.txt") == "gpu[2,4]\n"

        status, output = site.finish(job := site.submit(f"--nodes 2 --gpus-per-node 1 {exclusion(output)}", script))
    report = site.report(job)
    assert (status, output.count("training"), report["findings"], report["slurm_job"]) == (0, 2, [], job)
    assert statuses(report).items() >= {"tcp": "passed", "bandwidth": "passed", "allreduce": "passed"}.items()
    assert "nccl: correct values on 2 ranks" in output
    assert '["192.0.2.0/24", "203.0.113.0/24"]' in output
    files = site.sh(f"ls reports/slurm-{job}").split()
    assert files == ["job-exclude.txt", "junit.xml", "observations.json", "report.html", "report.json"]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("--ntasks-per-node 4 --gpus-per-task 1 --cpus-per-task 2 --mem-per-cpu 200 --export NONE", [4, 4]),
        ("--gpus 5 --cpus-per-gpu 2 --mem-per-gpu 200", [4, 1]),
        *(
            pytest.param(*row, marks=pytest.mark.long)
            for row in [
                ("--gres gpu:2 --mem 1000 --cpus-per-task 3 --distribution cyclic", [2, 2]),
                ("--ntasks-per-node 8 --gpus-per-node 3 --gpu-bind single:1", [3, 3]),
                ("--ntasks 3 --gpus-per-task 2", [4, 2]),
                ("--ntasks-per-gpu 2 --gpus 8 --hint nomultithread", [4, 4]),
                ("--exclusive", [4, 4]),
                ("--exclusive --gres gpu:1", [4, 4]),
            ]
        ),
    ],
)
def test_the_step_has_all_that_the_job_has(site, options, counts):
    check = json.dumps({"fabric_site_checks": [{"name": "cpus", "command": "echo $SLURM_CPUS_ON_NODE > ~/cpus"}]})
    script = f"echo cpus $SLURM_CPUS_ON_NODE; {QUICK} -e {shlex.quote(check)}"
    status, output = site.finish(job := site.submit(f"--nodes 2 {options}", script))
    assert (status, gpus_seen(site.report(job))) == (0, counts)
    assert f"cpus {site.sh('cat cpus; rm cpus')}" in output
    assert ("srun --export=ALL" in output) == ("NONE" in options)


@pytest.mark.long
def test_the_submitters_variable_excludes_no_node(site):
    # Only one node lacks the interface, so it alone has the finding.
    add = "ip link add extra type veth peer name extra2; ip address add 10.9.9.9/24 dev extra; ip link set extra up"
    with site.fault("node1", f"{add}; ip link set extra2 up", "ip link del extra"):
        status, output = site.finish(job := site.submit("--nodes 2", f"GLOO_SOCKET_IFNAME=extra {QUICK} {WITH_TORCH}"))
    assert (status, blamed(site.report(job))["ifname-invalid"], exclusion(output)) == (1, "gpu2", None)
    assert "does not cure ifname-invalid. It comes from the job's own limits or variables." in output


@pytest.mark.long
def test_the_management_network_is_no_rail_although_srun_reaches_the_node_over_one(site):
    # Without NodeAddr, Slurm uses the host name, which provisioning has put on the first rail.
    own = "sed 's/ NodeAddr=[^ ]*//' /etc/slurm/slurm.conf > own.conf; export SLURM_CONF=$PWD/own.conf"
    output = site.sh(f"{own}; salloc --nodelist gpu1 {QUICK}")
    assert 'fabric_networks: ["192.0.2.0/24", "203.0.113.0/24"]' in output


@pytest.mark.long
def test_gates_of_an_array_share_nodes_and_a_directory_that_they_cannot_write(site):
    job = site.submit("--array 1-2 --nodelist gpu1 --gpus 1", "cd /usr; sleep 1; railyard validate || exit; echo ran")
    wait_until(lambda: not site.sh("squeue --noheader"), 200, lambda: site.sh("squeue"))
    for number in (int(job), int(job) + 1):
        print(output := site.sh(f"cat job-{number}.out"))
        assert "Verdict: PASS" in output
        assert f"Warning: Cannot write reports/slurm-{number}/report.json" in output
        assert output.endswith("ran\n")


def test_a_node_that_cannot_launch_and_one_without_python_are_named(site):
    job = site.allocate("--nodes 4 --gpus-per-node 1")
    with (
        site.fault("node2", "kill -9 $(cat /run/slurmd.pid)", "slurmd"),
        site.fault("node3", "mv /usr/bin/python3.11 /root", "mv /root/python3.11 /usr/bin"),
    ):
        print((done := site.run(f"{QUICK} --job {job}")).stdout)
    assert (done.returncode, blamed(report := site.report())) == (1, {"node-unreachable": "gpu2 gpu3"})
    assert [node["status"] for node in report["nodes"]] == ["fit", "unfit", "unfit", "fit"]
    assert "Slurm cannot start a task on gpu2" in done.stdout
    assert "gpu3 has no working Python 3.8 or later" in done.stdout
    assert exclusion(done.stdout) == "--exclude='gpu[2-3]'"


def test_what_cannot_work_in_a_step_is_refused(site):
    job = site.allocate("--nodes 2")
    for script, says in {
        f"srun --jobid {job} railyard validate": "in each of 2 tasks",
        f"{QUICK} --job {job} -e fabric_job_user=admin": "runs as the job's owner, trainer",
        f"{QUICK} --job {job} -e fabric_job_context=login": "remove fabric_job_context",
        f"""{QUICK} --job {job} -e '{{"fabric_nccl_tests": {{"launcher": "srun"}}}}'""": "starts its own ranks",
        f"{QUICK} --job {job} -e fabric_job_srun_options=--gres=gpu:9": "Slurm did not start a step",
        f"{QUICK} --job 99999": "Invalid job id",
    }.items():
        done = site.run(script)
        assert (done.returncode, says in done.stdout) == (2, True), done.stdout
    assert "belongs to trainer" in site.run(f"{QUICK} --job {job}", user="admin").stdout


@pytest.mark.parametrize("signal", ["KILL", *(pytest.param(name, marks=pytest.mark.long) for name in ("INT", "TERM"))])
def test_the_probes_and_the_step_end_with_the_command(site, signal):
    job = site.allocate("--nodes 2 --gpus-per-node 1")
    process = site.background(f"echo $$ > pid; exec railyard validate --job {job} {WITH_TORCH}")
    site.wait_for_ranks("node2")
    site.sh(f"kill -{signal} $(cat pid)")
    wait_until(lambda: not site.leftovers(), 10, site.leftovers)
    assert "Traceback" not in process.communicate()[0]


@pytest.mark.long
def test_the_step_ends_with_the_command_although_a_node_is_frozen(site):
    job = site.allocate("--nodes 2 --gpus-per-node 1")
    process = site.background(f"echo $$ > pid; exec railyard validate --job {job} {WITH_TORCH}")
    site.wait_for_ranks("node2")
    site.sh(f"kill -STOP $({PROBES})", "node2")
    site.sh("kill -KILL $(cat pid)")
    wait_until(lambda: not site.leftovers(), 15, site.leftovers)
    process.communicate()


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "says"),
    [
        (f"kill -KILL $({SUPERVISOR})", "The probe on gpu2 was killed"),
        (f"kill -STOP $({PROBES})", "gpu2 stopped answering"),
        (f"kill -STOP $({PROBES}; pgrep slurm)", "gpu2 stopped answering"),
        (f"kill -KILL $(pgrep slurmstepd; {PROBES})", "gpu2 stopped answering"),
    ],
    ids=["killed", "probe-frozen", "node-frozen", "crashed"],
)
def test_a_node_that_is_lost_in_the_all_reduce_is_blamed_alone(site, script, says):
    job = site.allocate("--nodes 3 --gpus-per-node 1")
    process = site.background(f"railyard validate --job {job} {WITH_TORCH}")
    site.wait_for_ranks("node2")
    with site.fault("node2", script, "kill -CONT -1"):
        lost_at = time.monotonic()
        print(output := process.communicate()[0], took_s := time.monotonic() - lost_at)
    assert took_s < 90
    assert (process.returncode, blamed(site.report())) == (1, {"node-unreachable": "gpu2"})
    assert (says in output, exclusion(output)) == (True, "--exclude=gpu2")


@pytest.mark.long
@pytest.mark.parametrize(
    "script", ["scancel {job}", "scancel --signal TERM {job}", "scontrol update JobId={job} EndTime=now+1"]
)
def test_a_job_that_ends_blames_nobody(site, script):
    job = site.allocate("--nodes 2 --gpus-per-node 1")
    process = site.background(f"railyard validate --job {job} -e validate_bandwidth_duration=60")
    wait_until(lambda: site.run(PROBES, "node2").stdout.count("\n") > 2, 60, lambda: "No probe began.")
    site.root("node1", script.format(job=job))
    print(output := process.communicate()[0])
    assert (process.returncode, site.report()["findings"], exclusion(output)) == (3, [], None)
    assert "No node was found at fault, but the run was cut short" in output


@pytest.mark.long
def test_it_works_from_an_interactive_shell_and_from_a_script_that_a_step_submitted(site):
    options = "--nodes 2 --ntasks-per-node 2 --gpus-per-task 1"
    shell = f"srun {options} --pty bash -c '[ $SLURM_PROCID != 0 ] || {QUICK}'"
    for script in (f"salloc {options} {QUICK}", f"script --quiet --return --command {shlex.quote(shell)} /dev/null"):
        site.sh(f"rm -rf reports; {script}")
        assert gpus_seen(site.report()) == [2, 2]
    submit = f"[ $SLURM_PROCID != 0 ] || sbatch --parsable --nodes 2 --output job-%j.out --wrap '{QUICK}'"
    assert site.finish(site.sh(f"srun --quiet --nodes 2 sh -c {shlex.quote(submit)}").strip())[0] == 0


@pytest.mark.long
def test_it_runs_beside_the_jobs_own_step_and_spares_another_job(site):
    job = site.submit("--nodes 3 --gpus-per-node 1", "srun sleep 600")
    other = site.submit("--nodelist gpu3", "sleep 600")
    wait_until(lambda: f"{job}.0" in (steps := site.sh("squeue --steps")) and f"{other}." in steps, 30, lambda: "")
    print(site.sh(f"railyard validate --job {job}"))
    assert [node.get("deferred") for node in site.report()["nodes"]] == [None, None, f"busy with Slurm job {other}"]
    assert site.field(job, "JobState") == "RUNNING"


@pytest.mark.long
def test_preflight_and_inspect_reach_a_job_from_the_login_node(site):
    train = "import time, torch.distributed as d; d.init_process_group('gloo'); time.sleep(600)"
    torchrun = f"{JOB_PYTHON} -m torch.distributed.run --nproc-per-node 1 --master-addr node1 --node-rank $SLURM_NODEID"
    launch = f"srun bash -c {shlex.quote(f'{torchrun} --nnodes 3 --no-python {JOB_PYTHON} -c {shlex.quote(train)}')}"
    job = site.submit("--nodes 2 --gpus-per-node 1", launch)
    for node in ("node1", "node2"):
        wait_until(lambda node=node: site.run("pgrep --full 'distributed[.]run'", node).stdout, 60, lambda: "")
    site.sh(f"echo {shlex.quote(launch)} > train.sh")
    for command in ("inspect", "preflight train.sh"):
        print((done := site.run(f"railyard {command} --job {job}")).stdout)
        assert (done.returncode, "rank-layout" in blamed(site.report())) == (1, True)


@pytest.mark.long
def test_a_low_limit_of_the_submitter_has_a_fix_that_works_in_the_script(site):
    site.sh(f"echo {shlex.quote(f'#!/bin/bash{chr(10)}{QUICK} -e fabric_strict=true')} > low.sh")
    submit = "ulimit -n 300; sbatch --parsable --nodes 2 --output job-%j.out low.sh"
    status, output = site.finish(job := site.sh(submit).strip())
    assert (status, blamed(site.report(job)), exclusion(output)) == (1, {"nofile-low?": "gpu1 gpu2"}, None)
    assert "It comes from the job's own limits or variables." in output
    fix = re.search(r"put `(.*?)` in the job's script", output)[1]
    assert site.finish(site.sh(f"sed -i '1a {fix}' low.sh; {submit}").strip())[0] == 0


@pytest.mark.long
def test_load_is_deferred_where_the_jobs_own_process_has_a_gpu(site):
    holds = (
        "import ctypes, time; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); "
        "cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0); time.sleep(600)"
    )
    job = site.submit("--nodes 3 --gpus-per-node 1", f'srun --nodes 1 --ntasks 1 --nodelist gpu2 python3 -c "{holds}"')
    users = "nvidia-smi --query-compute-apps=pid --format=csv,noheader"
    wait_until(lambda: site.run(users, "node2").stdout, 30, lambda: "The step did not take its GPU.")
    print(site.sh(f"railyard validate --job {job}"))
    busy = f"busy with GPU process {site.sh(users, 'node2').strip()}"
    assert [node.get("deferred") for node in site.report()["nodes"]] == [None, busy, None]


@pytest.mark.long
def test_a_node_that_is_frozen_at_launch_is_named(site):
    job = site.allocate("--nodes 3 --gpus-per-node 1")
    with site.fault("node2", "kill -STOP $(cat /run/slurmd.pid)", "kill -CONT $(cat /run/slurmd.pid)"):
        print(output := site.run(f"{QUICK} --job {job}").stdout)
    assert (blamed(site.report()), exclusion(output)) == ({"node-unreachable": "gpu2"}, "--exclude=gpu2")


@pytest.mark.long
def test_a_container_that_starts_nowhere_excludes_no_node(site):
    variables = json.dumps({"fabric_job_context": "container", "fabric_job_container": {"image": "absent"}})
    status, output = site.finish(job := site.submit("--nodes 2", f"{QUICK} -e {shlex.quote(variables)}"))
    assert (status, blamed(site.report(job)), exclusion(output)) == (1, {"job-container-failed": "gpu1 gpu2"}, None)


@pytest.mark.long
def test_a_job_without_gpus_or_torch_is_told_how_to_pass(site):
    # Slurm's cgroups would hide the GPUs from this job.
    with site.fault("node1", f"echo 0 > {gpus.SETTINGS}/count", f"echo 4 > {gpus.SETTINGS}/count"):
        status, output = site.finish(site.submit("--nodelist gpu1", "railyard validate"))
        assert (status, exclusion(output)) == (3, None)
        option = re.search(r"add: (.*)", output)[1]
        assert site.finish(site.submit("--nodelist gpu1", f"railyard validate {option}"))[0] == 0
        assert site.finish(site.submit("--nodelist gpu1", f"railyard validate {WITH_TORCH}"))[0] == 0
