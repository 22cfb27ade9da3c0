"""The manual, as Markdown's parser sees it."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from tests.playbooks import ROOT

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("inventories/**/*.md")])


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    heading: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    heading, found = "", []
    for before, token in zip([None, *tokens(page)], tokens(page)):
        if before and before.type == "heading_open":
            heading = token.content
        elif token.type in ("fence", "code_block"):
            found.append(Block(page, token.map[0] + 1, heading, token.info.strip(), token.content))
    return found


def _inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [target for target in targets if target]


def anchors(page):
    """As GitHub makes them."""
    titles = (after.content for token, after in zip(tokens(page), tokens(page)[1:]) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def permissions(service):
    [block] = (block for block in blocks(ROOT / "docs/permissions.md") if block.heading == service)
    return yaml.safe_load(block.text)
