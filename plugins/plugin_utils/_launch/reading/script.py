"""Find a job's processes in shell text, by following its assignments. Nothing in it is run."""

from __future__ import annotations

import copy
import os
import re
import shlex
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from ....module_utils._common.files import decoded
from ....module_utils._common.redaction import is_secret, redact_argv, redact_value
from ..._common.errors import SettingsError
from ..._config.values import read_named
from ..process import Origin, Process, recognise
from ..words import as_path, quoted, variable
from . import shell
from .batch import Layout, directives, options

_MAX_BYTES = 1 << 20
_MAX_SCRIPTS = 64
_MAX_NESTING = 100
_MAX_WORDS = 200_000

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_OPENS, _CLOSES = ("if", "for", "while", "until", "case", "{"), ("fi", "done", "esac", "}")
_PASSED_OVER = ("then", "else", "elif", "do", "!", "exec", "nohup", "time", "env")
_TESTS = ("[", "[[", "test", "command", "which", "grep")
_SETUP = ("cd", "pushd", "ulimit", "source", ".", "module", "conda", "micromamba", "mamba")
_WRAPPERS = ("numactl", "taskset", "stdbuf", "timeout", "nsys")
_RUNNERS = ("uv", "poetry", "conda", "mamba", "micromamba", "docker", "podman", "apptainer", "singularity")
# The word after one of these is a name, even if that is a launcher's.
_NAMING = ("-n", "--name", "-J", "--job-name", "-p", "--partition", "-A", "--account", "--with", "--extra", "--group")
_SHELLS = ("bash", "sh", "zsh", "sbatch")


def _wraps(argv: list[str]) -> bool:
    name = os.path.basename(argv[0])
    return name in _WRAPPERS or (name in _RUNNERS and argv[1:2] in (["run"], ["exec"]))


def _as_shell_text(text: str) -> str:
    """Private-use characters mark the pieces of words here."""
    if odd := re.search("[\0\ue000-\ue002]", text):
        raise SettingsError(f"It has the character {odd[0]!r}, so it is no shell text.")
    if len(text) > _MAX_BYTES:
        raise SettingsError("It is longer than 1 MiB.")
    return text


def read_script(path: Path) -> str:
    return _as_shell_text(decoded(read_named(path, _MAX_BYTES)))


