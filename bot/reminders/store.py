"""Stores each owner's reminders in one Redis hash. The inbox has a delivery job for each, which holds no text."""

from datetime import datetime, timedelta
from typing import Any

from pydantic import AwareDatetime, BaseModel
from redis.asyncio import Redis

from bot.inbox import Inbox
from bot.inbox.scripts import to_milliseconds
from bot.jobs.payloads import ReminderJob
from bot.jobs.producer import build_reminder_queue_name
from bot.reminders.recurrence import Recurrence
from memory.domain.owner import Owner
from memory.domain.sources import Sources
from memory.erasure.guard import is_source_erased
from memory.resources import read_resource
from memory.store.memory_store import MemoryStore

MAX_REMINDERS_PER_OWNER = 100
OVERDUE_TTL = timedelta(days=7)
"""How long a reminder is kept after it is due. The inbox keeps an unclaimed job equally long."""


class ReminderRejectedError(Exception):
    """The reminder was not stored. The message tells Claude why."""


class Reminder(BaseModel, frozen=True):
    """One reminder and its delivery state. It is stored and exported as JSON under these field names."""

    id: str
    owner: Owner
    text: str
    schedule: Recurrence
    due: AwareDatetime
    source: str = ""
    """The label of the room where it was requested, such as "#general" or "a DM". For display only."""
    requested_at: AwareDatetime | None = None
    turn_ids: tuple[str, ...] = ()
    """The messages that asked for it. Deleting any of them cancels the reminder."""
    sources: Sources | None = None
    """The rest of the prompt in which Claude wrote `text`."""
    withheld_by: tuple[str, ...] = ()
    """The ids of the erasures whose content it may reveal. It is delivered all the same."""
    url: str = ""
    """A link to the message that asked for it."""
    refusals: int = 0
    """How many consecutive deliveries the platform has refused."""
    is_given_up: bool = False
    """Delivery was abandoned. The reminder is kept only so that `/memory reminders` can show it as undelivered."""


class ReminderStore:
    def __init__(self, redis: Redis, inbox: Inbox, memory_store: MemoryStore) -> None:
        self._inbox = inbox
        self._memory_store = memory_store
        self._redis = redis
        self._write_script = _WriteScript(redis)

    async def add(self, reminder: Reminder, *, sent_at: datetime) -> None:
        """Store and schedule `reminder`, which was requested at `sent_at`. Idempotent.

        Raises `ReminderRejectedError` if the owner is at the limit, or if a source message has been erased.
        """
        owner = reminder.owner
        # Scheduled before the write, so that no failure leaves a reminder without a job, and again after the write,
        # in case the first job ran before the reminder existed.
        await self.schedule_delivery(reminder)
        if not await self._write_reminder(reminder, max_count=MAX_REMINDERS_PER_OWNER):
            await self.list_pending(owner)  # Deletes expired reminders.
            if not await self._write_reminder(reminder, max_count=MAX_REMINDERS_PER_OWNER):
                await self.cancel_reminder(owner, reminder.id)
                raise ReminderRejectedError(
                    f"They have {MAX_REMINDERS_PER_OWNER} reminders, which is the limit, and must cancel one."
                )
        await self.schedule_delivery(reminder)
        # Checked after the write: a concurrent erasure is either seen here or finds the reminder.
        if await is_source_erased(self._memory_store, owner, reminder.turn_ids, sent_at=sent_at):
            await self.cancel_reminder(owner, reminder.id)
            raise ReminderRejectedError("The message that asked for it has been erased, so they must ask again.")

    async def schedule_delivery(self, reminder: Reminder) -> None:
        """Enqueue a job that runs at `reminder.due`."""
        owner = reminder.owner
        job = ReminderJob(owner=owner, reminder_id=reminder.id)
        await self._inbox.put(
            _build_partition_name(owner, reminder.id),
            f"{reminder.due.timestamp():.0f}",
            job.model_dump_json(),
            owner=str(owner),
            due=reminder.due,
            dedupe=False,
        )

    async def update_reminder(self, reminder: Reminder) -> None:
        """Replace the stored `reminder`. If it no longer exists, cancel its jobs instead."""
        # With `max_count=0` nothing is added, so a delivery in progress cannot restore a cancelled or erased reminder.
        if not await self._write_reminder(reminder, max_count=0):
            await self.cancel_reminder(reminder.owner, reminder.id)

    async def get(self, owner: Owner, reminder_id: str) -> Reminder | None:
        stored = await self._redis.hget(_build_reminders_key(owner), reminder_id)
        return Reminder.model_validate_json(stored) if stored else None

    async def list_pending(self, owner: Owner) -> list[Reminder]:
        """Return the reminders of `owner`, after cancelling those that are overdue by more than `OVERDUE_TTL`."""
        stored: Any = await self._redis.hvals(_build_reminders_key(owner))
        pending = []
        for reminder in map(Reminder.model_validate_json, stored):
            if reminder.due + OVERDUE_TTL > self._memory_store.clock():
                pending.append(reminder)
            else:
                await self.cancel_reminder(owner, reminder.id)
        return pending

    async def delete_reminder(self, owner: Owner, reminder_id: str) -> bool:
        """Delete the reminder and return whether it existed. Its job is left for the worker that has claimed it."""
        return bool(await self._redis.hdel(_build_reminders_key(owner), reminder_id))

    async def cancel_reminder(self, owner: Owner, reminder_id: str) -> bool:
        """Delete the reminder and its jobs, and return whether it existed."""
        existed = await self.delete_reminder(owner, reminder_id)
        await self._inbox.cancel_jobs(_build_partition_name(owner, reminder_id))
        return existed

    async def delete_all_reminders(self, owner: Owner) -> None:
        """Delete the reminders of `owner`. The caller must already have purged the owner's jobs from the inbox."""
        await self._redis.delete(_build_reminders_key(owner))

    async def _write_reminder(self, reminder: Reminder, *, max_count: int) -> bool:
        """Store `reminder` and return True, unless it is new and its owner already has `max_count` reminders."""
        return await self._write_script.run(
            reminders_key=_build_reminders_key(reminder.owner),
            reminder_id=reminder.id,
            reminder_json=reminder.model_dump_json(exclude_defaults=True),
            max_count=max_count,
            min_ttl=max(reminder.due - self._memory_store.clock(), timedelta()) + OVERDUE_TTL,
        )


class _WriteScript:
    """A typed wrapper for `write.lua`."""

    def __init__(self, redis: Redis) -> None:
        self._script = redis.register_script(read_resource(__file__, "write.lua"))

    async def run(
        self, *, reminders_key: str, reminder_id: str, reminder_json: str, max_count: int, min_ttl: timedelta
    ) -> bool:
        args: list[str | int] = [reminder_id, reminder_json, max_count, to_milliseconds(min_ttl)]
        return bool(await self._script(keys=[reminders_key], args=args))


def _build_reminders_key(owner: Owner) -> str:
    return f"tactful:{{{owner}}}:reminders"


def _build_partition_name(owner: Owner, reminder_id: str) -> str:
    return f"{build_reminder_queue_name(owner.platform)}:{owner.workspace}:{owner.user}:{reminder_id}"
