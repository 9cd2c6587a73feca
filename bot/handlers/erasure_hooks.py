"""Extends an erasure to what the bot stores outside memory: jobs, checkpoints, reminders, actions and subscriptions."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from redis.exceptions import OutOfMemoryError

from bot.actions.external_records import describe_pending_action, describe_queued_message, describe_reminder
from bot.actions.model import ActionStatus
from bot.actions.store import ActionStore
from bot.ids import get_turn_id
from bot.inbox import Inbox
from bot.jobs.payloads import MessageJob, parse_job_payload
from bot.jobs.producer import JobProducer, build_change_job_owner
from bot.platform_state.threads import ThreadSubscriptionStore
from bot.reminders.store import ReminderStore
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner
from memory.erasure.items import ExternalRecord, Item, ItemKind
from memory.store.queued_marks import QueuedMarkStore


@dataclass(frozen=True, slots=True, kw_only=True)
class BotErasureHooks:
    """Implements `memory.erasure.hooks.ErasureHooks`, which documents each method."""

    inbox: Inbox
    job_producer: JobProducer
    reminder_store: ReminderStore
    action_store: ActionStore
    queued_marks: QueuedMarkStore
    thread_store: ThreadSubscriptionStore
    rewrite_aof: Callable[[], Awaitable[None]]
    has_private_server: bool

    async def list_external_records(self, owner: Owner) -> list[ExternalRecord]:
        records = [describe_reminder(reminder) for reminder in await self.reminder_store.list_pending(owner)]
        for action in await self.action_store.list_actions(owner):
            if action.status is ActionStatus.PENDING and (offer := await self.action_store.get_offer(action)):
                records.append(describe_pending_action(action, offer))
        jobs = map(parse_job_payload, await self.inbox.list_payloads(str(owner)))
        if messages := [job.message for job in jobs if isinstance(job, MessageJob)]:
            marks = await self.queued_marks.load_marks(owner)
            records += (describe_queued_message(owner, each, marks.get(get_turn_id(each), ())) for each in messages)
        return records

    async def delete_external_record(self, item: Item) -> None:
        if item.kind is ItemKind.REMINDER:
            await self.reminder_store.cancel_reminder(item.owner, item.ref.id)
        elif item.kind is ItemKind.ACTION:
            await self.action_store.discard_offer(item.ref.id)
        elif item.withheld_by:
            await self.queued_marks.set_mark(item.owner, item.ref.id, ())

    async def update_external_record(self, item: Item) -> None:
        if item.kind is ItemKind.MESSAGE:
            await self.queued_marks.set_mark(item.owner, item.ref.id, item.withheld_by)
        elif reminder := await self.reminder_store.get(item.owner, item.ref.id):
            updates = {"text": item.text, "withheld_by": item.withheld_by}
            await self.reminder_store.update_reminder(reminder.model_copy(update=updates))

    async def clear_external_data(self, owner: Owner) -> None:
        await self.inbox.purge_owner_jobs(str(owner))
        await self.inbox.purge_owner_jobs(build_change_job_owner(owner))
        await self.reminder_store.delete_all_reminders(owner)
        await self.action_store.delete_actions(owner)
        await self.queued_marks.delete_marks(owner)
        await self.thread_store.unsubscribe_owner(owner)

    async def delete_checkpoints(self, owner: Owner) -> None:
        await self.inbox.delete_checkpoints(str(owner))

    async def schedule_summary_rebuild(self, conversation_id: ConversationId, payer: Owner) -> None:
        with suppress(OutOfMemoryError):  # The conversation's next exchange queues it too.
            await self.job_producer.enqueue_compression(conversation_id, payer)

    async def schedule_withheld_notice(self, owner: Owner) -> None:
        with suppress(OutOfMemoryError):  # `/memory` lists the items too.
            await self.job_producer.enqueue_withheld_notice(owner)

    async def purge_persisted_data(self) -> None:
        await self.rewrite_aof()

    async def schedule_purge(self) -> None:
        if self.has_private_server:
            with suppress(OutOfMemoryError):  # The nightly job rewrites the files too.
                await self.job_producer.schedule_purge()