@dataclass
class Script:
    """The state of a shell on `host`. Its `variables` start as those that the job is known to get."""

    host: str
    layout: Layout
    variables: dict[str, str]
    exported: list[str] = field(default_factory=list)
    setup: list[tuple[str, ...]] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    _wrapper: tuple[str, ...] = ()
    _nesting: int = 0
    _depth: int = 0
    _tested: bool = False
    """This command runs only if a test allows it."""
    # The children share these.
    _found: list[Process] = field(default_factory=list)
    _read: list[str] = field(default_factory=list)
    _work: Counter[str] = field(default_factory=Counter)
    _unsure: set[str] = field(default_factory=set)
    _written: set[str] = field(default_factory=set)

    def processes(self, text: str) -> list[Process]:
        self.variables = self.layout.variables() | self.variables
        self._follow(_as_shell_text(text))
        if not self._found:
            self._launch([])
        return self._found

    def _follow(self, text: str) -> None:
        self._read.append(text)
        if len(self._read) > _MAX_SCRIPTS:
            raise SettingsError(f"It calls more than {_MAX_SCRIPTS} scripts, or one that calls itself.")
        text = re.sub(r"\r\n?", "\n", text)
        commands, given = shell.commands(text), None if self.origin.by_srun else directives(text)
        self.origin = replace(self.origin, in_batch=self.origin.in_batch or given is not None)
        self.layout = self.layout.narrowed(given or {})
        if given is not None or any(re.search(r"\bsrun\b", word) for command in commands for word in command.words):
            self.variables |= self.layout.variables(None)
        outer, chain = self.origin, ""
        for command, background in zip(commands, shell.in_background(commands), strict=True):
            self._tested = bool(chain)
            if command.words[0] == "exit" and not self._conditional:
                break
            self.origin = replace(outer, background=outer.background or background)
            self._written |= {os.path.basename(shell.expand(word, self.variables)) for word in command.files}
            self._command(command.words)
            decides = command.end == "||" or (command.end == "&&" and (chain or command.words[0] in _TESTS))
            chain = command.end if decides else ""

    @property
    def _conditional(self) -> bool:
        return self._depth > 0 or self._tested

    def _assign(self, word: str, export: bool) -> bool:
        if assignment := _ASSIGNMENT.fullmatch(word):
            name, plus, text = assignment.groups()
            value = shell.expand(text, self.variables)
            value = shell.appended(self.variables.get(name, ""), value, text.startswith("(")) if plus else value
            self.variables[name] = variable(name) if self._conditional or is_secret(name, value) else value
            self._unsure |= {name} if self._conditional else set()
            word = name
        if export and word in self.variables and word not in self.exported:
            self.exported.append(word)
        return bool(assignment)

    def _child(self) -> Script:
        child = copy.copy(self)
        child.variables, child.exported, child.setup = dict(self.variables), list(self.exported), list(self.setup)
        child._depth, child._tested = 0, False
        child.origin = replace(self.origin, conditional=self.origin.conditional or self._conditional)
        return child

    def _command(self, words: list[str]) -> None:
        self._count(words)
        self._depth = max(self._depth + (words[0] in _OPENS) - (words[0] in _CLOSES), 0)
        while words and words[0] in (*_PASSED_OVER, "{"):
            words = words[1:]
        if words[:1] in (["export"], ["declare"], ["local"], ["readonly"]) or all(map(_ASSIGNMENT.fullmatch, words)):
            for word in words:
                self._assign(word, export=words[0] == "export" or "-x" in words)
            return
        child = self._child()
        while words and (child._assign(words[0], export=True) or words[0] in _PASSED_OVER):
            words = words[1:]
        # The arguments are expanded before the assignments in front of them take effect.
        if not (argv := shell.split(words, self.variables)):
            return
        if argv[0] == "unset":
            self.variables = {name: value for name, value in self.variables.items() if name not in argv}
        elif argv[0] == "eval":
            child._follow(" ".join(argv[1:]))
        elif argv[0] in ("source", ".") and argv[1:] and argv[1].endswith((".sh", ".env")) and self._file(argv[1]):
            self._follow(self._file(argv[1]))
        elif argv[0] in _SETUP and argv[1:2] != ["run"]:
            self.setup.append(redact_argv(["cd" if argv[0] == "pushd" else argv[0], *argv[1:]], variable))
        else:
            child._run(argv)

    def _path(self, word: str) -> Path:
        directory = os.path.join(".", *(as_path(words[-1]) for words in self.setup if words[0] == "cd"))
        return Path(os.path.expanduser(directory.removeprefix("./")), os.path.expanduser(as_path(word)))

    def _file(self, word: str) -> str:
        return read_script(self._path(word)) if os.path.isfile(self._path(word)) else ""

    def _count(self, words: list[str]) -> None:
        self._work["words"] += len(words)
        if self._work["words"] > _MAX_WORDS:
            raise SettingsError(f"With all its scripts and tasks, it has more than {_MAX_WORDS} words.")

    def _run(self, argv: list[str]) -> None:
        self._count(argv)
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise SettingsError(f"It has more than {_MAX_NESTING} commands inside each other.")
        name = os.path.basename(argv[0])
        if name != "srun" and not _wraps(argv):
            self._start(argv)
        elif at := next(
            (at for at in range(1, len(argv)) if argv[at - 1] not in _NAMING and self._starts(argv[at:])), 0
        ):
            for word in filter(_ASSIGNMENT.fullmatch, argv[1:at]):
                self._assign(word, export=True)
            if name == "srun":
                self._srun(options(argv[1:at]), argv[at:])
            else:
                self._wrapper += tuple(argv[:at])
                self._run(argv[at:])

    def _srun(self, given: dict[str, str], argv: list[str]) -> None:
        for name, equals, value in (item.partition("=") for item in given.get("export", "").split(",")):
            self._assign(f"{name}={shlex.quote(value)}" if equals else "", export=True)
        layout = self.layout.step(given)
        for number in range(layout.per_node):
            task = self._child()
            task.layout, task._read = layout, self._read if number == 0 else list(self._read[:1])
            task.variables |= layout.variables(number)
            lost = self.origin.lossy or any(name.startswith("container") for name in given)
            task.origin = replace(self.origin, by_srun=True, task=number, lossy=lost)
            task._run(argv)

    def _starts(self, argv: list[str]) -> bool:
        program = recognise(argv, self._environment()) if "/" not in argv[0] or "/bin/" in argv[0] else None
        return bool(program) or _wraps(argv) or os.path.basename(argv[0]) in _SHELLS or argv[0].endswith(".sh")

    def _start(self, argv: list[str]) -> None:
        in_shell = os.path.basename(argv[0]) in _SHELLS
        inline = next((at for at, word in enumerate(argv[:-1]) if in_shell and re.fullmatch(r"-\w*c", word)), None)
        script = [word for word in argv[1:] if not word.startswith("-")][:1] if in_shell else argv[:1]
        if not (inline or (script and (in_shell or script[0].endswith((".sh", ".sbatch", ".slurm"))))):
            self._launch(argv)
            return
        # What that shell sets up is inside the wrapper, and would be printed outside it.
        self.origin = replace(self.origin, lossy=self.origin.lossy or bool(self._wrapper))
        if inline:
            self._follow(argv[inline + 1])
            return
        if not (text := self._file(script[0])) and len(self._read) == 1 and not self._found:
            raise SettingsError(f"{quoted(script[0])} is empty, or is not on this machine.")
        self.variables |= shell.arguments_as_variables(argv[argv.index(script[0]) + 1 :])
        self.variables[shell.OWN_DIRECTORY] = str(self._path(script[0]).absolute().parent)
        self._follow(text)

    def _environment(self) -> dict[str, str]:
        return {name: self.variables[name] for name in self.exported if name in self.variables}

    def _launch(self, argv: list[str]) -> None:
        if program := recognise(argv, environment := self._environment()):
            words, around = redact_argv(argv, variable), redact_argv(self._wrapper, variable)
            environment = {name: redact_value(name, value, variable) for name, value in environment.items()}
            process = Process(self.host, words, environment, program, tuple(self.setup), around)
            origin = replace(
                self.origin,
                lossy=self.origin.lossy or not self._unsure.isdisjoint(re.findall(r"\$\{?(\w+)", str(process))),
                written=frozenset(self._written),
                placed=self.layout.node < self.layout.nodes,
            )
            self._found.append(replace(process, origin=origin))
