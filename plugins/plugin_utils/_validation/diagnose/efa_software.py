"""What lies between NCCL and the EFA devices: the job's settings, aws-ofi-nccl, libfabric and huge pages."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.efa import EFA_PROVIDER, Libfabric, OfiPlugin
from ..._cluster.efa import efa_ports
from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names
from ..._config.transports import EFA
from ..._findings.finding import Fault, Finding, Step
from ..analysis.efa import hosts_on_efa, nccl_group
from .earlier import blamed_for
from .efa_devices import EFA_DRIVER_MISSING, installer_step
from .links import PORT_DOWN
from .rdma_stack import RDMA_DEVICE_ACCESS, RDMA_DRIVER_MISSING, VERBS_LIBRARY_MISSING, VERBS_PROVIDER_MISSING
from .setting_sources import origin, with_origins

EFA_DISABLED = Fault(
    "efa-disabled",
    check="environment",
    meaning="NCCL_NET, NCCL_NET_PLUGIN or FI_PROVIDER keeps NCCL from using EFA.",
    fix="Remove the variable where it is set.",
)
OFI_PLUGIN_MISSING = Fault(
    "ofi-plugin-missing",
    check="environment",
    meaning="The fabric is EFA, and the plugin aws-ofi-nccl does not load from where the job's NCCL looks for it.",
    fix="Put the plugin's directory on the job's library path, or run AWS's EFA installer.",
)
LIBFABRIC_LACKS_EFA = Fault(
    "libfabric-lacks-efa",
    check="environment",
    meaning="The libfabric that NCCL's plugin loads has no EFA provider, or does not list all of the node's devices.",
    fix="Make the job load AWS's libfabric, from /opt/amazon/efa.",
)
HUGE_PAGES_MISSING = Fault(
    "huge-pages-missing",
    check="environment",
    meaning="A warning: the node has EFA, but no huge pages for libfabric's buffers.",
    fix="Reserve them in vm.nr_hugepages, or set FI_EFA_USE_HUGE_PAGE to 0.",
)

# The plugin takes whichever of its names NCCL_NET has.
_PLUGIN_NETWORKS = ("", "libfabric", "aws libfabric", "ofi")
_STOP_LOADING = (VERBS_LIBRARY_MISSING, VERBS_PROVIDER_MISSING)
_HIDE_DEVICES = (*_STOP_LOADING, EFA_DRIVER_MISSING, PORT_DOWN, RDMA_DRIVER_MISSING, RDMA_DEVICE_ACCESS)


def _selects_efa(providers: str) -> bool:
    """Return whether FI_PROVIDER, a list that `^` negates, leaves the EFA provider in."""
    listed = EFA_PROVIDER in (item.partition(";")[0] for item in providers.lower().removeprefix("^").split(","))
    return not providers or listed != providers.startswith("^")


def _disabled(node: Node) -> Finding | None:
    disables = {
        "NCCL_NET": node.nccl.text("NCCL_NET").lower() not in _PLUGIN_NETWORKS,
        "NCCL_NET_PLUGIN": node.nccl.text("NCCL_NET_PLUGIN").lower() == "none",
        "FI_PROVIDER": not _selects_efa(node.nccl.text("FI_PROVIDER")),
    }
    if not (names := [name for name, applies in disables.items() if applies]):
        return None
    settings = join_names([f"{name}={node.nccl.text(name)}" for name in names])
    steps = (step for name in names for step in origin(node, name)[1])
    summary = f"On {node.name}, NCCL cannot use EFA because of {settings}."
    return EFA_DISABLED.on(node.name, summary, *steps, evidence=with_origins(node, *names))


def _plugin_missing(node: Node, plugin: OfiPlugin) -> Finding:
    evidence = (*plugin.errors, *with_origins(node, "NCCL_NET_PLUGIN"))
    steps = [installer_step(node)]
    if plugin.installed:
        path = min(plugin.installed, key=lambda path: len(posixpath.basename(path)))
        directory, name = posixpath.split(path)
        evidence += (f"It is installed as {path}.",)
        where = "in the image" if node.in_container else "in the job and in fabric_job_env"
        text = f"Put {directory} first in LD_LIBRARY_PATH {where}, with libfabric's directory under /opt/amazon/efa."
        steps = [Step(text)]
        if name != "libnccl-net.so" or node.nccl.text("NCCL_NET_PLUGIN"):
            steps.append(Step(f"Set NCCL_NET_PLUGIN to {name} there too."))
    summary = f"On {node.name}, NCCL finds no aws-ofi-nccl that loads, and cannot use EFA without it."
    return OFI_PLUGIN_MISSING.on(node.name, summary, *steps, evidence=evidence)


def _unlisted(node: Node, plugin: OfiPlugin, libfabric: Libfabric) -> Finding | None:
    devices, listed = [port.device for port in efa_ports(node.job)], set(libfabric.devices)
    if not (missing := [device for device in devices if device not in listed]):
        return None
    what = f"does not list {join_names(missing)}" if libfabric.built_with_efa else "has no EFA provider"
    summary = f"On {node.name}, libfabric {libfabric.version} ({libfabric.path}) {what}."
    evidence = (f"NCCL's plugin {plugin.path} loads that library.", *with_origins(node, "FI_EFA_IFACE"))
    if libfabric.built_with_efa and node.nccl.text("FI_EFA_IFACE") not in ("", "all"):
        return LIBFABRIC_LACKS_EFA.on(node.name, summary, *origin(node, "FI_EFA_IFACE")[1], evidence=evidence)
    step = Step(
        "Make the job load AWS's libfabric from /opt/amazon/efa, and not conda's or the distribution's. "
        "In the job's environment, `FI_LOG_LEVEL=warn fi_info -p efa` says why a device is left out."
    )
    return LIBFABRIC_LACKS_EFA.on(node.name, summary, step, installer_step(node), evidence=evidence)


def _huge_pages(node: Node) -> Iterator[Finding]:
    opted_out = node.nccl.text("FI_EFA_USE_HUGE_PAGE").lower() in ("0", "false", "no", "off")
    if node.job.efa and node.job.efa.huge_pages == 0 and not opted_out:
        summary = f"{node.name} has no huge pages of 2 MiB, so libfabric puts EFA's buffers in small pages."
        step = Step(
            "Set vm.nr_hugepages under /etc/sysctl.d. AWS reserves 5128, which takes 10 GiB of memory. "
            "To do without them, at a small cost in speed, set FI_EFA_USE_HUGE_PAGE to 0 in job_env_overrides."
        )
        yield HUGE_PAGES_MISSING.on(node.name, summary, step, severity="warning")


def _libraries(nodes: list[Node], earlier: list[Finding], on_efa: set[str]) -> Iterator[Finding]:
    """Report plugins that do not load, and devices that their libfabric does not list.

    A rank may find libraries that the observer does not, such as through its launcher. So NCCL's own log overrules a
    prediction that it has no EFA at all, and the all-reduce still runs if that prediction holds for every node.
    """
    plugins = {node: node.job.efa.plugin for node in nodes if node.job.efa}
    hidden, unloadable = blamed_for(earlier, *_HIDE_DEVICES), blamed_for(earlier, *_STOP_LOADING)
    usable = {node for node, plugin in plugins.items() if plugin.libfabric and plugin.libfabric.devices}
    for node, plugin in plugins.items():
        explained = node.name in (hidden if plugin.libfabric else unloadable)
        if explained or (node not in usable and node.name in on_efa):
            continue
        if finding := _unlisted(node, plugin, plugin.libfabric) if plugin.libfabric else _plugin_missing(node, plugin):
            yield finding if usable else replace(finding, blocks=())


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    if fabric.transport is not EFA or fabric.alone:
        return
    wanting = []
    for node in fabric.nodes.values():
        yield from _huge_pages(node)
        if not (node.host.gpus.on_bus or node.job.software.gpus_visible):
            continue
        if finding := _disabled(node):
            yield finding
        else:
            wanting.append(node)
    yield from _libraries(wanting, earlier, hosts_on_efa(nccl_group(fabric)))
