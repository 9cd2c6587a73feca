import html

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from adapters.discord import markup as discord_markup
from adapters.slack import markup as slack_markup
from adapters.streaming.markdown_blocks import parse_markdown_lines
from adapters.streaming.splitter import MarkdownSplitter, count_utf16_units, split_markdown
from tests.support.markdown_samples import (
    ATOMIC_SPANS,
    GRAPHEME_CLUSTERS,
    chunk_sizes,
    malformed_documents,
    split_into_chunks,
    valid_documents,
)


def count_escaped_bytes(text):
    return len(html.escape(text).encode())


size_functions = st.sampled_from([len, count_utf16_units, count_escaped_bytes])
max_sizes = st.integers(200, 700)


def parse_code_fences(markdown):
    return [token for token in MarkdownIt().parse(markdown) if token.type == "fence"]


@given(valid_documents | malformed_documents, max_sizes, size_functions, chunk_sizes)
def test_any_chunking_gives_the_same_pages_and_every_preview_fits(text, max_size, measure_size, sizes):
    splitter = MarkdownSplitter(max_size, measure_size)
    for chunk in split_into_chunks(text, [size + len(text) // 40 for size in sizes]):
        splitter.append_text(chunk)
        assert all(measure_size(page.text) <= max_size for page in splitter.build_pages())
    assert splitter.build_pages() == split_markdown(text, max_size, measure_size)


@given(malformed_documents, max_sizes, size_functions)
def test_malformed_markdown_loses_only_whitespace_and_leaves_no_fence_open(text, max_size, measure_size):
    pages = split_markdown(text, max_size, measure_size)
    assert "".join("".join(page.body for page in pages).split()) == "".join(text.split())
    for page in pages:
        assert page.text.strip()
        assert list(parse_markdown_lines(page.text))[-1].fence is None


@given(valid_documents, max_sizes, size_functions)
def test_commonmark_parses_the_same_code_from_the_pages_as_from_the_source(text, max_size, measure_size):
    def list_characters(fences):
        return [(fence.info, character) for fence in fences for character in "".join(fence.content.split())]

    pages = split_markdown(text, max_size, measure_size)
    assert "".join("".join(page.body for page in pages).split()) == "".join(text.split())
    assert list_characters(fence for page in pages for fence in parse_code_fences(page.text)) == list_characters(
        parse_code_fences(text)
    )
    for page in pages:
        assert all("AFTER" not in fence.content for fence in parse_code_fences(page.text + "\nAFTER"))


@given(valid_documents, max_sizes, size_functions)
def test_links_inline_code_and_emoji_are_not_split(text, max_size, measure_size):
    pages = split_markdown(text, max_size, measure_size)
    for span in (*ATOMIC_SPANS, *GRAPHEME_CLUSTERS):
        assert sum(page.body.count(span) for page in pages) == text.count(span)


def test_a_300_line_code_block_keeps_its_language_and_indentation():
    code = "".join(f"    value_{number} = compute({number})\n" for number in range(300))
    pages = split_markdown(f"Here:\n\n```python\n{code}```\n\nDone.", 2000)
    fences = [fence for page in pages for fence in parse_code_fences(page.text)]
    assert len(fences) == len(pages) == 5
    assert {fence.info for fence in fences} == {"python"}
    assert "".join(fence.content for fence in fences) == code


def test_a_split_table_repeats_its_header():
    header = "| name | size |\n|---|---|\n"
    pages = split_markdown(header + "| file | 12 |\n" * 40, 200)
    assert len(pages) > 2
    assert all(page.text.startswith(header + "| file") for page in pages)


def test_a_paragraph_break_is_preferred_to_a_fuller_page():
    first = "one " * 30 + "\n\n"
    second = "two " * 10 + "\n" + "three " * 20
    assert [page.text for page in split_markdown(first + second, 200)] == [first, second]


@pytest.mark.parametrize("text", ["", " \n" * 500])
def test_blank_text_has_no_pages(text):
    assert split_markdown(text, 200) == []


@pytest.mark.parametrize("unit", ["some words here. ", "x", "```\ncode\n", "[](", "😀"])
def test_the_cost_of_streaming_is_linear_in_the_text_length(unit):
    def count_measured_chars(length):
        measured = []

        def measure_size(text):
            measured.append(len(text))
            return count_utf16_units(text)

        splitter = MarkdownSplitter(500, measure_size)
        for chunk in split_into_chunks(unit * (length // len(unit)), [200]):
            splitter.append_text(chunk)
            splitter.build_pages()
        return sum(measured)

    assert count_measured_chars(20_000) < 4.5 * count_measured_chars(5_000)


@pytest.mark.parametrize(
    "render", [discord_markup.render_markdown, slack_markup.escape_mentions], ids=["discord", "slack"]
)
@given(text=valid_documents, max_size=max_sizes)
def test_pages_fit_and_fences_balance_after_platform_rendering(render, text, max_size):
    pages = split_markdown(text, max_size, lambda markdown: count_utf16_units(render(markdown)))
    messages = [render(page.text) for page in pages]
    for message in messages:
        assert count_utf16_units(message) <= max_size
        assert all("AFTER" not in fence.content for fence in parse_code_fences(message + "\nAFTER"))
    for span in (*ATOMIC_SPANS, *GRAPHEME_CLUSTERS, "22"):
        assert sum(message.count(span) for message in messages) == text.count(span)
