"""What each release stored. README.md says how the samples were made."""

from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
