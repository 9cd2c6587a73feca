"""Text normalization for exact comparison, such as checking that a model's quote occurs in its source."""

import re
import unicodedata

from memory.domain.records import Fact

_QUOTE_MARKS = str.maketrans("‘’“”", "''\"\"")
_ASCII_ALPHANUMERIC = re.compile(r"[a-z0-9]")


def strip_block_quotes(text: str) -> str:
    """Return `text` without its block quotes, such as forwarded messages, which its author did not write."""
    # Outside a code block, ">>> " quotes the rest of the message.
    text = re.sub(r"(?ms)(```.*?```)|^>>> .*", lambda match: match[1] or "", text)
    return re.sub(r"(?m)^>.*", "", text)


def has_block_quote(text: str) -> bool:
    return text.startswith(">") or "\n>" in text


def normalize_text(text: str) -> str:
    """Return `text` without the differences that a model introduces when copying: case, spacing and punctuation."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_QUOTE_MARKS).casefold().split()).rstrip(".!")


def is_quote_in_text(quote: str, normalized_text: str) -> bool:
    """Return whether `quote` occurs at word boundaries in `normalized_text`, a result of `normalize_text`."""
    quote = normalize_text(quote)
    if len(quote) < 2:
        return False
    start_boundary = r"(?<![a-z0-9])" if _ASCII_ALPHANUMERIC.match(quote[0]) else ""
    end_boundary = r"(?![a-z0-9])" if _ASCII_ALPHANUMERIC.match(quote[-1]) else ""
    return (
        quote in normalized_text
        and re.search(start_boundary + re.escape(quote) + end_boundary, normalized_text) is not None
    )


def is_same_statement(first: Fact, second: Fact) -> bool:
    """Return whether two facts have the same normalized text and the same status."""
    return (normalize_text(first.text), first.status) == (normalize_text(second.text), second.status)
