"""Try the ports and the connections that a job will need."""

from __future__ import annotations

import errno
import socket

from .._model.launch import ConnectRequest, ConnectResult
from .._observe import netlink
from .._observe.processes import port_holder
from . import rdma_cm
from .wire import attempt, connect


def bind_error(port: int) -> str | None:
    """Return why the port cannot be bound on all addresses, as torch's store binds it, or None if it is free."""
    dual_stack = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if dual_stack else socket.AF_INET) as test_socket:
        test_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if dual_stack:
            test_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        try:
            test_socket.bind(("", port))
        except OSError as error:
            return "only root may use it" if error.errno == errno.EACCES else port_holder(port)
    return None


def spare_port(near: int, excluded: list[int]) -> int | None:
    """Return a free port just above `near` that is not in `excluded`."""
    first = near + 1 if 1024 <= near < 65000 else 29500
    return next((port for port in range(first, first + 50) if port not in excluded and not bind_error(port)), None)


def try_connect(request: ConnectRequest, token: str, timeout_s: float) -> ConnectResult:
    address, port = request.address, request.port
    interface = netlink.interface_to(address, request.source)
    if request.rdma:
        failure = attempt(lambda: rdma_cm.check(address, port, request.source, timeout_s, token=None))
    else:
        failure = attempt(lambda: connect(address, port, request.peer, token, timeout_s).close())
    return ConnectResult(request, failure, interface)
