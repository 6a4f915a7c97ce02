"""Render the fit nodes as a hostfile, and the unfit ones as a Slurm node list."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._common.ranges import fold_names
from .._common.text import grouped
from .model import NodeData, Report

# Scripts paste these lists into commands, and a node can report any string as its host name.
_HOST = re.compile(r"\w[\w.-]*", re.ASCII)


def _first_usable(*names: str) -> str | None:
    return next(filter(_HOST.fullmatch, names), None)


def _hostfile_lines(report: Report) -> Iterator[str]:
    fit = [node for node in report["nodes"] if node["status"] == "fit"]
    yield f"# Railyard, format 1: {len(fit)} of {len(report['nodes'])} nodes were fit at {report['finished_at']}."
    fabrics = grouped((node["fabric"], node) for node in fit)
    for fabric, nodes in fabrics.items():
        if len(fabrics) > 1:
            yield f"# Fabric {fabric!a}"
        for node in nodes:
            name = _first_usable(node.get("hostname", ""), node["name"])
            yield f"{name} slots={node.get('gpus') or 1}" if name else f"# Not a host name: {node['name']!a}"


def hostfile(report: Report) -> str:
    return "".join(f"{line}\n" for line in _hostfile_lines(report))


def _slurm_name(node: NodeData) -> str | None:
    """Return the name that Slurm reported, or else Slurm's default: the host name up to the first dot."""
    own = (node.get("hostname", ""), node["name"])
    short = (name.partition(".")[0] for name in own if name != "localhost" and not re.fullmatch(r"[\d.]+", name))
    return _first_usable(node.get("slurm_name", ""), *short, node["name"])


def slurm_exclude(report: Report) -> str:
    unfit = (node for node in report["nodes"] if node["status"] == "unfit")
    return fold_names(filter(None, map(_slurm_name, unfit))) + "\n"
