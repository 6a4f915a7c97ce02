"""Parse JSON or YAML that a user has written."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

import yaml

from .._common.errors import SettingsError


def load_documents(source: str, text: str, loader: Any = yaml.SafeLoader) -> list[Any]:
    """Return each document of the text. `source` names the text in an error."""
    try:
        # JSON that is indented with tabs is not YAML.
        with contextlib.suppress(ValueError):
            text = json.dumps(json.loads(text), ensure_ascii=False)
        return list(yaml.load_all(text, loader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may have a secret.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or type(error).__name__
        # So does the name of an alias or a tag, if a password starts with `*` or `!`.
        problem = re.sub(r"(alias|tag|tag handle) ['\"].*", r"\1", problem)
        place = f", at line {mark.line + 1}" if mark else ""
        raise SettingsError(f"{source} is not JSON or YAML{place}: {problem}.") from None
