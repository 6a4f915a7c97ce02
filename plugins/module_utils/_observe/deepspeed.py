"""What DeepSpeed's launcher would find where it is started: its files, pdsh, and ssh to each host."""

from __future__ import annotations

import os
import pwd
import re
import shlex
import shutil
from dataclasses import replace

from .._common.batch import Batch
from .._common.commands import read, run
from .._common.files import decoded, encoding_of, read_file
from .._common.redaction import HIDDEN, redact, redact_value
from .._model.launch import SSH_THREADS, SSH_TIMEOUT_S, LauncherHost, SshResult, TextFile
from .environment import is_nccl_variable, observe_variables
from .job import name_of
from .software import os_family

_MAX_BYTES = 4 << 20
_MARK = "railyard"


def _text_file(path: str) -> TextFile:
    try:
        content = read_file(path, _MAX_BYTES)
    except OSError as error:
        return TextFile(path, error=str(error.strerror)[:1].lower() + str(error.strerror)[1:])
    lines = re.split(r"\r\n?|\n", decoded(content))
    return TextFile(path, tuple(lines[:-1] if not lines[-1] else lines), encoding=encoding_of(content))


def _redact_line(line: str) -> str:
    name, equals, value = line.partition("=")
    if name.lstrip().startswith("#"):
        return f"#{equals}"
    if not equals:
        return HIDDEN if line.strip() else ""
    is_relevant = is_nccl_variable((name.split() or [""])[-1])
    return f"{redact(name)}={redact_value(name.strip(), value) if is_relevant else HIDDEN}"


def _environment_files(directory: str, name: str) -> list[TextFile]:
    paths = dict.fromkeys(os.path.join(parent, name) for parent in (os.path.expanduser("~"), directory))
    files = [_text_file(path) for path in paths if os.path.isfile(path)]
    return [replace(item, lines=tuple(map(_redact_line, item.lines))) for item in files]


def _python_of(program: str, directory: str) -> str | None:
    found = shutil.which(os.path.join(directory, os.path.expanduser(program)) if "/" in program else program)
    if found and os.path.basename(found).startswith("python"):
        return found
    first_line = re.match(r"#!(/\S*)", read(found or ""))
    return first_line[1] if first_line and "python" in first_line[1] else None


def _pdsh_error() -> str | None:
    if not shutil.which("pdsh"):
        return "pdsh is not installed"
    return None if re.search(r"rcmd modules:.*\bssh\b", run(["pdsh", "-V"]).text) else "pdsh has no module for ssh"


def observe_launcher_host(directory: str, program: str, hostfile: str, environment_file: str | None) -> LauncherHost:
    directory = os.path.abspath(os.path.expanduser(directory))
    name = environment_file or os.environ.get("DS_ENV_FILE") or ".deepspeed_env"
    return LauncherHost(
        user=name_of(pwd.getpwuid, os.geteuid()),
        os_family=os_family(),
        directory=directory,
        python=_python_of(program, directory),
        environment=observe_variables(),
        hostfile=_text_file(os.path.normpath(os.path.join(directory, os.path.expanduser(hostfile)))),
        environment_files=tuple(_environment_files(directory, name)),
        pdsh_error=_pdsh_error(),
    )


def _try_host(host: str, port: str | None, paths: list[str]) -> SshResult:
    ssh = ["ssh", *(["-p", port] if port else [])]
    # ssh adds new host keys to the first known-hosts file, so /dev/null goes first to protect the user's files.
    known = re.findall(r"^userknownhostsfile (.*)", run([*ssh, "-G", "--", host]).text, re.MULTILINE)
    options = ("BatchMode=yes", "ConnectTimeout=10", "ControlMaster=no", "UpdateHostKeys=no")
    ssh += [f"-o{option}" for option in (*options, f"UserKnownHostsFile=/dev/null {' '.join(known)}")]
    tests = "".join(f"test -e {shlex.quote(path)} || echo {_MARK} lacks {index}; " for index, path in enumerate(paths))
    script = f"hostname -I; echo; echo {_MARK} is $(hostname); {tests}env"
    output = run([*ssh, "--", host, f"sh -c {shlex.quote(script)}"], SSH_TIMEOUT_S)
    if not (hostname := re.search(rf"^{_MARK} is (.*)", output.text, re.MULTILINE)):
        return SshResult(error=" ".join(redact(output.text).split())[-200:] or "ssh exited without any output")
    variables = re.findall(r"^(\w+)=(.*)", output.text, re.MULTILINE)
    return SshResult(
        hostname=hostname[1],
        first_word=(redact(output.text[: hostname.start()]).split() or [""])[0][:200],
        missing_paths=tuple(path for index, path in enumerate(paths) if f"{_MARK} lacks {index}\n" in output.text),
        environment={name: redact_value(name, value) for name, value in variables if is_nccl_variable(name)},
    )


def try_hosts(hosts: list[str], port: str | None, paths: list[str]) -> dict[str, SshResult]:
    """Run a command on each host over ssh, and check that `paths` exist there."""
    return Batch(lambda host: _try_host(host, port, paths), hosts, SSH_THREADS).results()
