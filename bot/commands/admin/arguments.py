"""Argument parsing and settings updates that the `/tactful` subcommands share."""

import re
from collections.abc import Callable, Collection

import structlog

from adapters.contract.components import Argument, SelectKind
from bot.commands.definition import CommandContext, UsageError
from bot.commands.text import quote_input
from bot.workspaces.settings import WorkspaceSettings

MAX_IDS_PER_LIST = 500
MAX_DISPLAYED_IDS = 30
ON_OFF_ARGUMENT = Argument("state", '"on" or "off". Leave this out to see the current setting', "on | off")

log = structlog.get_logger()


async def get_settings(context: CommandContext) -> WorkspaceSettings:
    return await context.deps.workspace_store.get(context.owner.workspace_id)


async def update_settings(
    context: CommandContext, transform: Callable[[WorkspaceSettings], WorkspaceSettings]
) -> WorkspaceSettings:
    """Replace the workspace's settings with the result of `transform`, log who did so, and return them."""
    settings = await context.deps.workspace_store.update_settings(context.owner.workspace_id, transform)
    log.info("settings_changed", admin=str(context.owner), command=context.command.command_line.split()[1])
    return settings


async def set_settings_fields(context: CommandContext, **values: object) -> WorkspaceSettings:
    return await update_settings(context, lambda settings: settings.with_changes(**values))


async def apply_boolean_setting(context: CommandContext, field_name: str) -> bool:
    """Set `field_name` if the argument is "on" or "off", and return its value. An empty argument changes nothing."""
    match context.argument.lower():
        case "":
            settings = await get_settings(context)
        case "on" | "off" as state:
            settings = await set_settings_fields(context, **{field_name: state == "on"})
        case _:
            raise UsageError(f"I don't understand {quote_input(context.argument)}. Type `on` or `off`.")
    return bool(getattr(settings, field_name))


def get_select_noun(context: CommandContext, kind: SelectKind) -> str:
    """Return the platform's word for what a select of `kind` picks."""
    return context.terms.role if kind is SelectKind.ROLE else kind.value


def validate_id(context: CommandContext, text: str, kind: SelectKind) -> str:
    """Return `text` as the id of a channel, user or role. Raises `UsageError` if it does not have the form of one.

    A typed name would be stored and match nothing, and in an allowlist that denies everyone.
    """
    if not re.fullmatch(context.capabilities.id_pattern, text):
        raise UsageError(
            f"I could not tell which {get_select_noun(context, kind)} {quote_input(text)} is. "
            "Run the command without it, and pick one from the menu."
        )
    return text.casefold() if context.capabilities.has_case_insensitive_ids else text


def apply_list_edit(ids: frozenset[str], action: str, target_id: str) -> frozenset[str]:
    """Return `ids` without `target_id` if `action` is "remove", and otherwise with it."""
    if action == "remove":
        return ids - {target_id}
    if len(ids | {target_id}) > MAX_IDS_PER_LIST:
        raise UsageError(f"That list is full at {MAX_IDS_PER_LIST} entries. Remove one first.")
    return ids | {target_id}


def select_displayed_ids(ids: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(ids)[:MAX_DISPLAYED_IDS])


def format_ids(ids: Collection[str]) -> str:
    """Return `ids` as a list of inline code, which is the form that `Panel.replace_ids_with_names` recognizes."""
    text = ", ".join(f"`{displayed_id}`" for displayed_id in select_displayed_ids(ids))
    omitted_count = len(ids) - MAX_DISPLAYED_IDS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def parse_day_count(text: str, *, max_days: int) -> int:
    """Return `text` as a number of days. Raises `UsageError` unless it is from 1 to `max_days`."""
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= max_days:
        raise UsageError(f"I can't use {quote_input(text)}. Type a number of days from 1 to {max_days}.")
    return int(text)
