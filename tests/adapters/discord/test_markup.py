import re

from hypothesis import given
from hypothesis import strategies as st

from adapters.discord.markup import escape_except_bold_and_code, escape_markdown, render_markdown, truncate_text
from adapters.streaming.splitter import count_utf16_units, split_markdown
from tests.support.markdown_samples import malformed_documents, valid_documents


def test_narrow_table_becomes_an_aligned_grid():
    table = "Prices:\n| City | Cost |\n|:--|--:|\n| **東京** | `a\\|b` |\n| Rome | 5 | extra\nThat is all."
    assert (
        render_markdown(table)
        == "Prices:\n```\nCity  Cost\n────  ────  ─────\n東京  a|b\nRome  5     extra\n```\nThat is all."
    )


def test_wide_table_or_one_with_links_becomes_a_list():
    assert render_markdown("|Name|Site|\n|-|-|\n|Ana|https://a.example|") == "- Name: Ana\n  - Site: https://a.example"
    assert render_markdown(f"|Name|Note|\n|-|-|\n|Ana|{'x' * 70}|") == f"- Name: Ana\n  - Note: {'x' * 70}"


def test_code_is_unchanged():
    code = "```python\n#### not a heading\ndef f(**kwargs):\n| a | b |\n|---|---|\n| 1 | 2 |\n```"
    assert render_markdown(f"#### Heading\n{code}") == f"### Heading\n{code}"


@given(valid_documents | malformed_documents)
def test_rendered_pages_fit_the_limit_and_lose_no_text(markdown):
    pages = [
        render_markdown(page.text)
        for page in split_markdown(markdown, 2000, lambda text: count_utf16_units(render_markdown(text)))
    ]
    assert all(count_utf16_units(page) <= 2000 for page in pages)
    letters = iter("".join(pages))
    # A table's header may be repeated, so the output can have more letters but never fewer.
    assert all(letter in letters for letter in re.findall(r"[^\W_ab]", markdown))


@given(st.text("\\*_~`|<>[]()#-:/@. \n1a", max_size=40))
def test_escaped_text_round_trips_and_contains_no_markup(text):
    escaped = escape_markdown(text)
    assert re.sub(r"\\(\W|_)", r"\1", escaped) == text
    assert not re.search(r"(?m)[*_~`|<>\[]|^ *[#-]|://", re.sub(r"\\(\W|_)", "x", escaped))


def test_panel_text_keeps_only_bold_and_code():
    assert escape_except_bold_and_code("**a_b** `c_d` [e](f)") == "**a\\_b** `c_d` \\[e\\](f)"


def test_truncation_counts_utf16_units_and_keeps_surrogate_pairs():
    assert truncate_text("😀" * 50, 80) == "😀" * 39 + "…"
