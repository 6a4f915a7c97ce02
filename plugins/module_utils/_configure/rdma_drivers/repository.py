"""Add the DOCA repository, after testing it with the real package manager in a temporary directory."""

from __future__ import annotations

import base64
import binascii
import glob
import http.client
import os
import re
import tempfile
from typing import Any, Callable, NamedTuple

from ..._common.commands import read, run
from ..._observe.work import disruption_blocker
from ..apply import as_change, error_context
from ..change import ChangeSet, Machine, ProvisionError, skip
from ..managed_files import edits_for
from ..packages import PackageManager, without_epoch

PACKAGE = "doca-ofed"

_TIMEOUT_S = 300
_ARMOUR = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END PGP PUBLIC KEY BLOCK-----", re.DOTALL)
# The first byte of a public key's packet, in the old format's three lengths and in the new format.
_KEY_PACKETS = (b"\x98", b"\x99", b"\x9a", b"\xc6")
_NO_HOOKS = "".join(f"#clear APT::Update::{hook};\n" for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))


class RepositoryFiles(NamedTuple):
    source: str
    keyring: str


FILES = {
    "debian": RepositoryFiles("/etc/apt/sources.list.d/railyard-doca.list", "/etc/apt/keyrings/railyard-doca.gpg"),
    "rhel": RepositoryFiles("/etc/yum.repos.d/railyard-doca.repo", "/etc/pki/rpm-gpg/RPM-GPG-KEY-railyard-doca"),
}


def is_release(package_version: str, release: str) -> bool:
    """Return whether a package belongs to the release. DOCA 3.2.1 has versions such as 3.2.1-044000."""
    return re.match(rf"{re.escape(release)}(?!\d)", package_version) is not None


def _unarmoured(key: bytes) -> bytes:
    blocks = _ARMOUR.findall(key)
    lines = ([line for line in block.splitlines() if re.fullmatch(rb"\s*[\w+/][\w+/=]*\s*", line)] for block in blocks)
    try:
        return b"".join(base64.b64decode(b"".join(block)) for block in lines) if blocks else key
    except binascii.Error:
        return b""


def keyring(family: str, keys: dict[str, bytes]) -> bytes:
    """Join the keys, given by their origin, into one file. apt reads binary keys, and rpm armoured ones."""
    for origin, key in keys.items():
        if not _unarmoured(key).startswith(_KEY_PACKETS):
            raise ProvisionError(f"{origin} is not an OpenPGP public key")
        if family == "rhel" and not _ARMOUR.search(key):
            raise ProvisionError(f"{origin} is a binary key, and rpm needs it armoured")
    return b"".join(map(_unarmoured, keys.values())) if family == "debian" else b"\n".join(keys.values())


def _refuse_second_entry(url: str) -> None:
    """Fail if apt already lists the URL. With one repository under two keyrings, every apt command fails."""
    others = ["/etc/apt/sources.list", *glob.glob("/etc/apt/sources.list.d/*")]
    for path in others:
        listed = re.search(rf"^[^#\n]*{re.escape(url.rstrip('/'))}/?(\s|$)", read(path), re.MULTILINE)
        if listed and path != FILES["debian"].source and path.endswith((".list", ".sources")):
            raise ProvisionError(f"{path} lists it already, and apt refuses a second entry; remove that one")


def _query_apt(directory: str, source: str) -> list[tuple[str, str]]:
    os.makedirs(f"{directory}/lists/partial")
    with open(f"{directory}/apt.conf", "w") as file:
        file.write(_NO_HOOKS)
    settings = {
        "Dir::Etc::sourcelist": source,
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": f"{directory}/lists",
        "Dir::Cache": directory,
        "APT::Update::Error-Mode": "any",
        "Acquire::AllowInsecureRepositories": "false",
    }
    options = [f"--config-file={directory}/apt.conf", *(f"--option={name}={value}" for name, value in settings.items())]
    updated = run(["apt-get", *options, "update"], _TIMEOUT_S)
    if not updated.ok:
        unsigned = re.search("NO_PUBKEY|Missing key|is not signed", updated.text)
        cause = "it is not signed with a key of rdma_drivers_doca_keys" if unsigned else "apt cannot read it"
        raise ProvisionError(f"{cause} ({' '.join(updated.text.split())})")
    return PackageManager(Machine(), "debian").available([PACKAGE], options)


def _query_dnf(directory: str) -> list[tuple[str, str]]:
    """Return what the repository offers. dnf checks signatures only at installation, since they are on packages."""
    options = [f"--setopt={name}={directory}" for name in ("reposdir", "cachedir", "logdir", "persistdir")]
    return PackageManager(Machine(), "rhel").available([PACKAGE], ["--disableplugin=subscription-manager", *options])


def try_repository(family: str, url: str, release: str, text: str, keys: bytes) -> None:
    """Raise ProvisionError unless the repository that `text` describes offers that release."""
    if family == "debian":
        _refuse_second_entry(url)
    with tempfile.TemporaryDirectory(prefix="railyard-") as directory:
        source, trial_keys = (f"{directory}/{os.path.basename(path)}" for path in FILES[family])
        for path, content in ((source, text.replace(FILES[family].keyring, trial_keys).encode()), (trial_keys, keys)):
            with open(path, "wb") as file:
                file.write(content)
        # apt checks signatures as a user of its own.
        os.chmod(directory, 0o755)
        os.chmod(trial_keys, 0o644)
        offers = _query_apt(directory, source) if family == "debian" else _query_dnf(directory)
    versions = [without_epoch(version) for _name, version in offers]
    if not any(is_release(version, release) for version in versions):
        raise ProvisionError(f"it has no {PACKAGE} {release}" + (f", only {', '.join(versions)}" if versions else ""))


def _fetch_keys(keys: list[str], download: Callable[[str], bytes]) -> dict[str, bytes]:
    """Return each key's content by a name for error messages. A key is given as a URL or as armoured text."""
    found = {}
    for number, key in enumerate(keys, 1):
        if key.startswith("-----"):
            found[f"item {number} of rdma_drivers_doca_keys"] = key.encode()
            continue
        try:
            found[key] = download(key)
        except (OSError, http.client.HTTPException) as error:
            raise ProvisionError(f"the key {key} cannot be fetched ({error}); see rdma_drivers_doca_keys") from None
    return found


def plan_repository(
    download: Callable[[str], bytes], module: Any, repository: dict[str, Any], state: str, host: str, installing: bool
) -> ChangeSet:
    """Test the repository, and return the changes that add it. The result `ready` says whether to install DOCA."""
    family, text, release = repository["os_family"], repository["text"], repository["release"]
    with error_context(f"The repository {repository['url']} cannot be used:"):
        keys = keyring(family, _fetch_keys(repository["keys"], download))
        try_repository(family, repository["url"], release, text, keys)
    if state == "tried":
        return ChangeSet()
    if installing and (blocker := disruption_blocker(True, "rdma_drivers_replace_on", host)):
        return skip(f"Pending on {host}: DOCA {release} is not installed, since {blocker}.", ready=False)
    files = FILES[family]
    edits = edits_for({files.keyring: keys.decode(errors="surrogateescape"), files.source: text})
    changes = [as_change(module, edit, [edit.diff] if edit.path == files.source else []) for edit in edits]
    return ChangeSet(changes, result={"ready": True})
