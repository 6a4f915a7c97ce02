"""Record the processes that a script starts, each with the variables and the setup that it has at that point."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ....module_utils._common.redaction import redact_argv, redact_value
from ..allocation import requested_nodes
from ..process import (
    UNCHECKED_NODE,
    UNKNOWN_PROGRAM,
    Process,
    Program,
    identify_program,
    identify_task,
    is_other_launcher,
    target_index,
)
from ..words import is_known, quoted, unknown, variable, variables_in
from .simple_commands import SimpleCommands
from .state import State
from .wrappers import passes_launcher

_HOSTS = re.compile(r"^([\w.-]+)(?:[: ][\w =]*)?\n", re.MULTILINE)
_COUNTER = re.compile(r"(?!SLURM)[A-Za-z_]\w*=(0|[1-9][0-9]{0,4})")


def _may_train(argv: Sequence[str]) -> bool:
    """Return whether a command that has no known launcher may still be the job."""
    return bool(target_index(argv)) or is_other_launcher(argv)


class Start(NamedTuple):
    """A process that the script starts."""

    process: Process
    job: tuple[str, int]
    """This is the same for the processes of one launcher that run at the same time."""
    place: str
    placed: bool
    """It is known where and how many times it runs."""


class StartRecorder(SimpleCommands):
    IN_CONTAINER = False
    """Whether the script is a container's command, whose end kills what is in the background."""

    def __init__(self, state: State, budget: int, assumes: bool) -> None:
        super().__init__(state, budget, assumes)
        self.starts: list[Start] = []
        self._finished: Counter[str] = Counter()
        """How many jobs of each launcher have ended."""
        self.unwaited = ""
        """Where a batch script has started a launcher in the background, if it has run no program since."""
        self._programs: set[str] = set()
        self._last: Process | None = None
        """The last program that has no known launcher and may be the job."""

    def _hostfiles(self, argv: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Return the lines of each file that the script wrote and the command names, if they list the job's nodes."""
        paths = (word.rpartition("=")[2] for word in argv if self.exact)
        files = {path: self.written(path) or "" for path in paths if os.path.normpath(path) in self.exact}
        nodes = set(self.state.allocation.nodes)
        return {
            path: tuple(text.splitlines())
            for path, text in files.items()
            if (hosts := _HOSTS.findall(text))
            and is_known(text)
            and len(hosts) == text.count("\n")
            and nodes >= set(hosts)
        }

    def _process(self, argv: list[str], program: Program) -> Process:
        state = self.state

        def checked(word: str) -> str:
            return UNCHECKED_NODE.sub(lambda name: unknown(name[0]), word)

        words, wrapper = tuple(map(checked, redact_argv(argv, variable))), redact_argv(state.wrapper, variable)
        environment = {name: checked(redact_value(name, value, variable)) for name, value in state.environment.items()}
        texts = (*words, *wrapper, *environment.values(), *itertools.chain(*state.setup))
        drawn_once = state.origin.by_srun and "RANDOM" in variables_in(*texts)
        origin = replace(
            state.origin,
            needs_script=state.origin.needs_script or drawn_once or bool(state.branched.keys() & variables_in(*texts)),
            written_files=frozenset(map(os.path.basename, self.files)),
            earlier_programs=frozenset(self._programs),
            lines=tuple(state.lines),
            following=tuple(itertools.takewhile(lambda line: line.text.strip(), state.following)),
            hostfiles=self._hostfiles(argv),
            assumed=self.assumed,
            counters={name: int(text) for name, text in state.on_line.items() if _COUNTER.fullmatch(f"{name}={text}")},
        )
        return Process(state.host, words, environment, program, state.setup, wrapper, origin)

    def _identify(self, argv: list[str]) -> Program | None:
        return (identify_task if self.state.origin.by_srun else identify_program)(argv, self.state.environment)

    def _record(self, argv: list[str]) -> None:
        """Record a program, if it may be a process of the job."""
        state, name, program = self.state, os.path.basename(argv[0]), self._identify(argv)
        if self.rehearsing or (self.capturing and (not program or program.guessed)):
            return
        if not self.capturing and (program or not state.origin.background):
            is_killed = state.origin.background and (state.origin.in_batch or self.IN_CONTAINER)
            self.unwaited = self.place if is_killed else ""
        if not is_known(name):
            self.note(f"runs {quoted(redact_argv(argv[:1], variable)[0])}, which is unknown")
        elif program in (None, UNKNOWN_PROGRAM) and passes_launcher(argv):
            self.note(f"passes a launcher to {quoted(name)}, which is not followed")
        if program:
            job = (program.launcher, self._finished[program.launcher])
            self.starts.append(Start(self._process(argv, program), job, self.place, state.placed))
            is_whole = program.launcher in ("srun", "mpirun") and "RANK" not in state.exported
            self._finished[program.launcher] += is_whole or not state.origin.background
            state.status = True
        elif _may_train(argv) or not (state.lines or (self._last and _may_train(self._last.argv))):
            self._last = self._process(argv, UNKNOWN_PROGRAM)

    def _record_fallback(self, file: str) -> None:
        """Record the last program of a text that starts no launcher, or else just its variables."""
        program = None if self._last or file else identify_program([], self.state.environment)
        process = self._last or self._process([], program or UNKNOWN_PROGRAM)
        if file and not is_other_launcher(process.argv):
            self.notes["no launch was found in the script"] = None
            nodes = requested_nodes(process.origin.batch_options)
            if nodes and nodes.least > 1 and (index := target_index(process.argv)) and not process.origin.by_ssh:
                self.notes[f"without srun, {quoted(process.argv[index])} starts only on the job's first node"] = None
        self.starts.append(Start(process, ("", 0), self.place, placed=True))
