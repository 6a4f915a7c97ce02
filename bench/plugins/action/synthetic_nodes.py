"""Answer for all nodes of a play at once, and leave the records that their own tasks would have left."""

from __future__ import annotations

from typing import Any, ClassVar

from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.action import (
    ControllerAction,
    Result,
    open_store,
    plain,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.survey import OPTIONS
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.client import RECORD
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.driver import REQUEST
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.store import Key
from ansible_collections.railyard.fabric.plugins.plugin_utils._rounds import STOP_REQUEST

from tests.support import synthetic

_STARTED = Key[dict[str, Any]]("started")


class ActionModule(ControllerAction):
    ARGUMENTS: ClassVar[dict[str, Any]] = {"options": {"type": "dict"}}
    """With a role's `options`, the records are those of its survey."""

    def act(self, arguments: dict[str, Any]) -> Result:
        if arguments["options"]:
            self.store = open_store(f"provision-{self._task.get_play()._uuid}")
        hosts = plain(self.task_vars["ansible_play_hosts_all"])
        requests = self.store.get_many(REQUEST, hosts)
        if not (records := self.records(hosts)):
            records = synthetic.large_cluster(len(hosts))
            if self.task_vars.get("synthetic_faulty"):
                records = synthetic.with_many_faults(records)
        elif any(request and request.operation == STOP_REQUEST.operation for request in requests.values()):
            records = synthetic.stopped(records)
        else:
            started = self.store.get(_STARTED) or {}
            records = synthetic.answered(records, requests, started, {}, {}, {"": [synthetic.FULL_BUSBW]})
            self.store.put(_STARTED, "", started)
        for host, record in records.items():
            self.store.put(RECORD, host, record)
            self.store.put(OPTIONS, host, arguments["options"])
        return {}
