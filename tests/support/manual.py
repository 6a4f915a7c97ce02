"""The manual's pages, and what they tell a reader to type."""

import re

from lab.host import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md")), *sorted(PROJECT.glob("roles/*/README.md"))]


def block(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    return [line.partition("  #")[0] for text in block(page, "sh") for line in text.splitlines()]


def command(page, text):
    """Return the one command on the page that contains the text."""
    (found,) = {line.strip() for line in commands(page) if text in line}
    return found
