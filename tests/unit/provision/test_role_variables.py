"""The roles' variables as people type them."""

import pytest
from ansible_collections.railyard.fabric.plugins.action._check_roles import check_host
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.variables import (
    parse_role_options,
    parse_variable,
)

RAILS = {"fabric_networks": ["192.0.2.7/24"], "fabric_links_enabled": "true"}


def check(**variables):
    check_host("gpu1", variables, parse_settings(variables), ["gpu1"], ["gpu1"])


@pytest.mark.parametrize(
    ("name", "value", "parsed"),
    [
        ("rdma_drivers_extra_modules", "irdma, bnxt_re", ["irdma", "bnxt_re"]),
        ("containers_runtimes", "Docker PODMAN", ["docker", "podman"]),
        ("containers_shm_size", " 16G", "16g"),
        ("memlock_nofile", "65536", 65536),
        ("memlock_services", "slurmd, getty@tty1.service", ["slurmd", "getty@tty1.service"]),
        ("allreduce_runtime_requirements", "torch>=2, <3, a[b,c]", ["torch>=2, <3", "a[b,c]"]),
        ("allreduce_runtime_pip_options", "--find-links '/srv/a b'", ["--find-links", "/srv/a b"]),
    ],
)
def test_typed_forms_work(name, value, parsed):
    check(**{name: value})
    assert parse_variable(name, value) == parsed


@pytest.mark.parametrize(("hosts", "consent"), [("gpu1,gpu2", True), (["gpu1"], True), ("gpu10", False), (None, False)])
def test_a_tasks_options_are_parsed_as_the_roles_variables(hosts, consent):
    options = parse_role_options("containers", "gpu1", {"runtimes": "Docker", "restart_on": hosts, "host": "gpu1"})
    assert options == {"runtimes": ["docker"], "may_restart": consent, "host": "gpu1"}


def test_a_tasks_bad_option_is_refused_under_the_variables_name():
    with pytest.raises(SettingsError, match=r"^containers_restart_on .*gpu\[1:3\]"):
        parse_role_options("containers", "gpu1", {"restart_on": "gpu[1:3]"})


def test_the_values_of_device_plugins_are_not_checked_while_it_is_off():
    check(device_plugins_mode="none", device_plugins_resource="a-b")


def test_switches_as_text_and_a_cidr_with_host_bits_work():
    with pytest.raises(SettingsError, match=r"not in 192\.0\.2\.0/24"):
        check(**RAILS, fabric_links_addresses={"RAIL0": "198.18.0.9/24"}, gpudirect_enabled="True")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"gpudirect_enabled": "ture"}, "gpudirect_enabled.*not a valid boolean"),
        ({"gpudirect_enabled": "y"}, "gpudirect_enabled must be true or false"),
        ({"gpudirect_memory": "AUTO"}, "gpudirect_memory must be one of: auto, peermem, dma_buf"),
        ({"rdma_drivers_extra_modules": ["a\ninstall b"]}, "the name of a kernel module"),
        ({"rdma_drivers_extra_packages": "--purge"}, "the name of a package"),
        ({"fabric_links_change_on": "gpu[1:3]"}, "fabric_links_change_on"),
        ({"memlock_nofile": "1M"}, "memlock_nofile"),
        ({"memlock_nofile": 100}, "between 1024 and"),
        ({"containers_shm_size": 16}, "1g or more"),
        ({"job_env_overrides": "NCCL_DEBUG=INFO"}, "job_env_overrides must be a mapping"),
        ({"job_env_overrides": {"A": "$(id)"}}, "do not keep as written"),
        ({"job_env_nccl_version": 2.2}, "a release such as"),
        ({"fabric_hosts_set_hostname": "yes", "fabric_hosts_hostname": "a #b"}, "cannot be the host name"),
        ({"fabric_links_enabled": True}, "set fabric_networks"),
        ({**RAILS, "fabric_links_partitions": {"rail0": "0xffff"}}, "from 0x0001 to 0x7ffe"),
        ({"fabric_transport": "roce", "fabric_roce_dscp": 3}, "not a priority"),
        ({"opensm_hosts": "gpu2"}, "opensm_hosts has gpu2"),
        ({"opensm_hosts": "gpu1", "opensm_options": {"a": "b\nguid 1"}}, "a value of one line"),
        ({"device_plugins_mode": "render", "device_plugins_resource": "a-b"}, "device_plugins_resource must be"),
    ],
)
def test_the_rest_is_refused_by_name(variables, message):
    with pytest.raises(SettingsError, match=message):
        check(**variables)


@pytest.mark.parametrize("empty", [None, ""])
def test_an_empty_switch_is_off_and_an_empty_limit_is_refused(empty):
    with pytest.raises(SettingsError, match="memlock_nofile"):
        check(containers_runtimes=empty, device_plugins_mode=empty, gpudirect_enabled=empty, memlock_nofile=empty)


def test_a_host_name_that_a_later_task_works_out_is_not_taken_for_the_inventorys():
    variables = {"fabric_hosts_set_hostname": True}
    with pytest.raises(SettingsError, match="host name"):
        check_host("192.0.2.1", variables, parse_settings({}), [], [])
    check_host("192.0.2.1", variables | {"fabric_hosts_hostname": "{{ later }}"}, parse_settings({}), [], [])
