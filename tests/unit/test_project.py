"""The collection's parts agree with each other."""

import importlib
import json
import os

import pytest
import yaml
from ansible.module_utils import basic
from ansible_collections.railyard.fabric.plugins.module_utils._common.commands import restrict_path_to_root_owned
from ansible_mitogen.planner import NewStylePlanner

from lab.host import PROJECT
from tests.support.ansible import ansible
from tools.generate_docs import pages

ROLES = sorted(path.name for path in (PROJECT / "roles").iterdir())
MODULES = sorted(path.stem for path in (PROJECT / "plugins/modules").glob("[a-z]*.py"))
# _agent leaves the restriction to its supervisor, and _delegate runs the tools that the site names.
ROLE_MODULES = sorted({path.stem for path in PROJECT.glob("plugins/modules/_*.py")} - {"_agent", "_delegate"})


def test_the_links_make_the_clone_a_collection():
    inside = PROJECT / "collections/ansible_collections/railyard/fabric"
    links = {path.name: os.readlink(path) for path in inside.iterdir() if path.name != "__pycache__"}
    assert links == {name: f"../../../../{name}" for name in ("galaxy.yml", "meta", "plugins", "roles")}
    assert os.readlink(PROJECT / "playbooks/collections") == "../collections"


@pytest.mark.parametrize("name", ROLE_MODULES)
def test_the_roles_modules_run_only_tools_that_root_owns(name, monkeypatch, tmp_path):
    def stop_and_show_path(*_spec, **_options):
        raise SystemExit(os.environ["PATH"])

    tmp_path.chmod(0o777)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(basic.AnsibleModule, "__init__", stop_and_show_path)
    module = importlib.import_module(f"ansible_collections.railyard.fabric.plugins.modules.{name}")
    try:
        with pytest.raises(SystemExit, match=r"^/usr/bin$"):
            module.main()
    finally:
        # The restriction is global, so lift it for the tests that follow.
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
        restrict_path_to_root_owned()


def test_mitogen_gives_each_module_its_imports():
    sources = {path.name: path.read_bytes() for path in PROJECT.glob("plugins/modules/*.py")}
    importing = {name for name, source in sources.items() if b"module_utils" in source}
    assert {name for name, source in sources.items() if NewStylePlanner.detect(name, source)} == importing


def test_each_module_without_an_action_is_routed_to_one():
    modules, actions = ({path.stem for path in PROJECT.glob(f"plugins/{kind}/*.py")} for kind in ("modules", "action"))
    routed = yaml.safe_load((PROJECT / "meta/runtime.yml").read_text())["plugin_routing"]["modules"]
    assert routed.keys() == modules - actions


@pytest.mark.parametrize("role", ROLES)
def test_defaults_agree_with_the_argument_spec(role):
    spec = yaml.safe_load((PROJECT / f"roles/{role}/meta/argument_specs.yml").read_text())
    options = spec["argument_specs"]["main"]["options"]
    defaults = yaml.safe_load((PROJECT / f"roles/{role}/defaults/main.yml").read_text())
    assert {name: option["default"] for name, option in options.items()} == defaults


@pytest.mark.parametrize("module", MODULES)
def test_ansible_doc_shows_the_options_that_the_module_takes(module):
    name = f"railyard.fabric.{module}"
    documented = json.loads(ansible("ansible-doc", "--json", name))[name]["doc"]["options"]
    action = importlib.import_module(f"ansible_collections.railyard.fabric.plugins.action.{module}").ActionModule

    def shape(options):
        return {key: (option["type"], option.get("required", False)) for key, option in options.items()}

    assert shape(documented) == shape(action.ARGUMENTS)


@pytest.mark.parametrize("inventory", sorted(path.name for path in (PROJECT / "inventories").iterdir()))
def test_example_inventories_are_accepted(inventory):
    assert "ok=1" in ansible("ansible-playbook", "-i", f"inventories/{inventory}", "playbooks/_check_inventory.yml")


def test_generated_pages_are_current():
    assert [path for path, text in pages().items() if not path.exists() or path.read_text() != text] == []
