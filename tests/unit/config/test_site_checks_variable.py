"""The forms in which people write fabric_site_checks."""

import json

import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import encode
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.site_checks import parse_site_checks


def parsed(text):
    checks = parse_site_checks(yaml.safe_load(text)).items()
    return [(check.name, command, check.timeout_s, check.is_load) for check, command in checks]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'[]'", []),
        ("nhc", [("nhc", "nhc", 300, False)]),
        ("[nhc, ' nhc ']", [("nhc", "nhc", 300, False)]),
        ("{command: nhc, name: null, timeout: 1h 30 min, load: 'Yes'}", [("nhc", "nhc", 5400, True)]),
        ("[{name: GPU diag, command: [dcgmi, diag, -r, 2]}]", [("GPU-diag", "dcgmi diag -r 2", 3600, True)]),
        ("[{name: quick, command: dcgmi diag -r 1, load: no}]", [("quick", "dcgmi diag -r 1", 300, False)]),
        ('[{name: a, command: "[ -d /a ]\\r\\n[[ -d /b ]]\\r\\n"}]', [("a", "[ -d /a ]\n[[ -d /b ]]", 300, False)]),
    ],
)
def test_accepted(text, expected):
    assert parsed(text) == expected


@pytest.mark.parametrize(
    ("command", "program", "is_load"),
    [
        ("sudo -n /usr/sbin/nhc -a", "nhc", False),
        ("CUDA_VISIBLE_DEVICES='0, 1' timeout 10m /opt/gpu_burn 60", "gpu_burn", True),
        ("dcgmi health -c", "dcgmi", False),
        ("dcgmi diag -r 3", "dcgmi", True),
        ("# Is it mounted?\nmountpoint /scratch", "mountpoint", False),
        ('[ "$(id -u)" = 0 ]', "command", False),
    ],
)
def test_a_bare_command_is_named_after_its_program_and_known_load_is_load(command, program, is_load):
    (check,) = parse_site_checks(command)
    assert (check.name.rpartition("-")[0], check.is_load) == (program, is_load)


def test_a_default_name_changes_with_the_options_but_not_with_a_secret():
    def name(command):
        return next(iter(parse_site_checks(command))).name

    assert name("dcgmi diag -r 1") != name("dcgmi diag -r 3")
    assert name("check --token first-one") == name("check --token second-one")


def test_the_saved_settings_have_no_command():
    settings = parse_settings({"fabric_site_checks": ["ipmitool -P hunter2 sensor", "API_KEY=hunter2 check"]})
    assert len(settings.site_checks) == 2
    assert "hunter2" not in json.dumps(settings, default=encode)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("true", "fabric_site_checks must be a command"),
        ("[nhc, null]", r"fabric_site_checks\[1\] must be a command"),
        ("['# nhc']", "has no command"),
        ("[{name: nhc}]", "needs a command"),
        ("[{cmd: nhc}]", "has the key 'cmd'. Its keys are: name, command, timeout, load"),
        ("[{command: nhc, become: true}]", "set ansible_become"),
        ("[{command: nhc, timeout: 600}]", "timeout must be a duration with a unit"),
        ("[{command: nhc, load: idle}]", "load cannot be 'idle'"),
        ("[{command: nhc, name: 'a,b]'}]", "name must be up to 40 ASCII letters"),
        ("[{command: a, name: x}, {command: b, name: x}]", "is named x, as an earlier item is"),
        ("[dcgmi, diag, -r, 2]", "starts with an option"),
        ("""'["nhc", "check hunter2"]'""", "given as text"),
        ("""'[ {"command": "check hunter2"} ]'""", "given as text"),
        ("check hunter2 &", "would pass at once"),
        ('- curl -u me:hunter2 -H "Accept: text/plain" localhost', "Quote the command"),
        ('"check hunter2\\0"', "null character"),
    ],
)
def test_refused_without_quoting_the_command(text, message):
    with pytest.raises(SettingsError, match=message) as error:
        parsed(text)
    assert "hunter2" not in str(error.value)
