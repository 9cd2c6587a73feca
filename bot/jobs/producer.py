"""Puts each kind of job into the inbox. The queue names, partition names and job ids here are stored in Redis."""

import hashlib
from datetime import datetime, timedelta
from typing import Literal

from adapters.contract.events import ChannelDeleted, ChannelRef, MembershipChanged, Message
from bot.ids import build_turn_id, build_workspace_id, get_turn_id
from bot.inbox import Inbox
from bot.jobs.payloads import (
    BulkDeletionJob,
    ChannelDeletionJob,
    CompressJob,
    JobPayload,
    LearnJob,
    MessageChangeJob,
    MessageJob,
    OffboardingJob,
    PurgeJob,
    WithheldNoticeJob,
    parse_job_payload,
)
from memory.clock import Clock
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner, WorkspaceId
from memory.store.message_index import MessageLocation

MAINTENANCE_QUEUE = "upkeep"
"""Jobs that any process can run. A conversation's jobs are in the queue that is named after its platform."""
MODEL_QUEUE = "learn"
"""Jobs that need an API key but no platform."""
MAX_DEBOUNCE_PERIODS = 5
"""Learning is postponed by at most this many debounce periods, however often the owner writes."""
PURGE_DELAY = timedelta(seconds=15)


def build_reminder_queue_name(platform: str) -> str:
    """Return the queue of `platform`'s reminders, which only processes with that adapter serve."""
    return f"{platform}-reminders"


def build_conversation_partition(channel_ref: ChannelRef, conversation_key: str) -> str:
    return f"{build_workspace_id(channel_ref)}:{conversation_key}"


def build_message_location(message: Message) -> MessageLocation:
    channel_ref = message.channel_ref
    partition = build_conversation_partition(channel_ref, message.conversation_key)
    return MessageLocation(channel_ref.channel, channel_ref.thread, partition)


def build_message_job_id(message: Message) -> str:
    return _build_job_id("asked", build_workspace_id(message.channel_ref), get_turn_id(message))


def build_deletion_job_id(message: Message) -> str:
    return _build_job_id("deleted", build_workspace_id(message.channel_ref), get_turn_id(message))


def build_change_job_owner(owner: Owner) -> str:
    """Return the inbox owner of `owner`'s `MessageChangeJob`s. It differs, so that pressing stop cancels no edit."""
    return f"{owner}/amends"


