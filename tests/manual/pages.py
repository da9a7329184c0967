"""Reads the manual's Markdown. docs/contributing.md has the convention for its code blocks."""

import os
import re
from dataclasses import dataclass

from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = ["sh", "python"]
SHOWN = ["text", "json", "yaml", "toml", "cpp", "jinja", "promql"]
# Why a block cannot run.
NEEDS = ["docker", "cluster", "gpu", "root", "build", "internet", "program"]

FENCED = re.compile(r"^( *)```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)


@dataclass
class Block:
    line: int  # Of its opening fence.
    language: str
    mark: str
    text: str

    @property
    def runs(self):
        return self.language in RUN and not self.mark.startswith("needs=")

    @property
    def lacks_mark(self):
        """It would run a command that acts outside the scratch home."""
        return self.runs and bool(re.search(r"(?m)(^|[;&|]) *(sudo|docker|kubectl|make|pip) ", self.text))


def name_of(page):
    return os.path.relpath(page, ROOT)


def blocks_of(page):
    text = page.read_text()
    blocks = []
    for match in FENCED.finditer(text):
        indent, label, code = match.groups()
        language, _, mark = label.partition(" ")
        line = text.count("\n", 0, match.start()) + 1
        blocks.append(Block(line, language, mark, re.sub(f"(?m)^{indent}", "", code)))
    return blocks


def prose_of(page):
    return FENCED.sub("", page.read_text())


def links_of(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
