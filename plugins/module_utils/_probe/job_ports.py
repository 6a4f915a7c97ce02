"""Try the ports and the connections that a job will need."""

from __future__ import annotations

import errno
import socket

from .._model.launch import ConnectRequest, ConnectResult
from .._model.traffic import ProbeError
from .._observe import netlink
from .._observe.processes import port_holder
from . import rdma_cm
from .wire import connect


def why_taken(port: int) -> str | None:
    """torch's store binds all addresses, in this way."""
    both = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if both:
            trial.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        try:
            trial.bind(("", port))
        except OSError as error:
            return "only root may use it" if error.errno == errno.EACCES else port_holder(port)
    return None


def spare_port(near: int, besides: list[int]) -> int | None:
    first = near + 1 if 1024 <= near < 65000 else 29500
    return next((port for port in range(first, first + 50) if port not in besides and not why_taken(port)), None)


def try_connect(order: ConnectRequest, token: str, timeout_s: float) -> ConnectResult:
    try:
        interface = netlink.route_to(order.address, order.source).interface
    except OSError:
        interface = None
    try:
        if order.rdma:
            rdma_cm.check(order.address, order.port, order.source, timeout_s, token=None)
        else:
            connect(
                order.address, order.port, source=None, peer=order.peer, token=token, service="tcp", timeout_s=timeout_s
            ).close()
    except ProbeError as error:
        return ConnectResult(order, error.failure, interface)
    return ConnectResult(order, None, interface)
