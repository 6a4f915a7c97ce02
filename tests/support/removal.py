"""Runs of remove.yml, and a snapshot of a node's files to compare before and after."""

from tests.support.runs import play

_FIND = "find /etc $(ls -d /opt/railyard /usr/local/lib/railyard 2> /dev/null)"


def snapshot(cluster, node):
    """Every file's name, kind, mode, owner and content, and the host name."""
    listing = f"{_FIND} -printf '%p %y %m %U %l\\n'; {_FIND} -type f -exec sha256sum {{}} +; hostname"
    return set(cluster.sh(node, listing).splitlines())


def remove(cluster, *options, **variables):
    run = play(cluster, "playbooks/remove.yml", *options, **variables)
    assert run.ok
    return run
