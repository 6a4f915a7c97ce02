"""Playbook runs on a lab cluster, and what every one of them must satisfy."""

import json
import re
import subprocess
from dataclasses import dataclass

import jsonschema

from lab.host import PROJECT

SCHEMA = json.loads((PROJECT / "docs/report.schema.json").read_text())
NEW_FILES = "find /tmp /var/tmp /dev/shm /etc /home /root -type f -newer /run/mark"

GLOO_SCRIPT = """
import datetime, sys, torch, torch.distributed as dist
rank, size = int(sys.argv[1]), int(sys.argv[2])
timeout = datetime.timedelta(seconds=int(sys.argv[3]))
dist.init_process_group("gloo", init_method="tcp://192.0.2.1:29500", rank=rank, world_size=size, timeout=timeout)
total = torch.tensor([rank + 1])
dist.all_reduce(total)
print("sum", int(total))
dist.barrier()
dist.destroy_process_group()
"""


def blamed(report, severity=None):
    """Each finding's hosts by its code, which is marked with `?` for a warning."""
    return {
        finding["code"] + ("?" if finding["severity"] == "warning" else ""): " ".join(finding["hosts"])
        for finding in report["findings"]
        if severity in (None, finding["severity"])
    }


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}


@dataclass
class Run:
    process: subprocess.CompletedProcess
    report: dict | None

    @property
    def output(self):
        return self.process.stdout

    @property
    def ok(self):
        return self.process.returncode == 0

    def recap(self, column):
        """The hosts whose count in that column of the play recap is not 0. The summary callback has ranges above 6."""
        lines = re.findall(rf"^(\S+(?:, \S+)*) +: ok=.*\b{column}=[1-9]", self.output, re.MULTILINE)
        return {host for line in lines for host in line.split(", ")}

    def __repr__(self):
        """Show the findings with their evidence, or else the output's end. A CI log may keep no more than this."""
        findings = self.report["findings"] if self.report else ()
        lines = [line for item in findings for line in (item["code"], item["summary"], *item["evidence"])]
        return " | ".join(lines) or self.output[-6000:]


def reported(cluster, start):
    """The run that `start` makes, with its report if it wrote one, which must fit the schema."""
    path = cluster.reports / "report.json"
    path.unlink(missing_ok=True)
    process = start()
    print(process.stdout)
    report = json.loads(path.read_text()) if path.exists() else None
    if report:
        jsonschema.validate(report, SCHEMA)
    return Run(process, report)


def play(cluster, playbook, *options, **variables):
    run = reported(cluster, lambda: cluster.play(playbook, *options, **variables))
    if run.report:
        assert (run.process.returncode == 0) == (run.report["verdict"] == "pass")
    return run


def provision(cluster, *options, **variables):
    run = play(cluster, "playbooks/provision.yml", *options, **variables)
    assert run.ok
    return run


def validate(cluster, *options, **variables):
    run = play(cluster, "playbooks/validate.yml", *options, **variables)
    assert run.report
    assert not run.recap("changed")
    if run.report["verdict"] == "fail":
        assert run.recap("failed") == {node["name"] for node in run.report["nodes"] if node["status"] == "unfit"}
    return run


def play_tasks(cluster, tasks, *options, **keywords):
    """Run tasks as they would be in someone else's playbook."""
    path = cluster.directory / "theirs.yml"
    path.write_text(json.dumps([{"hosts": "fabric", "gather_facts": False, "tasks": tasks, **keywords}]))
    return play(cluster, path, *options)


def in_three_states(module, **options):
    steps = ({"state": "prepared", **options}, {"state": "started"}, {"state": "finished"})
    return [{f"railyard.fabric.{module}": arguments, "register": "result"} for arguments in steps]


def _add_options(cluster, report):
    """An option takes the place of one that the fix's text says it replaces."""
    inventory, count = json.loads(cluster.inventory.read_text()), 0
    for finding in report["findings"]:
        for option in (step["option"] for step in finding["fix"] if "option" in step):
            for host in finding["hosts"]:
                container = inventory["fabric"]["hosts"][host]["fabric_job_container"]
                replaced = r"--hostname \S+|--volume \S+:/etc/hosts\S*" if "name" in finding["code"] else "^"
                container["options"] = f"{re.sub(replaced, '', container['options'])} {option}"
                count += 1
    cluster.inventory.write_text(json.dumps(inventory))
    return count


def apply_fixes(cluster, report):
    """Run every command of every fix, and add every container option, as printed. Returns how many there were."""
    steps = [step for finding in report["findings"] for step in finding["fix"] if "command" in step]
    for step in steps:
        if step["run_on"] == "controller":
            done = cluster.run_ansible(["sh", "-c", step["command"]])
            assert done.returncode == 0, done.stdout
        else:
            cluster.sh(step["run_on"], step["command"])
    return len(steps) + _add_options(cluster, report)


def probe_processes(cluster, node):
    return cluster.ssh(node, "pgrep --list-full --full 'railyard[:]'").stdout
