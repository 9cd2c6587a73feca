"""`/memory pause`, `resume` and `timezone`."""

from functools import cache
from zoneinfo import available_timezones

from adapters.contract.components import Argument, Modal, Panel
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.memory.controls import build_input_panel
from bot.commands.memory.overview import build_overview_panel
from bot.commands.memory.view import load_user_memory_view
from bot.commands.text import quote_input
from bot.timezones import describe_misleading_zone
from memory.store.identity import update_profile


@subcommand("pause", "Stop using and adding to your memory, without erasing it")
async def pause_memory(context: CommandContext) -> Panel:
    return await _set_profile_fields(context, "Paused. Nothing was erased.", is_paused=True)


@subcommand("resume", "Turn your memory back on")
async def resume_memory(context: CommandContext) -> Panel:
    return await _set_profile_fields(context, "Memory is back on.", is_paused=False)


@subcommand(
    "timezone",
    "Set the time zone for your dates and reminders",
    Argument("zone", "A big city or a time zone, such as Tokyo or Europe/Lisbon"),
)
async def set_timezone(context: CommandContext) -> Panel:
    if not context.argument:
        profile = (await context.deps.memory_store.load_state(context.owner)).profile
        modal = Modal("Set your time zone", "A big city or a time zone", "memory timezone", profile.effective_timezone)
        return build_input_panel(modal, "ZONE")
    if reason := describe_misleading_zone(context.argument):
        raise UsageError(reason)
    timezone = _build_timezone_index().get(context.argument.lower().replace(" ", "_"))
    if timezone is None:
        raise UsageError(
            f"I don't know the time zone {quote_input(context.argument)}. "
            "Try a big city near you, such as `Tokyo`, or a name such as `Europe/Lisbon`."
        )
    return await _set_profile_fields(context, f"Your time zone is now `{timezone}`.", timezone=timezone)


async def _set_profile_fields(context: CommandContext, status_message: str, **fields: object) -> Panel:
    await update_profile(context.deps.memory_store, context.owner, fields)
    return await build_overview_panel(context, await load_user_memory_view(context), status_message=status_message)


@cache
def _build_timezone_index() -> dict[str, str]:
    """Return the IANA time zones, keyed by their lowercase names and by their lowercase cities."""
    timezones = sorted(available_timezones() - {"localtime"})
    # `Etc/GMT+2` is two hours behind UTC, so typing `GMT+2` must not select it.
    by_city = {name.rpartition("/")[2].lower(): name for name in reversed(timezones) if not name.startswith("Etc/")}
    return by_city | {name.lower(): name for name in timezones}
