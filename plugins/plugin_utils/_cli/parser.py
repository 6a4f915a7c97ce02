"""The command's arguments and its help."""

from __future__ import annotations

import argparse
import os
import textwrap
from typing import Any

from .._common.version import VERSION

_EXIT_STATUS = "exit status: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete"
_EXAMPLES = """
railyard validate --nodes 'gpu[01-64]'   # is the fabric fit for jobs?
railyard validate || exit                # the first line of a batch script
railyard preflight --hostfile hostfile train.sh
railyard inspect --job 4711              # why does this job hang?
railyard explain slurm-4711.out          # why did this job die?
"""


def _epilog(examples: str) -> str:
    return f"examples:\n{textwrap.indent(textwrap.dedent(examples).strip(), '  ')}\n\n{_EXIT_STATUS}"


def _add_subcommand(subcommands: Any, name: str, summary: str, examples: str, **more: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subcommands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=_epilog(examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        **more,
    )
    parser.add_argument(
        "-e",
        "--extra-vars",
        action="append",
        default=[],
        metavar="VARIABLES",
        help="fabric_* variables, as ansible-playbook takes them: name=value, JSON or @file",
    )
    parser.add_argument("--json", action="store_true", help="print report.json, and nothing else on stdout")
    return parser


def _add_nodes(parser: argparse.ArgumentParser, pods: str = "") -> argparse.ArgumentParser:
    group = parser.add_argument_group("nodes", "Inside a Slurm allocation, the default is its nodes, through srun.")
    one = group.add_mutually_exclusive_group()
    one.add_argument("--hostfile", metavar="FILE", help="a hostfile of DeepSpeed or MPI")
    one.add_argument("--nodes", metavar="LIST", help="names and ranges, such as 'gpu[01-64],login1' or localhost")
    one.add_argument("--job", metavar="SLURM_JOB_ID", help="the nodes of a running job of yours, through srun")
    one.add_argument("--pods", metavar="SELECTOR", help=pods or argparse.SUPPRESS)
    group.add_argument(
        "--ssh-config",
        type=os.path.expanduser,
        metavar="FILE",
        help="reach the nodes by ssh with this file, as ssh -F does",
    )
    return parser


def _add_validate(subcommands: Any) -> None:
    examples = """
    railyard validate --nodes 'gpu[01-64]' --depth full
    railyard validate --hostfile hostfile --load none -e fabric_job_python=~/venv/bin/python
    railyard validate || exit    # in a batch script: stop a job that would fail
    """
    parser = _add_subcommand(subcommands, "validate", "test the nodes and the fabric", examples)
    _add_nodes(parser, "the nodes on which the pods with these labels run or ran, in probe pods")
    parser.add_argument(
        "--load", choices=("none", "idle", "all"), help="where bandwidth tests and the all-reduce run (default: idle)"
    )
    parser.add_argument(
        "--depth", choices=("quick", "full"), help="up to six peers for each node, or every pair (default: quick)"
    )


def _add_preflight(subcommands: Any) -> None:
    examples = """
    railyard preflight --then-run -- srun torchrun ... train.py    # in a batch script
    srun bash -c 'railyard preflight --then-run -- torchrun --node_rank $SLURM_NODEID ... train.py'
    railyard preflight --then-run -- deepspeed --hostfile hostfile train.py
    railyard preflight train.sbatch    # inside an allocation
    railyard preflight job.yaml        # a Kubernetes manifest, which needs no nodes
    """
    usage = "%(prog)s [options] SCRIPT\n       %(prog)s [options] [--then-run] -- COMMAND..."
    summary = "check a job's launch before it starts"
    parser = _add_nodes(_add_subcommand(subcommands, "preflight", summary, examples, usage=usage))
    parser.add_argument(
        "script", nargs="?", metavar="SCRIPT", help="a shell script, batch script or manifest, which is only read"
    )
    parser.add_argument("--then-run", action="store_true", help="run COMMAND here, unless the check finds an error")


def _add_patch(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "patch",
        help="apply a finding's patch to a job's manifest",
        description="Apply a strategic merge patch to the job's pod templates in a file, and keep its comments.",
        epilog="""example: railyard patch job.yaml '{"spec": {"hostNetwork": true}}'""",
        allow_abbrev=False,
    )
    parser.add_argument("file", metavar="FILE", help="the job's manifest, in YAML or JSON")
    parser.add_argument("patch", metavar="PATCH", help="the patch of a pod template, in JSON or YAML")
    parser.add_argument("--check", action="store_true", help="show what would change, and change nothing")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="railyard",
        description="Find why a multi-node training job fails or hangs: the cause, the place and the fix.",
        epilog=_epilog(_EXAMPLES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"railyard {VERSION}")
    subcommands = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
    _add_validate(subcommands)
    _add_preflight(subcommands)
    examples = (
        "railyard inspect --job 4711\nrailyard inspect --hostfile hostfile\nrailyard inspect --pods job-name=train"
    )
    inspect = _add_subcommand(subcommands, "inspect", "find why a running job hangs", examples)
    _add_nodes(inspect, "the Kubernetes pods with these labels, through kubectl exec")
    examples = (
        "railyard explain slurm-4711.out\nrailyard explain logs/rank*.log\nrailyard explain --pods job-name=train"
    )
    explain = _add_subcommand(subcommands, "explain", "find in a job's logs why it died", examples)
    explain.add_argument("logs", nargs="*", metavar="LOG", help="a log, or a directory of logs, of one job")
    explain.add_argument("--pods", metavar="SELECTOR", help="the Kubernetes pods with these labels, in place of files")
    _add_patch(subcommands)
    examples = "railyard replay reports\nrailyard replay observations.json -e fabric_strict=true"
    replay = _add_subcommand(subcommands, "replay", "diagnose a saved validation again", examples)
    replay.add_argument("observations", metavar="OBSERVATIONS", help="observations.json, or its directory")
    examples = (
        "railyard node --reference good/observations.json\nrailyard node --reference /etc/railyard/health_check.conf"
    )
    node = _add_subcommand(subcommands, "node", "check this node against what it had in a good validation", examples)
    node.add_argument(
        "--reference",
        required=True,
        metavar="OBSERVATIONS",
        help="observations.json, its directory, or the file that the role health_check installs",
    )
    return parser


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Return the options. Those of preflight have the words after `--` as `command`."""
    end = argv.index("--") if argv[:1] == ["preflight"] and "--" in argv else len(argv)
    return _build_parser().parse_args(argv[:end], argparse.Namespace(command=argv[end + 1 :]))
