"""The commands that either front end prints, run as printed."""

import json
import re
import shlex
import shutil

import pytest

from lab import host, slurm
from lab.cluster import ADMIN_USER, JOB_USER
from lab.host import PROJECT
from lab.namespaces import LightCluster, NamespaceCluster
from tests.faults.case import drop
from tests.support import jobs, login_node
from tests.support.command import like_the_inventory, railyard
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import Run, apply_fixes, blamed, play, provision

SECRET = "s3cr3t"
LOOPBACK_NAME = "sed -i '/ node2 #/d' /etc/hosts; echo 127.0.1.1 node2 >> /etc/hosts"


def typed(cluster, line, prefix=(), **environment):
    """Type a command line on the controller."""
    (path := cluster.reports / "report.json").unlink(missing_ok=True)
    process = cluster.run_ansible([*prefix, "sh", "-c", line], environment=environment)
    print(line, process.stdout, sep="\n")
    return Run(process, json.loads(path.read_text()) if path.exists() else None)


def then(run):
    return re.search(r"^  Then: +(.*)", run.output, re.MULTILINE)[1]


def nodes(run):
    return [node["name"] for node in run.report["nodes"]]


@pytest.mark.long
def test_a_fix_for_two_nodes_of_a_cluster_keeps_what_its_inventory_gave_them(tmp_path):
    with LightCluster(3) as cluster:
        provision(cluster, "--tags", "hosts,env,memlock", job_env_overrides={"NCCL_IB_TIMEOUT": 22, "SITE": "a b"})
        files = "cat /etc/nccl.conf /etc/environment; grep node3 /etc/hosts"
        before = cluster.sh("node2", files)
        cluster.sh("node2", f"{LOOPBACK_NAME}; sed -i /GLOO/s/eth1/eth9/ /etc/environment /etc/profile.d/railyard.sh")
        options = ("--nodes", "node[1-2]", "--load", "none", "-e", f"ansible_user={ADMIN_USER} vault_word={SECRET}")
        run = railyard(cluster, "validate", *options)
        assert then(run).startswith(f"railyard validate --nodes 'node[1-2]' --ssh-config {cluster.ssh_config} --load")
        assert SECRET not in run.output + (cluster.reports / "observations.json").read_text()

        # Another directory has neither the clone's site.yml nor its ansible.cfg.
        replay = f"cd {tmp_path} && railyard replay {cluster.reports} --json 2> /dev/null"
        for step in (step for item in json.loads(typed(cluster, replay).output)["findings"] for step in item["fix"]):
            if step.get("run_on") == "controller":
                assert typed(cluster, f"cd {tmp_path} && {step['command']}").ok
        cured = typed(cluster, then(run))
        assert (cured.ok, blamed(cured.report), nodes(cured)) == (True, {}, ["node1", "node2"])
        assert cluster.sh("node2", files) == before


@pytest.mark.long
def test_a_fix_for_many_nodes_with_two_users_is_short(tmp_path):
    with LightCluster(10) as cluster:
        users = (f"{ADMIN_USER if node == 'node1' else 'root'}@{node}\n" for node in cluster.nodes)
        (hostfile := tmp_path / "machines").write_text("".join(users))
        options = shlex.join(like_the_inventory(cluster, ansible_user=None)[2:])
        variables = json.loads((path := cluster.directory / "variables.json").read_text())
        path.write_text(json.dumps({name: value for name, value in variables.items() if value}))
        run = typed(cluster, f"railyard validate --hostfile {hostfile} --load none {options}")
        assert "-i nodes:admin@node1, -i 'nodes:root@node[2-9],node10,'" in run.output
        assert apply_fixes(cluster, run.report)
        assert blamed(typed(cluster, then(run)).report) == {}


@pytest.mark.long
def test_a_fix_from_inside_a_job_reaches_the_nodes_by_slurms_addresses():
    with NamespaceCluster(2) as cluster:
        slurm.start(cluster)
        login_node.set_up(cluster, "node1")
        cluster.each(lambda node: cluster.sh(node, f"echo '{JOB_USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/job"))
        path = "export PYTHONPATH=$PYTHONPATH:$PWD/collections"
        module = "ansible_collections.railyard.fabric.plugins.plugin_utils._cli"
        run = login_node.run(cluster, "node1", f"{path}; salloc -N2 python3 -m {module} validate --load none")
        steps = (step for item in run.report["findings"] for step in item["fix"])
        fixes = [step["command"] for step in steps if "site.yml" in step.get("command", "")]
        assert "-i 'slurm:gpu[1-2],'" in fixes[0]
        assert "to the next command: -e fabric_networks=CIDR,CIDR" in run.output
        fix = f"{fixes[0]} -e fabric_networks=192.0.2.0/24,203.0.113.0/24"
        cured = login_node.run(cluster, "node1", f"{path}; {fix} && salloc -N2 {then(run)}")
        assert blamed(run.report, "error") != blamed(cured.report, "error") == {}


