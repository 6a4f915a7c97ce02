"""The command over soft-RoCE, and from the manual's systemd timer."""

import pytest

from lab import host, packages
from lab.cluster import ssh_key
from lab.host import PROJECT, wait_until
from tests.faults.case import assert_expected, injected
from tests.faults.vms import VM_CASES
from tests.support.command import railyard
from tests.support.manual import block

pytestmark = pytest.mark.long

SAMPLE = ("healthy-roce", "route-through-management", "memlock-of-the-user", "memlock-in-profile-without-root")
SET_UP = r"""
useradd --system --create-home --home-dir /var/lib/railyard railyard
cd /var/lib/railyard; mkdir .ssh; cat > .ssh/id_ed25519; chmod 600 .ssh/id_ed25519
printf 'User trainer\nStrictHostKeyChecking no\nConnectTimeout 60\n' > .ssh/config
printf 'node2\nnode3\n' > hostfile
printf 'fabric_history_dir: history\nfabric_load: none\n' > fabric.yml
chown -R railyard .
python3 -m venv --without-pip /opt/railyard-command
/opt/railyard-command/bin/python "$(echo /srv/wheels/pip-*.whl)/pip" \
    install --no-compile --no-index /srv/wheels/*.whl
"""


@pytest.mark.parametrize("case", [case for case in VM_CASES if case.name in SAMPLE], ids=lambda case: case.name)
def test_the_command_finds_what_the_playbook_finds(vms, case):
    with injected(vms, case):
        run = railyard(vms, "validate")
    assert_expected(case, run.report, run.output)


def test_the_manuals_timer_validates(vms, tmp_path):
    host.run(PROJECT / ".venv/bin/pip", "wheel", "--quiet", "--wheel-dir", tmp_path, PROJECT, "pip")
    packages.send(vms, "node1", tmp_path, "/srv/wheels")
    vms.sh("node1", SET_UP, stdin=ssh_key().read_text())
    for unit in block("nightly.md", "ini"):
        vms.sh("node1", f"cat > {unit.split()[1]}", stdin=unit)
    vms.sh("node1", "date --set '01:59:50'; systemctl enable --now railyard.timer")

    def journal():
        return vms.sh("node1", "journalctl -u railyard")

    wait_until(lambda: "Archived: " in journal(), 300, journal)
    assert "Verdict: PASS" in journal()
