"""Pack large module arguments into one compressed string, which Ansible neither traverses nor templates."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from .codec import encode


def pack(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value, default=encode).encode())).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))
