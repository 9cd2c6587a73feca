"""Connects the inbox to the reply pipeline: a claim on message jobs becomes an `AgentRequest`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import structlog

from adapters.contract.components import Panel
from adapters.contract.events import Message
from adapters.contract.protocols import Adapter, PlatformError, PlatformRefusedError
from adapters.transport.write_guard import set_write_guard
from bot.agent.pipeline import ReplyPipeline, finish_cancelled_reply
from bot.agent.tool_executor import StaleContextError
from bot.context.checkpoint import Checkpoint
from bot.context.request import AgentRequest, Cancellation
from bot.context.room import has_same_readers
from bot.inbox import Claim, Inbox, Job
from bot.jobs.payloads import POSTED_REPLY_ADAPTER, MessageJob, parse_job_payload
from bot.jobs.producer import build_deletion_job_id
from bot.llm.errors import ClaudeUnavailableError
from memory.clock import Clock
from memory.domain.records import MAX_TURN_CHARS
from memory.recall.retriever import Retriever

RETRY_DELAY = timedelta(seconds=1)
POST_REFUSED_MESSAGE = "I could not post my answer in that channel. Ask an admin to check my permissions there."

log = structlog.get_logger()


class MessageJobHandler:
    def __init__(
        self,
        *,
        pipeline: ReplyPipeline,
        adapters: Mapping[str, Adapter],
        inbox: Inbox,
        retriever: Retriever,
        clock: Clock,
    ) -> None:
        self._pipeline = pipeline
        self._adapters = adapters
        self._inbox = inbox
        self._retriever = retriever
        self._clock = clock

    async def handle_messages(self, claim: Claim) -> None:
        """Give the messages at the head of the partition one final reply, or schedule another attempt."""
        set_write_guard(claim.is_lease_expired)
        jobs = await _take_message_jobs(claim)
        if "posted" in claim.progress:
            reply_to, message_ids = POSTED_REPLY_ADAPTER.validate_json(claim.progress["posted"])
        elif jobs:
            reply_to, message_ids = jobs[-1].message, ()
        else:
            return
        adapter = self._adapters[reply_to.channel_ref.platform]
        progress = _ClaimProgress(claim, reply_to, message_ids, self._inbox, self._clock)
        try:
            await (self._answer_jobs(jobs, adapter, progress) if jobs else _clean_up_reply(adapter, progress))
        except ClaudeUnavailableError, StaleContextError:
            await claim.schedule_retry(self._clock() + RETRY_DELAY)
        except PlatformRefusedError as error:
            log.warning("reply_not_delivered", partition=claim.partition, reason=str(error))
            with suppress(PlatformError):
                await adapter.send_ephemeral(reply_to.channel_ref, reply_to.author.id, Panel(POST_REFUSED_MESSAGE))

    async def _answer_jobs(self, jobs: Sequence[MessageJob], adapter: Adapter, progress: _ClaimProgress) -> None:
        claim = progress.claim
        request = AgentRequest(
            adapter=adapter,
            messages=[job.message for job in jobs],
            reply_to=progress.reply_to,
            sent_at=min(job.sent_at for job in jobs),
            is_too_long=jobs[-1].is_too_long,
            attempt=claim.attempt,
            cancelled=claim.cancelled,
            progress=progress,
        )
        room_context = await self._pipeline.run(request)
        if room_context and claim.is_open:
            # Finished first, so that the conversation's next message does not wait for the cache.
            await claim.finish_jobs()
            await self._retriever.warm_cache(room_context.owner, room_context.scopes)


@dataclass(frozen=True, slots=True)
class _ClaimProgress:
    """`ReplyProgress` in the claim's progress hash, whose field names `posted` and `draft` are a stored format."""

    claim: Claim
    reply_to: Message
    message_ids: tuple[str, ...]
    inbox: Inbox
    clock: Clock

    @property
    def has_checkpoint(self) -> bool:
        return "draft" in self.claim.progress

    def load_checkpoint(self) -> Checkpoint | None:
        return Checkpoint.model_validate_json(self.claim.progress["draft"]) if self.has_checkpoint else None

    async def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        await self.claim.save_progress(draft=checkpoint.model_dump_json())

    async def save_message_ids(self, message_ids: tuple[str, ...]) -> None:
        # Without content, because this field must outlive an erasure for the posts to be cleaned up afterwards.
        reply_to = replace(self.reply_to, text="", attachments=())
        await self.claim.save_progress(posted=POSTED_REPLY_ADAPTER.dump_json((reply_to, message_ids)).decode())

    async def resolve_cancellation(self) -> Cancellation:
        claim = self.claim
        if claim.cancelled.is_set() and any(not job.is_cancelled for job in await claim.take_batch(claim.batch_size)):
            await claim.schedule_retry(self.clock(), counts_as_attempt=False)
            return Cancellation.REQUEUED
        is_deleted = await self.inbox.has_seen_job(build_deletion_job_id(self.reply_to))
        return Cancellation.DELETED if is_deleted else Cancellation.STOPPED


async def _clean_up_reply(adapter: Adapter, progress: _ClaimProgress) -> None:
    """Finish the posts of an earlier attempt whose messages have all been cancelled since."""
    async with adapter.open_reply(
        progress.reply_to, message_ids=progress.message_ids, save_message_ids=progress.save_message_ids
    ) as reply:
        await finish_cancelled_reply(reply, progress, partial_text="")


async def _take_message_jobs(claim: Claim) -> list[MessageJob]:
    """Return the jobs to answer together, oldest message first, without any that were cancelled."""
    batch = claim.jobs[: claim.batch_size]
    # Only the first attempt forms a batch: saved posts and checkpoints answer that batch, and nothing queued since.
    if claim.is_first_attempt and (count := _count_batchable_jobs(claim.jobs)) > 1:
        batch = await claim.take_batch(count)
    # Sorted because a backfilled message is queued after newer ones.
    return sorted(filter(None, map(_parse_message_job, batch)), key=lambda job: job.message.at)


def _count_batchable_jobs(jobs: Sequence[Job]) -> int:
    """Return how many leading `jobs` are consecutive messages from one user to the same readers."""
    if len(jobs) == 1 or (first := _parse_message_job(jobs[0])) is None:
        return 1
    total_chars = 0
    for count, job in enumerate(map(_parse_message_job, jobs)):
        if job is None or not (job.message.text or job.message.attachments):
            return count
        total_chars += len(job.message.text)
        is_same_speaker = job.owner == first.owner and has_same_readers(job.message.room, first.message.room)
        if not is_same_speaker or total_chars > MAX_TURN_CHARS:
            return count
    return len(jobs)


def _parse_message_job(job: Job) -> MessageJob | None:
    payload = None if job.is_cancelled else parse_job_payload(job.payload)
    return payload if isinstance(payload, MessageJob) else None
