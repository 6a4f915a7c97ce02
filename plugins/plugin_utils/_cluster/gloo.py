"""The address that Gloo will advertise."""

from __future__ import annotations

from ...module_utils._model.snapshot import Address, JobView


def named_interfaces(job: JobView) -> dict[str, Address | None]:
    """Return each name in GLOO_SOCKET_IFNAME with its first address. Gloo knows no prefixes, `=` or `^`."""
    value = job.environment.get("GLOO_SOCKET_IFNAME", "")
    names = value.removesuffix(",").split(",") if len(value) > 1 else []
    return {name: next((item for item in job.network.addresses if item.label == name), None) for name in names}


def address_by_hostname(job: JobView) -> str:
    """Return the address that Gloo falls back on when no interface is named."""
    return job.names.bindable[0] if job.names.bindable else "127.0.0.1"


def advertised_address(job: JobView) -> str | None:
    """Return the first address that Gloo advertises to its peers, or None if it cannot start."""
    named = list(named_interfaces(job).values())
    if not named:
        return address_by_hostname(job)
    return named[0].ip if named[0] and all(named) else None
