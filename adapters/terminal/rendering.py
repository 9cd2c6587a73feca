"""Customizes rich's Markdown rendering so that no text is omitted and no control character is printed."""

from typing import ClassVar, override

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table

from adapters.terminal.console import strip_control_characters

# rich's own parser reads <anything> as HTML, and omits it.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _UnpaddedCodeBlock(CodeBlock):
    @override
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _WrappingTable(TableElement):
    @override
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class ChatMarkdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "fence": _UnpaddedCodeBlock,
        "code_block": _UnpaddedCodeBlock,
        "table_open": _WrappingTable,
    }

    def __init__(self, markdown: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(strip_control_characters(markdown))
        _normalize_tokens(self.parsed)


def _normalize_tokens(tokens: list[Token]) -> None:
    for token in tokens:
        # Stripped again because parsing decodes an escape, such as %1B in an autolink, to the character itself.
        token.content = strip_control_characters(token.content)
        if token.type == "softbreak":
            token.type = "hardbreak"
        _normalize_tokens(token.children or [])
