"""Passage chunking: splits a text into non-overlapping passages, the unit of indexing and ranking."""

import math
import re
from collections.abc import Sequence

from memory.domain.records import MAX_FACT_CHARS

type Span = tuple[int, int]
"""The start and exclusive end of a passage, as character offsets into its record's text."""

TARGET_PASSAGE_CHARS = 400
MAX_PASSAGE_CHARS = MAX_FACT_CHARS
"""No passage is longer, and a text within this length, such as any fact, is never split."""
OMISSION_MARKER = " … "

_BOUNDARY_PATTERNS = [
    re.compile(pattern) for pattern in (r"\n\s*\n", r"\n|[.!?]\s|[。！？]", r"[;,:]\s|[，、；]", r"\s")
]
"""Paragraph, sentence, clause and word boundaries, in order of preference."""


def split_passages(text: str) -> list[Span]:
    """Return spans of about equal length that cover `text`, each ending at the best nearby boundary."""
    spans = []
    start = 0
    while (remaining_chars := len(text) - start) > MAX_PASSAGE_CHARS:
        target_chars = remaining_chars // math.ceil(remaining_chars / TARGET_PASSAGE_CHARS)
        end = _find_boundary(text, start + target_chars, start + target_chars * 3 // 5, start + target_chars * 5 // 4)
        spans.append((start, end))
        start = end
    return [*spans, (start, len(text))]


def build_excerpt(text: str, spans: Sequence[Span]) -> str:
    """Return the `spans` of `text` in text order, with `OMISSION_MARKER` in place of each gap."""
    if spans[0] == (0, len(text)):
        return text.strip()
    excerpt = ""
    previous_end = 0
    for start, end in sorted(spans):
        if start != previous_end:
            excerpt = excerpt.rstrip() + OMISSION_MARKER
        excerpt += text[start:end]
        previous_end = end
    if previous_end < len(text):
        excerpt = excerpt.rstrip() + OMISSION_MARKER
    return excerpt.strip()


def _find_boundary(text: str, target: int, window_start: int, window_end: int) -> int:
    """Return the offset closest to `target` of the best boundary type in the window, or `target` if it has none."""
    for pattern in _BOUNDARY_PATTERNS:
        if ends := [match.end() for match in pattern.finditer(text, window_start, window_end)]:
            return min(ends, key=lambda end: abs(end - target))
    return target
