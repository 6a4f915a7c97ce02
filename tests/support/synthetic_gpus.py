"""Synthetic mocks of what needs a GPU, for lab nodes."""

from pathlib import Path
from string import ascii_lowercase


def _install(cluster, node, name, script):
    cluster.sh(node, f"cat > /usr/local/bin/{name}; chmod 755 /usr/local/bin/{name}", stdin=script)


def fake_gpus(cluster, node, users="", count=2):
    """This nvidia-smi lists `count` GPUs, and `users` as the processes on them."""
    listing = "; ".join(f"echo GPU-{letter}" for letter in ascii_lowercase[:count])
    script = f'#!/bin/sh\ncase "$1" in --query-gpu=*) {listing};; *) echo {users};; esac\n'
    _install(cluster, node, "nvidia-smi", script)


def install_all_reduce_perf(cluster, node):
    _install(cluster, node, "all_reduce_perf", Path(__file__).with_name("synthetic_all_reduce_perf.py").read_text())
