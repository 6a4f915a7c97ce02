"""A mock with as much of AnsibleModule as the node's code calls."""

import os


class Module:
    check_mode = _diff = False
    atomic_move = staticmethod(os.replace)

    def __init__(self, **params):
        self.params, self.warnings, self.drafts, self.result = params, [], [], None
        self.warn, self.add_cleanup_file = self.warnings.append, self.drafts.append

    def exit_json(self, **result):
        self.result = result

    def fail_json(self, msg, **result):
        self.result = result
        raise SystemExit(msg)
