"""Check this node against a reference, and build the report."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ...module_utils._common.commands import read
from ...module_utils._common.files import open_file
from ...module_utils._configure.boot_settings import parse_stored_settings
from ...module_utils._configure.change import ProvisionError
from ...module_utils._configure.health_check.settings import ROLE, HealthCheckSettings
from ...module_utils._health.compare import Comparison
from ...module_utils._model.reference import Loss, NodeReference
from .._cluster.observations import Invocation
from .._common.command import command
from .._common.errors import SettingsError
from .._common.text import join_names, unique
from .._findings.finding import Finding, Step, merge, on_node
from .._report.model import Coverage, Report
from .._report.report import finding_data, one_check_report
from .._validation.assessment import NodeStatus
from .._validation.diagnose import bonds, efa_devices, gids, gpus, ip_settings, links, ports, rdma_stack, routes
from .._validation.tally import Status
from .reference import SavedValidation

_FAULTS = {
    fault.code: fault
    for fault in (
        *(links.RAIL_MISSING, links.PORT_DOWN, links.SUBNET_MANAGER_MISSING, links.ADDRESS_MISSING),
        *(ports.LINK_DEGRADED, ports.PCIE_DEGRADED, ports.PKEY_MISMATCH, bonds.BOND_DEGRADED),
        *(routes.ROUTE_MISSING, routes.ROUTE_WRONG_DEVICE, ip_settings.MTU_MISMATCH, gids.GID_INVALID),
        *(rdma_stack.RDMA_DRIVER_MISSING, efa_devices.EFA_DEVICE_MISSING, efa_devices.EFA_DRIVER_MISSING),
        gpus.GPU_MISSING,
    )
}
_REFRESH = Step("If the change is deliberate, validate the cluster again and use that run as the reference.")
_NODE_STATUS: dict[Status, NodeStatus] = {"passed": "fit", "failed": "unfit"}


def _is_installed_reference(path: Path) -> bool:
    try:
        with open_file(path, 1 << 20) as file:
            return file.readline(100).startswith(f"# railyard {ROLE},".encode())
    except OSError:
        return False


def read_reference(path: Path) -> NodeReference:
    """Return this node's reference, from saved observations or from the file that the role health_check installs."""
    hostname = os.uname().nodename
    if not _is_installed_reference(path):
        return SavedValidation(path).reference(hostname, is_hostname=True)
    try:
        reference = parse_stored_settings(str(path), read(str(path)), ROLE, HealthCheckSettings).reference
    except ProvisionError as error:
        raise SettingsError(str(error)) from None
    if not reference:
        raise SettingsError(f"{path} has no reference. Validate this node, and run the role {ROLE} again.")
    if not reference.is_of(hostname):
        raise SettingsError(f"{path} is the reference of {reference.hostname}, and this node is {hostname}.")
    return reference


def _finding(node: str, loss: Loss) -> Finding:
    steps = [
        on_node(node, step.text, *step.argv, disruptive=step.disruptive) if step.argv else Step(step.text)
        for step in loss.fix
    ]
    return _FAULTS[loss.code].on(
        node, loss.summary, *steps, severity="error" if loss.is_error else "warning", rail=loss.rail
    )


def node_report(reference: NodeReference, comparison: Comparison, path: str) -> Report:
    """Return the report. `path` is the reference as the user named it."""
    name = reference.node
    findings = [
        replace(item, fix=(*item.fix, _REFRESH)) for item in merge(_finding(name, loss) for loss in comparison.losses)
    ]
    status: Status = "failed" if comparison.errors else "not_run" if comparison.unread else "passed"
    date = f" of {reference.validated_at[:10]}" if reference.validated_at else ""
    codes = join_names(unique(loss.code for loss in comparison.errors))
    reason = "; ".join(filter(None, [codes, *comparison.unread, f"compared with the validation{date}"]))
    coverage: Coverage = {"tested": int(status != "not_run"), "possible": 1, "unit": "nodes"}
    data = [finding_data(finding, Invocation(), {name: 0}) for finding in findings]
    report = one_check_report(
        "node", status, reason, coverage, data, command("railyard", "node", f"--reference={path}")
    )
    report["checks"][0]["not_run_on"] = [name] if status == "not_run" else []
    node_status = _NODE_STATUS.get(status, "untested")
    report["nodes"] = [{"name": name, "status": node_status, "fabric": reference.fabric, "job_user": None}]
    return report
