"""Steps that edit the line of a file in which a fault stands."""

from __future__ import annotations

from ....module_utils._model.snapshot import Line
from ..._cluster.topology import Node
from ..._findings.finding import Step, on_node


def login_user(node: Node) -> str:
    """The inventory's word comes first, since the node's is what a login of that user says of itself."""
    return node.settings.job_user or (node.outside or node.job).user


def sed(path: str, *scripts: str) -> tuple[str, ...]:
    """The path is absolute. The scripts are code, so they take nothing from a node but letters and digits."""
    return ("sed", "--follow-symlinks", "-Ei", *(word for script in scripts for word in ("-e", script)), path)


def edit_line(node: Node, text: str, line: Line, script: str) -> Step:
    """Root edits only under /etc. The job's user could make any other file a link to one of root's."""
    if not line.path.startswith("/"):
        return Step(f"On {node.name}, edit {line}, in the directory where the job starts. {text}")
    roots_own = line.path.startswith("/etc/") and ".." not in line.path.split("/")
    as_user = () if roots_own else ("runuser", "-u", login_user(node), "--")
    return on_node(node.name, text, *as_user, *sed(line.path, f"{line.number}{script}"))
