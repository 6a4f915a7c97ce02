"""mpirun's hosts and slots, its access to the hosts, the variables that its ranks get, and Open MPI's interfaces."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from ipaddress import ip_network

from ....module_utils._model.gpu_vendors import VISIBILITY_VARIABLES
from ....module_utils._model.snapshot import Address
from ....module_utils._observe.environment import is_nccl_variable
from ..._common.addresses import ip, subnet
from ..._common.command import command, operands
from ..._common.text import join_names, unique
from ..._findings.finding import Finding, Severity, Step
from ..._validation.diagnose.interfaces import IFNAME_INVALID
from ..launchers.launcher import RELAUNCH
from ..launchers.mpirun import Mpirun
from ..launchers.program_ranks import JAX_ADDRESS, LIGHTNING
from ..launchers.torchrun import Torchrun
from ..process import target_index
from ..words import as_path, quoted
from . import torchrun
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT
from .libraries import gloo_problem
from .master import MASTER_ADDRESS, endpoint_problem

_FINDS_PEERS_BY_MPI = LIGHTNING | {"mpi4py", "horovod", "deepspeed"}
_STORE_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", JAX_ADDRESS)


def _runs_shell(job: Mpirun) -> bool:
    return any(re.fullmatch(r"(.*/)?(ba|z)?sh|.*\.sh", word) for word in job.command[:1])


def _may_appear(job: Mpirun) -> bool:
    """Return whether a script may write its hostfile, or be started in another directory that has it."""
    if job.written_hostfile:
        return True
    origin, is_relative = job.launch.origin, not as_path(job.options["hostfile"]).startswith(("/", "~"))
    return bool(origin.unread or origin.file_makers - {"mkdir"} or (origin.lines and is_relative))


def _gaps(job: Mpirun) -> Iterator[str]:
    if job.launch.origin.by_srun:
        yield "srun starts mpirun, and each of its tasks would start all of mpirun's ranks"
    is_python = bool(target_index(job.command)) and not job.inner
    if _runs_shell(job):
        yield f"mpirun starts {quoted(job.command[0])}, whose commands are not read"
    elif is_python and job.knows_hosts and job.hosts[1:] and not job.endpoints:
        by_mpi = not _FINDS_PEERS_BY_MPI.isdisjoint(job.source.imports)
        yield from () if by_mpi or job.launch.origin.is_replica else [job.address_gap]


def _hosts(job: Mpirun) -> Iterator[Finding]:
    if job.slots:
        if unmatched := join_names([entry for entry in job.ranks_on if entry not in job.node_of]):
            job.gaps.append(f"mpirun is given {unmatched}, which cannot be found among this run's nodes")
    elif "hostfile" not in job.options:
        job.gaps.append("mpirun is given no hosts, so it takes them from a scheduler or runs on one machine")
    elif _may_appear(job):
        job.gaps.append(f"mpirun's hosts are not known, since only the running script may have {job.hostfile.path}")
    else:
        problem = f"cannot be read: {job.hostfile.error}" if job.hostfile.error else "lists no hosts"
        job.set_option(job.launch, "hostfile", None)
        slots = [f"{host}:{job.per_node or job.cluster.gpu_count(host, {}) or 1}" for host in job.cluster.nodes]
        job.set_option(job.launch, "host", ",".join(slots))
        yield Finding(LAUNCHER_CONFIG, (job.launch_host,), f"The hostfile {job.hostfile.path} {problem}.", (RELAUNCH,))


def _may_oversubscribe(job: Mpirun) -> bool:
    given = job.settings(job.launch)
    words = " ".join((*given, given.get("map-by", ""))).lower()
    return bool(re.search("(?<!no[-_])(?<!no)oversubscribe", words)) or "tune" in given


def _slots(job: Mpirun) -> Iterator[Finding]:
    """Check that Open MPI can place the ranks. Hydra starts again from its first host when it runs out."""
    if not (job.slots and (hosts := job.host_count)) or job.is_hydra is not False or ":" in job.command:
        return
    total = int(job.options.get("np", 0))
    counts = [count for count in job.slots.values() if count is not None]
    is_limited = len(counts) == len(job.slots) and not _may_oversubscribe(job)
    room = sum(counts) * hosts // len(counts) if is_limited else None
    if job.per_node and total > job.per_node * hosts:
        job.set_option(job.launch, "np", job.per_node * hosts)
        summary = f"mpirun is asked for {total} ranks, but for only {job.per_node} on each of {hosts} hosts."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (RELAUNCH,))
    elif room is not None and (total := total or (job.per_node or 0) * hosts) > room:
        needed = job.per_node or -(-total // hosts)
        gpus = min(map(job.gpu_count, job.members))
        fix = RELAUNCH
        if not job.per_node and (total % hosts or needed > (gpus or min(counts))):
            job.set_option(job.launch, "np", room)
        elif "host" in job.options:
            job.set_option(job.launch, "host", ",".join(f"{entry}:{needed}" for entry in job.slots))
        elif "hostfile" in job.options:
            fix = job.set_slots(needed)
        else:
            fix = Step(f"Use `#SBATCH --ntasks-per-node={needed}`.")
        summary = f"mpirun is asked for {total} ranks, but its hosts have {room} slots."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (fix,))


def _placement(job: Mpirun) -> Iterator[Finding]:
    """Warn if some hosts get no rank, while the others get more ranks than they have GPUs."""
    gpus = {process.host: job.gpu_count(process) for process in job.members}
    crowded = [
        entry for entry, count in job.ranks_on.items() if 0 < gpus.get(job.node_of.get(entry, ""), 0) < (count or 0)
    ]
    if not crowded:
        return
    first, idle = crowded[0], [entry for entry in job.slots if entry not in job.ranks_on]
    summary = f"mpirun puts {job.ranks_on[first]} ranks on {first}, which has {gpus[job.node_of[first]]} GPUs"
    summary += f", and none on {join_names(idle)}." if idle else "."
    fix = Step("If each rank needs a GPU, start only as many on a node as it has GPUs.")
    if idle and not job.per_node and not job.is_hydra and "map-by" not in job.options:
        job.set_option(job.launch, "map-by", "node")
        fix = RELAUNCH
    yield Finding(RANK_LAYOUT, unique(map(job.node_of.__getitem__, crowded)), summary, (fix,), severity="warning")


def _access(job: Mpirun) -> Iterator[Finding]:
    arguments, user = job.ssh_arguments(), job.cluster.user(job.launch_host)
    if job.uses_ssh and not arguments and len(job.ranks_on) > 1:
        job.gaps.append("ssh with mpirun's own arguments is not tested")
    port = ["-p", arguments["port"]] if arguments and arguments["port"] else []
    # If none of the hosts is in this run, the launch is for other nodes.
    for entry, ssh in job.ssh_results.items() if job.node_of else ():
        if ssh.error and not job.runs_on(entry):
            test = command("ssh", *port, *operands(entry), "true")
            step = Step("Fix the host's name or ~/.ssh so that this command works.", test, job.launch_host, user=user)
            summary = f"{user} cannot ssh from {job.launch_host} to {entry} without a prompt: {ssh.error}"
            yield Finding(LAUNCHER_CONFIG, (job.launch_host,), summary, (step,))


def _consequence(job: Mpirun, name: str) -> str | None:
    """Return why the job is certain to fail without this variable, or None if it may not."""
    if name in _STORE_VARIABLES:
        has_other_way = not _FINDS_PEERS_BY_MPI.isdisjoint(job.source.imports) or _runs_shell(job)
        return None if has_other_way else "The ranks there cannot find the store without it."
    if name == "GLOO_SOCKET_IFNAME" and any(map(job.gloo_reason, job.members)):
        problems = (gloo_problem(job.cluster, host, job.cluster.job_view(host, {})) for host in job.hosts[1:])
        return next((f"Without it, {problem.description}." for problem in problems if problem), None)
    return None


def _needed_variables(job: Mpirun) -> Iterator[str]:
    """Yield the variables that the launch sets for its ranks, and that a login by ssh does not set to the same."""
    own, logins = job.launch.environment, [ssh.environment for ssh in job.ssh_results.values() if not ssh.error]
    # A script often sets the address only to pass it on as an argument.
    in_arguments = own.get("MASTER_ADDR", "\0") in " ".join(job.command) or job.inner is not None
    for name, value in own.items():
        if name in _STORE_VARIABLES and not in_arguments and name not in job.source.assigns:
            yield name
        elif is_nccl_variable(name) and name not in VISIBILITY_VARIABLES:
            yield from [name] if not logins or any(login.get(name) != value for login in logins) else ()
    activates = any("activate" in " ".join(argv) or argv[0] == "module" for argv in job.launch.setup)
    if activates and not job.is_hydra and job.command and "/" not in job.command[0] and not _runs_shell(job):
        yield "PATH"


def _variables(job: Mpirun) -> Iterator[Finding]:
    if not job.knows_hosts or not job.hosts[1:] or job.forwards_everything or job.GRAMMAR.unknown_argument(job.launch):
        return
    for name in (name for name in _needed_variables(job) if name not in job.exported):
        if f"x {name}" not in job.GRAMMAR.values(job.corrected[job.launch]):
            job.forward(name)
        reason = _consequence(job, name)
        summary = f"mpirun does not forward {name}, so the ranks on the other hosts will not have it."
        severity: Severity = "error" if reason else "warning"
        yield Finding(LAUNCHER_CONFIG, (job.launch_host,), summary, (RELAUNCH,), (reason,) if reason else (), severity)


def _selects(item: str, address: Address) -> bool:
    """Return whether an item of an if_include list, which is a name or a subnet, selects the address."""
    try:
        return (
            ip(address.ip) in ip_network(item, strict=False)
            if "/" in item
            else item in (address.label, address.interface)
        )
    except ValueError:
        return False


def _needs_tcp(job: Mpirun) -> bool:
    """Return whether the ranks are certain to send MPI's own messages, and to have only TCP for them."""
    is_python = any(word.endswith(".py") for word in job.command)
    if _runs_shell(job) or (is_python and _FINDS_PEERS_BY_MPI.isdisjoint(job.source.imports)):
        return False
    given = job.settings(job.launch)
    has_rdma = any(job.cluster.nodes[host].job.rdma.ports for host in job.hosts)
    pml, btl = given.get("mca pml", ""), given.get("mca btl", "^")
    return (pml == "ob1" or not (pml or has_rdma)) and ("tcp" in btl) != btl.startswith("^")


