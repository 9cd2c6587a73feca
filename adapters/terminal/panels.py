"""Renders panels and help as text, with each control shown as the command to type, and saves a panel's file."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from adapters.contract.components import ROW_LINK_LABEL, Button, CommandSpec, File, Panel, Select, SelectKind
from adapters.terminal.console import Span

_MARKUP = re.compile(r"(?P<code>`[^`\n]+`)|\*\*(?P<bold>.+?)\*\*")
_USAGE_COLUMN_CHARS = 26
_TERMINAL_COMMANDS = (
    ("/in dm", "Talk in a direct message"),
    ("/in #NAME", "Talk in a public channel, such as #general"),
    ("/in !NAME", "Talk in a private channel, such as !leads"),
    ("/as NAME", "Speak as someone else"),
    ("/help", "Show this list"),
    ("/quit", "Leave"),
)


def render_panel_spans(panel: Panel) -> Iterator[Span]:
    position = 0
    for match in _MARKUP.finditer(panel.text):
        yield panel.text[position : match.start()], ""
        yield (match["code"], "cyan") if match["code"] else (match["bold"], "bold")
        position = match.end()
    yield panel.text[position:], ""
    for row in panel.rows:
        if row.heading:
            yield f"\n\n{row.heading}", "bold"
        yield "\n• " + row.text.replace("\n", "\n  "), ""
        if row.detail:
            yield "\n  " + row.detail.replace("\n", "\n  "), "dim"
        if row.url:
            yield from ((f"\n  {ROW_LINK_LABEL}: ", "dim"), (row.url, "cyan"))
        for button in row.buttons:
            yield from _render_button(button, indent="  ")
    if panel.rows and (panel.buttons or panel.selects):
        yield "\n", ""
    for button in panel.buttons:
        yield from _render_button(button)
    for select in panel.selects:
        yield from _render_select(select)


def render_help_spans(commands: tuple[CommandSpec, ...]) -> Iterator[Span]:
    entries = list(_TERMINAL_COMMANDS)
    for command in commands:
        entries.append((f"/{command.name}", command.summary))
        entries += ((f"/{command.name} {subcommand.usage}", subcommand.summary) for subcommand in command.subcommands)
    yield "Type a message to talk to me, or one of these commands.", ""
    for usage, summary in entries:
        yield f"\n{usage:{_USAGE_COLUMN_CHARS}}", "cyan"
        if len(usage) > _USAGE_COLUMN_CHARS:
            yield "\n" + " " * _USAGE_COLUMN_CHARS, ""
        yield f"  {summary}", ""


def save_file(file: File, directory: Path) -> Path:
    """Write `file` to `directory` with mode 0600, and return its path. If the name exists, a number is appended."""
    name = Path(Path(file.name).name or "file")
    path = directory / name
    copy_numbers = itertools.count(2)
    while True:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            path = directory / f"{name.stem}-{next(copy_numbers)}{name.suffix}"
        else:
            with os.fdopen(descriptor, "wb") as output:
                output.write(file.content)
            return path.absolute()


def _render_button(button: Button, indent: str = "") -> tuple[Span, Span]:
    return (f"\n{indent}{button.label}: ", "dim"), (f"/{button.command_line}", "cyan")


def _render_select(select: Select) -> Iterator[Span]:
    if select.kind is SelectKind.CHOICE:
        yield f"\n{select.label}", "dim"
        for choice, label in select.choices:
            yield from _render_button(Button(label, f"{select.command_line} {choice}"), indent="  ")
    else:
        yield from _render_button(Button(select.label, f"{select.command_line} {select.kind.upper()}"))
