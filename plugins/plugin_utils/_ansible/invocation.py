"""Recover the command line that a fix must repeat."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import yaml
from ansible import context
from ansible.parsing.splitter import parse_kv

from ...module_utils._common.redaction import redact
from .._cluster.observations import Invocation
from .._config.printable import ExtraVars, playbook, repeat_launch, repeat_variables, short_path
from .._config.variables import DEFAULTS

_WITH_VALUE = {"private_key_file": "--private-key", "ssh_common_args": "--ssh-common-args"}
_FLAGS = {"become": "-b", "ask_pass": "-k", "become_ask_pass": "-K", "ask_vault_pass": "--ask-vault-pass"}


def _parse_mapping(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    text = text.replace("\t", " ")
    with contextlib.suppress(yaml.YAMLError):
        return yaml.safe_load(text)
    # BaseLoader takes Ansible's tags, and a vaulted value stays encrypted. It reads every other value as text.
    return yaml.load(text, yaml.BaseLoader)


def _extra_vars() -> Iterator[ExtraVars]:
    for text in map(str, context.CLIARGS.get("extra_vars") or ()):
        if text.startswith("@"):
            yield text
        elif text.startswith("{"):
            yield _parse_mapping(text)
        else:
            yield parse_kv(text)


def _options(sources: list[str], remote_user: str | None) -> Iterator[str]:
    for source in sources:
        yield from ("-i", short_path(source) if os.path.isabs(source) else source)
    if user := remote_user or context.CLIARGS.get("remote_user"):
        yield from ("-u", user)
    for name, option in _WITH_VALUE.items():
        if (value := context.CLIARGS.get(name)) and redact(value) == value:
            yield f"{option}={value}"
    yield from (flag for name, flag in _FLAGS.items() if context.CLIARGS.get(name))
    for path in context.CLIARGS.get("vault_password_files") or ():
        yield from ("--vault-password-file", short_path(path))


def invocation(
    task_vars: Mapping[str, Any], play_variables: Mapping[str, Any] | None = None, remote_user: str | None = None
) -> Invocation:
    """Return how ansible-playbook was run, with only the options that are safe to print.

    Railyard's playbooks do not see what a user's own play sets, so `play_variables` become options too.
    """
    own = dict(play_variables or {})
    group = {"fabric_group": own.pop("fabric_group")} if "fabric_group" in own else {}
    variables, withheld = repeat_variables([own, *_extra_vars(), group])
    options = _options(list(task_vars.get("ansible_inventory_sources", ())), remote_user)
    return Invocation(
        command=("ansible-playbook", *map(str, options), *variables),
        site=playbook("site"),
        validate=playbook("validate"),
        forks=int(task_vars.get("ansible_forks", 5)),
        group=str(group.get("fabric_group") or task_vars.get("fabric_group") or DEFAULTS["fabric_group"]),
        withheld=withheld,
        directory=os.getcwd(),
    )


def of_job(run: Invocation, has_launch: bool, play_launch: Any) -> Invocation:
    """Return the invocation of a preflight or an inspection. `--limit` is kept, since it selects the job's nodes."""
    limit = ("--limit", str(subset)) if (subset := context.CLIARGS.get("subset")) else ()
    launch = repeat_launch([{"fabric_launch": play_launch}] if play_launch else _extra_vars()) if has_launch else ()
    return replace(run, repeat=(*run.command, playbook("preflight" if has_launch else "inspect"), *limit, *launch))
