"""Give a container's command and variables to the reader of scripts, and get the job's processes in that pod."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from ..._cluster.job_pods import Hostfile, Workload
from ..._config.manifest import gpus_of
from ..._config.objects import field_of
from ..process import UNKNOWN_PROGRAM, Process, ScriptLine, is_python
from ..reading.jobs import main_job
from ..reading.script import Script
from ..reading.script_files import as_shell_text
from ..reading.wrappers import SHELLS
from ..words import quoted, variable
from .containers import Container

COMMAND = "the command"
"""Stands for the file's name in the lines of a script that follows `sh -c`."""


def script_index(words: Sequence[str]) -> int | None:
    """Return the index of the script, if the command is a shell with `-c`."""
    if not words or os.path.basename(words[0]) not in SHELLS:
        return None
    index = next((at for at, word in enumerate(words) if at and not re.fullmatch(r"[-+]\S*|pipefail", word)), 0)
    return index if any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in words[:index]) else None


class PodScript(Script):
    """A shell in a container, which has no Slurm, and whose only known files are those of the manifest."""

    UNREADABLE = "is in the image or a volume, and not in the manifest"
    IN_CONTAINER = True

    def __init__(self, container: Container, inline: str | None, hostfile: Hostfile | None) -> None:
        pod, variables = container.pod, container.variables
        super().__init__(pod.name, (pod.name,), variables, list(variables), assumes=not container.unseen)
        self._container, self._inline = container, inline
        self._mounted = {hostfile.path: "".join(f"{line}\n" for line in hostfile.lines)} if hostfile else {}
        # On the host network a pod has its node's name, and in a Job without indexes a random one.
        self._hostname = pod.name if pod.has_record and not pod.host_network else variable("HOSTNAME")
        self.state.variables = {"HOSTNAME": self._hostname, **variables}
        self.state.allocation = self.state.allocation._replace(gpus=gpus_of(pod.container))
        if directory := field_of(pod.container, "workingDir", str):
            self.state.setup = (("cd", directory),)

    def _file(self, word: str) -> tuple[str, str] | None:
        if self.written(word) is not None:
            return super()._file(word)
        path = os.path.normpath(os.path.join(self.state.directory, word))
        return (as_shell_text(self._container.files[path]), path) if path in self._container.files else None

    def written(self, path: str) -> str | None:
        text = super().written(path)
        return self._mounted.get(path) if text is None else text

    def interpret(self, text: str, file: str = "") -> None:
        super().interpret(text, COMMAND if text == self._inline else file)

    def start(self, argv: list[str]) -> None:
        if argv in (["hostname"], ["hostname", "-s"]):
            self.write(f"{self._hostname}\n")
        else:
            super().start(argv)


def _as_written(lines: Sequence[ScriptLine], written: Sequence[str], is_aligned: bool) -> tuple[ScriptLine, ...]:
    """Return a script's lines as they are before the kubelet expands them, so that an edit keeps each `$(NAME)`."""
    return tuple(
        line._replace(text=written[line.number - 1]) if is_aligned and line.file == COMMAND else line for line in lines
    )


def read_processes(container: Container, workload: Workload) -> list[Process]:
    """Return the job's processes in the container. Their program is unknown if the manifest does not show a launch."""
    for text in (*container.words, *(str(item.get("value")) for item in container.pod.env)):
        as_shell_text(text)
    argv, index = list(map(container.expand, container.words)), script_index(container.words)
    hostfile = workload.hostfile if workload.hostfile and workload.hostfile.launcher is container.pod else None
    script = PodScript(container, argv[index] if index else None, hostfile)
    script.read(" ".join(map(quoted, argv)), "")
    notes = list(script.notes)
    if not container.pod.container.get("command"):
        notes.append("the image's entrypoint gets its args" if argv else "its command is the image's entrypoint")
    written = container.words[index].split("\n") if index else []
    is_aligned = bool(index) and argv[index or 0].count("\n") == len(written) - 1
    counters = {name: int(text) for name, text in container.variables.items() if re.fullmatch(r"[0-9]{1,5}", text)}
    processes = []
    for process in main_job(script.starts, notes):
        # Every program of the pod has the controller's RANK, so that says nothing of a binary or a shell.
        is_python_program = any(is_python(word) or re.search(r"\.py$|fairseq", word) for word in process.argv[:1])
        is_guess = process.program.launcher == "env://" and not is_python_program
        lines = _as_written(process.origin.lines, written, is_aligned)
        origin = replace(process.origin, lines=lines, counters=counters, is_replica=workload.is_one_job)
        processes.append(replace(process, program=UNKNOWN_PROGRAM if is_guess else process.program, origin=origin))
    return processes
