"""See plugins/modules/fabric_facts.py."""

from __future__ import annotations

import json
from typing import Any

from ..module_utils._common.codec import encode
from ..module_utils._model.snapshot import JobView
from ..plugin_utils._ansible.action import Arguments, NodeAction, Result, dropped_out
from ..plugin_utils._ansible.check import JOB_ARGUMENTS


def facts_of(job: JobView) -> Any:
    """Return the public facts as JSON data."""
    facts = {
        "user": job.user,
        "ports": job.rdma.ports,
        "adapters": job.rdma.adapters,
        "interfaces": job.network.interfaces,
        "addresses": job.network.addresses,
        "routes": job.network.routes,
        "names": {"hostname": job.names.hostname, "fqdn": job.names.fqdn, "addresses": job.names.lookup.addresses},
        "limits": {"memlock_bytes": job.memlock_bytes, "open_files": job.open_files},
        "environment": job.environment,
        "nccl_conf": job.nccl_conf,
        "torch": job.software.torch,
        "libnccl": job.software.libnccl,
        "gpus": job.software.gpus_visible,
    }
    return json.loads(json.dumps(facts, default=encode))


class ActionModule(NodeAction):
    PURPOSE = "facts"
    ARGUMENTS = JOB_ARGUMENTS

    def act(self, arguments: Arguments) -> Result:
        record = self.observe(arguments, last=True)
        if not record.snapshot:
            return dropped_out(record)
        return {"ansible_facts": {"railyard": facts_of(record.snapshot.job)}}
