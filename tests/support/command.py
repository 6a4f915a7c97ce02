"""Runs of the `railyard` command on a lab cluster, and what every one of them must satisfy."""

import json

from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.live import LiveRun
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.parser import parse_arguments
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.reporting import Reporter
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.driver import LAUNCH

from tests.support.runs import reported

STATUS = {"pass": 0, "fail": 1, "incomplete": 3}


def like_the_inventory(cluster, **variables):
    """The options that give the command the nodes and the group variables of the cluster's inventory."""
    group = json.loads(cluster.inventory.read_text())["fabric"]["vars"] | variables
    ssh = ["--ssh-config", str(cluster.ssh_config)] if group.pop("ansible_ssh_common_args", None) else []
    (path := cluster.directory / "variables.json").write_text(json.dumps(group))
    return ["--nodes", ",".join(cluster.nodes), *ssh, "-e", f"@{path}"]


def railyard(cluster, subcommand, *arguments, **variables):
    argv = ["railyard", subcommand, *like_the_inventory(cluster, **variables), *arguments]
    run = reported(cluster, lambda: cluster.run_ansible(argv))
    if run.report:
        assert run.process.returncode == STATUS[run.report["verdict"]]
    return run


def preflight_observations(cluster, processes):
    """What the nodes report in a preflight, which neither front end saves."""
    options = parse_arguments(["preflight", *like_the_inventory(cluster)])
    live = LiveRun("preflight", options, Reporter(options))
    live.store.put(LAUNCH, "", processes)
    return live.observe_and_probe()
