#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _device_plugins_info
short_description: Read a node as Kubernetes device plugins will see it (private)
description:
  - Private to the collection. Use the role device_plugins.
author: The Railyard contributors
"""

import dataclasses

from ansible_collections.railyard.fabric.plugins.module_utils._configure.entry_point import run_module

from ..module_utils._configure.change import ChangeSet
from ..module_utils._observe.device_plugins import observe_node


def main() -> None:
    run_module(lambda _module: ChangeSet(result={"node": dataclasses.asdict(observe_node())}))


if __name__ == "__main__":
    main()
