"""Splits and quotes the text that members type."""

from bot.formatting import truncate_line

MAX_QUOTED_INPUT_CHARS = 40


def split_first_word(text: str) -> tuple[str, str]:
    """Return the first word of `text` and the remainder. Either may be empty."""
    first_word, remainder, *_ = *text.split(maxsplit=1), "", ""
    return first_word, remainder


def quote_input(text: str) -> str:
    """Return a member's `text` as inline code for `Panel.text`, with nothing in it that could end the code span."""
    line = truncate_line(text, MAX_QUOTED_INPUT_CHARS).replace("`", "'")
    return f"`{line}`" if line else "that"
