"""`/tactful retention`, which limits how long memory is kept."""

from adapters.contract.components import Argument, Button, Panel, Select, SelectKind
from bot.commands.admin.arguments import get_settings, parse_day_count, set_settings_fields
from bot.commands.definition import CommandContext, subcommand
from bot.commands.text import split_first_word
from bot.formatting import format_count
from memory.domain.retention import RetentionPolicy

RETENTION_OPTIONS_DAYS = (1, 7, 30, 90, 180)


@subcommand(
    "retention",
    "Choose how long I keep what I remember",
    Argument("days", 'The most days to keep anything, or "default"', "DAYS | default"),
)
async def set_retention(context: CommandContext) -> Panel:
    defaults = context.deps.workspace_store.defaults
    max_days = defaults.retention.max_ttl.days
    typed_days, confirmation = split_first_word(context.argument.lower())
    if typed_days == "default":
        await set_settings_fields(context, retention_days=None)
    elif typed_days:
        days = parse_day_count(typed_days, max_days=max_days)
        current_days = defaults.resolve_retention(await get_settings(context)).max_ttl.days
        if days < current_days and confirmation != "confirm":
            return _build_confirmation_panel(days, context.terms.workspace)
        await set_settings_fields(context, retention_days=days)
    return _build_retention_panel(defaults.resolve_retention(await get_settings(context)), max_days)


def _build_retention_panel(retention: RetentionPolicy, max_days: int) -> Panel:
    choices = [(str(days), _format_days(days)) for days in RETENTION_OPTIONS_DAYS if days < max_days]
    choices.append(("default", f"The default ({_format_days(max_days)})"))
    return Panel(
        "**How long I keep things**\n"
        f"**The context of a conversation:** {_format_days(retention.conversation.days)} after its last message\n"
        f"**Messages, word for word:** {_format_days(retention.turn.days)}\n"
        f"**Facts about a member:** {_format_days(retention.fact.days)} after they last talk to me\n"
        f"**Summaries of their past conversations:** {_format_days(retention.episode.days)} after they last talk to me",
        selects=(Select("Keep for at most", "tactful retention", SelectKind.CHOICE, tuple(choices)),),
    )


def _build_confirmation_panel(days: int, workspace_term: str) -> Panel:
    period = _format_days(days)
    return Panel(
        f"**Keep memory for only {period}?** This erases my copies of older messages and conversations, and all that "
        f"I remember about anyone in this {workspace_term} who has not talked to me in that time. It cannot be undone.",
        buttons=(
            Button(f"Keep only {period}", f"tactful retention {days} confirm", is_danger=True),
            Button("Cancel", "tactful retention"),
        ),
    )


def _format_days(days: int) -> str:
    return format_count(days, "day")
