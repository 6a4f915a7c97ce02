"""Read the files that a launch names. They may hold secrets, so only what concerns starting the ranks is kept."""

from __future__ import annotations

import ast
import os
import re
import shutil
import socket

from .._common.files import decoded, read_file
from .._common.redaction import redact
from .._model.launch_files import AccelerateConfig, LaunchFiles, PythonSource

_MAX_BYTES = 1 << 20
_KEYS = """compute_environment distributed_type num_processes num_machines machine_rank main_process_ip
    main_process_port rdzv_backend gpu_ids deepspeed_multinode_launcher deepspeed_hostfile
    deepspeed_inclusion_filter deepspeed_exclusion_filter"""
# The standard library has no YAML parser. This reads a scalar in YAML's block or flow style, and so in JSON.
_SETTING = re.compile(
    rf"""(?:^|[{{,])[ \t]*["']?({"|".join(_KEYS.split())})["']?[ \t]*:[ \t]*"""
    r"""("[^"\n]*"|'[^'\n]*'|(?:[^\s,}]|,(?=\d))*)""",
    re.MULTILINE,
)
_WORDS = re.compile(
    r"\b((?:LOCAL_)?RANK|WORLD_SIZE|MASTER_(?:ADDR|PORT)|(?:SLURM|OMPI|PMI)_[A-Z_]+|coordinator_address|spawn|Process"
    r"|init_process_group|init_method|distributed\.initialize|plugins|rank(?==))\b"
)
_ASSIGNED = re.compile(r"""["'](\w+)["']\s*(?:\]\s*=(?!=)|:)|(?:putenv|setdefault)\(\s*["'](\w+)|\b([A-Z_]+)=(?!=)""")


def _resolve(directory: str, path: str) -> str:
    """Return the absolute path of a file that a command names when it runs in `directory`."""
    return os.path.abspath(os.path.join(os.path.expanduser(directory), os.path.expanduser(path)))


def _default_config_path(environment: dict[str, str]) -> str:
    """Return where accelerate looks for its configuration, with these variables on top of this login's."""
    variables = {**os.environ, **environment}
    home = variables.get("HF_HOME", os.path.join(variables.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    return os.path.join(home, "accelerate", "default_config.yaml")


def _accelerate_config(path: str) -> AccelerateConfig:
    try:
        text = decoded(read_file(path, _MAX_BYTES))
    except OSError as error:
        return AccelerateConfig(path, error=str(error.strerror).lower(), missing=isinstance(error, FileNotFoundError))
    return parse_accelerate_config(path, text)


def parse_accelerate_config(path: str, text: str) -> AccelerateConfig:
    found = _SETTING.findall(re.sub(r"(?m)(^|\s)#.*", "", text.replace("\r", "\n")))
    settings = {key: redact(value.strip("\"'"))[:500] for key, value in found if value not in ("", "null", "~")}
    if "distributed_type" not in settings:
        return AccelerateConfig(path, error="it has no distributed_type")
    return AccelerateConfig(path, settings)


def _trainer_arguments(nodes: list[ast.AST]) -> dict[str, int]:
    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", getattr(node.func, "id", "")) in ("Trainer", "Fabric")
    ]
    return {
        item.arg: item.value.value
        for item in (calls[0].keywords if len(calls) == 1 else ())
        if item.arg in ("devices", "num_nodes")
        and isinstance(item.value, ast.Constant)
        and type(item.value.value) is int
    }


def _python_source(path: str) -> PythonSource | None:
    """Return what a Python file shows about how its ranks start, or None if it cannot be parsed. It is not run."""
    try:
        content = read_file(path, _MAX_BYTES)
        nodes = list(ast.walk(ast.parse(content)))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    modules = [item.name for node in nodes if isinstance(node, ast.Import) for item in node.names]
    modules += ["." if node.level else node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    text = re.sub(r"(?m)^\s*#.*", "", decoded(content))
    mentions = set(_WORDS.findall(text))
    return PythonSource(
        imports=tuple(sorted({module.partition(".")[0] for module in modules})),
        mentions=tuple(sorted(mentions)),
        assigns=tuple(sorted(mentions.intersection(map("".join, _ASSIGNED.findall(text))))),
        trainer=_trainer_arguments(nodes),
    )


def _real_name(directory: str, program: str) -> str | None:
    """Return the name of the file that a program is, after its links are followed."""
    found = shutil.which(_resolve(directory, program) if "/" in program else program)
    return os.path.basename(os.path.realpath(found)) if found else None


def observe_launch_files(
    directory: str,
    config: str | None = None,
    environment: dict[str, str] | None = None,
    source: str | None = None,
    mpirun: str | None = None,
) -> LaunchFiles:
    """Read the files that are given. An empty `config` stands for the default one under `environment`."""
    config = _default_config_path(environment or {}) if config == "" else config
    return LaunchFiles(
        _accelerate_config(_resolve(directory, config)) if config else None,
        _python_source(_resolve(directory, source)) if source else None,
        _real_name(directory, mpirun) if mpirun else None,
        socket.gethostname(),
    )
