"""Formats counts, dates and stored text for members to read."""

import json
from datetime import date


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, which must have a regular plural: "1 day", "1,000 days"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_date(day: date) -> str:
    """Return `day` in a form that reads the same in every locale, such as "6 Jan 2027"."""
    return f"{day.day} {day:%b %Y}"


def truncate_line(text: str, max_chars: int) -> str:
    """Return `text` on one line of at most `max_chars` characters, with an ellipsis if it was cut."""
    # The slice bounds the work on a long message, and leaves a margin for whitespace that collapses.
    line = " ".join(text[: 4 * max_chars].split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"


def escape_unprintable(text: str) -> str:
    """Escape the unprintable characters of `text`, since zero-width and bidirectional ones can hide data."""
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
