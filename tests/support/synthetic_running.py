"""An inspection of synthetic processes: the real rules, on nodes whose names resolve."""

from dataclasses import replace

from ansible_collections.railyard.fabric.plugins.module_utils._model import launch as model
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Limit
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.cluster_view import ClusterView
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.rounds import JobCheck


def running(pid, argv, environment, **changes):
    unlimited = Limit(None, None)
    process = model.RunningProcess(
        pid, None, "trainer", 5, False, argv, environment, unlimited, unlimited, 9, (), "/job"
    )
    return replace(process, **changes)


def inspect(records, processes):
    """Return the report of an inspection. `processes` has a list of running processes for each node."""
    opened = model.OpenedPorts(
        {name: record.snapshot.job.names.lookup for name, record in records.items()}, {}, {}, 29501, None
    )
    probed = {
        name: replace(
            record, job_facts=model.JobFacts(model.Processes(tuple(processes.get(name, ())), ()), opened=opened)
        )
        for name, record in records.items()
    }
    return build_report(JobCheck(ClusterView(Observations(probed)), None))
