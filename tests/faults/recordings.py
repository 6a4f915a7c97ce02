"""What live rows observed, saved so that the unit tests can replay them."""

import json
from dataclasses import replace
from pathlib import Path

from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import encode
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import as_document

RECORDED = Path(__file__).with_name("recorded")
_WIDTH = 200


def _indented(value, depth=0):
    """Return JSON in which a value that fits on one line has one line, so that a diff shows what changed."""
    if len(text := json.dumps(value)) <= _WIDTH or not isinstance(value, (dict, list)):
        return text
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_indented(item, depth + 1)}" for key, item in value.items()]
    else:
        items = [_indented(item, depth + 1) for item in value]
    lines = ",\n".join(" " * (depth + 1) + item for item in items)
    return f"{text[0]}\n{lines}\n{' ' * depth}{text[-1]}"


def as_text(observations):
    """Return the recording, without the directory of the clone in which it was made."""
    observations = replace(observations, invocation=replace(observations.invocation, directory=""))
    return _indented(json.loads(json.dumps(as_document(observations), default=encode))) + "\n"
