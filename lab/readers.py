"""Debian's builds of the programs that read Railyard's reports: Chromium and promtool."""

from __future__ import annotations

from pathlib import Path

from lab import debs, host

_BROWSER = ("chromium-headless-shell", "fonts-dejavu-core")


def promtool() -> Path:
    return (
        host.cached("promtool", "prometheus", lambda directory: debs.unpack(directory, "prometheus"))
        / "usr/bin/promtool"
    )


def chromium() -> tuple[Path, dict[str, str]]:
    """Return the headless browser, and an environment with the libraries and fonts that the machine lacks."""
    packages = debs.with_missing_dependencies(*_BROWSER, "chromium-common")

    def build(directory: Path) -> None:
        host.progress("Fetching Chromium (once)")
        debs.unpack(directory, *packages)
        fonts = f"<dir>{directory}/usr/share/fonts</dir><cachedir>{directory}/font-cache</cachedir>"
        (directory / "fonts.conf").write_text(f"<fontconfig>{fonts}</fontconfig>\n")

    directory = host.cached("chromium", repr((packages, debs.UNPACK)), build)
    libraries = [*directory.glob("usr/lib/*-linux-gnu"), *directory.glob("usr/lib/*-linux-gnu/pulseaudio")]
    environment = {"LD_LIBRARY_PATH": ":".join(map(str, libraries)), "FONTCONFIG_FILE": str(directory / "fonts.conf")}
    return directory / "usr/lib/chromium/chromium-headless-shell", environment
