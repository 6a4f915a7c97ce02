"""How each runtime starts the probe, and how it words a fix. The nodes are synthetic."""

import json
import os
import subprocess

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import DeviceNode, Limit, Line, Slurm
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.container import ContainerConfig
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.job_context import job_context

from tests.support.runs import blamed
from tests.support.synthetic import change, cluster, in_container, probed, report_of

PROFILE = (Line("/etc/nccl.conf", 2, "NCCL_IB_TC=106"), Line("/etc/nccl.conf", 3, "NCCL_IB_SL=0"))


def container(runtime, image="/images/trainer", **given):
    return {"fabric_job_context": "container", "fabric_job_container": {"runtime": runtime, "image": image, **given}}


def pyxis(options):
    return {"fabric_job_context": "srun", "fabric_job_srun_options": options}


def started(variables):
    return json.loads(json.dumps(job_context("gpu1", parse_settings(variables), variables, login=True)))


def nodes(runtime, changes):
    records = change(cluster(2, fabric_load="none"), "*", lambda record: in_container(record, runtime))
    for path, value in changes.items():
        records = change(records, f"gpu2.{path}", value)
    return report_of(probed(records))


def fix_of(report):
    (finding,) = report["findings"]
    return [step.get("option") or step.get("command") or step["text"] for step in finding["fix"]]


@pytest.mark.parametrize(
    "options",
    [
        "-dit --rm --name job --network host \\\r\n  -e 'A=b c' --entrypoint=train --restart always",
        ["-it", "--name=job", "--network host", "-e", "A=b c", "--pull", "always"],
    ],
)
def test_only_dockers_options_that_detach_or_start_the_job_are_dropped(options):
    variables = container("docker", options=options)
    command = started(variables)["container"]["commands"]["python3"]
    assert command[6:] == ["--entrypoint=python3", "--network", "host", "-e", "A=b c", "/images/trainer"]
    assert "A=b" not in repr(parse_settings(variables))


def test_enroot_gets_a_script_that_runs_the_probe_in_place_of_the_entry_point(tmp_path):
    mock = tmp_path / "enroot"
    mock.write_text('#!/bin/sh\n[ "$1 $2" = "start --rc" ] && rc=$3 && shift 6 && exec sh "$rc" "$@"')
    mock.chmod(0o755)
    variables = container("enroot", "my image", options=["--rc", "train.sh", "--env", "A=$(b) c"])
    command = started({**variables, "fabric_job_python": "echo"})["container"]["commands"]["echo"]
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "TMPDIR": str(tmp_path)}
    assert subprocess.check_output([*command, "it's  $here"], env=environment, text=True) == "it's  $here\n"
    assert list(tmp_path.iterdir()) == [mock]


def test_pyxis_starts_only_the_second_step_and_leaves_no_container():
    options = "-p gpu --exclusive --container-image nvcr.io#a/b:1 --container-name=job --container-save /x.sqsh "
    variables = pyxis(f"{options} --container-mounts=/data:/data --no-container-mount-home")
    context = started(variables)
    assert parse_settings(variables).container == ContainerConfig("pyxis", "nvcr.io#a/b:1")
    assert context["container"]["srun_options"] == [
        "--container-image=nvcr.io#a/b:1",
        "--container-mounts=/data:/data",
        "--no-container-mount-home",
    ]
    assert "container" not in json.dumps([context["srun"]["options"], context["srun"]["second_step"]])
    assert {"--overlap", "gpu"} <= set(context["srun"]["second_step"])
    assert "--exclusive" not in context["srun"]["second_step"]


def test_pyxis_keeps_a_name_that_stands_for_an_existing_container():
    assert started(pyxis("--container-name job"))["container"]["srun_options"] == ["--container-name=job"]


