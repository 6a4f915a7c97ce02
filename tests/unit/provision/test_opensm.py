"""OpenSM's configuration, and the choice of ports on synthetic nodes with several adapters."""

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.commands import Output
from ansible_collections.railyard.fabric.plugins.module_utils._configure.apply import apply_changes
from ansible_collections.railyard.fabric.plugins.module_utils._configure.opensm import instances, plan, subnets
from ansible_collections.railyard.fabric.plugins.module_utils._configure.opensm.subnets import (
    LocalPort,
    Master,
    choose_ports,
    parse_ports,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.rails import Rail
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.opensm import (
    chosen_hosts,
    configuration,
    rail_devices,
)

from tests.support.synthetic_module import Module
from tests.support.synthetic_sysfs import build, files

PORTS = [LocalPort(f"mlx5_{at}", "1", guid, "Initializing") for at, guid in enumerate("abcd")]
ACTIVE = PORTS[0]._replace(state="Active")
SUBNETS = {"a": {"a", "b"}, "b": {"a", "b"}, "c": {"c"}, "d": {"d"}}


def choose(ports=PORTS, enabled="", running="", master=None, subnets=SUBNETS):
    return choose_ports(ports, set(enabled), {*running, "peer"}, lambda _: master, lambda port: subnets.get(port.guid))


def test_ports_of_one_subnet_share_an_instance_and_keep_the_one_they_have():
    assert choose() == (dict.fromkeys("acd"), [])
    assert choose(enabled="b") == (dict.fromkeys("bcd"), [])
    assert choose([ACTIVE], master=Master("peer", 14)) == ({"a": 14}, [])


@pytest.mark.parametrize("enabled", ["", "a"])
@pytest.mark.parametrize(
    ("master", "why"), [(Master("switch", 15), "is switch"), (Master("a", 0), "is a"), (None, "no master responds")]
)
def test_nothing_starts_under_a_foreign_or_unknown_master(enabled, master, why):
    masters, (warning,) = choose([ACTIVE, *PORTS[1:]], enabled, master=master)
    assert list(masters) == ["c", "d"]
    assert why in warning


def test_a_port_that_is_down_or_shut_out_gets_no_instance_and_loses_none():
    ports = [port._replace(state="Down") if port.guid in "ab" else port for port in PORTS]
    masters, warnings = choose(ports, enabled="ab", running="a", subnets={"c": {"c"}})
    assert (list(masters), len(warnings)) == (["a", "c"], 3)


def test_only_the_roles_running_instances_are_ours():
    commands = "opensm\0--guid\0" + "0x0a\nopensm\0--config\0/var/cache/opensm/railyard-0x0b/opensm.conf\0"
    assert instances.running_guids(commands) == ["0x0b"]


def test_the_master_is_asked_again(monkeypatch):
    outputs = [Output(True, "sm guid 0xb, activity count 9 priority 14 state 3 SMINFO_MASTER"), Output(False, "failed")]
    monkeypatch.setattr(subnets, "run", lambda _argv: outputs.pop())
    monkeypatch.setattr(subnets.time, "sleep", lambda _seconds: None)
    assert subnets.query_master(ACTIVE) == Master("0x000000000000000b", 14)


def test_no_function_of_the_nvswitches_adapter_is_used(tmp_path):
    for port, address in zip(PORTS, ("0000:05:00.0", "0000:05:00.2", "0000:06:00.0", "0000:07:00.0"), strict=True):
        link = f"class/infiniband/{port.device}"
        build(tmp_path, files({f"bus/pci/devices/{address}/vendor": "0x15b3", f"{link}/fw_ver": ""}))
        (tmp_path / link / "device").symlink_to(tmp_path / "bus/pci/devices" / address)
    build(tmp_path, files({"bus/pci/devices/0000:05:00.2/vpd": "SMDL=SW_MNG"}))
    assert subnets.without_nvswitch_ports(PORTS, str(tmp_path)) == PORTS[2:]


@pytest.fixture
def run_module(monkeypatch, tmp_path):
    """Runs the module at priority 13, where only the instance `old` runs, and gives those that it restarts."""

    def main(masters, consent=False, **options):
        restarted = []

        def run(argv, *_timeout, **_options):
            restarted.extend(argv[2:] if argv[1] == "restart" else [])
            return Output(argv[1] != "is-active" or "@old" in argv[2], "sm_priority 0\nlog_max_size 0")

        module = Module(host="a", masters=masters, gone=[], files=configuration(1, [], options), may_restart=consent)
        replacements = {
            "CONFIGURATION_DIRECTORY": str(tmp_path),
            "run": run,
            "find_tool": str,
            "mask": list,
            "disruption_blocker": lambda consent, *_names: None if consent else "no consent",
            "_wait_for_subnets": lambda *_arguments: None,
        }
        for name, value in replacements.items():
            monkeypatch.setattr(plan, name, value)
        apply_changes(module, lambda: plan.plan_instances(module, **module.params))
        return restarted

    return main


@pytest.mark.parametrize(("consent", "allowed"), [(False, ["below", "first"]), (True, None)])
def test_what_waits_for_consent_gets_no_files(run_module, tmp_path, consent, allowed):
    masters = {"above": 12, "below": 14, "first": None, "old": 14, "tie": 13}
    allowed = allowed or list(masters)
    assert run_module(masters, consent) == list(map(instances.unit, allowed))
    assert sorted(path.name for path in tmp_path.iterdir()) == allowed


def test_an_unknown_option_is_refused_before_any_file_is_written(run_module, tmp_path):
    with pytest.raises(SystemExit, match="has routing_engin, which"):
        run_module({"first": None}, routing_engin="ftree")
    assert list(tmp_path.iterdir()) == []


def test_ethernet_ports_are_skipped():
    port = "\tPort {}:\n\t\tState: Active\n\t\tPort GUID: 0x0c42a1030000000{}\n\t\tLink layer: {}\n"
    text = f"CA 'mlx5_0'\n\tCA type: MT4129\n{port.format(1, 1, 'Ethernet')}"
    text += f"CA 'mlx4_0'\n{port.format(1, 2, 'Ethernet')}{port.format(2, 3, 'InfiniBand')}"
    assert parse_ports(text.strip()) == [LocalPort("mlx4_0", "2", "0x0c42a10300000003", "Active")]


def test_files():
    texts = configuration(1, [{"pkey": "0x8001", "members": [1, "0xAB"]}], {"qos": True, "routing_engine": "ftree"})
    assert texts["opensm.conf"].split("\n")[1:-1] == [
        "sm_priority 13",
        "log_max_size 1024",
        "qos TRUE",
        "routing_engine ftree",
    ]
    assert texts["partitions.conf"].split("\n")[1:-1] == [
        "Default=0x7fff, ipoib, mtu=4 : ALL=full ;",
        "p0001=0x0001, ipoib, mtu=4 : 0x0000000000000001=full,",
        "    0x00000000000000ab=full ;",
    ]


def test_a_narrowed_default_partition_still_reaches_the_subnet_manager():
    text = configuration(0, [{"pkey": 0xFFFF, "members": [], "mtu": 4096}], {})["partitions.conf"]
    assert text.split("\n", 1)[1] == "Default=0x7fff, ipoib, mtu=5 : ALL=limited,\n    SELF=full ;\n"


@pytest.mark.parametrize(
    ("partitions", "options", "message"),
    [
        ([{"pkey": 1}, {"pkey": 0x8001}], {}, "0x0001 twice"),
        ([{"pkey": 0x8000}], {}, "low 15 bits"),
        ([{"pkey": "8001"}], {}, "written with 0x"),
        ([{"pkey": 1, "member": []}], {}, "may have members"),
        ([{"pkey": 1, "members": ["gpu1"]}], {}, "not a port GUID"),
        ([{"pkey": 1, "mtu": 4092}], {}, "2048 or 4096"),
        ([], {"sm_priority": 15}, "sets itself"),
        ([], {"qos": "TRUE\nguid 1"}, "one line"),
    ],
)
def test_bad_settings(partitions, options, message):
    with pytest.raises(SettingsError, match=message):
        configuration(0, partitions, options)


def test_hosts_must_be_fabric_nodes():
    assert chosen_hosts("b,a,b", ["a", "b"], ["a", "b"]) == ["b", "a"]
    with pytest.raises(SettingsError, match="has c, which is not in the inventory"):
        chosen_hosts(["a", "c"], ["a", "b"], ["a", "b"])
    with pytest.raises(SettingsError, match="has b, which provisioning does not visit"):
        chosen_hosts(["a", "b"], ["a", "b"], ["a"])


def test_ports_are_narrowed_only_if_every_rail_names_its_devices():
    assert rail_devices([Rail("a", devices=("mlx5_0",)), Rail("b", devices=("ib1",))]) == ["mlx5_0", "ib1"]
    assert rail_devices([Rail("a", devices=("mlx5_0",)), Rail("b", ("192.0.2.0/24",))]) == []
