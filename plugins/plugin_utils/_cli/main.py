"""The entry point of the `railyard` command."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

from .._common.errors import RailyardError
from .._common.text import sanitize
from .parser import parse_arguments

_BAD_INPUT = 2
_OBJECTS_PER_COLLECTION = 500_000
"""Nearly all that a run allocates is in use until it ends, so frequent garbage collection would only take time."""


def _replace_closed_streams() -> None:
    """Open the null device for each standard stream that is closed, as it may be under a daemon."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _stop(message: str) -> NoReturn:
    """Exit with the status that is no verdict, even if the message cannot be printed."""
    try:
        os.write(sys.stderr.fileno(), f"{sanitize(message)}\n".encode(sys.stderr.encoding, "backslashreplace"))
    finally:
        sys.exit(_BAD_INPUT)


def main() -> None:
    _replace_closed_streams()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    options = parse_arguments(sys.argv[1:])
    try:
        # Only one subcommand's module is imported, since a health check must start fast.
        sys.exit(importlib.import_module(f".{options.subcommand}", __package__).run(options))
    except RailyardError as error:
        _stop(f"railyard {options.subcommand}: {error}")
    except Exception:
        # Python's own status would be that of the verdict `fail`.
        sys.excepthook(*sys.exc_info())
        _stop(f"railyard {options.subcommand}: An unexpected error has stopped it, so there is no verdict.")
    except KeyboardInterrupt:
        # Dying of the signal tells a calling shell to stop too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    finally:
        # Python would otherwise search all objects for cycles several times as it exits.
        gc.freeze()
