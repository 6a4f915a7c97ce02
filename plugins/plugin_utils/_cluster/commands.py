"""Build the commands that an operator runs on the controller, for the front end that made the run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .._common.command import Command, chained, command, operands
from .._common.ranges import fold_names
from .._common.text import grouped
from .._config.hostfile import NODE_LIST_SOURCE, SLURM_LIST_SOURCE
from .observations import Invocation

_FEW_NODES = 8


def _in_directory(invocation: Invocation, line: str) -> Command:
    here = Command(line)
    return chained(command("cd", invocation.directory), here) if invocation.is_elsewhere else here


def _inventory(invocation: Invocation, hosts: Sequence[str]) -> tuple[str, list[str]]:
    """Return the environment and the options that make an inventory of nodes that `railyard` was given."""
    is_plain = len(hosts) <= _FEW_NODES and not invocation.by_srun and not any(map(invocation.users.get, hosts))
    # A node list cannot have IPv6 addresses.
    if is_plain or any(":" in host for host in hosts):
        return "", ["-i", f"{','.join(hosts)},"]
    kind = SLURM_LIST_SOURCE if invocation.by_srun else NODE_LIST_SOURCE
    options = []
    for user, names in grouped((invocation.users.get(host), host) for host in hosts).items():
        options += ["-i", f"{kind}{f'{user}@' if user else ''}{fold_names(names)},"]
    return "ANSIBLE_INVENTORY_ENABLED=railyard.fabric.job ", options


def playbook_command(invocation: Invocation, playbook: str, *options: str, hosts: Sequence[str] = ()) -> Command:
    """Return the command that runs a playbook on `hosts`, or on all nodes."""
    if not invocation.is_railyard:
        limit = ("--limit", ",".join(hosts)) if hosts else ()
        return _in_directory(invocation, command(*invocation.command, playbook, *options[:2], *limit, *options[2:]))
    # `env` and a variable may precede the program.
    end = 3 if invocation.command[0] == "env" else 1
    program, own = invocation.command[:end], invocation.command[end:]
    environment, inventory = _inventory(invocation, hosts or list(invocation.users))
    return _in_directory(invocation, environment + command(*program, *inventory, *own, playbook, *options))


def consent(invocation: Invocation, variable: str, hosts: Sequence[str]) -> str:
    """Return the argument of `-e` that sets the variable to the hosts of `playbook_command`."""
    is_long = invocation.is_railyard and len(hosts) > _FEW_NODES
    return json.dumps({variable: "{{ groups.all }}" if is_long else hosts})


def repeat_command(invocation: Invocation, *options: str, is_acceptance: bool = False) -> Command:
    """Return the command that runs the same checks again. A comment names the variables that it cannot print."""
    argv = invocation.repeat or (*invocation.command, invocation.accept if is_acceptance else invocation.validate)
    names = ", ".join(name for name in invocation.withheld if re.fullmatch(r"\w+", name))
    return _in_directory(invocation, command(*argv, *options) + (f"  # also set {names}, as before" if names else ""))


def patch_command(invocation: Invocation, manifest: str, patch: dict[str, Any]) -> Command:
    """Return the command that applies a patch to the job's manifest."""
    if invocation.is_railyard:
        program = invocation.repeat[: 3 if invocation.repeat[1] == "-m" else 1]
        return _in_directory(invocation, command(*program, "patch", *operands(manifest, json.dumps(patch))))
    # Ansible would take these for the start of a template. JSON has them only inside its strings.
    arguments = re.sub(r"\{[{%#]", r"{{ '\g<0>' }}", json.dumps({"path": manifest, "patch": patch}))
    clone = ("--playbook-dir", os.path.dirname(invocation.site) or ".") if invocation.site.endswith(".yml") else ()
    module = ("-m", "railyard.fabric.pod_patch", "--diff", "-a", arguments)
    return _in_directory(invocation, command("ansible", "localhost", "-i", "localhost,", *clone, *module))


def _shell_words(hosts: Sequence[str]) -> Iterator[str]:
    """Yield shell words that expand to the hosts, with `seq` for each long range."""
    for stem, spans, single in re.findall(r"([^,\[]+)\[([^\]]+)\]|([^,]+)", fold_names(hosts)):
        if single:
            yield command(single)
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", spans):
            numbers = range(int(first), int(last or first) + 1)
            if len(numbers) > _FEW_NODES and re.fullmatch(r"[\w.-]+", stem):
                yield f"$({command('seq', '-f', f'{stem}%0{len(first)}.0f', numbers[0], numbers[-1])})"
            else:
                yield from (command(f"{stem}{number:0{len(first)}}") for number in numbers)


def login_command(invocation: Invocation, hosts: Sequence[str], ssh_option: str | None = None) -> Command:
    """Return the command that logs in to the hosts as the run did, and fails if any login does."""
    extra = (f"-o{ssh_option}",) if ssh_option else ()
    if not invocation.is_railyard:
        pattern = ",".join(hosts) if len(hosts) <= _FEW_NODES else invocation.group
        options = (*invocation.command[1:], *(f"--ssh-extra-args={option}" for option in extra))
        return _in_directory(invocation, command("ansible", *options, "-m", "ping", *operands(pattern)))
    logins = [f"{user}@{host}" if (user := invocation.users.get(host)) else host for host in hosts]
    ssh = (*invocation.ssh, *extra)
    if len(logins) == 1:
        return _in_directory(invocation, command(*ssh, *operands(*logins), "true"))
    each = command("xargs", "-P", "16", "-I", "@@", *ssh, "--", "@@", "true")
    return _in_directory(invocation, f"printf '%s\\n' {' '.join(_shell_words(logins))} | {each}")