class JobProducer:
    def __init__(self, inbox: Inbox, *, learn_debounce: timedelta, clock: Clock) -> None:
        self._inbox = inbox
        self._learn_debounce = learn_debounce
        self._clock = clock

    async def enqueue_message(self, partition: str, job: MessageJob) -> bool:
        """Queue `job`, and return False if its message was queued before. Raises `PartitionFullError`."""
        job_id = build_message_job_id(job.message)
        return await self._inbox.put(partition, job_id, job.model_dump_json(), owner=str(job.owner))

    async def replace_message(self, partition: str, job: MessageJob) -> bool:
        """Replace the waiting job for the same message. Return False if it has been claimed or is finished."""
        return await self._inbox.replace_payload(partition, build_message_job_id(job.message), job.model_dump_json())

    async def cancel_messages(self, partition: str, owner: Owner) -> None:
        """Cancel `owner`'s waiting and running message jobs in `partition`."""
        await self._inbox.cancel_jobs(partition, owner=str(owner))

    async def enqueue_edit(self, partition: str, job: MessageChangeJob, edited_at: datetime) -> None:
        # The removal of a file need not change the edit time.
        version = f"{edited_at.timestamp()}:{len(job.file_ids)}" if job.file_ids else edited_at.timestamp()
        job_id = _build_job_id("edited", job.owner.workspace_id, f"{job.turn_id}:{version}")
        await self._inbox.put(partition, job_id, job.model_dump_json(), owner=build_change_job_owner(job.owner))

    async def enqueue_deletion(self, partition: str, owner: Owner, turn_id: str) -> None:
        """Queue the erasure of a deleted message, and then cancel the job that answers it."""
        payload = MessageChangeJob(owner=owner, turn_id=turn_id).model_dump_json()
        job_id = _build_job_id("deleted", owner.workspace_id, turn_id)
        await self._inbox.put(partition, job_id, payload, owner=build_change_job_owner(owner))
        await self._inbox.cancel_jobs(partition, job_id=_build_job_id("asked", owner.workspace_id, turn_id))

    async def enqueue_bulk_deletion(self, partition: str, owner: Owner, turn_ids: tuple[str, ...]) -> None:
        """Queue the erasure of the deleted messages `turn_ids`, which must all have been answered."""
        payload = BulkDeletionJob(owner=owner, turn_ids=turn_ids).model_dump_json()
        job_id = _build_job_id("deleted", owner.workspace_id, _compute_digest(payload))
        await self._inbox.put(partition, job_id, payload, owner=build_change_job_owner(owner))

    async def enqueue_channel_deletion(self, event: ChannelDeleted) -> None:
        channel_ref = event.channel_ref
        workspace_id = build_workspace_id(channel_ref)
        job = ChannelDeletionJob(
            platform=channel_ref.platform,
            workspace=channel_ref.workspace,
            channel=channel_ref.channel,
            thread=channel_ref.thread,
            thread_ids=event.thread_ids,
            kept_turn_id=build_turn_id(channel_ref, channel_ref.thread) if event.is_root_kept else "",
        )
        job_id = _build_job_id("deleted", workspace_id, f"channel:{channel_ref.channel}:{channel_ref.thread}")
        partition = f"{MAINTENANCE_QUEUE}:channel-deletion:{workspace_id}"
        await self._inbox.put(partition, job_id, job.model_dump_json(), owner=MAINTENANCE_QUEUE)

    async def list_unanswered_turn_ids(self, owner: Owner) -> set[str]:
        """Return the turn ids of `owner`'s messages that are queued or being answered."""
        jobs = map(parse_job_payload, await self._inbox.list_payloads(str(owner)))
        return {get_turn_id(job.message) for job in jobs if isinstance(job, MessageJob)}

    async def schedule_offboarding(self, event: MembershipChanged, due_at: datetime) -> bool:
        """Queue the erasure of a member or a workspace for `due_at`. Return False if one is already waiting."""
        job = OffboardingJob(platform=event.platform, workspace=event.workspace, user=event.user, at=self._clock())
        # Its inbox owner is nobody whom it erases, or it would cancel itself.
        return await self._put_unless_waiting(_build_offboarding_partition(event), job, MAINTENANCE_QUEUE, due_at)

    async def cancel_offboarding(self, event: MembershipChanged) -> bool:
        """Cancel the erasure of a member or a workspace, and return whether one was queued."""
        return bool(await self._inbox.cancel_jobs(_build_offboarding_partition(event)))

    async def debounce_learning(self, owner: Owner) -> None:
        """Have `owner`'s pending turns learned from once they have been idle for the debounce period."""
        partition, due_at = f"{MODEL_QUEUE}:{owner}", self._clock() + self._learn_debounce
        if not await self._put_unless_waiting(partition, LearnJob(owner=owner), str(owner), due_at):
            max_delay = MAX_DEBOUNCE_PERIODS * self._learn_debounce
            await self._inbox.postpone_partition(partition, due_at, max_delay=max_delay)

    async def enqueue_compression(self, conversation_id: ConversationId, payer: Owner) -> None:
        job = CompressJob(conversation_id=str(conversation_id), payer=payer)
        await self._put_unless_waiting(f"{MODEL_QUEUE}:{conversation_id}", job, str(payer))

    async def enqueue_withheld_notice(self, owner: Owner) -> None:
        await self._put_unless_waiting(f"{owner}:withheld-notice", WithheldNoticeJob(owner=owner), str(owner))

    async def schedule_purge(self) -> None:
        """Have the private server's files rewritten soon. A burst of erasures causes one rewrite."""
        due_at = self._clock() + PURGE_DELAY
        await self._put_unless_waiting(f"{MAINTENANCE_QUEUE}:purge", PurgeJob(), MAINTENANCE_QUEUE, due_at)

    async def _put_unless_waiting(
        self, partition: str, job: JobPayload, owner: str, due_at: datetime | None = None
    ) -> bool:
        return await self._inbox.put(partition, job.kind, job.model_dump_json(), owner=owner, due=due_at, dedupe=False)


def _build_job_id(kind: Literal["asked", "deleted", "edited"], workspace_id: WorkspaceId, turn_id: str) -> str:
    return f"{kind}:{workspace_id}:{turn_id}"


def _compute_digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _build_offboarding_partition(event: MembershipChanged) -> str:
    return f"{MAINTENANCE_QUEUE}:departed:{event.platform}:{event.workspace}:{event.user}"