def _interfaces(job: Mpirun) -> Iterator[Finding]:
    network = job.cluster.working_network(job.hosts)
    labels = unique(address.label for address in network.values())
    correct = ",".join(unique(map(subnet, network.values())) if labels[1:] else labels)
    for part in ("oob", "btl") if job.hosts[1:] else ():
        name, other = f"mca {part}_tcp_if_include", f"mca {part}_tcp_if_exclude"
        if not (items := [item for item in job.options.get(name, "").split(",") if item]):
            continue
        severity: Severity = "error" if part == "oob" or _needs_tcp(job) else "warning"
        if job.options.get(other):
            job.set_parameter(other[4:], None)
            summary = f"Open MPI takes only one of {name[4:]} and {other[4:]}."
            yield Finding(LAUNCHER_CONFIG, (job.launch_host,), summary, (RELAUNCH,), severity=severity)
        for host in job.hosts:
            if not any(_selects(item, own) for item in items for own in job.cluster.nodes[host].job.network.addresses):
                if correct:
                    job.set_parameter(name[4:], correct)
                fix = RELAUNCH if correct else Step("Name a network that all the job's nodes share.")
                summary = f"On {host}, {name[4:]}={','.join(items)} selects no interface."
                yield Finding(IFNAME_INVALID, (host,), summary, (fix,), severity=severity)


