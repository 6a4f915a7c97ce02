"""What a row of the fault table is, and how it is run on live nodes."""

from dataclasses import dataclass, field

from tests.support.runs import apply_fixes, blamed, provision, statuses, validate


@dataclass(frozen=True)
class Case:
    """Scripts are keyed by where they run: a node's name, `all` or `switch`."""

    name: str
    inject: dict
    expect: dict
    """The blamed hosts by code, with `?` after a warning's code. Nothing else may be found."""
    says: tuple = ()
    checks: dict = field(default_factory=dict)
    shows: tuple = ()
    """(node, command, text): what a standard tool prints while the fault is there."""
    repair: dict = field(default_factory=dict)
    """What a person does where the fix is not a command."""
    variables: dict = field(default_factory=dict)
    hosts: dict = field(default_factory=dict)
    provision: bool = False
    allreduce: bool = False
    size: int = 3
    ci: bool = False


def run_scripts(cluster, scripts):
    for where, script in scripts.items():
        if where == "switch":
            cluster.switch.sh(script)
        else:
            nodes = cluster.nodes if where == "all" else [where]
            cluster.each(lambda node, script=script: cluster.sh(node, f"N={node[4:]}\n{script}"), nodes)


def assert_expected(case, report, text):
    assert blamed(report) == case.expect
    assert report["verdict"] == ("fail" if blamed(report, "error") else "pass")
    assert statuses(report).items() >= case.checks.items()
    for words in case.says:
        assert words in text


def run_live(cluster, case):
    """Inject the fault, see its diagnosis, carry out the fix as printed, and see green."""
    skipped = {} if case.allreduce else {"fabric_skip_checks": ["allreduce"]}
    cluster.write_inventory(case.hosts, **skipped, **case.variables)
    run_scripts(cluster, case.inject)
    if case.provision:
        provision(cluster)
    for node, command, text in case.shows:
        done = cluster.ssh(node, command)
        assert text in done.stdout + done.stderr

    run = validate(cluster)
    assert_expected(case, run.report, run.output)
    if case.expect:
        run_scripts(cluster, case.repair)
        assert apply_fixes(cluster, run.report) or case.repair
        cured = validate(cluster)
        assert cured.ok
        assert cured.report["findings"] == []
