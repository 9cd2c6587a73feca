"""Splits Markdown into pages that each fit one message, by the platform's own measure of size."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wcwidth import grapheme_boundary_before

from adapters.streaming.markdown_blocks import MarkdownLine, parse_markdown_lines

type MeasureSize = Callable[[str], int]
"""Returns the size of the message that a Markdown text becomes after rendering and escaping."""

_UNBREAKABLE_SPAN = re.compile(
    r"""(?<!`)(`++).+?(?<!`)\1(?!`)                     # inline code
      | !?\[[^\[\]\n]*+\]\((?:[^()\n]|\([^()\n]*+\))*+\)  # a link or image
      | <[^<>\s]++>                                     # an autolink or custom emoji
      | https?://\S++
      | \*\*[^*\n]++\*\*
      | \\.""",
    re.VERBOSE,
)
_FENCE_START = re.compile(r"[ \t>]{0,24}(?:```|~~~)")


def count_utf16_units(text: str) -> int:
    """Return the length of `text` as JavaScript counts it, where most emoji have length 2."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


@dataclass(frozen=True, slots=True)
class Page:
    """The Markdown of one message."""

    body: str
    """An exact slice of the source."""
    prefix: str = ""
    """Reopens the code fence, or repeats the table header, in which the previous page ended."""
    suffix: str = ""
    """Closes a code fence that `body` leaves open."""

    @property
    def text(self) -> str:
        """The page as self-contained Markdown."""
        return self.prefix + self.body + self.suffix


class MarkdownSplitter:
    """Splits a stream in linear time. For any chunking, the pages equal those of `split_markdown` on the whole text."""

    def __init__(self, max_size: int, measure_size: MeasureSize = len) -> None:
        self._max_size = max_size
        self._measure_size = measure_size
        # A split depends on at most this much text, so a page is stable once that much has been appended.
        self._window_chars = 2 * max_size
        self._chunks: list[str] = []
        self._stable_pages: list[Page] = []
        self._next_prefix = ""

    def append_text(self, text: str) -> None:
        """Append `text`. Splitting is deferred until `build_pages`."""
        self._chunks.append(text)

    def build_pages(self) -> list[Page]:
        """Return the pages of the text so far. The last few may still grow, or lose their end to the next page.

        Blank pages are omitted, because platforms reject them. No other text is dropped.
        """
        text = "".join(self._chunks)
        prefix = self._next_prefix
        unstable_pages: list[Page] = []
        start = stable_end = 0
        while start < len(text):
            window = text[start : start + self._window_chars]
            page, prefix = self._build_first_page(prefix, window)
            start += len(page.body)
            is_stable = len(window) == self._window_chars
            if is_stable:
                stable_end = start
                self._next_prefix = prefix
            if page.body.strip():
                (self._stable_pages if is_stable else unstable_pages).append(page)
        self._chunks = [text[stable_end:]]
        return self._stable_pages + unstable_pages

    def _build_first_page(self, prefix: str, window: str) -> tuple[Page, str]:
        """Return a page with `prefix` and as much of `window` as fits, and the prefix of the next page."""
        text = prefix + window
        start = len(prefix)
        lines = list(parse_markdown_lines(text))
        end = min(len(text), max(self._max_size, start + 1))
        while True:
            split_index = end if end == len(text) else _find_split_index(text, lines, start, end)
            last_line = next((line for line in lines if line.end == split_index), None)
            if last_line is None:
                # A partial line may parse differently from the whole line.
                *_, last_line = parse_markdown_lines(text[:split_index])
            is_mid_line = text[split_index - 1] != "\n"
            suffix = "" if last_line.fence is None else "\n" * is_mid_line + last_line.fence.closing_line
            page = Page(text[start:split_index], prefix, suffix)
            size = self._measure_size(page.text)
            if size <= self._max_size or (split_index == start + 1 and not prefix):
                return page, self._build_next_prefix(last_line, lines, split_index, is_mid_line)
            if split_index == start + 1:
                return self._build_first_page("", window)
            end = max(start + 1, min(split_index - 1, split_index * self._max_size // size))

    def _build_next_prefix(
        self, last_line: MarkdownLine, lines: list[MarkdownLine], split_index: int, is_mid_line: bool
    ) -> str:
        if last_line.fence:
            # The remainder of a split line needs the indent too, or it would end up outside its list or quote.
            return last_line.fence.opening_line + "\n" + last_line.fence.indent * is_mid_line
        header = next((line.table_header for line in lines if line.start == split_index), "")
        return header if self._measure_size(header) <= self._max_size // 2 else ""


def split_markdown(text: str, max_size: int, measure_size: MeasureSize = len) -> list[Page]:
    """Return pages whose `text` measures at most `max_size`, and has at most that many characters before `suffix`."""
    splitter = MarkdownSplitter(max_size, measure_size)
    splitter.append_text(text)
    return splitter.build_pages()


def _find_split_index(text: str, lines: list[MarkdownLine], start: int, end: int) -> int:
    """Return the best split index in (`start`, `end`]: between blocks, else between lines, else within a line."""
    min_preferred_index = start + (end - start) // 3
    lines_in_range = [line for line in lines if line.start <= end]
    candidates = [line for line in reversed(lines_in_range) if line.start > start and line.may_start_page]
    for line in candidates:
        if line.start > min_preferred_index and line.starts_block:
            return line.start
    last_line = lines_in_range[-1]
    # Accept a short page to keep a line of code or a table row intact, but not a line of prose.
    if candidates and (candidates[0].start > min_preferred_index or last_line.fence or last_line.table_header):
        return candidates[0].start
    for split_index in _iter_inline_split_indexes(text, last_line, start, end):
        # The next page must not begin with text that would then parse as a fence.
        if not _FENCE_START.match(text, split_index):
            return split_index
    return end


def _iter_inline_split_indexes(text: str, line: MarkdownLine, start: int, end: int) -> Iterator[int]:
    """Yield split indexes within `line`, best first: after whitespace, then at any grapheme boundary."""
    line_start = max(start, line.start)
    spans = [match.span() for match in _UNBREAKABLE_SPAN.finditer(text, line_start, line.end) if match.start() < end]
    if spans and spans[-1][1] > end and spans[-1][0] > start:
        end = spans.pop()[0]
    unbreakable = {
        index for span_start, span_end in spans if span_end <= end for index in range(span_start + 1, span_end)
    }
    for split_index in range(end, start + (end - start) // 3, -1):
        if (
            text[split_index - 1] in " \n"
            and split_index not in unbreakable
            and _is_grapheme_boundary(text, split_index)
        ):
            yield split_index
    while (end := grapheme_boundary_before(text, end + 1)) > start:
        yield end
        end -= 1


def _is_grapheme_boundary(text: str, index: int) -> bool:
    return grapheme_boundary_before(text, index + 1) == index
