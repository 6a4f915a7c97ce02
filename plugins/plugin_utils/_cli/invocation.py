"""Recover the commands that repeat a run of `railyard`, and that provision its nodes."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from ...module_utils._common.redaction import redact_argv
from .._cluster.observations import Invocation
from .._common.command import command
from .._common.errors import SettingsError
from .._common.ranges import fold_names
from .._config.hostfile import expand_node_list
from .._config.printable import ExtraVars, playbook, repeat_launch, repeat_variables, secret_placeholder
from .nodes import Nodes
from .variables import parse_extra_vars

_COLLECTION = "ansible_collections/railyard/fabric"
_DEFAULT_COLLECTIONS_PATH = "~/.ansible/collections:/usr/share/ansible/collections"


def _as_typed(path: str) -> str:
    """Return a program's name if PATH leads to it. A virtual environment need not be activated."""
    found = shutil.which(name := os.path.basename(path))
    return name if found and os.path.exists(path) and os.path.samefile(found, path) else path


def _railyard() -> tuple[str, ...]:
    if os.path.basename(sys.argv[0]) == "railyard":
        return (_as_typed(sys.argv[0]),)
    return (sys.executable, "-m", str(__package__))


def _ansible_playbook() -> str:
    """Return the one that pip installed with Railyard, since only that one finds the collection."""
    path = os.path.join(sysconfig.get_path("scripts"), "ansible-playbook")
    return _as_typed(path) if os.path.exists(path) else "ansible-playbook"


def _own_collection() -> tuple[str, ...]:
    """Return the words that make Ansible use the collection that pip installed, if it would find another one first."""
    own = Path(sysconfig.get_path("purelib"), _COLLECTION)
    if not own.is_dir():
        return ()
    paths = os.environ.get("ANSIBLE_COLLECTIONS_PATH") or _DEFAULT_COLLECTIONS_PATH
    copies = (os.path.join(os.path.expanduser(path), _COLLECTION) for path in paths.split(":"))
    if os.path.samefile(next(filter(os.path.isdir, copies), own), own):
        return ()
    return ("env", f"ANSIBLE_COLLECTIONS_PATH={own.parents[2]}")


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError as error:
        raise SettingsError(f"The working directory is gone: {error.strerror}. Change to another.") from None


def _node_list(hosts: list[str]) -> str:
    """Return a short list of the hosts that keeps their order, from which a launch takes its ranks."""
    return folded if expand_node_list(folded := fold_names(hosts)) == hosts else ",".join(hosts)


def _node_options(options: argparse.Namespace, nodes: Nodes) -> Iterator[str]:
    if options.hostfile is not None:
        yield from ("--hostfile", options.hostfile)
    elif options.pods is not None:
        yield from ("--pods", options.pods)
    elif options.job is not None:
        yield from ("--job", options.job)
    elif options.nodes is not None or not getattr(options, "then_run", False):
        # An allocation's nodes are named too, since it may have ended by the time that someone reads this.
        lists = [_node_list(list(nodes.targets))] if nodes.targets else []
        lists += filter(None, [options.nodes])
        yield from ("--nodes", min(lists, key=len))
    for name in ("ssh_config", "load", "depth"):
        if (value := getattr(options, name, None)) is not None:
            yield from (f"--{name.replace('_', '-')}", value)


def _launch(options: argparse.Namespace, given: list[ExtraVars]) -> tuple[str, ...]:
    if options.script:
        return (os.path.join(".", options.script) if options.script.startswith("-") else options.script,)
    if not options.command:
        return repeat_launch(given)
    words = redact_argv(options.command, secret_placeholder)
    # The job must not be started with placeholders for its secrets.
    return (*(["--then-run"] if options.then_run and list(words) == options.command else []), "--", *words)


def of_manifest(options: argparse.Namespace) -> Invocation:
    """Return how the preflight of a manifest was run, which has no nodes."""
    given = [text if text.startswith("@") else parse_extra_vars(text) for text in options.extra_vars]
    variables, withheld = repeat_variables(given)
    repeat = (*_railyard(), "preflight", *variables, *_launch(options, given))
    return Invocation(repeat=repeat, withheld=withheld, directory=_working_directory(), ssh=("ssh",))


def invocation(options: argparse.Namespace, nodes: Nodes | None = None) -> Invocation:
    """Return how the command was run, with only what is safe to print. Without nodes, a validation is to follow."""
    given = [text if text.startswith("@") else parse_extra_vars(text) for text in options.extra_vars]
    variables, withheld = repeat_variables(given)
    if not nodes:
        return Invocation(repeat=(*_railyard(), "validate", *variables), withheld=withheld, ssh=("ssh",))
    directory = _working_directory()
    launch = _launch(options, given) if options.subcommand == "preflight" else ()
    config = ("-F", options.ssh_config) if options.ssh_config is not None else ()
    connection = [f"--ssh-common-args={command(*config)}"] if config else []
    connection += [] if nodes.job or any(target.address for target in nodes.targets.values()) else ["-c", "local"]
    users = {host: target.user or "" for host, target in nodes.targets.items()}
    login: tuple[str, ...] = ()
    if len(set(users.values())) == 1 and (user := next(iter(users.values()))):
        users, login = dict.fromkeys(users, ""), ("-l", user)
        connection += [] if f"ansible_user={user}" in variables else ["-u", user]
    return Invocation(
        command=(*_own_collection(), _ansible_playbook(), *connection, *variables, "-e", "fabric_group=all"),
        site=playbook("site"),
        validate=playbook("validate"),
        forks=len(users),
        repeat=(*_railyard(), options.subcommand, *_node_options(options, nodes), *variables, *launch),
        withheld=withheld,
        directory=directory,
        ssh=("ssh", *config, *login),
        users=users,
        by_srun=bool(nodes.job),
    )