@pytest.mark.parametrize("pattern", ["gpu:!node3", pytest.param("pair", marks=pytest.mark.long)])
def test_the_role_in_a_play_with_hosts_and_variables_of_its_own(pattern):
    with LightCluster(3) as cluster:
        fabric = json.loads(cluster.inventory.read_text())["fabric"]
        own = {"fabric_networks": fabric["vars"].pop("fabric_networks")[1:], "fabric_load": "none"}
        groups = {"gpu": fabric, "pair": {"hosts": dict.fromkeys(["node1", "node2"])}}
        cluster.inventory.write_text(json.dumps(groups))
        theirs = {"hosts": pattern, "gather_facts": False, "vars": own, "roles": ["railyard.fabric.validate"]}
        (path := cluster.directory / "theirs.yml").write_text(json.dumps([theirs]))
        run = play(cluster, path)
        assert blamed(run.report, "error")
        assert apply_fixes(cluster, run.report)
        cured = typed(cluster, then(run))
        assert (cured.ok, nodes(cured), cured.report["left_out"]) == (True, ["node1", "node2"], [])
        assert "203.0.113.2 node2" in cluster.sh("node1", "cat /etc/hosts")
        assert "railyard" not in cluster.sh("node3", "cat /etc/hosts")


@pytest.mark.long
def test_a_preflight_and_an_inspection_are_repeated_without_the_launchs_secrets():
    torchrun = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint 192.0.2.1:29400"
    launch = f"HF_TOKEN={SECRET} {torchrun} /home/{JOB_USER}/train.py --api-key {SECRET}"
    with provisioned_namespaces(3) as cluster:
        jobs.prepare(cluster)
        cluster.sh("node2", "ip link set eth1 down")
        two = ("--nodes", "node[1-2]")
        runs = [
            railyard(cluster, "preflight", *two, "--then-run", "--", "env", *launch.split()),
            railyard(cluster, "preflight", *two, "-e", f'fabric_launch="{launch}"'),
            play(cluster, "playbooks/preflight.yml", "--limit", "node1,node2", "-e", f'fabric_launch="{launch}"'),
            play(cluster, "playbooks/preflight.yml", "--limit", "node1,node2", fabric_launch=[launch]),
            railyard(cluster, "inspect", *two),
            play(cluster, "playbooks/inspect.yml", "--limit", "node1,node2"),
        ]
        for run in runs:
            assert SECRET not in run.output + json.dumps(run.report)
            again = typed(cluster, then(run))
            assert (blamed(again.report), again.report["checks"]) == ({"port-down": "node2"}, run.report["checks"])
            assert then(again) == then(run)
        cluster.sh("node2", "ip link set eth1 up")
        assert all(typed(cluster, then(run)).ok for run in runs[:4])


