"""The manual's pages, taken apart into blocks, inline code, links and anchors."""

import functools
import re
from collections import Counter
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = sorted(str(path.relative_to(ROOT)) for pattern in ("*.md", "docs/**/*.md") for path in ROOT.glob(pattern))
CODE = ("sh", "console", "python")


class Block(NamedTuple):
    language: str
    text: str
    line: int


@functools.cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def _inline(page, *kinds):
    return [child for token in _tokens(page) for child in token.children or () if child.type in kinds]


def blocks(page):
    fences = (token for token in _tokens(page) if token.type == "fence")
    return [Block(fence.info.strip(), fence.content, fence.map[0] + 1) for fence in fences]


def code_blocks(page):
    return [block for block in blocks(page) if block.language in CODE]


def commands(block):
    """Gives a shell block's commands, each on one line. Of a `console` block, it leaves out what they print."""
    if block.language == "console":
        return [command for command, *_ in exchanges(block)]
    return _joined(block).splitlines()


def exchanges(block):
    """Gives each command of a `console` block, followed by the lines that it is shown to print."""
    return [text.splitlines() for text in re.split(r"^\$ ", _joined(block), flags=re.MULTILINE)[1:]]


def _joined(block):
    return re.sub(r"\\\n\s*", "", block.text)


def inline_code(page):
    return [span.content for span in _inline(page, "code_inline")]


def links(page):
    return [link.attrs.get("href") or link.attrs["src"] for link in _inline(page, "link_open", "image")]


def anchors(page):
    """Gives the names that GitHub makes of the headings."""
    tokens = _tokens(page)
    titles = (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(child.content for child in title.children) for title in titles)
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}
