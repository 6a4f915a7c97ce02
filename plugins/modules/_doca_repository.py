#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _doca_repository
short_description: Try the DOCA repository and add it (private)
description:
  - Private to the collection. Use the role rdma_drivers.
author: The Railyard contributors
options:
  repository:
    description: The planned repository, with C(os_family), C(url), C(release), C(keys) and C(text).
    type: dict
    required: true
  state:
    description: With C(tried), nothing is written.
    type: str
    choices: [tried, present]
    default: present
  host:
    description: The node's name in the inventory.
    type: str
  installing:
    description: DOCA is to be installed next, so a busy node is left as it is.
    type: bool
    default: false
"""

import http.client

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.urls import open_url

from ..module_utils._common.commands import restrict_path_to_root_owned
from ..module_utils._configure.managed_files import edits_for
from ..module_utils._configure.rdma_drivers.repository import FILES, RepositoryError, keyring, try_repository
from ..module_utils._observe.work import disruption_blocker


def _fetch(keys: list[str]) -> dict[str, bytes]:
    found = {}
    for number, key in enumerate(keys, 1):
        if key.startswith("-----"):
            found[f"item {number} of rdma_drivers_doca_keys"] = key.encode()
            continue
        try:
            found[key] = open_url(key, timeout=60).read()
        except (OSError, http.client.HTTPException) as error:
            raise RepositoryError(f"the key {key} cannot be fetched ({error}); see rdma_drivers_doca_keys") from None
    return found


def main() -> None:
    restrict_path_to_root_owned()
    module = AnsibleModule(
        {
            "repository": {"type": "dict", "required": True},
            "state": {"type": "str", "choices": ["tried", "present"], "default": "present"},
            "host": {"type": "str"},
            "installing": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    wanted, host = module.params["repository"], module.params["host"]
    family, text = wanted["os_family"], wanted["text"]
    try:
        keys = keyring(family, _fetch(wanted["keys"]))
        try_repository(family, wanted["url"], wanted["release"], text, keys)
    except (RepositoryError, OSError) as error:
        module.fail_json(msg=f"The repository {wanted['url']} cannot be used: {error}.")
    if module.params["state"] == "tried":
        module.exit_json(changed=False)
    if module.params["installing"] and (busy := disruption_blocker(True, "rdma_drivers_replace_on", host)):
        module.warn(f"Pending on {host}: DOCA {wanted['release']} is not installed, since {busy}.")
        module.exit_json(changed=False, ready=False)
    files = FILES[family]
    edits = edits_for({files.keyring: keys.decode(errors="surrogateescape"), files.source: text})
    try:
        for edit in [] if module.check_mode else edits:
            edit.make(module)
    except OSError as error:
        module.fail_json(msg=f"Cannot write {error.filename}: {error.strerror}.")
    module.exit_json(changed=bool(edits), ready=True, diff=[edit.diff for edit in edits if edit.path == files.source])


if __name__ == "__main__":
    main()
