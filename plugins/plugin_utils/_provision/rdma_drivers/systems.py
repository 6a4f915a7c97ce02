"""The distributions and architectures that each driver stack supports."""

from __future__ import annotations

import re

from ....module_utils._configure.rdma_drivers.stack import Stack
from ..._common.errors import SettingsError

FIRST_DKMS_ONLY_DOCA = (3, 2)

_RHEL_BUILDS = ("rhel", "rocky", "almalinux", "centos", "ol")
_OLDEST = {"debian": "11", "ubuntu": "20.04", **dict.fromkeys(_RHEL_BUILDS, "8")}
_INBOX_ARCHITECTURES = ("x86_64", "aarch64", "ppc64le", "s390x", "riscv64")
_DOCA_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "arm64-sbsa"}


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _name(stack: Stack) -> str:
    return f"{stack.distribution or 'an unknown system'} {stack.release}".strip()


def require_inbox_support(family: str, stack: Stack) -> None:
    """Fail on an unsupported system. A derivative is accepted whatever its release number."""
    if family not in ("debian", "rhel"):
        raise SettingsError(f"{_name(stack)} is not supported; rdma_drivers supports the Debian and RHEL families.")
    oldest = _OLDEST.get(stack.distribution)
    if oldest and stack.release and numbers(stack.release) < numbers(oldest):
        raise SettingsError(f"{_name(stack)} is too old; rdma_drivers needs {oldest} or later.")
    if stack.architecture not in _INBOX_ARCHITECTURES:
        raise SettingsError(f"{stack.architecture} is not supported, only {', '.join(_INBOX_ARCHITECTURES)}.")


def _doca_distribution(stack: Stack, by_major: bool) -> str | None:
    major = stack.release.partition(".")[0]
    if stack.distribution == "ubuntu":
        return f"ubuntu{stack.release}" if re.fullmatch(r"\d[02468]\.04", stack.release) else None
    if stack.distribution == "debian" and major:
        # Debian's os-release has no point release, and the older repositories are named after one.
        return f"debian{major}" if by_major and int(major) >= 12 else {"12": "debian12.5"}.get(major)
    if stack.distribution in _RHEL_BUILDS and major:
        return f"rhel{major}" if by_major else f"rhel{stack.release}" if "." in stack.release else None
    return None


def doca_directory(stack: Stack, release: str) -> str:
    """Return the directory of that release for this system in NVIDIA's repository, whether or not it exists."""
    distribution = _doca_distribution(stack, numbers(release) >= FIRST_DKMS_ONLY_DOCA)
    if not distribution:
        raise SettingsError(
            f"DOCA {release} does not support {_name(stack)}. It supports Ubuntu's LTS releases, Debian from 12, and "
            "RHEL and its rebuilds. Set rdma_drivers_stack to inbox."
        )
    if stack.architecture not in _DOCA_ARCHITECTURES:
        raise SettingsError(f"DOCA does not support {stack.architecture}, only x86_64 and aarch64.")
    return f"{release}/{distribution}/{_DOCA_ARCHITECTURES[stack.architecture]}"
