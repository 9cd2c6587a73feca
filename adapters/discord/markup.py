"""Converts Markdown to Discord's dialect, and escapes text so that it is displayed literally."""

import re

from wcwidth import width

from adapters.streaming.markdown_blocks import parse_markdown_lines
from adapters.streaming.splitter import count_utf16_units

MAX_TABLE_WIDTH_CHARS = 60
"""A wider code block wraps on a phone, which breaks the alignment of its columns."""

_DEEP_HEADING = re.compile(r"^#{4,6}(?= )")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_EMPHASIS = re.compile(r"`([^`]+)`|\*\*([^*`]+)\*\*")
_SPECIAL_CHARACTER = re.compile(r"[\\*_~`|<>\[\]]|:(?=//)|(?<![^\n ])[#-]|(?<=\d)\.(?= )")
_BOLD_OR_CODE = re.compile(r"(`[^`\n]+`|\*\*)")


def escape_markdown(text: str) -> str:
    """Return `text` with its markup escaped, which at most doubles its length.

    The "://" of a URL is escaped too, because Discord would display the backslashes inside a link.
    """
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", text)


def escape_except_bold_and_code(text: str) -> str:
    parts = _BOLD_OR_CODE.split(text)
    return "".join(part if index % 2 else escape_markdown(part) for index, part in enumerate(parts))


def render_footer(text: str) -> str:
    """Return `text` as subtext, which Discord displays in a small font."""
    return "\n".join(f"-# {line.strip()}" for line in text.splitlines() if line.strip())


def truncate_text(text: str, max_units: int) -> str:
    """Shorten `text` to `max_units` UTF-16 code units, including an ellipsis, without splitting a surrogate pair."""
    if count_utf16_units(text) <= max_units:
        return text
    return text.encode("utf-16-le", "surrogatepass")[: 2 * (max_units - 1)].decode("utf-16-le", "ignore") + "…"


def render_markdown(markdown: str, footer: str = "") -> str:
    """Return the content of one message. Discord has no tables and only three heading levels, so both are converted."""
    lines: list[str] = []
    table_lines: list[str] = []
    for line in parse_markdown_lines(markdown):
        text = markdown[line.start : line.end]
        if line.table_header:
            if not table_lines:
                # This is the first body row. Move the header into the table, and drop the delimiter row.
                table_lines.append(lines[-2])
                del lines[-2:]
            table_lines.append(text)
            continue
        if table_lines:
            lines.append(_render_table(table_lines))
            table_lines = []
        lines.append(text if line.fence else _DEEP_HEADING.sub("###", text))
    body = "".join(lines) + (_render_table(table_lines) if table_lines else "")
    return f"{body.rstrip()}\n{render_footer(footer)}".strip()


def _render_table(table_lines: list[str]) -> str:
    """Render `table_lines` as an aligned code block or, if they do not suit one, as a list."""
    rows = [_parse_cells(line) for line in table_lines]
    column_count = max(map(len, rows))
    rows = [row + [""] * (column_count - len(row)) for row in rows]
    plain_rows = [[_EMPHASIS.sub(lambda match: match[1] or match[2], cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*plain_rows, strict=True)]
    is_too_wide = sum(widths) + 2 * (column_count - 1) > MAX_TABLE_WIDTH_CHARS
    # In a code block, a link is not clickable and a fence would end the block.
    if is_too_wide or any("://" in line or "```" in line for line in table_lines):
        return _render_table_as_list(rows)
    plain_rows.insert(1, ["─" * column_width for column_width in widths])
    grid = "\n".join(_align_row(row, widths) for row in plain_rows)
    return f"```\n{grid}\n```\n"


def _align_row(row: list[str], widths: list[int]) -> str:
    cells = (cell + " " * (column_width - width(cell)) for cell, column_width in zip(row, widths, strict=True))
    return "  ".join(cells).rstrip()


def _render_table_as_list(rows: list[list[str]]) -> str:
    """Render each row as a list item, with its other cells nested below it and labeled with their column names."""
    header, *body = rows
    lines = []
    for row in body:
        first_cell, *other_cells = (f"{name}: {cell}" if name else cell for name, cell in zip(header, row, strict=True))
        lines += [f"- {first_cell}\n", *(f"  - {cell}\n" for cell in other_cells if cell)]
    return "".join(lines)


def _parse_cells(line: str) -> list[str]:
    cells = _CELL_BORDER.split(line.strip().removeprefix("|"))
    if len(cells) > 1 and not cells[-1]:
        cells.pop()
    return [cell.strip().replace("\\|", "|") for cell in cells]
