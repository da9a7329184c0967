"""What can be checked of the manual without running it. examples.py runs it."""

import ast
import json
import re
import subprocess

from tests.manual import pages
from tests.support.programs import ROOT


def test_every_block_is_run_or_says_why_not():
    marks = ["", "fails", *(f"needs={reason}" for reason in pages.NEEDS)]
    allowed = {(language, mark) for language in pages.RUN for mark in marks}
    allowed |= {(language, "") for language in pages.SHOWN}
    wrong = [
        f"{pages.name_of(page)}:{block.line}"
        for page in pages.PAGES
        for block in pages.blocks_of(page)
        if (block.language, block.mark) not in allowed or block.lacks_mark
    ]
    assert wrong == []
    assert [page for page in pages.PAGES if re.search("```|~~~", pages.prose_of(page))] == []


def test_every_block_parses_even_if_it_is_not_run():
    for page in pages.PAGES:
        for block in pages.blocks_of(page):
            place = f"{pages.name_of(page)}:{block.line}"
            if block.language == "sh":
                assert subprocess.run(["bash", "-n"], input=block.text, text=True).returncode == 0, place
            elif block.language == "python":
                ast.parse(block.text, place)
            elif block.language == "json":
                json.loads(block.text)


def resolves(folder, link, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in pages.anchors_of(target))


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{pages.name_of(page)}: {link}"
        for page in [*pages.PAGES, ROOT / "CHANGELOG.md"]
        for link in pages.links_of(page)
        if "://" not in link and not resolves(page.parent, link, page)
    ]
    assert broken == []


def test_messages_and_alerts_name_pages_that_exist():
    folders = ["core", "server", "client", "proto", "deploy", "scripts"]
    command = ["grep", "-rIohE", r"docs/[a-z-]+\.md(#[a-z0-9-]+)?", *folders]
    links = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert {link for link in links if not resolves(ROOT, link)} == set()


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    assert {page.name for page in pages.PAGES} - {contents.name, *pages.links_of(contents)} == set()
