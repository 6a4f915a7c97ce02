"""A stand-in for NVIDIA's device plugin and the shared RDMA one, on the kubelet's real API. It runs on a node.

It offers as many `nvidia.com/gpu` as the node has emulated GPUs, and `rdma/fabric` once the node has /dev/infiniband.
Its argument is how many pods may share those devices.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

SETTINGS = Path("/etc/emulated-gpu")
DRIVER = Path("/opt/emulated-gpu")
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
RDMA_DEVICES = Path("/dev/infiniband")


def field(number: int, *parts: bytes | str | Path) -> bytes:
    """Encode a protobuf field that holds a string or a message."""
    value = b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    head, size = [number << 3 | 2], len(value)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value


def values(message: bytes) -> Iterator[bytes]:
    """Decode a protobuf message that has only one repeated field, of strings or messages."""
    while message:
        end = next(index for index in range(1, len(message)) if message[index] < 128) + 1
        size = sum((byte & 127) << 7 * place for place, byte in enumerate(message[1:end]))
        yield message[end : end + size]
        message = message[end + size :]


def mount(on_node: Path, in_container: Path) -> bytes:
    return field(2, field(1, in_container), field(2, on_node))


def gpus() -> list[str]:
    count = int((SETTINGS / "count").read_text().strip() or 0)
    return [f"GPU-00000000-0000-0000-0000-{number:012}" for number in range(1, count + 1)]


def allocate_gpus(chosen: list[str]) -> bytes:
    """Give a container the driver, as NVIDIA's toolkit does, and a count of its own."""
    count = Path(f"/run/emulated-gpu-count-{len(chosen)}")
    if not count.exists():
        count.write_text(f"{len(chosen)}\n")
    files = {library: LIBRARIES / library.name for library in DRIVER.glob("lib*.so.1")}
    files |= {DRIVER / "nvidia-smi": Path("/usr/bin/nvidia-smi"), SETTINGS: SETTINGS, count: SETTINGS / "count"}
    variable = field(1, field(1, "NVIDIA_VISIBLE_DEVICES"), field(2, ",".join(chosen)))
    return variable + b"".join(mount(*paths) for paths in files.items())


def rdma_shares() -> list[str]:
    return [str(number) for number in range(int(sys.argv[1]))] if RDMA_DEVICES.exists() else []


def allocate_rdma(_chosen: list[str]) -> bytes:
    files = (path for path in RDMA_DEVICES.iterdir() if path.is_char_device())
    return b"".join(field(3, field(1, path), field(2, path), field(3, "rwm")) for path in files)


def serve(resource: str, devices: Callable[[], list[str]], allocate: Callable[[list[str]], bytes]) -> Any:
    """Start a server on a socket in the directory that the kubelet watches for plugins."""
    socket = f"/var/lib/kubelet/plugins_registry/{resource.replace('/', '-')}.sock"

    def list_and_watch(_request: bytes, context: Any) -> Iterator[bytes]:
        sent = None
        while context.is_active():
            if (present := devices()) != sent:
                yield b"".join(field(1, field(1, name), field(2, "Healthy")) for name in present)
                sent = present
            time.sleep(0.5)

    def allocate_all(request: bytes, _context: Any) -> bytes:
        return b"".join(field(1, allocate([name.decode() for name in values(one)])) for one in values(request))

    def answer(message: bytes) -> Any:
        return grpc.unary_unary_rpc_method_handler(lambda _request, _context: message)

    identity = field(1, "DevicePlugin") + field(2, resource) + field(3, socket) + field(4, "v1beta1")
    services = {
        "pluginregistration.Registration": {"GetInfo": answer(identity), "NotifyRegistrationStatus": answer(b"")},
        "v1beta1.DevicePlugin": {
            "GetDevicePluginOptions": answer(b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(allocate_all),
        },
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(*it) for it in services.items()])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server


def main() -> None:
    servers = [serve("nvidia.com/gpu", gpus, allocate_gpus)]
    while not rdma_shares():
        time.sleep(0.5)
    servers.append(serve("rdma/fabric", rdma_shares, allocate_rdma))
    servers[0].wait_for_termination()


if __name__ == "__main__":
    main()
