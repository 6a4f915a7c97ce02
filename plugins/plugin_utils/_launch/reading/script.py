"""Find the processes that a script starts, looking inside srun, ssh, wrappers and other scripts. Nothing is run."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ....module_utils._common.redaction import redact_argv
from ....module_utils._observe.environment import is_nccl_variable
from ..._common.errors import SettingsError
from ..allocation import count, inherits_tasks
from ..process import SPOOL, UNCHECKED_NODE, UNKNOWN_PROGRAM
from ..words import as_path, is_known, quoted, unknown, variable, variables_in
from .batch import Allocation, job_variables, late_directive, parse_directives, parse_options
from .expansion import ASSIGNMENT
from .printing import gpu_count, printed
from .script_files import is_other_language, read_script
from .shell import TooMuchWorkError
from .starts import StartRecorder
from .state import ITEM, UNKNOWN_OUTPUT, State
from .wrappers import SCRIPT_SUFFIXES, SHELLS, inner_command_index, is_wrapper, passes_launcher, takes_names

LOGIN_VARIABLES = unknown("${!NCCL_@} ${!GLOO_@} ${!TORCH_@}")
"""The argument of `unset` in a process's setup, if the process inherits no variable from the login."""

_MAX_DEPTH = 16
_SPOOL_COPY = f"{SPOOL}/slurm_script"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SETUP = ("cd", "ulimit", "module", "ml", "conda", "micromamba", "mamba", "spack", "deactivate")
_ENVIRONMENT_FILE = re.compile(
    r"(^|/)((de)?activate(\.sh)?|conda\.sh|mamba\.sh|\.?bashrc|\.?(bash_)?profile|init/\w*sh)$|/profile\.d/"
)
_ENVIRONMENT_HOOK = re.compile(r"(conda|mamba)\b.*\bhook\b")
_LAYOUT_OPTION = re.compile(r"(^|[\s\ue002])(-[Nnwrx]|--(n?tasks|node|relative|exclude|export|multi-prog)|[^-\s])")
_ALWAYS_SUCCEED = ("mkdir", "cp", "mv", "rm", "ln", "touch", "chmod", "sleep", "pip", "date", "export")