def _deepspeed_address(job: Mpirun) -> Iterator[Finding]:
    """Check the address that DeepSpeed gives the ranks when it discovers them through MPI."""
    if "deepspeed" not in job.source.imports or "RANK" in job.source.assigns or not job.knows_hosts:
        return
    first = job.hosts[0]
    for address in [item for item in job.cluster.nodes[first].job.network.addresses if not ip(item.ip).is_loopback][:1]:
        problems = ((host, endpoint_problem(job.cluster, host, address.ip, first)) for host in job.hosts[1:])
        for host, problem in (item for item in problems if item[1]):
            summary = f"Under MPI, DeepSpeed takes the first address of {first}. For {host}, {address.ip} {problem}."
            step = Step("Set RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT before DeepSpeed starts.")
            yield Finding(MASTER_ADDRESS, (first,), summary, (step,), severity="warning", affected=(host,))


def _inner_launcher(job: Mpirun, check: Callable[[Torchrun], Iterator[Finding]] = torchrun.rules) -> Iterator[Finding]:
    name = next(iter(job.members)).program.launcher
    if name not in ("torchrun", "accelerate", "DeepSpeed"):
        return
    if not (job.inner and job.knows_hosts and job.host_count == len(job.slots)):
        job.gaps.append(f"the options of the {name} that mpirun starts are not checked")
        return
    copies = max(count or 0 for count in job.ranks_on.values())
    if copies > 1 and job.inner.majority("nnodes") != str(sum(count or 0 for count in job.ranks_on.values())):
        job.set_option(job.launch, "np", len(job.hosts))
        job.set_option(job.launch, *(("map-by", "ppr:1:node") if "map-by" in job.options else ("npernode", 1)))
        summary = f"mpirun starts torchrun {copies} times on a node, and each starts all its ranks."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (RELAUNCH,))
    elif copies != 1:
        job.gaps.append("mpirun may start torchrun more than once on a node, so torchrun's counts are not checked")
        return
    findings = list(check(job.inner))
    if not job.take_inner_corrections():
        rank = "$PMI_RANK" if job.is_hydra else "$OMPI_COMM_WORLD_RANK"
        step = Step(
            f"mpirun gives every node the same command. Start torchrun in `bash -c '...'`, where {rank} differs."
        )
        findings = [replace(finding, fix=(step,)) if RELAUNCH in finding.fix else finding for finding in findings]
    yield from findings


def layout_rules(job: Mpirun) -> Iterator[Finding]:
    """Yield the findings that need no knowledge of the networks of its hosts, which must be known."""
    job.gaps += job.attempt(_gaps, job)
    yield from job.run_checks(_slots, _placement, _variables)
    yield from job.attempt(_inner_launcher, job, torchrun.layout_rules)


def rules(job: Mpirun) -> Iterator[Finding]:
    job.gaps += job.attempt(_gaps, job)
    checks = (_hosts, _slots, _placement, _access, _variables, _interfaces, _deepspeed_address, _inner_launcher)
    return job.run_checks(*checks)
