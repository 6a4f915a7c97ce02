import shutil
import subprocess

import pytest

from lab import host
from lab.host import PROJECT


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is not committed yet is tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listed = host.run("git", "-c", "safe.directory=*", "-C", PROJECT, "ls-files", "-zco", "--exclude-standard")
    for name in filter(None, listed.split("\0")):
        if (PROJECT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, copy / name, follow_symlinks=False)
    for step in ("init", "add --all", "-c user.name=test -c user.email=test@example.invalid commit --message=tree"):
        host.run("git", "-C", copy, *step.split())
    return copy


@pytest.fixture(scope="session")
def tarball(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    argv = [PROJECT / ".venv/bin/ansible-galaxy", "collection", "build", "--output-path", directory]
    subprocess.run(argv, cwd=repository, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return next(directory.glob("railyard-fabric-*.tar.gz"))
