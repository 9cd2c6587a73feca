"""The command table and its dispatcher. Slack, Discord, the terminal and the docs all list commands from here."""

from dataclasses import dataclass

from adapters.contract.components import Command, CommandSpec, Panel, Subcommand
from adapters.contract.events import MemberType
from bot.commands import actions
from bot.commands.admin import overview
from bot.commands.definition import CommandContext, CommandDependencies, SubcommandHandler, UsageError
from bot.commands.memory import erase, preferences, read, reminders, review, write
from bot.commands.text import quote_input, split_first_word
from bot.workspaces.access import DenialReason

MAX_COMMAND_CHARS = 8000


@dataclass(frozen=True, slots=True)
class _CommandGroup:
    name: str
    summary: str
    handlers: tuple[SubcommandHandler, ...]
    """The first one runs when no subcommand is given."""
    is_admin_only: bool = False
    hidden_handlers: tuple[SubcommandHandler, ...] = ()
    """Only buttons run these, so they are neither registered nor listed in the help."""

    def get_handler(self, name: str) -> SubcommandHandler | None:
        if not name:
            return self.handlers[0]
        handlers = (*self.handlers, *self.hidden_handlers)
        return next((handler for handler in handlers if handler.spec.name == name.lower()), None)


_COMMAND_GROUPS = (
    _CommandGroup(
        "memory",
        "See, correct and erase what I remember about you",
        (
            read.show_memory,
            read.search_records,
            write.remember_fact,
            write.edit_fact,
            erase.forget_record,
            review.review_items,
            write.share_user_fact,
            erase.clear_memory,
            read.export_memory,
            preferences.pause_memory,
            preferences.resume_memory,
            preferences.set_timezone,
            reminders.manage_reminders,
        ),
        hidden_handlers=(actions.approve_action, actions.deny_action, actions.undo_action),
    ),
    _CommandGroup("tactful", "Settings and usage, for admins", overview.ADMIN_SUBCOMMANDS, is_admin_only=True),
)

COMMANDS = tuple(
    CommandSpec(group.name, group.summary, tuple(handler.spec for handler in group.handlers), group.is_admin_only)
    for group in _COMMAND_GROUPS
)


async def run_command(command: Command, deps: CommandDependencies) -> Panel:
    """Run `command` and return its private response.

    Typed commands, buttons, selects and modals all arrive here, so the same permission checks apply to each.
    """
    if len(command.command_line) > MAX_COMMAND_CHARS:
        return Panel(
            f"That command has {len(command.command_line):,} characters, and I take up to "
            f"{MAX_COMMAND_CHARS:,} characters. Shorten it and try again."
        )
    command_name, remainder = split_first_word(command.command_line)
    subcommand_name, argument = split_first_word(remainder)

    group = next((group for group in _COMMAND_GROUPS if group.name == command_name.lower()), None)
    if group is None:
        return Panel("My commands are " + " and ".join(f"`/{group.name}`" for group in _COMMAND_GROUPS) + ".")
    if group.is_admin_only and command.author.member_type is not MemberType.ADMIN:
        return Panel(f"`/{group.name}` is for admins. `/memory` shows what I remember about you.")
    handler = group.get_handler(subcommand_name)
    if handler is None:
        return _build_help_panel(group, deps.redact_secrets(subcommand_name))

    spec = handler.spec
    if spec.argument and spec.argument.is_required and not argument:
        return Panel(f"Type {format_usage(group.name, spec)}. {spec.argument.description}.")
    if handler.requires_admission:
        admission = await deps.workspace_store.check_access(command.channel_ref, command.room, command.author)
        if isinstance(admission, DenialReason):
            return Panel(admission.text)
    try:
        return await handler.callback(CommandContext(command, deps.redact_secrets(argument.strip()), deps))
    except UsageError as error:
        return Panel(str(error))


def format_usage(command_name: str, subcommand: Subcommand) -> str:
    """Return the syntax of `subcommand` as inline code, such as `/memory edit ID TEXT`."""
    return f"`/{command_name} {subcommand.usage}`"


def _build_help_panel(group: _CommandGroup, unknown_name: str) -> Panel:
    lines = [f"**What you can do with /{group.name}**"]
    if unknown_name.lower() != "help":
        lines.insert(0, f"`/{group.name}` has no command called {quote_input(unknown_name)}.")
    lines += (f"{format_usage(group.name, handler.spec)}: {handler.spec.summary}" for handler in group.handlers)
    return Panel("\n".join(lines))
