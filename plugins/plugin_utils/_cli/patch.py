"""`railyard patch`: apply a finding's patch to the job's manifest."""

from __future__ import annotations

import argparse

from .._config.manifest_edit import parse_patch, patch_manifest
from .._config.values import parse_path
from .console import Console


def run(options: argparse.Namespace) -> int:
    path = parse_path("The manifest", options.file)
    diff = patch_manifest(path, parse_patch(options.patch), options.check)
    console = Console(as_json=False)
    if diff is None:
        console.display(f"{path} has this patch already.")
    elif options.check:
        console.display(f"{diff}{path} would be changed.")
    else:
        console.display(f"{diff}{path} is changed. A job that exists keeps its pods until you create it again.")
    return 0
