"""The pod network and secondary networks on real kubelets, over TCP. macvlan is real, and Multus a stand-in."""

import json

import pytest

from tests.faults.pods import BOTH, PodCase, job, run_in_pods
from tests.support.command import railyard
from tests.support.pods import job_manifest, on_secondary_networks, pod_template, rail_attachments, write_manifest
from tests.support.runs import blamed, statuses

pytestmark = pytest.mark.long

_ANY_NET = dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), "net1")
_FIRST_AS_JSON = json.dumps([{"name": "rail0", "interface": "net1"}])
_LACKS_RAILS = {"container-network": BOTH}


def _validate(namespace, template):
    cluster = namespace.cluster
    path = write_manifest(cluster.directory / "job.yaml", job_manifest(template))
    variables = {"fabric_job_context": "pod", "fabric_job_pod": str(path), "fabric_networks": None}
    cluster.write_inventory(**variables)
    return railyard(cluster, "validate")


@pytest.mark.parametrize(
    ("template", "rails"),
    [(pod_template(host_network=False), [["eth0"]]), (on_secondary_networks(), [["net1"], ["net2"]])],
    ids=["pod-network", "macvlan"],
)
def test_the_pods_networks_are_found_and_pass_with_nccl(namespace, template, rails):
    namespace.create(*rail_attachments())
    run = _validate(namespace, template)

    assert run.report["verdict"] == "pass", run.output
    assert blamed(run.report).keys() <= {"node-overloaded?"}, run.output
    assert [rail["devices"] for rail in run.report["fabrics"][0]["discovered"]["fabric_networks"]] == rails
    assert statuses(run.report).items() >= {"tcp": "passed", "allreduce": "passed"}.items()
    assert "nccl: correct values on 2 ranks" in run.output


def test_a_pod_without_the_rails_is_given_the_nodes_network(namespace):
    manifest = job(host_network=False, env=dict.fromkeys(_ANY_NET, "eth1"))
    case = PodCase("", {}, _LACKS_RAILS, says=("Give the pod the node's network",), manifest=manifest)
    run_in_pods(namespace, case, record=False)


@pytest.mark.parametrize(
    ("template", "added"),
    [
        (pod_template(host_network=False, env=_ANY_NET), "rail0 and rail1"),
        (on_secondary_networks(_FIRST_AS_JSON, env=_ANY_NET), "rail1"),
    ],
    ids=["none", "one"],
)
def test_a_pod_without_the_rails_is_attached_to_the_namespaces_networks(namespace, template, added):
    namespace.create(*rail_attachments())
    case = PodCase("", {}, _LACKS_RAILS, says=(f"Attach the pod to {added}.",), manifest=lambda: job_manifest(template))
    run_in_pods(namespace, case, record=False)


def test_addresses_from_each_nodes_own_ipam_collide(namespace):
    attachment = next(rail_attachments())
    config = json.loads(attachment["spec"]["config"])
    # host-local remembers its last address under the network's name.
    config["name"] = namespace.name
    config["ipam"] = {"type": "host-local", "subnet": config["ipam"]["range"], "rangeStart": "192.0.2.100"}
    namespace.create({**attachment, "spec": {"config": json.dumps(config)}})
    run = _validate(namespace, on_secondary_networks("rail0", env=_ANY_NET))

    assert blamed(run.report) == {"address-duplicate": BOTH}, run.output
    (finding,) = run.report["findings"]
    assert finding["scope"] == "job"
    assert "whereabouts" in finding["fix"][0]["text"]
