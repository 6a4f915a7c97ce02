"""Software that the tests fetch: torch, DeepSpeed and real libnccl for the namespace nodes, other Pythons and tools."""

from __future__ import annotations

import sys
from pathlib import Path

from lab import conda, host

TORCH = "torch==2.13.0"
NCCL_RELEASES = ("2.18.3", "2.30.7")
_DEEPSPEED = "deepspeed==0.20.3"
_DEEPSPEED_NEEDS = ("einops", "hjson", "msgpack", "numpy", "packaging", "psutil", "py-cpuinfo", "pydantic", "tqdm")
OLDEST_ANSIBLE = "ansible-core==2.16.20"
NEWEST_ANSIBLE = "ansible-core==2.22.0"

# Where the nodes see it.
JOB_PYTHON = "/opt/job/venv/bin/python"
WHEELS = "/opt/job/wheels"


def libnccl(release: str) -> str:
    return f"/opt/job/nccl-{release}/nvidia/nccl/lib/libnccl.so.2"


def job_software() -> Path:
    def build(folder: Path) -> None:
        host.progress("Fetching torch and libnccl (once)")
        pip = (sys.executable, "-m", "pip", "--quiet")
        host.run(*pip, "download", "--dest", folder / "wheels", TORCH)
        host.run("/usr/bin/python3", "-m", "venv", folder / "venv")
        host.run(folder / "venv/bin/pip", "install", "--no-index", "--find-links", folder / "wheels", TORCH)
        for release in NCCL_RELEASES:
            target = folder / f"nccl-{release}"
            host.run(*pip, "install", "--no-deps", "--target", target, f"nvidia-nccl-cu12=={release}")
        host.run("chmod", "-R", "a+rX", folder)

    return host.cached("job", repr((TORCH, NCCL_RELEASES)), build)


def python(release: str) -> Path:
    return conda.programs(f"python-{release}", f"python={release}") / "python3"


def tools(name: str, requirements: str, interpreter: str | Path = "/usr/bin/python3") -> Path:
    """The `bin` folder of an environment that has nothing else."""

    def build(folder: Path) -> None:
        host.run(interpreter, "-m", "venv", folder)
        host.run(folder / "bin/pip", "install", "--quiet", *requirements.split())

    return host.cached(name, requirements, build) / "bin"


def oldest_ansible() -> Path:
    return tools("oldest-ansible", OLDEST_ANSIBLE)


def deepspeed() -> Path:
    """The `bin` folder of an environment with DeepSpeed, which borrows the job's torch. Nodes see it at this path."""

    def build(folder: Path) -> None:
        host.progress("Fetching DeepSpeed (once)")
        host.run("/usr/bin/python3", "-m", "venv", folder)
        host.run(folder / "bin/pip", "install", "--quiet", "--no-deps", "--no-compile", _DEEPSPEED)
        host.run(folder / "bin/pip", "install", "--quiet", *_DEEPSPEED_NEEDS)
        packages = next(folder.glob("lib/*/site-packages"))
        host.run(folder / "bin/python", "-m", "compileall", "-q", packages / "deepspeed")
        (packages / "job.pth").write_text(f"/opt/job/venv/{packages.relative_to(folder)}\n")

    return host.cached("deepspeed", repr((_DEEPSPEED, _DEEPSPEED_NEEDS)), build) / "bin"
