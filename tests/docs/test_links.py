"""All that the manual points to is there, and so is all that points to the manual."""

import os
import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs import manual
from tests.support import ROOT

_FOLDERS = ("beam_pipelines", "benchmarks", "deploy", "examples", "shardsmith", "tests", "transforms")


def targets(page):
    """Gives the file and the anchor of each relative link."""
    parts = (urlsplit(link) for link in manual.links(page))
    folder, name = os.path.split(page)
    return [
        (os.path.normpath(os.path.join(folder, unquote(part.path) or name)), part.fragment)
        for part in parts
        if not part.scheme
    ]


def exists(file, anchor):
    return (ROOT / file).exists() and (not anchor or anchor in manual.anchors(file))


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere(page):
    assert [target for target in targets(page) if not exists(*target)] == []


@pytest.mark.parametrize("page", manual.PAGES)
def test_the_files_that_a_page_names_are_in_the_repository(page):
    paths = (code for code in manual.inline_code(page) if re.fullmatch(rf"({'|'.join(_FOLDERS)})/[\w./-]*", code))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in _FOLDERS for path in (ROOT / folder).rglob("*.py")]
    sources += [ROOT / name for name in ("Makefile", "pyproject.toml", "deploy/Dockerfile", "deploy/metadata.json")]
    named = {found for path in sources for found in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", path.read_text())}
    assert named
    assert [target for target in named if not exists(*target)] == []


def test_a_script_that_a_page_shows_is_the_one_in_the_repository():
    assert (ROOT / "examples/trimmed.py").read_text() in (ROOT / "docs/extending.md").read_text()