def test_slurms_own_oci_containers_are_not_taken_for_pyxis():
    context = started(pyxis("--container=/bundle --container-id=a"))
    assert not context["container"]
    assert {"--container=/bundle", "--container-id=a"} <= set(context["srun"]["options"])


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        (container("apptainer", "docker://user:hunter2@example.org/a"), "Run `apptainer pull` once"),
        (container("enroot", "docker://a"), "Run `enroot import` once"),
        (container("apptainer", "--help"), "an absolute path or a name"),
        (container("apptainer", options="exec --nv"), "must contain only options"),
        (container("Pyxis"), "give --container-image in fabric_job_srun_options"),
        (container("docker", srun=True), "is for apptainer and enroot"),
        (container("enroot", srun="perhaps"), "fabric_job_container.srun"),
        (pyxis("--container-mounts /a:/a"), "has --container-mounts, but no --container-image"),
    ],
)
def test_settings_that_cannot_work_are_refused(variables, says):
    with pytest.raises(SettingsError, match=says) as error:
        parse_settings(variables)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("runtime", "profile", "devices"),
    [
        ("docker", "--volume /etc/nccl.conf:/etc/nccl.conf:ro", "--device /dev/infiniband"),
        ("apptainer", "--bind /etc/nccl.conf:/etc/nccl.conf:ro", "--bind /dev/infiniband"),
        (
            "enroot",
            "--mount /etc/nccl.conf:/etc/nccl.conf:none:x-create=auto,rbind,ro",
            "--mount /dev/infiniband:/dev/infiniband",
        ),
        (
            "pyxis",
            "--container-mounts=/etc/nccl.conf:/etc/nccl.conf:ro",
            "--container-mounts=/dev/infiniband:/dev/infiniband",
        ),
    ],
)
def test_fixes_are_in_the_runtimes_own_options(runtime, profile, devices):
    report = nodes(runtime, {"snapshot.host_login.nccl_conf": PROFILE})
    assert (blamed(report), fix_of(report)) == ({"container-profile-missing?": "gpu2"}, [profile])
    assert "NCCL_IB_TC and NCCL_IB_SL" in report["findings"][0]["summary"]
    absent = DeviceNode("/dev/infiniband/uverbs1", None, "No such file or directory")
    report = nodes(runtime, {"snapshot.job.rdma.device_nodes.uverbs1": absent})
    assert (blamed(report), fix_of(report)) == ({"rdma-device-access": "gpu2"}, [devices])


def test_a_job_that_sets_the_profiles_variables_itself_lacks_nothing():
    own = {"NCCL_IB_TC": "0", "NCCL_IB_SL": "0"}
    assert not blamed(nodes("apptainer", {"snapshot.host_login.nccl_conf": PROFILE, "snapshot.job.environment": own}))


def test_a_variable_that_the_step_has_already_is_passed_on_to_the_container():
    changes = {
        "snapshot.slurm": Slurm("gpu2", "", None, None, {}),
        "snapshot.host_login.environment": {"GLOO_SOCKET_IFNAME": "ens0"},
        "snapshot.job.environment": {"GLOO_SOCKET_IFNAME": "eth9"},
    }
    assert fix_of(nodes("enroot", changes))[1:] == ["--env GLOO_SOCKET_IFNAME"]


def test_a_device_that_the_step_cannot_open_either_is_not_the_containers_fault():
    denied = DeviceNode("/dev/infiniband/uverbs1", 0o666, "Operation not permitted")
    report = nodes("pyxis", {f"snapshot.{view}.rdma.device_nodes.uverbs1": denied for view in ("job", "host_login")})
    assert "the job's cgroup" in fix_of(report)[0]


def test_ports_that_enroots_hook_hides_are_not_taken_for_a_missing_driver():
    report = nodes("enroot", {"snapshot.job.rdma.ports": lambda ports: ports[:1]})
    assert (blamed(report), fix_of(report)) == ({"rdma-device-access": "gpu2"}, ["--env MELLANOX_VISIBLE_DEVICES=all"])


@pytest.mark.parametrize(("runtime", "found"), [("apptainer", {"memlock-low": "gpu2"}), ("docker", {})])
def test_roots_right_to_lock_memory_counts_only_where_the_container_chooses_its_user(runtime, found):
    root = {"uid": 0, "may_lock": True, "memlock_bytes": Limit(8 << 20, 8 << 20)}
    changes = {f"snapshot.{view}.{name}": value for view in ("job", "host_login") for name, value in root.items()}
    assert blamed(report := nodes(runtime, changes)) == found
    assert "--ulimit" not in json.dumps(report["findings"])


def test_a_user_without_a_name_is_called_by_its_uid():
    job = {"user": "1000", "uid": 1000, "memlock_bytes": Limit(8 << 20, 8 << 20)}
    (finding,) = nodes("docker", {f"snapshot.job.{name}": value for name, value in job.items()})["findings"]
    assert finding["summary"].startswith("On gpu2, uid 1000 may lock only 8 MiB")
