"""Debian's builds of the programs that read Railyard's reports: Chromium and promtool.

They are unpacked into the cache, not installed: Prometheus would start a service, and namespace nodes would see both.
"""

from __future__ import annotations

from pathlib import Path

from lab import host

_BROWSER = ("chromium-headless-shell", "fonts-dejavu-core")


def _unpack(directory: Path) -> None:
    for package in list(directory.glob("*.deb")):
        host.run("dpkg-deb", "--extract", package, directory)
        package.unlink()


def promtool() -> Path:
    def build(directory: Path) -> None:
        host.run("env", "--chdir", directory, "apt-get", "download", "prometheus")
        _unpack(directory)

    return host.cached("promtool", "prometheus", build) / "usr/bin/promtool"


def chromium() -> tuple[Path, dict[str, str]]:
    """The headless browser, and the environment in which it finds the libraries and fonts that the machine lacks."""
    planned = host.run("apt-get", "install", "--simulate", "--no-install-recommends", *_BROWSER).splitlines()
    missing = {line.split()[1] for line in planned if line.startswith("Inst ")}
    packages = sorted({*_BROWSER, "chromium-common", *missing})

    def build(directory: Path) -> None:
        host.progress("Fetching Chromium (once)")
        host.run("env", "--chdir", directory, "apt-get", "download", *packages)
        _unpack(directory)
        fonts = f"<dir>{directory}/usr/share/fonts</dir><cachedir>{directory}/font-cache</cachedir>"
        (directory / "fonts.conf").write_text(f"<fontconfig>{fonts}</fontconfig>\n")

    directory = host.cached("chromium", repr(packages), build)
    libraries = [*directory.glob("**/lib/*-linux-gnu"), *directory.glob("usr/lib/*-linux-gnu/pulseaudio")]
    environment = {"LD_LIBRARY_PATH": ":".join(map(str, libraries)), "FONTCONFIG_FILE": str(directory / "fonts.conf")}
    return directory / "usr/lib/chromium/chromium-headless-shell", environment