@pytest.mark.long
def test_the_steps_after_explain_and_after_a_replay_by_the_other_front_end(tmp_path):
    with provisioned_namespaces(3) as cluster:
        cluster.sh("node2", "ip link set eth2 mtu 1500")
        play(cluster, "playbooks/validate.yml", fabric_load="none")
        by_command = typed(cluster, f"cd {tmp_path} && railyard replay {cluster.reports}")
        assert then(by_command).startswith(f"cd {PROJECT} && ansible-playbook -i ")
        railyard(cluster, "validate", "--load", "none")
        saved = shutil.copy(cluster.reports / "observations.json", tmp_path)
        by_playbook = play(cluster, "playbooks/replay.yml", fabric_observations=saved, fabric_report_dir=str(tmp_path))
        assert then(by_playbook).startswith("railyard validate --nodes 'node[1-3]' ")
        for line in (f"cd {tmp_path} && {then(by_command)}", then(by_playbook)):
            assert blamed(typed(cluster, line).report) == {"mtu-mismatch": "node2"}

        # The next step has no --ssh-config, so ssh must find the lab's by itself.
        (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {cluster.ssh_config} "$@"\n')
        (tmp_path / "ssh").chmod(0o755)
        (tmp_path / "job.log").write_text("".join(f"{node}:1:1 [0] {REFUSED}\n" for node in cluster.nodes))
        variables = f"-e fabric_report_dir={cluster.reports} -e fabric_load=none"
        step = typed(cluster, f"railyard explain {tmp_path}/job.log {variables}").report["validate_command"]
        assert step.startswith("railyard validate ") and step.endswith(" --nodes 'node[1-3]'")
        assert blamed(typed(cluster, f"PATH={tmp_path}:$PATH; {step}").report) == {"mtu-mismatch": "node2"}


REFUSED = "misc/socket.cc:484 NCCL WARN socketStartConnect: Connect to 192.0.2.1<40001> failed : Connection refused"
ADOPT = "Access denied by pam_slurm_adopt: you have no active jobs on this node"
# The lab's Slurm has no cgroups, which pam_slurm_adopt needs. So PAM's own modules refuse, with its words.
LIKE_ADOPT = f"sed -i '1i account optional pam_echo.so {ADOPT}\\naccount requisite pam_deny.so' /etc/pam.d/sshd"
KEYS = "/run/sshd/lab_key.pub"
REFUSALS = {
    # The fault, words of its fix, and what that asks a person to do on the node.
    "node3": (f"mv {KEYS} /run/key", "authorized_keys", f"mv /run/key {KEYS}"),
    "node4": ("echo Back at noon > /etc/nologin", "/etc/nologin", "rm /etc/nologin"),
    "node5": (f"chage -E 1 {ADMIN_USER}", "--expiredate", f"chage --expiredate -1 {ADMIN_USER}"),
    "node6": (drop("inet", "input", "tcp dport 22 reject with tcp reset"), "Start sshd", "nft flush ruleset"),
    "node7": (drop("inet", "input", "tcp dport 22 drop"), "management link", "nft flush ruleset"),
    "node8": ("sed -i s/NOPASSWD:// /etc/sudoers.d/*", "as the job's user", "true"),
    "node9": ("mv /usr/bin/python3.11 /srv", "Install python3", "mv /srv/python3.11 /usr/bin"),
    "node10": (f"chage -d 0 {ADMIN_USER}", "new password", f"chage -d 20000 {ADMIN_USER}"),
    "node11": (LIKE_ADOPT, "inside an allocation", "sed -i 1,2d /etc/pam.d/sshd"),
    "node12": (
        f"usermod -s /usr/sbin/nologin {ADMIN_USER}",
        "usermod --shell",
        f"usermod -s /bin/bash {ADMIN_USER}",
    ),
}


def on_console(cluster, node, script):
    return host.run("nsenter", "--target", jobs._first_process(cluster, node), "--all", "sh", "-c", script)


@pytest.mark.parametrize("front_end", ["railyard", pytest.param("playbook", marks=pytest.mark.long)])
def test_each_refusal_has_its_cause_and_a_fix_that_works(front_end):
    """node1's host key is unknown, node2's has changed, and node13's name does not resolve."""
    with LightCluster(13) as cluster:
        cluster.write_inventory(ansible_user=ADMIN_USER, fabric_load="none", ansible_ssh_timeout=3)
        keys = dict(
            zip(cluster.nodes, cluster.each(lambda n: cluster.sh(n, "cat /run/sshd/host_key.pub")), strict=True)
        )
        cluster.sh("node2", "cp /run/sshd/host_key.pub /etc/ssh/ssh_host_ed25519_key.pub")
        keys["node2"] = keys.pop("node1")
        known = cluster.directory / "known_hosts"
        known.write_text("".join(f"198.51.100.{node[4:]} {key}" for node, key in keys.items()))
        for node, (fault, _says, _repair) in REFUSALS.items():
            on_console(cluster, node, fault)
        # The controller runs on the switch, so that the messages are ssh's and not those of the lab's proxy.
        config = re.sub(r"  ProxyCommand.*", "  ConnectTimeout 3", cluster.ssh_config.read_text())
        config = config.replace("  StrictHostKeyChecking no\n", "").replace("/dev/null", str(known))
        config = config.replace("LogLevel ERROR", "LogLevel INFO") if front_end == "playbook" else config
        cluster.ssh_config.write_text(config.replace("198.51.100.13", "nowhere.invalid"))

        def controller(line):
            return typed(cluster, line, cluster.switch.enter, ANSIBLE_HOST_KEY_CHECKING="true")

        playbook = f"ansible-playbook -f 13 -i {cluster.inventory} playbooks/validate.yml"
        run = controller(
            playbook if front_end == "playbook" else shlex.join(["railyard", "validate", *like_the_inventory(cluster)])
        )
        steps = [step for item in run.report["findings"] for step in item["fix"]]
        says = {node: row[1] for node, row in REFUSALS.items()} | {"node13": "Correct the name"}
        for node, words in says.items():
            assert any(words in step["text"] and re.search(rf"{node}\b", step["text"]) for step in steps), node
        assert "This machine does not know the host key of node1." in run.output
        assert blamed(run.report).keys() == {"node-unreachable", "job-login-failed"}
        assert "StrictHostKeyChecking=no" not in run.output

        for node, (_fault, _says, repair) in REFUSALS.items():
            on_console(cluster, node, repair)
        cluster.ssh_config.write_text(config)
        assert all(controller(step["command"]).ok for step in steps if "command" in step)
        assert not controller(f"ssh -F {cluster.ssh_config} node2 true").ok
        text = next(step["text"] for step in steps if "on the console of node2" in step["text"])
        show, replace_key = re.findall("`(.*?)`", text)
        assert re.search(r"SHA256:[\w+/]+", text)[0] in on_console(cluster, "node2", show)
        assert controller(replace_key).ok
        cured = controller(f"{then(run)} -e ansible_user={JOB_USER} -e fabric_skip_checks=tcp,loss")
        assert blamed(cured.report).keys().isdisjoint({"node-unreachable", "job-login-failed"})
        assert all("hostname" in node for node in cured.report["nodes"])
