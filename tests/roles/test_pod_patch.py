"""The patch of a manifest against kubectl's own strategic merge, and the module in a playbook."""

import json
import random

import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.manifest_edit import patch_manifest
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.strategic_merge import MERGE_KEYS

from lab import host, kubernetes
from tests.support.ansible import ansible
from tests.support.patches import JOB, random_patch, random_template


def normal(value, field=""):
    """Sort the merged lists, since kubectl puts new items first, and drop the directives that it copies with them."""
    if isinstance(value, dict):
        fields = {key: normal(item, key) for key, item in value.items() if key != "$retainKeys"}
        return {key: item for key, item in fields.items() if item != []}
    if isinstance(value, list) and field in MERGE_KEYS and field != "containers":
        return sorted(map(normal, value), key=lambda item: item[MERGE_KEYS[field]])
    return list(map(normal, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 300), marks=pytest.mark.long)])
def test_kubectl_reads_the_edited_file_as_it_would_have_patched_the_old_one(tmp_path, seeds):
    path = tmp_path / "pod.yaml"

    def by_kubectl(patch):
        options = ["--local", "--type=strategic", "--output=json", f"--filename={path}", f"--patch={json.dumps(patch)}"]
        return normal(json.loads(host.run(kubernetes.programs() / "kubectl", "patch", *options)))

    for seed in seeds:
        rng = random.Random(seed)
        pod, patch = {"apiVersion": "v1", "kind": "Pod", **random_template(rng)}, random_patch(rng)
        # PyYAML leaves `y` and `1e3` unquoted, and kubectl does not read those as text.
        text = yaml.safe_dump(pod, default_flow_style=rng.choice([False, None]))
        for word in ("y", "1e3", "0o7"):
            text = text.replace(f"value: {word}", f"value: '{word}'")
        path.write_text(text)
        expected = by_kubectl(patch)

        patch_manifest(path, patch)

        assert by_kubectl({}) == expected, seed


def test_the_module_changes_the_file_once_for_all_hosts_and_not_in_check_mode(tmp_path):
    (job := tmp_path / "job.yaml").write_text(JOB)
    task = {"railyard.fabric.pod_patch": {"path": str(job), "patch": {"spec": {"hostNetwork": True}}}}
    tasks = [
        {**task, "check_mode": True, "register": "checked"},
        {**task, "register": "applied"},
        {"ansible.builtin.assert": {"that": ["checked.changed", "checked.diff.prepared.count('hostNetwork') == 2"]}},
        {"ansible.builtin.assert": {"that": "hostvars.values() | selectattr('applied.changed') | list | length == 1"}},
    ]
    (play := tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))

    ansible("ansible-playbook", "-i", "a,b,c,", "-c", "local", "--diff", str(play))

    assert job.read_text().count("hostNetwork: true") == 2