class Script(StartRecorder):
    """A shell on `host`, which is one of the run's `hosts`. `variables` are those that the job is known to get."""

    UNREADABLE = "cannot be read on this machine"

    def __init__(
        self,
        host: str,
        hosts: tuple[str, ...],
        variables: Mapping[str, str],
        exported: Sequence[str],
        assumes: bool = True,
    ) -> None:
        allocation, index = Allocation(hosts, len(hosts)), hosts.index(host)
        own = {"SLURM_SUBMIT_DIR": variable("PWD"), **allocation.variables(NODEID=index, PROCID=index), **variables}
        state = State(host, allocation, own, dict.fromkeys(exported))
        super().__init__(state, 20_000 + 1000 * len(hosts), assumes)
        self.job = allocation
        """The nodes and tasks of the batch job."""
        self.uses_slurm = self.uses_ssh = False
        self._inherited = {*variables, "SLURM_SUBMIT_DIR"}
        self._busy: list[str] = []
        self._depth, self._batch_file = 0, ""

    def read(self, text: str, file: str) -> None:
        """Follow the text. If it starts no launcher, `starts` gets its last program, or just its variables."""
        try:
            self._script(text, file)
        except (TooMuchWorkError, RecursionError):
            self.capturing = self.rehearsing = False
            self.notes["the script has too many commands, or nests them too deeply, to be read to its end"] = None
            self.starts = [start._replace(placed=False) for start in self.starts]
        if self.unwaited:
            whole = "container" if self.IN_CONTAINER else "batch script"
            self.notes[f"{self.unwaited} starts the job in the background, and the {whole} ends without `wait`"] = None
        if not self.starts:
            self._record_fallback(file)
            self.uses_slurm = self.starts[0].process.origin.in_batch

    def _script(self, text: str, file: str, options: Mapping[str, str] | None = None) -> None:
        """Follow a script. `options` are those of the sbatch that submits it."""
        if file and is_other_language(text, file):
            self.notes[f"{os.path.basename(file)} is not a shell script"] = None
            return
        state = self.state
        directives = None if state.origin.by_srun or state.origin.in_batch else parse_directives(text)
        if file and directives is not None and (late := late_directive(text)):
            self.notes[f"sbatch ignores `{late}`, since it comes after the first command"] = None
        path = file and os.path.abspath(file)
        if directives is not None or options is not None:
            path, self._batch_file = file and _SPOOL_COPY, path
            options = {**(directives or {}), **(options or {})}
            try:
                state.allocation = state.allocation.sized(options)
                state.variables |= state.allocation.variables()
            except ValueError:
                self.notes["the numbers of nodes and tasks that sbatch is given cannot be read"] = None
                state.variables |= {name: variable(name) for name in state.allocation.variables()}
                state.placed = False
            self._enter_job(options, state.allocation.nodes[0])
            if state.allocation.gpus and _VISIBLE not in state.exported:
                state.variables[_VISIBLE] = ",".join(map(str, range(state.allocation.gpus)))
            # Slurm exports HOSTNAME to a batch script, so srun's tasks inherit the name of the first node.
            self.job, state.variables["HOSTNAME"] = state.allocation, state.host
            state.origin = replace(state.origin, in_batch=True, batch_options=options)
        state.variables |= dict.fromkeys(("0", "BASH_SOURCE"), path) if path else {}
        self.interpret(text, file)

    def _enter_job(self, options: Mapping[str, str], host: str) -> None:
        state = self.state
        state.host, self.uses_slurm = host, self.uses_slurm or not self.capturing
        state.variables |= job_variables(options, state.variables)
        state.variables |= {"SLURMD_NODENAME": host, "SLURM_GPUS_ON_NODE": gpu_count(state, '"$SLURM_GPUS_ON_NODE"')}

    def _file(self, word: str) -> tuple[str, str] | None:
        """Return the text and the path of a script that is on this machine, or that the script wrote."""
        word = self._batch_file if word == _SPOOL_COPY else word
        if (text := self.written(word)) is not None:
            return None if UNKNOWN_OUTPUT in text else (text, "")
        path = os.path.join(self.state.directory, os.path.expanduser(as_path(word))).removeprefix("./")
        beside = (os.path.join(os.path.dirname(line.file), path) for line in reversed(self.state.lines))
        for candidate in filter(os.path.isfile, dict.fromkeys((path, *beside))):
            try:
                return read_script(Path(candidate)), candidate
            except SettingsError:
                return None
        return None

    def _nested(self, word: str, sourced: bool = False, options: Mapping[str, str] | None = None) -> None:
        if not (found := self._file(word)) or self._depth >= _MAX_DEPTH:
            reason = "is nested too deeply" if found else self.UNREADABLE
            self.note(f"{'sources' if sourced else 'runs'} {quoted(redact_argv([word], variable)[0])}, which {reason}")
            self.assumes &= not sourced
            self.write(UNKNOWN_OUTPUT)
            self.state.status = None
            return
        if word == _SPOOL_COPY and self.state.host != self.job.nodes[0]:
            self.note("runs $0 on other nodes, but sbatch puts that copy of the script only on the first")
        with self._with(_depth=self._depth + 1):
            self.interpret(*found) if sourced else self._script(*found, options)

    def builtin(self, argv: list[str]) -> bool:
        state = self.state
        match argv:
            case ["unset", *names]:
                for name in names if "-f" not in names else ():
                    self._unset(name)
            case ["eval", *words] if not _ENVIRONMENT_HOOK.search(quoted(" ".join(words))):
                self.interpret(" ".join(words))
            case ["source" | ".", path, *arguments] if not _ENVIRONMENT_FILE.search(path):
                state.setup += () if self._file(path) else (redact_argv(argv, variable),)
                old = {"BASH_SOURCE": state.variables.get("BASH_SOURCE")} | (
                    {"@": state.variables.get("@")} if arguments else {}
                )
                state.variables |= {"BASH_SOURCE": path} | ({"@": ITEM.join(arguments)} if arguments else {})
                self._nested(path, sourced=True)
                self._restore(old)
            case ["popd", *_] | ["cd", "-"]:
                last = max(
                    (index for index, words in enumerate(state.setup) if words[0] == "cd"), default=len(state.setup)
                )
                state.setup = (*state.setup[:last], *state.setup[last + 1 :])
            case [name, *arguments] if name in (*_SETUP, "pushd", "source", ".", "eval") and not is_wrapper(argv):
                state.setup += (redact_argv(["cd" if name == "pushd" else name, *arguments], variable),)
                self.write("" if name in ("cd", "source", ".") else UNKNOWN_OUTPUT)
            case ["wait", *_]:
                self._finished.update({start.job[0] for start in self.starts})
                self._busy, self.unwaited = [], ""
            case ["alias" | "enable" as name, *_]:
                self.note(f"uses `{name}`, which is not followed")
            case _:
                return False
        return True

    def _unset(self, name: str) -> None:
        self.state.variables[name] = ""
        self.state.exported.pop(name, None)
        self.state.setup += (("unset", name),) if is_nccl_variable(name) else ()

    def _keep_only(self, names: Sequence[str]) -> None:
        """Clear the environment, except for these variables and Slurm's."""
        state = self.state
        state.exported = {name: None for name in state.exported if name in names or name.startswith("SLURM")}
        state.variables.pop("HOSTNAME", None)
        state.setup += (("unset", LOGIN_VARIABLES),)

    def _new_shell(self, arguments: Sequence[str]) -> None:
        """Leave only what a new shell inherits."""
        state = self.state
        kept = {*state.exported, *self._inherited, _VISIBLE, "HOSTNAME", "0"}
        dropped = {
            name for name, value in state.variables.items() if value and name not in kept and "SLURM" not in name
        }
        state.variables = {name: value for name, value in state.variables.items() if name not in dropped}
        state.variables["@"], state.exports_all = ITEM.join(arguments), False
        state.withheld |= dropped - {"@", "BASH_SOURCE"}
        # The inner shell's setup runs inside the wrapper, but would be printed outside it.
        state.origin = replace(state.origin, needs_script=state.origin.needs_script or bool(state.wrapper))

    def start(self, argv: list[str]) -> None:
        if not argv:
            return
        name, arguments = os.path.basename(argv[0]), argv[1:]
        if (text := printed(self, name, arguments)) is not None:
            self.write(text)
        elif name in ("env", "sudo", "nohup", "time"):
            self._prefixed(name, arguments)
        elif name == "srun":
            self._srun(*parse_options(arguments, self._is_harmless))
        elif name == "sbatch":
            self._sbatch(*parse_options(arguments, is_sbatch=True))
        elif name == "ssh":
            self._ssh(arguments)
        elif name in SHELLS:
            self._shell(arguments)
        elif self._is_script(argv[0]):
            self._shell(argv) if self._file(argv[0]) else self._unread_wrapper(argv, self._shell)
        elif not (is_wrapper(argv) and self._unwrap(argv)):
            self._program(argv)

    def _unread_wrapper(self, argv: list[str], otherwise: Callable[[list[str]], None]) -> None:
        """Follow the command in the arguments of a program that is not known, if there is one."""
        placed, inner = self.state.placed, argv[inner_command_index(argv)]
        # A program may only copy or read a script that it is given.
        self.state.placed &= self._is_script(argv[0]) or not inner.endswith(SCRIPT_SUFFIXES)
        is_followed, self.state.placed = self._unwrap(argv), placed
        if is_followed:
            self.note(f"runs a command through {quoted(redact_argv(argv[:1], variable)[0])}, which is not known")
        else:
            otherwise(argv)

    def _is_harmless(self, word: str) -> bool:
        """Return whether an unknown word is, in every branch, only options that do not affect srun's tasks."""
        choices = [self.state.branched.get(name, (word,)) for name in variables_in(word)]
        return bool(choices) and not any(map(_LAYOUT_OPTION.search, itertools.chain(*choices)))

    def _is_script(self, word: str) -> bool:
        if word.endswith(SCRIPT_SUFFIXES) or self.written(word) is not None:
            return True
        found = self._file(word) if word.startswith("./") else None
        return bool(found and re.match(r"#!.*\b(ba)?sh\b", found[0]))

    def _prefixed(self, name: str, arguments: list[str]) -> None:
        """Follow env, sudo, nohup or time."""
        if name == "sudo" and not any(re.fullmatch(r"-\w*E\w*|--preserve-env.*", word) for word in arguments[:3]):
            self._keep_only(())
        words = iter(arguments)
        for word in words:
            key, equals, value = word.partition("=")
            if name == "env" and re.match("-u|--unset", word):
                self._unset(value if equals else re.sub("^(-u|--unset)", "", word) or next(words, ""))
            elif name == "env" and word in ("-", "-i", "--ignore-environment"):
                self._keep_only(())
            elif name == "env" and key in ("-C", "--chdir"):
                self.state.setup += (("cd", value or next(words, ".")),)
            elif word in ("-u", "-g", "-f", "-o"):
                next(words, "")
            elif ASSIGNMENT.fullmatch(word):
                self._export(word)
            elif not word.startswith("-"):
                self.state.origin = replace(
                    self.state.origin, needs_script=self.state.origin.needs_script or name == "sudo"
                )
                self.start([word, *words])
                return
        self.write(UNKNOWN_OUTPUT)

    def _export(self, assignment: str) -> None:
        name, _equals, value = assignment.partition("=")
        self.set(name, value)
        self.state.exported[name] = None

    def _unwrap(self, argv: list[str]) -> bool:
        """Follow the command that a wrapper runs, and return whether one was recognised."""
        if index := inner_command_index(argv):
            for assignment in filter(ASSIGNMENT.fullmatch, (word.removeprefix("--env=") for word in argv[1:index])):
                self._export(assignment)
            self.state.wrapper += tuple(argv[:index])
            if any(re.fullmatch(r"-[it]*d[it]*|--detach", word) for word in argv[:index]):
                self.state.origin = replace(self.state.origin, background=True)
            self.start(argv[index:])
        return bool(index)

    def _shell(self, arguments: list[str]) -> None:
        operands = (index for index, word in enumerate(arguments) if not re.fullmatch(r"[-+].*|pipefail", word))
        index = next(operands, len(arguments))
        if any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in arguments[:index]) and arguments[index:]:
            self._new_shell(arguments[index + 2 :])
            self.interpret(arguments[index])
        elif arguments[index:] and "-s" not in arguments[:index]:
            self._new_shell(arguments[index + 1 :])
            self._nested(arguments[index])
        else:
            self._new_shell(arguments[index:])
            self.interpret(self.state.stdin or UNKNOWN_OUTPUT)

    def _pass_on(self, export: str) -> None:
        """Apply the --export of srun or sbatch."""
        items = export.split(",")
        if not is_known("".join(item.partition("=")[0] for item in items)):
            self.note("has an --export that is unknown")
        elif "ALL" not in map(str.upper, items):
            self._keep_only(items)
        for item in filter(ASSIGNMENT.fullmatch, items):
            self._export(item)

    def _sbatch(self, options: dict[str, str], argv: list[str]) -> None:
        self._pass_on(options.get("export", "ALL"))
        self._new_shell(argv[1:])
        self.state.origin = replace(self.state.origin, in_batch=False, background=False)
        if argv and "wrap" not in options:
            self._nested(argv[0], options=options)
        else:
            self._script(options.get("wrap") or self.state.stdin or UNKNOWN_OUTPUT, "", options)
        self.state.stdout = UNKNOWN_OUTPUT

    def _ssh(self, arguments: list[str]) -> None:
        words, state = iter(arguments), self.state
        for word in words:
            if re.fullmatch(r"-\w*[BbcDEeFIiJLlmOoPpQRSWw]", word) and len(word) < 5:
                next(words, "")
            elif not word.startswith("-"):
                host = word.rpartition("@")[2]
                state.placed &= host in state.allocation.nodes
                state.host = host if host in state.allocation.nodes else state.host
                if not state.placed and self.capturing:
                    break
                state.exported, state.setup, state.wrapper = {}, (), ()
                state.variables.pop("HOSTNAME", None)
                background = state.origin.background or "-f" in arguments[:3]
                state.origin = replace(state.origin, by_ssh=True, background=background)
                self._new_shell(())
                before = len(self.starts)
                self.interpret(" ".join(words) or state.stdin or "")
                self.uses_ssh |= len(self.starts) > before
                return
        self.write(UNKNOWN_OUTPUT)

    def _honoured(self, options: dict[str, str]) -> dict[str, str]:
        """Return srun's options, without an --ntasks-per-node that leaves no room for the tasks that it inherits."""
        state, job, per_node = self.state, self.state.allocation, count(options, "ntasks-per-node")
        inherits = inherits_tasks(state.origin.batch_options, options) and not options.keys() & {"nodelist", "exclude"}
        inherits &= state.variables.get("SLURM_NTASKS") == str(job.tasks)
        is_ignored = inherits and per_node and per_node * len(job.nodes) < job.tasks
        return {name: value for name, value in options.items() if not (is_ignored and name == "ntasks-per-node")}

    def _srun(self, options: dict[str, str], argv: list[str]) -> None:
        state = self.state
        try:
            step = state.allocation.step(self._honoured(options), self._busy)
            state.placed &= ":" not in argv and "multi-prog" not in options
        except ValueError:
            step, state.placed = Allocation(state.allocation.nodes, len(state.allocation.nodes)), False
        self._busy += step.nodes if state.origin.background and not self.rehearsing else ()
        self._pass_on(options.get("export") or state.variables.get("SLURM_EXPORT_ENV") or "ALL")
        needs_script = state.origin.needs_script or any(name.startswith("container") for name in options)
        whole, before, after, programs = state.allocation, self._finished, self._finished, self._programs
        for host, numbers in step.placement():
            if UNCHECKED_NODE.fullmatch(host) or not (state.placed or host == step.nodes[0] or not self.capturing):
                self.write(UNKNOWN_OUTPUT)
                break
            with self.subshell():
                task, self._finished, self._programs = self.state, Counter(before), set(programs)
                task.allocation = whole._replace(gpus=step.gpus)
                self._restore({} if _VISIBLE in task.exported else {_VISIBLE: None})
                self._enter_job(options | {"export": "ALL"}, host)
                task.variables |= step.variables(**numbers) | {"SLURM_JOB_NUM_NODES": str(len(whole.nodes))}
                task.variables |= {} if task.placed else {name: variable(name) for name in step.variables()}
                task.origin = replace(task.origin, by_srun=True, needs_script=needs_script, step_options=options)
                task.origin = replace(task.origin, task=numbers["LOCALID"], step_node=numbers["NODEID"])
                self.start(argv)
            after = after | self._finished
        self._finished = after
        self.write("" if state.placed else UNKNOWN_OUTPUT)

    def _program(self, argv: list[str]) -> None:
        state, name = self.state, os.path.basename(argv[0])
        file = self.written(argv[-1]) if argv[1:] else None
        self.write(
            self.output([name, *argv[1:]], state.stdin) if file is None else self.output([name, *argv[1:-1]], file)
        )
        state.status = name in _ALWAYS_SUCCEED or None
        may_wrap = not is_known(name) or state.origin.by_srun or passes_launcher(argv)
        if may_wrap and not takes_names(argv) and self._identify(argv) in (None, UNKNOWN_PROGRAM):
            self._unread_wrapper(argv, self._record)
        else:
            self._record(argv)
        self._programs.add(quoted(name))
        paths = set(map(os.path.normpath, argv[1:]))
        if name == "rm":
            self.removed |= paths
        elif not self.capturing or name == "sed":
            self.exact -= paths
