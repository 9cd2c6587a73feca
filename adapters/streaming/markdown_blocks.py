"""Finds the code fences and tables in Markdown, line by line.

A page can begin in the middle of a list, where a CommonMark parser would read a nested fence as indented code. Chat
clients do not, so fences are recognized here at any indentation.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# The length bounds keep a reopened fence far below any platform's message size limit.
_FENCE = re.compile(
    r"(?P<margin>[ \t>]{0,24})(?P<bullet>(?:[-*+]|\d{1,3}[.)]) {1,3})?"
    r"(?P<delimiter>`{3,24}+(?!.*`)|~{3,24}+(?!~))[ \t]*+(?P<language>\S{0,24})"
)
_TABLE_DELIMITER_ROW = re.compile(r"(?=.*\|)(?=.*-)[ \t|:-]++\r?$")
_LINE = re.compile(r".*\n|.+")


@dataclass(frozen=True, slots=True)
class CodeFence:
    indent: str
    delimiter: str
    language: str

    @property
    def opening_line(self) -> str:
        return self.closing_line + self.language

    @property
    def closing_line(self) -> str:
        return self.indent + self.delimiter

    def is_closed_by(self, line: str) -> bool:
        content = line.lstrip(" \t>")
        margin = line[: len(line) - len(content)]
        delimiter = content.rstrip(" \t\r\n")
        return (
            delimiter.startswith(self.delimiter)
            and not delimiter.strip(self.delimiter[0])
            and margin.count(">") == self.indent.count(">")
            and len(margin.expandtabs(4)) < len(self.indent.expandtabs(4)) + 4
        )


@dataclass(frozen=True, slots=True)
class MarkdownLine:
    """One line of a Markdown text, as the offsets `start` and `end`, with its block context."""

    start: int
    end: int
    fence: CodeFence | None
    """The fence that is open after this line."""
    table_header: str
    """The table's header and delimiter rows if this line is in a table body, otherwise empty."""
    starts_block: bool
    may_start_page: bool
    """False where a split would leave an empty code block, or a table header with no rows."""


def parse_markdown_lines(text: str) -> Iterator[MarkdownLine]:
    fence: CodeFence | None = None
    table_header = previous_line = ""
    previous_ended_block = previous_opened_block = False
    for match in _LINE.finditer(text):
        line = match[0]
        was_in_fence = fence is not None
        is_table_delimiter = False
        if fence:
            fence = None if fence.is_closed_by(line) else fence
        elif fence_match := _FENCE.match(line):
            margin = fence_match["margin"] + " " * len(fence_match["bullet"] or "")
            fence = CodeFence(margin, fence_match["delimiter"], fence_match["language"])
        else:
            is_table_delimiter = not table_header and "|" in previous_line and bool(_TABLE_DELIMITER_ROW.match(line))
        if fence or "|" not in line:
            table_header = ""
        opens_fence = bool(fence) and not was_in_fence
        closes_fence = was_in_fence and not fence
        yield MarkdownLine(
            *match.span(),
            fence=fence,
            table_header=table_header,
            starts_block=opens_fence or previous_ended_block,
            may_start_page=not (previous_opened_block or closes_fence or is_table_delimiter),
        )
        if is_table_delimiter:
            table_header = previous_line + line
        previous_opened_block = opens_fence or is_table_delimiter
        previous_ended_block = closes_fence or not (fence or line.strip())
        previous_line = line
