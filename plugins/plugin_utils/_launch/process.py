"""One command of a job, as its user starts it on one host."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .words import quoted

CONTROLLER = "controller"

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_PROGRAMS = {"torchrun": "torchrun", "deepspeed": "DeepSpeed", "ds": "DeepSpeed"}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "deepspeed.launcher.runner": "DeepSpeed",
}
_FAIRSEQ_PROGRAMS = ("fairseq-train", "fairseq-hydra-train")
_FAIRSEQ = re.compile(r"--distributed-(rank|world-size|init-method|port)\b|\+?distributed_training\.")


class Program(NamedTuple):
    launcher: str
    options_at: int
    guessed: bool = False
    """Only its variables suggest it, and a script's other commands have those too."""


def recognise(argv: Sequence[str], environment: Mapping[str, str]) -> Program | None:
    """Without a launcher, `env://` is a process that finds its place in RANK and WORLD_SIZE."""
    name = os.path.basename(argv[0]) if argv else ""
    python = bool(_PYTHON.fullmatch(name))
    at = next((at for at, word in enumerate(argv) if at and not word.startswith("-")), 0) if python else 0
    named = os.path.basename(argv[at]) if argv else ""
    if launcher := _PROGRAMS.get(named) or _MODULES.get(named):
        return Program(launcher, at + 1)
    if argv and not (python or name == "bpslaunch" or name in _FAIRSEQ_PROGRAMS or "/" in argv[0]):
        return None
    if "bpslaunch" in (name, named) or any(variable.startswith("DMLC_") for variable in environment):
        return Program("BytePS", 1, guessed="bpslaunch" not in (name, named))
    in_environment = {"RANK", "WORLD_SIZE"} <= environment.keys()
    if named in _FAIRSEQ_PROGRAMS or any(map(_FAIRSEQ.match, argv)):
        given = any("distributed-init-method" in word.replace("_", "-") for word in argv)
        return Program("fairseq" if given or not in_environment else "env://", at + 1)
    return Program("env://", at + 1, guessed=True) if environment.keys() & {"RANK", "WORLD_SIZE"} else None


@dataclass(frozen=True)
class Origin:
    """How its script comes to start a process."""

    in_batch: bool = False
    by_srun: bool = False
    task: int = 0
    """Its number among srun's tasks on the node."""
    placed: bool = True
    """Slurm uses this node for it."""
    conditional: bool = False
    background: bool = False
    lossy: bool = False
    """Its command cannot be printed so that it runs without the script."""
    written: frozenset[str] = frozenset()
    """The names of the files that the script has redirected to."""
    followed: bool = False
    """Another job comes after it."""
    repeated: int = 1
    """How often srun starts it on the node, where once was meant."""


@dataclass(frozen=True, eq=False)
class Process:
    """Its words may have unknown pieces."""

    host: str
    argv: tuple[str, ...]
    environment: dict[str, str]
    """What the command sets, on top of the login's."""
    program: Program
    setup: tuple[tuple[str, ...], ...] = ()
    """Commands such as `cd` and `ulimit` that come before it."""
    wrapper: tuple[str, ...] = ()
    """Such as `numactl` with its options."""
    origin: Origin = Origin()
    pid: int | None = None
    added: dict[str, str] = field(default_factory=dict)
    """Variables that a correction sets."""

    @property
    def directory(self) -> str:
        return os.path.join(".", *(words[-1] for words in self.setup if words[0] == "cd" and words[1:])).removeprefix(
            "./"
        )

    def __str__(self) -> str:
        # A wrapper may be a container's runtime, which passes no variables on.
        outside = self.environment if self.wrapper else self.environment | self.added
        inside = (
            ["env", *(f"{name}={value}" for name, value in self.added.items())] if self.wrapper and self.added else []
        )
        assignments = [f"{name}={quoted(value)}" for name, value in outside.items()]
        command = [*([] if self.argv else ["export"]), *assignments, *map(quoted, (*self.wrapper, *inside, *self.argv))]
        return " && ".join([*(" ".join(map(quoted, words)) for words in self.setup), " ".join(command)])
