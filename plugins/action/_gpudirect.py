"""Run the module of this name with its boot program."""

from __future__ import annotations

from ..plugin_utils._ansible.boot_program import TuningAction


class ActionModule(TuningAction):
    ROLE = "gpudirect"
