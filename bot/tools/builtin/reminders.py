"""The `set_reminder` tool. A reminder's text is private to its owner, so neither result nor footer repeats it."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, Field, TypeAdapter

from bot.actions.model import UndoReminderOffer
from bot.context.builder import PromptContext
from bot.reminders.recurrence import Recurrence, RecurrenceUnit, Weekday
from bot.reminders.store import Reminder, ReminderRejectedError
from bot.timezones import describe_misleading_zone
from bot.tools.definition import STALE_PROMPT_MESSAGE, ToolContext, ToolError, tool
from bot.tools.offers import offer_undo
from memory.domain.ids import build_short_id

MAX_TEXT_CHARS = 1000
MAX_YEARS_AHEAD = 10
PAST_TIME_TOLERANCE = timedelta(minutes=1)
"""Claude is given the time to the minute, so a time up to this far in the past means now."""

_DURATION_ADAPTER = TypeAdapter(timedelta)


class SetReminderArgs(BaseModel, str_strip_whitespace=True):
    text: str = Field(
        min_length=1,
        max_length=MAX_TEXT_CHARS,
        description='What to remind them of, in their words. It is read alone, so name what "this" refers to.',
    )
    at: str = Field(
        description="ISO 8601. Their wall-clock time with no offset, such as 2031-05-08T09:00, which is right across "
        "clock changes; or a duration from now, such as PT20M. If it repeats, the first time."
    )
    zone: str = Field("", description="An IANA zone, only if they name one that is not theirs.")
    repeat: RecurrenceUnit | None = None
    every: int = Field(1, ge=1, le=100, description="How many of `repeat` lie between two reminders.")
    weekdays: tuple[Weekday, ...] = Field((), description="With a weekly repeat, the days that it falls on.")
    nth_weekday: bool = Field(
        False, description="With a monthly repeat: if `at` is a second Tuesday, keep to that and not to its date."
    )
    last_day: date | None = Field(None, description="After which it stops repeating.")


@tool(
    name="set_reminder",
    description="Have a reminder sent to them, and nobody else, by DM. Only when they ask for one.",
    args_model=SetReminderArgs,
    activity="Setting a reminder",
    is_serial=True,
)
async def set_reminder(context: ToolContext, args: SetReminderArgs) -> str:
    """Store a reminder for the user, and return a confirmation of its time."""
    deps, prompt_context = context.deps, context.prompt_context
    recurrence = _build_recurrence(args, prompt_context)
    text = deps.redact_secrets(args.text)
    due = _get_first_occurrence(recurrence, deps.clock())
    # The id is derived from the call, so that the next attempt does not add a duplicate.
    reminder_id = build_short_id(
        str(prompt_context.owner), prompt_context.user_messages[-1].id, text, recurrence.model_dump_json()
    )
    reminder = Reminder(
        id=reminder_id,
        owner=prompt_context.owner,
        text=text,
        schedule=recurrence,
        due=due,
        source=prompt_context.room_context.label,
        url=await _fetch_request_link(context),
        requested_at=prompt_context.user_messages[-1].at,
        # `forget` also erases the message that requested it, so that message cannot be the source.
        turn_ids=() if context.checkpoint.has_forgotten else tuple(each.id for each in prompt_context.user_messages),
        sources=await context.track_sources(text),
    )
    # An erasure cancels this reply, which must not happen between the write and its erasure checks.
    await asyncio.shield(_add_reminder(context, reminder))
    await offer_undo(context, "set_reminder", UndoReminderOffer(reminder_id=reminder.id))
    repetition = f", then {recurrence.description}" if recurrence.description else ""
    confirmation = f"Reminder set for {recurrence.format_local_time(due)}{repetition}."
    footer_lines = context.checkpoint.footer_lines
    footer_lines += [confirmation, "I'll send it by DM. Type /memory reminders to see or cancel it."]
    profile = prompt_context.profile
    if not (args.zone or profile.timezone or profile.platform_timezone):
        footer_lines.append(
            "I don't know your time zone, so I used UTC. Type /memory timezone to set it for next time."
        )
    return confirmation


def _build_recurrence(args: SetReminderArgs, prompt_context: PromptContext) -> Recurrence:
    if reason := describe_misleading_zone(args.zone):
        raise ToolError(reason)
    try:
        zone = ZoneInfo(args.zone or prompt_context.profile.effective_timezone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ToolError("`zone` must be an IANA name, such as Europe/Lisbon.") from None
    try:
        start = _parse_start_time(args.at, zone, prompt_context.sent_at)
    except ValueError, OverflowError:
        raise ToolError("There is no such date or time, or it is not ISO 8601. Ask them which they mean.") from None
    if args.weekdays and (args.repeat not in ("day", "week") or (args.repeat == "day" and args.every > 1)):
        raise ToolError("`weekdays` goes with a weekly repeat.")
    return Recurrence(
        start=start,
        zone=zone.key,
        unit="week" if args.weekdays else args.repeat,
        every=args.every,
        weekdays=args.weekdays,
        nth_weekday=args.nth_weekday,
        last_day=args.last_day,
    )


def _parse_start_time(iso_text: str, zone: ZoneInfo, sent_at: datetime) -> datetime:
    """Parse `iso_text` as a duration from `sent_at`, or as a date and time that is in `zone` by default."""
    if iso_text.startswith("P"):
        return sent_at + _DURATION_ADAPTER.validate_python(iso_text)
    parsed_time = datetime.fromisoformat(iso_text)
    if len(iso_text) <= len("YYYY-MM-DD"):
        raise ToolError("That has no time of day. Ask them at what time.")
    utc_time = (parsed_time if parsed_time.tzinfo else parsed_time.replace(tzinfo=zone)).astimezone(UTC)
    # Also converted if `iso_text` has an offset, so that a time out of range in `zone` raises `OverflowError`.
    wall_clock_time = utc_time.astimezone(zone).replace(tzinfo=None)
    if parsed_time.tzinfo is None and wall_clock_time != parsed_time:
        raise ToolError(f"The clocks in {zone.key} skip {parsed_time:%H:%M} that day. Ask them which time they want.")
    return utc_time


def _get_first_occurrence(recurrence: Recurrence, now: datetime) -> datetime:
    if recurrence.start - now > timedelta(days=366 * MAX_YEARS_AHEAD):
        raise ToolError(f"That is over {MAX_YEARS_AHEAD} years away. Ask them which date they mean.")
    due = recurrence.get_next_occurrence(now - PAST_TIME_TOLERANCE)
    if due is None:
        raise ToolError(f"That is in the past: it is now {recurrence.format_local_time(now)}. Ask them when they mean.")
    return due


async def _fetch_request_link(context: ToolContext) -> str:
    """Return a link to the message that the request is about: the one that it replies to, or else the request."""
    message = context.request.last_message
    return await context.request.adapter.fetch_permalink(message.channel_ref, message.reply_to_id or message.id)


async def _add_reminder(context: ToolContext, reminder: Reminder) -> None:
    """Store `reminder`. Raises `ToolError` if the store rejects it, or if its text may repeat something just erased."""
    store = context.deps.reminder_store
    try:
        await store.add(reminder, sent_at=context.prompt_context.sent_at)
    except ReminderRejectedError as error:
        raise ToolError(str(error)) from None
    # Checked after the write: a concurrent erasure is either seen here or finds the reminder.
    if reminder.sources and await context.has_missed_erasure():
        await store.cancel_reminder(reminder.owner, reminder.id)
        raise ToolError(STALE_PROMPT_MESSAGE)
