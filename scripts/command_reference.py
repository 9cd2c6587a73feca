"""Writes docs/commands.md from the command table and the command line. Run it with `make docs`."""

from collections.abc import Iterator

import click

from bot.cli import main
from bot.commands.registry import COMMANDS, format_usage
from scripts.settings_reference import ROOT

PATH = ROOT / "docs" / "commands.md"

_PAGE_HEADER = """\
# Commands

<!-- Generated from bot/commands/ and bot/cli/ by `make docs`. -->

Slash commands work the same way in Slack, Discord and the terminal. Only the person who runs a command sees the
response, which includes buttons for related actions. [memory.md](memory.md) explains the data that `/memory` manages,
and [access.md](access.md) explains `/tactful`. The sections after those two describe the `tactful` command-line tool.
"""


def render_page() -> str:
    lines = [_PAGE_HEADER]
    for command in COMMANDS:
        lines += [f"## `/{command.name}`", "", f"{command.summary}.", ""]
        lines += ["| Command | Description | Argument |", "|---|---|---|"]
        for subcommand in command.subcommands:
            argument_description = subcommand.argument.description if subcommand.argument else ""
            cells = (format_usage(command.name, subcommand), subcommand.summary, argument_description)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
    root_context = click.Context(main, info_name="tactful", terminal_width=100, **main.context_settings)
    return "\n".join([*lines, *_render_help(root_context)])


def _render_help(context: click.Context) -> Iterator[str]:
    yield f"## `{context.command_path}`\n\n```\n{context.get_help()}\n```\n"
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if command := group.get_command(context, name):
                yield from _render_help(click.Context(command, parent=context, info_name=name))


if __name__ == "__main__":
    PATH.write_text(render_page(), encoding="utf-8")
