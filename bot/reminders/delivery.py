"""Sends a reminder by DM when its job is due, and schedules the next occurrence."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import structlog

from adapters.contract.components import Button, Panel, PanelRow
from adapters.contract.protocols import Adapter, PlatformRefusedError, PlatformUnavailableError
from bot.inbox import Claim
from bot.jobs.payloads import ReminderJob
from bot.reminders.store import OVERDUE_TTL, Reminder, ReminderStore
from memory.clock import Clock

LATE_DELIVERY_THRESHOLD = timedelta(minutes=1)
MAX_BACKOFF_SECONDS = 300
MAX_CONSECUTIVE_REFUSALS = 3
"""A recurring reminder is abandoned after the platform has refused it this many times in a row."""

log = structlog.get_logger()


class ReminderSender:
    def __init__(self, reminder_store: ReminderStore, adapters: Mapping[str, Adapter], clock: Clock) -> None:
        self._reminder_store = reminder_store
        self._adapters = adapters
        self._clock = clock

    async def deliver_reminder(self, claim: Claim, job: ReminderJob) -> None:
        """Send the reminder of `job` if it is due, then reschedule, abandon or delete it.

        Safe to repeat from any point: the message key deduplicates the DM, and a redundant job finds nothing due.
        """
        reminder = await self._reminder_store.get(job.owner, job.reminder_id)
        now = self._clock()
        if reminder is None or reminder.is_given_up:
            return
        if reminder.due > now:
            await self._reminder_store.schedule_delivery(reminder)
            return
        next_due = reminder.schedule.get_next_occurrence(now)
        refusal_count = 0
        try:
            await self._send_panel(reminder, _build_reminder_panel(reminder, now, next_due))
        except PlatformUnavailableError:
            if now - reminder.due < OVERDUE_TTL:
                await claim.schedule_retry(now + timedelta(seconds=min(2**claim.attempt // 2, MAX_BACKOFF_SECONDS)))
                return
            refusal_count = MAX_CONSECUTIVE_REFUSALS
        except PlatformRefusedError as error:
            log.warning("reminder_refused", owner=str(reminder.owner), reminder_id=reminder.id, reason=str(error))
            refusal_count = reminder.refusals + 1

        if next_due and refusal_count < MAX_CONSECUTIVE_REFUSALS:
            reminder = reminder.model_copy(update={"due": next_due, "refusals": refusal_count})
            await self._reminder_store.schedule_delivery(reminder)
            await self._reminder_store.update_reminder(reminder)
        elif refusal_count:
            await self._reminder_store.update_reminder(reminder.model_copy(update={"is_given_up": True}))
        else:
            await self._reminder_store.delete_reminder(reminder.owner, reminder.id)

    async def _send_panel(self, reminder: Reminder, panel: Panel) -> None:
        owner = reminder.owner
        key = f"reminder:{reminder.id}:{reminder.due.timestamp():.0f}"
        await self._adapters[owner.platform].send_direct_message(owner.workspace, owner.user, panel, key=key)


def build_cancel_button(reminder: Reminder, label: str) -> Button:
    return Button(label, f"memory reminders cancel {reminder.id}", is_danger=True)


def _build_reminder_panel(reminder: Reminder, now: datetime, next_due: datetime | None) -> Panel:
    schedule = reminder.schedule
    heading = "**Reminder**"
    if now - reminder.due > LATE_DELIVERY_THRESHOLD:
        heading = f"**Late reminder**: it was due {schedule.format_local_time(reminder.due)}."
        if schedule.get_next_occurrence(reminder.due) != next_due:
            heading += " I missed its repeats since then too, and won't send those."
    details = (
        f"You asked for this in {reminder.source}" if reminder.source else "",
        f"Next: {schedule.format_local_time(next_due)}" if next_due else "",
    )
    buttons = (build_cancel_button(reminder, "Stop repeating"),) if next_due else ()
    return Panel(heading, (PanelRow(reminder.text, " · ".join(filter(None, details)), url=reminder.url),), buttons)
