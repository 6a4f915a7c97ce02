"""The entry point of the `railyard` command."""

from __future__ import annotations

import gc
import importlib
import signal
import sys

from .._common.errors import RailyardError
from .._common.text import sanitize
from .parser import parse_arguments

_BAD_INPUT = 2
_OBJECTS_PER_COLLECTION = 500_000
"""Nearly all that a run allocates is in use until it ends, so frequent garbage collection would only take time."""


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    options = parse_arguments(sys.argv[1:])
    try:
        # Only one subcommand's module is imported, since a health check must start fast.
        sys.exit(importlib.import_module(f".{options.subcommand}", __package__).run(options))
    except RailyardError as error:
        print(f"railyard {options.subcommand}: {sanitize(str(error))}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        # Dying of the signal tells a calling shell to stop too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    finally:
        # Python would otherwise search all objects for cycles several times as it exits.
        gc.freeze()
