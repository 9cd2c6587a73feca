"""`/memory reminders`. It is available to everyone, including members whom the access rules deny."""

from collections.abc import Sequence

from adapters.contract.components import Argument, Button, File, Panel, PanelRow
from bot.commands.definition import CommandContext, subcommand
from bot.commands.memory.controls import BACK_BUTTON, Page
from bot.commands.memory.rendering import MAX_CHARS_PER_ROW, join_details
from bot.commands.memory.view import normalize_id
from bot.commands.text import quote_input, split_first_word
from bot.formatting import truncate_line
from bot.reminders.delivery import build_cancel_button
from bot.reminders.store import Reminder

_EXPORTED_FIELDS = {"id", "text", "due", "schedule", "source"}


@subcommand(
    "reminders",
    "See and cancel your reminders",
    Argument("action", 'A page number, "export", or "cancel" and a reminder\'s ID', "PAGE | export | cancel ID"),
)
async def manage_reminders(context: CommandContext) -> Panel:
    store = context.deps.reminder_store
    owners = await context.deps.memory_store.list_linked_owners(context.owner)
    action, typed_id = split_first_word(context.argument.lower())

    status_line = ""
    if action == "cancel":
        results = [await store.cancel_reminder(owner, normalize_id(typed_id)) for owner in owners]
        status_line = "Cancelled.\n" if any(results) else _describe_unknown_id(typed_id)

    reminders = [reminder for owner in owners for reminder in await store.list_pending(owner)]
    reminders.sort(key=lambda reminder: (reminder.due, reminder.id))
    if not reminders:
        text = f'{status_line}You have no reminders. To set one, tell me "remind me to … at …".'
        return Panel(text, buttons=(BACK_BUTTON,))
    if action == "export":
        return _build_export_panel(reminders)
    page = Page.parse(action, row_count=len(reminders))
    return Panel(
        f"{status_line}**Your reminders**{page.title_suffix}",
        tuple(_build_reminder_row(reminder) for reminder in reminders[page.row_slice]),
        (*page.build_buttons("memory reminders"), Button("Export", "memory reminders export"), BACK_BUTTON),
    )


def _describe_unknown_id(typed_id: str) -> str:
    cause = f"None of your reminders has the ID {quote_input(typed_id)}" if typed_id else "You gave no reminder's ID"
    return f"{cause}, so nothing was cancelled.\n"


def _build_export_panel(reminders: Sequence[Reminder]) -> Panel:
    content = "".join(reminder.model_dump_json(include=_EXPORTED_FIELDS) + "\n" for reminder in reminders)
    file = File("tactful-reminders.jsonl", content.encode())
    return Panel("Here are your reminders, as a JSON Lines file.", file=file)


def _build_reminder_row(reminder: Reminder) -> PanelRow:
    schedule = reminder.schedule
    recurrence = f"Repeats {schedule.description}" if schedule.description else ""
    detail = join_details(schedule.format_local_time(reminder.due), recurrence, f"ID {reminder.id}")
    if reminder.is_given_up or reminder.refusals:
        subject = "This one" if reminder.is_given_up else "The last one"
        detail += f"\n{subject} was not delivered, because I could not DM you. Check that you allow DMs from me."
    buttons = (build_cancel_button(reminder, "Cancel"),)
    return PanelRow(truncate_line(reminder.text, MAX_CHARS_PER_ROW), detail, buttons, url=reminder.url)
