"""The format of /etc/os-release."""

from __future__ import annotations

import re


def parse_os_release(text: str) -> dict[str, str]:
    return dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", text, re.MULTILINE))
