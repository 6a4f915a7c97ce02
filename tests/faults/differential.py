"""Draw NCCL's settings at random, and compare what Railyard predicts from them with what a plain NCCL job does.

One real validation observes the nodes. Each draw puts its settings into that observation for the rules to judge, and
into the job user's login for NCCL. No probe or all-reduce helps the prediction.
"""

import random
import re
import shlex
from dataclasses import dataclass, replace

from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Libnccl, Limit
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from lab import gpus
from lab.cluster import JOB_USER
from lab.software import NEWEST_NCCL, OLDER_NCCL, libnccl_path
from tests.faults.case import DOCKER
from tests.support.plain_jobs import Job, run_job
from tests.support.runs import validate

NODES = ("node1", "node2")
# Each setting has its usual values first, and then the odd ones. None leaves a variable unset.
_CHOICES = {
    "release": ((OLDER_NCCL, NEWEST_NCCL), (OLDER_NCCL, NEWEST_NCCL)),
    "memlock_kib": ((None,), (64, 8 << 10, 2 << 20)),
    "NCCL_IB_DISABLE": ((None, "0"), ("1", "true", "0x1")),
    "NCCL_IB_GID_INDEX": ((None, "1"), ("0", "3", "-1")),
    "NCCL_IB_HCA": (
        ("=rxe0,rxe1", "=rxe1:1,rxe0:1", "^=rxe10"),
        (None, "rxe0", "=rxe1", "rxe1", "rxe0,rxe1", "^rxe1", "rxe", "rxe0:2", "mlx5", "=rxe"),
    ),
    "NCCL_SOCKET_IFNAME": (
        ("=eth1", "eth1,eth2", None),
        ("eth", "eth0", "eth2", "=eth", "^eth0", "^lo,eth0", "^=lo,eth1", "ib", "lo", "docker", "ib,eth2", "e"),
    ),
}
_SHARE_ODD, _SHARE_UNEQUAL = 0.15, 0.5


def draw(seed):
    """Return each node's settings. In half of the draws, one setting is drawn again for the second node."""
    chance = random.Random(seed)
    shared = {name: chance.choice(values[chance.random() < _SHARE_ODD]) for name, values in _CHOICES.items()}
    (name,) = chance.choices(list(_CHOICES), [len(odd) for _usual, odd in _CHOICES.values()])
    own = {name: chance.choice(_CHOICES[name][1])} if chance.random() < _SHARE_UNEQUAL else {}
    return dict(zip(NODES, (shared, shared | own), strict=True))


def _variables(settings):
    return {name: value for name, value in settings.items() if name.startswith("NCCL_") and value is not None}


def observe(cluster):
    """Give two nodes GPUs and Docker's bridge, take their NCCL profile away, and return what validation sees."""
    gpus.install(cluster, nodes=NODES)
    cluster.each(lambda node: cluster.sh(node, f"rm /etc/nccl.conf; {DOCKER}"), NODES)
    cluster.write_inventory(fabric_skip_checks=["tcp", "rdma_cm", "verbs", "bandwidth", "allreduce"])
    validate(cluster, "--limit", ",".join(NODES))
    return load(cluster.reports / "observations.json")


def _with_settings(observations, drawn, answers):
    """`answers` has the address that each node's libnccl would give."""
    records = {}
    for node, record in observations.records.items():
        job, settings, answer = record.snapshot.job, drawn[node], answers.get(node)
        libnccl = Libnccl("libnccl.so.2", settings["release"], answer and answer.label, answer and answer.ip)
        job = replace(job, software=replace(job.software, libnccl=libnccl))
        job = replace(job, environment=job.environment | _variables(settings))
        if kib := settings["memlock_kib"]:
            job = replace(job, memlock_bytes=Limit(kib << 10, job.memlock_bytes.hard))
        records[node] = replace(record, snapshot=replace(record.snapshot, job=job))
    return diagnose(replace(observations, records=records))


@dataclass(frozen=True)
class Choice:
    """What NCCL selects on one node. Whatever it did not get far enough to log is None."""

    bootstrap: tuple | None
    ports: tuple | None
    sockets: tuple | None
    gids: dict


def _predict(observations, drawn):
    """Return the codes of Railyard's errors, and the choice that it expects on each node."""
    choices, answers = {}, {}
    for name, node in _with_settings(observations, drawn, {}).fabrics[0].nodes.items():
        addresses, ports = node.nccl.socket_addresses(node.job), node.nccl.ports(node.job)
        answers[name], labels = next(iter(addresses), None), tuple(item.label for item in addresses)
        gids = {port.device: node.nccl.gid_index(port) for port in ports}
        choices[name] = Choice(labels[:1], tuple(gids), labels, gids)
    return {item.code for item in _with_settings(observations, drawn, answers).findings if item.is_error}, choices


def _listed(log, start, nothing):
    if found := re.search(rf"{start} ?: Using (.*?)(?:; OOB|$)", log, re.MULTILINE):
        return tuple(re.findall(r"(?:^|\])(\w+):", found[1]))
    return () if nothing in log else None


def _logged(log):
    ports = _listed(log, "NET/IB", "No device found")
    used = re.findall(r" IbDev (\d+) Port .* GID (\d+) ", log)
    refused = re.findall(r"on dev (\w+):\d+, .*local GID index (\d+)", log)
    gids = {name: int(index) for name, index in [*((ports[int(at)], index) for at, index in used), *refused]}
    bootstrap = _listed(log, "Bootstrap", "no socket interface found")
    return Choice(bootstrap, ports, _listed(log, "NET/Socket", "no interface found"), gids)


def _log_in_with(cluster, node, settings):
    variables = _variables(settings) | {"LD_LIBRARY_PATH": str(libnccl_path(settings["release"]).parent)}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    # A namespace node cannot raise its hard limit, which matters only with RDMA.
    lines += [f"ulimit -S -l {kib} 2> /dev/null" for kib in [settings["memlock_kib"]] if kib]
    cluster.sh(node, f"rm -f /dev/shm/nccl-*; cat > ~{JOB_USER}/.profile", stdin="\n".join(lines) + "\n")


def assert_agreement(cluster, observations, seed):
    drawn = draw(seed)
    errors, predicted = _predict(observations, drawn)
    cluster.each(lambda node: _log_in_with(cluster, node, drawn[node]), NODES)
    outcome = run_job(cluster, Job(nodes=NODES))
    logged = {node: _logged(log) for node, log in outcome.logs.items()}
    print(f"draw {seed}: NCCL {outcome.verdict}; errors {sorted(errors)}; {drawn}; {logged}")

    assert bool(errors) == (outcome.verdict != "works"), outcome
    for node, seen in logged.items():
        expected = predicted[node]
        assert seen.bootstrap in (None, expected.bootstrap)
        # Newer releases sort the ports by their PCI address.
        assert seen.ports is None or sorted(seen.ports) == sorted(expected.ports)
        assert seen.sockets in (None, expected.sockets)
        assert seen.gids.items() <= expected.gids.items()
        # A log in a new format must not pass by saying nothing.
        assert outcome.verdict != "works" or (seen.bootstrap and (seen.gids or seen.sockets))
