"""Let a playbook that is kept elsewhere use this clone's collection, unless Railyard is installed with its callback.

ansible.cfg names the collection's callback, and Ansible stops if it cannot load that. Setting `collections_path` there
would hide an installed Railyard, and make ansible-galaxy take it for installed. Inventory plugins are loaded before
callbacks, so this is one, though it reads no inventory.
"""

from __future__ import annotations

from pathlib import Path

from ansible.plugins.inventory import BaseInventoryPlugin
from ansible.utils.collection_loader import AnsibleCollectionConfig

# Ansible takes the first such directory, even an empty one that ansible-lint has left.
places = (Path(path, "ansible_collections/railyard/fabric") for path in AnsibleCollectionConfig.collection_paths)
found = next(filter(Path.is_dir, places), None)
if not (found and (found / "plugins/callback/summary.py").exists()):
    directories = [*map(Path, AnsibleCollectionConfig.playbook_paths), Path(__file__).parent]
    AnsibleCollectionConfig.playbook_paths = [str(directory.parent) for directory in directories]

DOCUMENTATION = """
name: clone
short_description: Find the collection in a clone of Railyard
description: Adds the clone to the collection paths if Railyard is not installed. It reads no inventory.
"""


class InventoryModule(BaseInventoryPlugin):
    NAME = "clone"

    def verify_file(self, path: str) -> bool:
        return False
