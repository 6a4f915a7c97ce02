"""The scheduler hooks on synthetic nodes."""

from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.scheduler import parse_scheduler_config
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._scheduler.hooks import run_hooks
from ansible_collections.railyard.fabric.plugins.plugin_utils._scheduler.names import Identity, observed_aliases
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.support import synthetic


def with_small_shm(records, *hosts):
    for host in hosts:
        records = synthetic.change(records, f"{host}.snapshot.job.shared_memory.size_bytes", 1 << 20)
    return records


def tell(records, send, *, left_out=(), check_mode=False, edit=lambda report: report, **variables):
    """`variables` lack the prefix fabric_scheduler_, and `edit` changes the report."""
    given = {"fabric_scheduler": variables.pop("scheduler", "slurm")}
    hooks = parse_scheduler_config(given | {f"fabric_scheduler_{name}": value for name, value in variables.items()})
    diagnosis = diagnose(Observations(records, tuple(left_out), finished_at="2031-01-02T02:00:00+00:00"))
    identities = {host: Identity(aliases=(host,)) for host in (*records, *left_out)}
    for host, record in records.items():
        if record.snapshot:
            identities[host] = Identity(aliases=(host, *observed_aliases(record.snapshot)))
    return run_hooks(hooks, diagnosis, edit(build_report(diagnosis)), identities, send, check_mode)
