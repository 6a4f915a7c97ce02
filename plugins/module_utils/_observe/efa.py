"""A node's EFA functions, and what the job's own aws-ofi-nccl and libfabric make of them."""

from __future__ import annotations

import glob
import os
import re
import sys
from typing import Iterable

from .._common.commands import first_match, read_number, read_value, run
from .._common.redaction import redact
from .._model.efa import EFA_DRIVER, EFA_PROVIDER, Efa, Libfabric, OfiPlugin
from .._model.snapshot import Line, Port, Software
from .pci import functions

_AMAZON, _EFA_MODELS = "0x1d0f", "0xefa"
_DEFAULT_PLUGIN = "libnccl-net.so"
_INSTALLED = (
    "/opt/amazon/ofi-nccl/lib*",
    "/opt/amazon/ofi-nccl/lib/*",
    "/opt/aws-ofi-nccl/lib",
    "/opt/aws-ofi-nccl/*/lib",
)
_TIMEOUT_S = 30
# libfabric would otherwise allocate memory on a GPU, to find out whether the device can reach it.
_QUERY_VARIABLES = {"FI_PROVIDER": EFA_PROVIDER, "FI_HMEM": "system", "CUDA_VISIBLE_DEVICES": ""}

# This runs in a separate process, because libfabric keeps the devices open and may hang or crash. A symbol that is
# looked up in the plugin is found in its dependencies, so the answer comes from the very libfabric that NCCL would use.
_QUERY_SCRIPT = """
import ctypes, os, sys
def say(*words):
    print(*words, flush=True)
def field(address, index, kind=ctypes.c_void_p):
    return ctypes.cast(address, ctypes.POINTER(kind))[index]
def file_of(function):
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL("libdl.so.2").dladdr(function, found)
    return os.fsdecode(found[0])
for name in sys.argv[1:]:
    try:
        plugin = ctypes.CDLL(name)
    except OSError as error:
        say("error", error)
        continue
    link_map = ctypes.c_void_p()
    ctypes.CDLL("libdl.so.2").dlinfo(ctypes.c_void_p(plugin._handle), 2, ctypes.byref(link_map))
    path = os.fsdecode(field(link_map, 1, ctypes.c_char_p))
    if not hasattr(plugin, "fi_getinfo"):
        say("error", path + ": it is another plugin, which does not use libfabric")
        continue
    say("plugin", path)
    version, info = plugin.fi_version(), ctypes.c_void_p()
    plugin.fi_getinfo(version, None, None, ctypes.c_uint64(0), None, ctypes.byref(info))
    while info:
        # In struct fi_info, domain_attr is the 13th word and fabric_attr the 14th.
        domain, provider = field(field(info, 12), 1, ctypes.c_char_p), field(field(info, 13), 2, ctypes.c_char_p)
        say("domain", os.fsdecode(provider or b""), os.fsdecode(domain or b""))
        info = field(info, 0)
    linked = hasattr(plugin, "efadv_query_device")
    say("libfabric", "%d.%d" % divmod(version, 1 << 16), int(linked), file_of(plugin.fi_getinfo))
    break
os._exit(0)
"""


def plugin_names(setting: str, libnccl: str | None) -> list[str]:
    """Return the files that NCCL tries to load for this value of NCCL_NET_PLUGIN, in its order.

    libnccl's own directory stands for its run path.
    """
    names = []
    for name in filter(None, (setting or _DEFAULT_PLUGIN).split(",")):
        is_suffix = "/" not in name and not re.fullmatch(r"lib.*\.so", name)
        names += [name, f"libnccl-net-{name}.so"] if is_suffix else [name]
    beside = (os.path.join(os.path.dirname(libnccl), name) for name in names if libnccl and "/" not in name)
    return [*names, *filter(os.path.exists, beside)]


def query_plugin(python: str, names: list[str]) -> OfiPlugin:
    """Load the first of these plugins that uses libfabric, and ask that libfabric for its EFA devices."""
    installed = tuple(path for place in _INSTALLED for path in sorted(glob.glob(f"{place}/libnccl-net*.so")))
    output = run([python, "-I", "-S", "-c", _QUERY_SCRIPT, *names], _TIMEOUT_S, **_QUERY_VARIABLES)
    if not output.ok:
        last = output.text.rpartition("\n")[2]
        reason = last if output.timed_out else "the process that loaded it crashed"
        return OfiPlugin(errors=(redact(f"{names[0]}: {reason}"[:300]),), installed=installed)
    errors = tuple(redact(error[:300]) for error in re.findall(r"^error (.+)", output.text, re.MULTILINE))
    if not (found := re.search(r"^libfabric (\S+) ([01]) (.+)", output.text, re.MULTILINE)):
        return OfiPlugin(errors=errors, installed=installed)
    # A device has a domain for each kind of endpoint, such as rdmap79s0-rdm.
    devices = tuple(dict.fromkeys(re.findall(rf"^domain {EFA_PROVIDER} (\S+)-rdm$", output.text, re.MULTILINE)))
    libfabric = Libfabric(found[3], found[1], found[2] == "1" or bool(devices), devices)
    return OfiPlugin(first_match(r"^plugin (.+)", output.text), libfabric, installed=installed)


def _plugin_setting(nccl_conf: Iterable[Line]) -> str:
    assignments = (line.text.partition("=") for line in nccl_conf)
    in_files = (value for name, _equals, value in assignments if name == "NCCL_NET_PLUGIN")
    return os.environ.get("NCCL_NET_PLUGIN", next(in_files, ""))


def efa_functions(root: str = "/sys") -> dict[str, bool]:
    """Return whether the driver is bound to each EFA function on the bus, by PCI address."""
    return {
        address: os.path.islink(f"{root}/bus/pci/devices/{address}/driver")
        and os.path.basename(os.readlink(f"{root}/bus/pci/devices/{address}/driver")) == EFA_DRIVER
        for address, _kind, model in functions(_AMAZON, root)
        if model.startswith(_EFA_MODELS)
    }


def observe_efa(ports: Iterable[Port], software: Software, nccl_conf: Iterable[Line], root: str = "/sys") -> Efa | None:
    """Return the node's EFA functions and software, or None if it has no EFA."""
    on_bus = efa_functions(root)
    if not on_bus and not any(port.driver == EFA_DRIVER for port in ports):
        return None
    library = software.libnccl
    # The interpreter's own run path counts too, as conda's does.
    python = (software.torch and software.torch.python) or (library and library.python) or sys.executable
    names = plugin_names(_plugin_setting(nccl_conf), library.path if library else None)
    return Efa(
        functions=on_bus,
        plugin=query_plugin(python, names) if names else OfiPlugin(),
        instance_type=read_value(f"{root}/devices/virtual/dmi/id/product_name"),
        driver_version=read_value(f"{root}/module/{EFA_DRIVER}/version"),
        huge_pages=read_number(f"{root}/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"),
    )
