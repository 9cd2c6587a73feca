"""Fuzz targets for plain text: Markdown splitting, redaction, tokenization and date parsing."""

import re
import unicodedata
from datetime import date, timedelta

from adapters.discord import markup as discord_markup
from adapters.slack import markup as slack_markup
from adapters.streaming.markdown_blocks import parse_markdown_lines
from adapters.streaming.splitter import MarkdownSplitter, count_utf16_units, split_markdown
from memory.text.dates import parse_date_ranges
from memory.text.redaction import REDACTED, redact_secrets
from memory.text.tokenizer import extract_content_terms, extract_terms, normalize_case_and_accents, tokenize_text

_MARKDOWN_FRAGMENTS = (
    *("word ", "\n", "\n\n", "```", "```py\n", "~~~~", "> ", "- ", "1. ", "    ", "| a | b |\n", "|---|:-:|\n", "|"),
    *("[a](", "https://example.org/", ")", "`", "**", "#### ", "<!here>", "<@U0ANA>", "@channel", "&"),
)
LABELED_SECRETS = (
    ("", "sk-ant-" + "api03-Zq7" * 4),
    ("", "xoxb-" + "1234567890-Zq7" * 2),
    ("", "ghp_" + "Zq7" * 12),
    ("", "AKIA" + "ZQ7X" * 4),
    ("", "eyJ" + "Zq7" * 4 + ".eyJ" + "Zq7" * 4 + ".Zq7"),
    ("my password is ", "Zq7hunter42"),
    ("API_KEY=", "Zq7Zq7Zq7Zq7"),
    ("redis://me:", "Zq7hunter42@"),
)
"""Pairs of a label and a secret. The label is empty if the secret is recognizable without one."""
SECRET = LABELED_SECRETS[0][1]
_SECRET_FRAGMENTS = (
    *("password", "token", "bearer ", "authorization: ", " is ", "=", ": ", '"', "'", "://", "@", "a:b", "hunter42"),
    *("sk-", "eyJ", ".", "M", "12345678", "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "${", "?sig="),
)
_TERM_FRAGMENTS = ("Running ", "PROJ-12", "naïve", "_", "-", ".", " the ", "東京", "です", "한국어", "नमस्ते")
_DATE_FORMATS = ("%Y-%m-%d", "%d %B %Y", "%b %d, %Y", "%d.%m.%Y", "%Y年%m月%d日")
_DATE_FRAGMENTS = (
    *(" ", "may", "feb", "29", "31", "00", "999", "1900", "2099", "-", "/", ".", "年", "月", "日", " ago", " years"),
    *(" days", " weekends", "last ", "next ", "past ", "few", "between ", " and ", " to ", "in ", "monday", "昨天"),
)


def check_splitting(fuzz_input):
    limit = 200 + fuzz_input.draw_integer(500)
    measure = fuzz_input.draw_choice((len, count_utf16_units, _measure_slack_page, _measure_discord_page))
    min_chunk_chars = 1 + fuzz_input.draw_integer(2000)
    text = fuzz_input.draw_text(_MARKDOWN_FRAGMENTS, max_parts=30)[:6000]
    pages = split_markdown(text, limit, measure)
    assert "".join("".join(page.body for page in pages).split()) == "".join(text.split()), "text was lost or duplicated"
    for page in pages:
        assert page.text.strip(), "a page is blank"
        assert measure(page.text) <= limit, "a page exceeds the limit"
        assert list(parse_markdown_lines(page.text))[-1].fence is None, "a page leaves a fence open"
        assert not re.search(r"<!(here|channel)|<@U", slack_markup.escape_mentions(page.text)), (
            "a page contains a live mention"
        )

    splitter = MarkdownSplitter(limit, measure)
    chunk_chars = min_chunk_chars + len(text) // 10
    for start in range(0, len(text), chunk_chars):
        splitter.append_text(text[start : start + chunk_chars])
        splitter.build_pages()
    assert splitter.build_pages() == pages, "streamed text is split differently"


def _measure_slack_page(page):
    return len(slack_markup.escape_entities(slack_markup.escape_mentions(page)))


def _measure_discord_page(page):
    return count_utf16_units(discord_markup.render_markdown(page))


def check_redaction(fuzz_input):
    label, secret = fuzz_input.draw_choice(LABELED_SECRETS)
    before, after = (fuzz_input.draw_text(_SECRET_FRAGMENTS) for _ in range(2))
    text = f"{before}\n{label}{secret}\n{after}"
    redacted = redact_secrets(text)
    assert secret not in redacted, "a secret was not redacted"
    position = 0
    for unchanged_text in redacted.split(REDACTED):
        position = text.find(unchanged_text, position)
        assert position >= 0, "text other than a secret was changed"
    # Import redacts an export again. The exception: a removal can bring a lone key header close to other text.
    assert redact_secrets(redacted) == redacted or "BEGIN PRIVATE" in redacted, "a second pass changes the text"


def check_terms(fuzz_input):
    text = fuzz_input.draw_text(_TERM_FRAGMENTS)
    tokens = tokenize_text(text)
    for token in filter(_is_assigned, tokens):
        assert token, "a token is empty"
        assert token.isprintable(), "a token is not printable"
        assert " " not in token, "a token contains a space"
    assert "".join(tokens).encode() is not None, "a token cannot be encoded"
    assert len(tokens) <= 2 * len(normalize_case_and_accents(text)), "there are too many tokens for the text"
    assert extract_content_terms(text) <= set(extract_terms(text)), "a content term is not a term"
    assert tokenize_text(unicodedata.normalize("NFD", text)) == tokens, "tokens depend on the Unicode normal form"
    assert tokenize_text(f"{text} Zebra {text}") == [*tokens, "zebra", *tokens], "tokens depend on adjacent text"


def _is_assigned(token):
    """Return whether Unicode has assigned every code point in `token`."""
    return all(unicodedata.category(character) != "Cn" for character in token)


def check_dates(fuzz_input):
    today, day = (date(1970, 1, 1) + timedelta(fuzz_input.draw_integer(47_000)) for _ in range(2))
    formatted_day = day.strftime(fuzz_input.draw_choice(_DATE_FORMATS))
    before, after = (fuzz_input.draw_text(_DATE_FRAGMENTS)[:2000] for _ in range(2))
    text = f"{before} ; {formatted_day} ; {after}"
    ranges, remaining_text = parse_date_ranges(text, today)
    assert (day, day) in ranges, "a full date was missed"
    assert all(first <= last for first, last in ranges), "a range ends before it starts"
    for character, original in zip(remaining_text, normalize_case_and_accents(text), strict=True):
        assert character in (original, " "), "text other than a date was changed"
