"""Checks that the manual's generated pages are current, and that its links and repository paths exist."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from scripts import command_reference
from scripts.settings_reference import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
REPOSITORY_PATH_PATTERN = re.compile(
    r"(?<![\w./-])(?:adapters|benchmarks|bot|docs|memory|requirements|scheduler|scripts|tests)/[\w./-]*"
)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def list_inline_tokens(page):
    return [child for token in parse_page(page) for child in token.children or ()]


def list_relative_links(page):
    """Return the target file and the anchor, which may be empty, of each relative link and image in `page`."""
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in list_inline_tokens(page))
    urls = [urlsplit(target) for target in targets if target]
    return [(page.parent / unquote(url.path or page.name), unquote(url.fragment)) for url in urls if not url.scheme]


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading in `page`."""
    tokens = parse_page(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_command_reference_is_current():
    assert command_reference.PATH.read_text() == command_reference.render_page(), "Run `make docs`."


@for_each_page
def test_every_relative_link_points_to_an_existing_file(page):
    assert [target for target, _ in list_relative_links(page) if not target.exists()] == []


@for_each_page
def test_every_link_anchor_matches_a_heading(page):
    links = list_relative_links(page)
    assert [
        f"{target.name}#{anchor}" for target, anchor in links if anchor and anchor not in list_anchors(target)
    ] == []


@for_each_page
def test_every_repository_path_in_backticks_exists(page):
    code_spans = [token.content for token in list_inline_tokens(page) if token.type == "code_inline"]
    paths = [path for code_span in code_spans for path in REPOSITORY_PATH_PATTERN.findall(code_span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []
