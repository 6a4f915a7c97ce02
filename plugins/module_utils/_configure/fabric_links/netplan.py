"""Links under netplan with systemd-networkd: a file that netplan merges with the interface's own definition."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from typing import Any

from ..._common.commands import read
from ..change import ProvisionError, check_output
from ..managed_files import Edit, edits_for
from . import live
from .link import HEADER, Link
from .networkd import Networkd, must_store_address, network_file, refuse_sites_address, site_file

_SECTIONS = {"vlan": "vlans", "bond": "bonds", "bridge": "bridges"}
_GENERATORS = ("/usr/libexec/netplan/generate", "/lib/netplan/generate")
_GENERATED = "/run/systemd/network"


def definition_of(path: str | None) -> str | None:
    """Return the name of the netplan definition from which this networkd file was generated."""
    found = re.fullmatch(r"10-netplan-(.+)\.network", os.path.basename(path or ""))
    return found[1] if found else None


def _settings(link: Link, with_address: bool) -> dict[str, Any]:
    routes = [
        {
            "to": route.destination,
            **({"via": route.gateway} if route.gateway else {"scope": "link"}),
            **({"table": route.table} if route.table else {}),
            "metric": route.metric,
        }
        for route in link.routes()
    ]
    settings = {
        "addresses": link.address and with_address and [link.address],
        "mtu": link.mtu,
        "routes": routes,
        "routing-policy": link.source_routed and [{"from": link.ip, "table": link.mark, "priority": link.mark}],
    }
    return {key: value for key, value in settings.items() if value}


def definition_in(text: str) -> str:
    """Return the name of the definition in one of Railyard's netplan files."""
    if not (found := re.search(r'"(?:ethernets|vlans|bonds|bridges)": \{\s*"([^"/]+)"', text)):
        raise ProvisionError(
            "A file of Railyard's in /etc/netplan was edited, and names no interface. Delete it by hand."
        )
    return found[1]


def generate(definition: str) -> None:
    """Regenerate one definition's networkd files only, since networkd reconfigures whatever has a newer file."""
    with tempfile.TemporaryDirectory() as root:
        for directory in filter(os.path.isdir, ("/lib/netplan", "/etc/netplan", "/run/netplan")):
            shutil.copytree(directory, root + directory, ignore=shutil.ignore_patterns("generate", "netplan-dbus"))
        # `netplan generate` would reload systemd, which runs the generator on the real root.
        generator = next(filter(os.path.exists, _GENERATORS), _GENERATORS[0])
        check_output(generator, "--root-dir", root)
        os.makedirs(_GENERATED, exist_ok=True)
        for extension in ("network", "link"):
            path = f"{_GENERATED}/10-netplan-{definition}.{extension}"
            if os.path.exists(root + path):
                check_output("cp", "--preserve=mode,ownership", root + path, f"{_GENERATED}/.railyard-draft")
                os.replace(f"{_GENERATED}/.railyard-draft", path)
            elif os.path.exists(path):
                os.unlink(path)


class Netplan(Networkd):
    def _plan(self) -> list[Edit]:
        link, name = self.link, self.link.interface
        path, own = f"/etc/netplan/90-railyard-{name}.yaml", f"00-railyard-{name}"
        generated = site_file(link, name)
        if generated and (site := definition_of(generated)):
            refuse_sites_address(link, f"netplan's definition {site}", read(path))
            settings = _settings(link, must_store_address(link, generated, read(path)))
        else:
            site = None
            settings = {"match": {"name": name}, "renderer": "networkd", "accept-ra": False, **_settings(link, True)}
        self.takes_over = not site and definition_of(network_file(name)) != own
        self._definition = site or own
        section = _SECTIONS.get(live.kind(name), "ethernets") if site else "ethernets"
        document = {"network": {"version": 2, section: {site or own: settings}}}
        return edits_for({path: f"{HEADER}{json.dumps(document, indent=2)}\n" if settings else None}, mode=0o600)

    def write(self, module: Any) -> None:
        super().write(module)
        generate(self._definition)

    def undo(self, module: Any) -> None:
        super().undo(module)
        generate(self._definition)
