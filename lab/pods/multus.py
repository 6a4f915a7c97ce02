"""A stand-in for Multus and Whereabouts, which no package has. It runs on a node, as the pod network's last CNI plugin.

It gives a pod the interfaces that its annotation names, by calling the real plugin of each NetworkAttachmentDefinition.
"""

from __future__ import annotations

import base64
import ipaddress
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

NETWORKS = "k8s.v1.cni.cncf.io/networks"
STATUS = "k8s.v1.cni.cncf.io/network-status"
ADDRESSES_PER_NODE = 16


def call_api(kubeconfig: str, path: str, patch: object = None) -> Any:
    # Most pods have no second network, and these take an emulated guest seconds to import.
    import ssl
    from urllib.request import Request, urlopen

    access = json.loads(Path(kubeconfig).read_text())
    cluster, token = access["clusters"][0]["cluster"], access["users"][0]["user"]["token"]
    trust = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    body = json.dumps(patch).encode() if patch else None
    request = Request(cluster["server"] + path, body, headers, method="PATCH" if patch else "GET")
    with urlopen(request, context=trust, timeout=60) as response:
        return json.load(response)


def selections(annotation: str) -> list[dict[str, str]]:
    """Read either form of the annotation: JSON, or a list of NAMESPACE/NAME@INTERFACE."""
    if annotation.lstrip().startswith("["):
        return list(json.loads(annotation))
    found = []
    for item in filter(None, map(str.strip, annotation.split(","))):
        network, _, interface = item.partition("@")
        namespace, _, name = network.rpartition("/")
        found.append({"namespace": namespace, "name": name, "interface": interface})
    return found


def with_local_addresses(network: dict[str, Any], node: int) -> dict[str, Any]:
    """Replace Whereabouts by host-local, with a part of the range that no other node uses."""
    if network.get("ipam", {}).get("type") != "whereabouts":
        return network
    subnet = ipaddress.ip_network(network["ipam"]["range"], strict=False)
    first = subnet[100 + node * ADDRESSES_PER_NODE]
    part = {"subnet": str(subnet), "rangeStart": str(first), "rangeEnd": str(first + ADDRESSES_PER_NODE - 1)}
    return {**network, "ipam": {"type": "host-local", **part}}


def delegate(interface: str, network: dict[str, Any]) -> Any:
    program, environment = f"/opt/cni/bin/{network['type']}", {**os.environ, "CNI_IFNAME": interface}
    done = subprocess.run(program, input=json.dumps(network), env=environment, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f'error adding container to network "{network["name"]}": {json.loads(done.stdout)["msg"]}')
    return json.loads(done.stdout or "{}")


def attach(settings: dict[str, Any], annotation: str, record: Path) -> None:
    pod = dict(item.split("=", 1) for item in os.environ["CNI_ARGS"].split(";"))
    addresses = [item["address"].partition("/")[0] for item in settings["prevResult"]["ips"]]
    status = [{"name": settings["name"], "interface": "eth0", "ips": addresses, "default": True}]
    attached = {}
    for number, selection in enumerate(selections(annotation), 1):
        name, namespace = selection["name"], selection.get("namespace") or pod["K8S_POD_NAMESPACE"]
        path = f"/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions/{name}"
        try:
            network = {"name": name, **json.loads(call_api(settings["kubeconfig"], path)["spec"]["config"])}
        except OSError as error:
            missing = f"cannot find a network-attachment-definition ({name}) in namespace ({namespace})"
            raise OSError(f"{missing}: {error}") from error
        interface = selection.get("interface") or f"net{number}"
        attached[interface] = with_local_addresses(network, settings["node"])
        result = delegate(interface, attached[interface])
        record.write_text(json.dumps(attached))
        addresses = [item["address"].partition("/")[0] for item in result.get("ips", ())]
        status.append({"name": f"{namespace}/{name}", "interface": interface, "ips": addresses})
    path = f"/api/v1/namespaces/{pod['K8S_POD_NAMESPACE']}/pods/{pod['K8S_POD_NAME']}"
    call_api(settings["kubeconfig"], path, {"metadata": {"annotations": {STATUS: json.dumps(status)}}})


def main() -> None:
    settings, record = json.load(sys.stdin), Path(f"/run/multus-{os.environ['CNI_CONTAINERID']}.json")
    annotations = settings.get("runtimeConfig", {}).get("io.kubernetes.cri.pod-annotations") or {}
    if os.environ["CNI_COMMAND"] == "ADD":
        if NETWORKS in annotations:
            attach(settings, annotations[NETWORKS], record)
        print(json.dumps(settings["prevResult"]))
    elif os.environ["CNI_COMMAND"] == "DEL" and record.exists():
        for interface, network in json.loads(record.read_text()).items():
            delegate(interface, network)
        record.unlink()


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        print(json.dumps({"code": 999, "msg": str(error)}))
        sys.exit(1)
