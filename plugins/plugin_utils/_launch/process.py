"""One command of a job, as its user starts it on one host."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .words import quoted

CONTROLLER = "controller"
SPOOL = "/var/spool/slurmd/JOB"
"""Stands for the directory in which sbatch runs its copy of a script."""

LauncherName = Literal[
    "torchrun",
    "DeepSpeed",
    "accelerate",
    "mpirun",
    "fairseq",
    "BytePS",
    "env://",
    "srun",
    "ranks",
    "an unknown launcher",
]

UNCHECKED_NODE = re.compile(r"node-\d+-that-is-not-checked")
"""The name that stands for a node which the script asks for, beyond those of the run."""

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
# Each key is a program or a Python module, with its subcommand if it needs one.
_LAUNCHERS: dict[tuple[str, ...], LauncherName] = {
    ("torchrun",): "torchrun",
    ("torch.distributed.run",): "torchrun",
    ("torch.distributed.launch",): "torchrun",
    ("tune", "run"): "torchrun",
    ("torchtune._cli.tune", "run"): "torchrun",
    ("deepspeed",): "DeepSpeed",
    ("ds",): "DeepSpeed",
    ("deepspeed.launcher.runner",): "DeepSpeed",
    ("accelerate", "launch"): "accelerate",
    ("accelerate-launch",): "accelerate",
    ("accelerate.commands.launch",): "accelerate",
    ("accelerate.commands.accelerate_cli", "launch"): "accelerate",
}
_MPIRUN = re.compile(r"(mpirun|mpiexec)(\.(openmpi|mpich|hydra))?|orterun|prterun")
_OTHER_LAUNCHERS = re.compile(
    r"(ray|sglang|vllm|colossalai|horovod(run)?|composer|paddle|torchx|dynamo)(\.(?!py$)\w+)*"
)
_MAKES_NO_FILES = frozenset(
    """: [ [[ awk basename bc cat chmod column comm cut date df dig dirname du echo egrep env exit expr false find free
    getent grep head host hostname hostnamectl ibdev2netdev ibstat ibstatus ibv_devices ibv_devinfo id ifconfig ip jq
    kill killall ldd ls lscpu lsmod lsof lspci netstat nproc nslookup numactl nvidia-smi paste pgrep ping pkill printenv
    printf ps pwd railyard readlink realpath rev rm rocm-smi sacct scontrol sed seq set shift shopt shuf sinfo sleep
    sort squeue ss stat tail test tr trap true type umask uname uniq uptime uuidgen wait wc whereis which
    whoami""".split()  # noqa: SIM905
)
_FAIRSEQ_PROGRAMS = ("fairseq-train", "fairseq-hydra-train")
_FAIRSEQ = re.compile(r"--distributed-(rank|world-size|init-method|port)\b|\+?distributed_training\.")


class Program(NamedTuple):
    """The launcher that a command runs, and the index in its argv where the launcher's options start."""

    launcher: LauncherName
    options_start: int
    guessed: bool = False
    """The command does not name a launcher, so it may be one of a script's other commands, and not its job."""


UNKNOWN_PROGRAM = Program("an unknown launcher", 1, guessed=True)
"""A program that the user says is the job, and that `identify_program` does not know."""


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def target_index(argv: Sequence[str]) -> int:
    """Return the index of the script or module that a Python command runs, or 0 for any other command."""
    if not (argv and is_python(argv[0])):
        return 0
    operands = (index for index in range(1, len(argv)) if argv[index - 1] not in ("-W", "-X"))
    return next((index for index in operands if not argv[index].startswith("-")), 0)


def is_other_launcher(argv: Sequence[str]) -> bool:
    """Return whether a command runs a program or a module that starts ranks in a way that is not checked."""
    return bool(argv and _OTHER_LAUNCHERS.fullmatch(os.path.basename(argv[target_index(argv)])))


def identify_program(argv: Sequence[str], environment: Mapping[str, str]) -> Program | None:
    """Return the launcher that a command runs, or None if it is not part of a distributed job.

    `env://` stands for a process with no launcher, which takes its rank from RANK and WORLD_SIZE.
    """
    name = os.path.basename(argv[0]) if argv else ""
    python = is_python(name)
    index = target_index(argv)
    target = os.path.basename(argv[index]) if argv else ""
    for words in ((target,), (target, *argv[index + 1 : index + 2])):
        if launcher := _LAUNCHERS.get(words):
            return Program(launcher, index + len(words))
    if _MPIRUN.fullmatch(name):
        return Program("mpirun", 1)
    if argv and not (python or name == "bpslaunch" or name in _FAIRSEQ_PROGRAMS or "/" in argv[0]):
        return None
    if "bpslaunch" in (name, target) or any(variable.startswith("DMLC_") for variable in environment):
        return Program("BytePS", 1, guessed="bpslaunch" not in (name, target))
    in_environment = {"RANK", "WORLD_SIZE"} <= environment.keys()
    if target in _FAIRSEQ_PROGRAMS or any(map(_FAIRSEQ.match, argv)):
        has_init_method = any("distributed-init-method" in word.replace("_", "-") for word in argv)
        return Program("fairseq" if has_init_method or not in_environment else "env://", index + 1)
    return Program("env://", index + 1, guessed=True) if environment.keys() & {"RANK", "WORLD_SIZE"} else None


def identify_task(argv: Sequence[str], environment: Mapping[str, str]) -> Program:
    """Return the launcher of a command that srun starts.

    That is `srun` itself for a Python program with no launcher, since each task is then one rank.
    """
    program = identify_program(argv, environment)
    if program and program.launcher != "env://":
        return program
    index = target_index(argv)
    target = argv[index] if argv else ""
    runs_python = (index and not is_other_launcher(argv)) or target.endswith(".py")
    return Program("srun", index + 1, guessed=True) if runs_python or (program and not index) else UNKNOWN_PROGRAM


class ScriptLine(NamedTuple):
    """One physical line of a script. Its text may hold a secret, and must be redacted before it is shown."""

    file: str
    number: int
    text: str


@dataclass(frozen=True)
class Origin:
    """How a script starts a process."""

    in_batch: bool = False
    by_srun: bool = False
    by_ssh: bool = False
    task: int = 0
    """The process's index among srun's tasks on the node."""
    step_node: int = 0
    """The index of its node in srun's step."""
    counters: Mapping[str, int] = field(default_factory=dict)
    """The script's variables that are small numbers on the line of the launch, such as that of a loop."""
    conditional: bool = False
    background: bool = False
    needs_script: bool = False
    """The command cannot be printed in a form that runs without the script."""
    written_files: frozenset[str] = frozenset()
    """The names of the files that the script has redirected to so far."""
    hostfiles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The lines of those that the command names and that list the job's nodes, by the command's word for them."""
    earlier_programs: frozenset[str] = frozenset()
    """The names of the programs that the script has run so far."""
    in_container: bool = False
    """It was seen to have another root directory than the node."""
    has_later_job: bool = False
    """The script starts another job after this one."""
    holds_up: str = ""
    """Another node, on which the script starts the same launcher only once this process has ended."""
    srun_nodes: int = 1
    """On how many nodes srun starts it, although it starts the other nodes' ranks itself."""
    copies: int = 1
    """How many times srun starts it on the node, where once was intended."""
    lines: tuple[ScriptLine, ...] = ()
    """The #SBATCH lines, and the lines of the commands that lead to the process, with its own last.

    It is empty for a command that came from no file.
    """
    batch_options: Mapping[str, str] = field(default_factory=dict)
    """The #SBATCH options, by their long names."""
    step_options: Mapping[str, str] = field(default_factory=dict)
    """The options of the srun that starts it, by their long names."""
    unread: tuple[str, ...] = ()
    """A message for each part of the script that could change the process, and that was not followed."""
    following: tuple[ScriptLine, ...] = ()
    """The script's lines after the launch, up to a blank one."""
    assumed: bool = False
    """A variable or an argument that the script's caller may give was taken to be unset."""
    is_replica: bool = False
    """A Kubernetes controller starts it as one member of a job."""

    @property
    def file_makers(self) -> frozenset[str]:
        """The earlier programs that may have made files, other than through a redirection."""
        return self.earlier_programs - _MAKES_NO_FILES


@dataclass(frozen=True, eq=False)
class Process:
    """One command on one host. Its strings may contain unknown parts (see `words`)."""

    host: str
    argv: tuple[str, ...]
    environment: dict[str, str]
    """The variables that the command sets on top of the login's."""
    program: Program
    setup: tuple[tuple[str, ...], ...] = ()
    """Commands such as `cd` and `ulimit` that come before it."""
    wrapper: tuple[str, ...] = ()
    """A command that runs it, such as `numactl` with its options."""
    origin: Origin = Origin()
    pid: int | None = None
    overrides: dict[str, str] = field(default_factory=dict)
    """Variables that a correction sets."""

    @property
    def directory(self) -> str:
        return os.path.join(".", *(argv[-1] for argv in self.setup if argv[0] == "cd" and argv[1:])).removeprefix("./")

    def __str__(self) -> str:
        outside, inside = self.environment | self.overrides, []
        if self.wrapper and self.overrides:
            # A wrapper may be a container's runtime, which passes no variables on.
            outside = self.environment
            inside = ["env", *(f"{name}={value}" for name, value in self.overrides.items())]
        assignments = [f"{name}={quoted(value)}" for name, value in outside.items()]
        command = [*([] if self.argv else ["export"]), *assignments, *map(quoted, (*self.wrapper, *inside, *self.argv))]
        return " && ".join([*(" ".join(map(quoted, argv)) for argv in self.setup), " ".join(command)])
