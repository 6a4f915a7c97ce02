#!/usr/bin/python3
"""Synthetic: enough of systemctl to run OpenSM from the role's unit file on a node that has no systemd."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

UNITS = Path("/etc/systemd/system")


def main_pid(unit):
    file = Path("/run", f"{unit}.pid")
    command = Path(f"/proc/{file.read_text()}/cmdline") if file.exists() else None
    return int(file.read_text()) if command and command.exists() and command.read_text() else None


def stop(unit):
    if pid := main_pid(unit):
        os.kill(pid, signal.SIGTERM)
    while main_pid(unit):
        time.sleep(0.1)


def restart(unit):
    stop(unit)
    template, instance = re.fullmatch(r"(.*@)(.*)\.service", unit).groups()
    files = [UNITS / f"{template}.service", *UNITS.glob(f"{template}.service.d/*")]
    text = "".join(map(Path.read_text, files)).replace("\\\n", " ").replace("%i", instance)

    def words(name):
        return " ".join(re.findall(rf"^{name}=(.*)", text, re.MULTILINE)).split()

    Path("/var/cache", *words("CacheDirectory")).mkdir(parents=True, exist_ok=True)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    context = {"env": dict(word.split("=", 1) for word in words("Environment")), "cwd": "/tmp", **quiet}
    subprocess.run(words("ExecStartPre"), check=True, **context)
    process = subprocess.Popen(words("ExecStart"), start_new_session=True, **context)
    Path("/run", f"{unit}.pid").write_text(str(process.pid))


if __name__ == "__main__":
    verb, *units = sys.argv[1:]
    for name in (name for name in units if name.startswith("railyard-")):
        if verb == "enable":
            (UNITS / "multi-user.target.wants" / name).symlink_to(UNITS / re.sub(r"@.*", "@.service", name))
        elif verb == "disable":
            (UNITS / "multi-user.target.wants" / name).unlink(missing_ok=True)
            stop(name)
        elif verb == "restart":
            restart(name)
        elif verb != "is-active" or not main_pid(name):
            sys.exit(3)
