"""Routes the job at the head of a claimed partition to its handler."""

from bot.handlers.channel_deletions import ChannelDeletionHandler
from bot.handlers.erasure import ErasureJobHandler
from bot.handlers.messages import MessageJobHandler
from bot.handlers.model_jobs import ModelJobHandler
from bot.inbox import Claim
from bot.jobs.payloads import (
    BulkDeletionJob,
    ChannelDeletionJob,
    CompressJob,
    LearnJob,
    MessageChangeJob,
    MessageJob,
    OffboardingJob,
    PurgeJob,
    ReminderJob,
    WithheldNoticeJob,
    parse_job_payload,
)
from bot.reminders.delivery import ReminderSender


class JobDispatcher:
    def __init__(
        self,
        *,
        message_handler: MessageJobHandler,
        erasure_handler: ErasureJobHandler,
        channel_deletion_handler: ChannelDeletionHandler,
        model_handler: ModelJobHandler | None,
        reminder_sender: ReminderSender,
    ) -> None:
        """`model_handler` is None in a process without an API key, which must not serve the model queue."""
        self._message_handler = message_handler
        self._erasure_handler = erasure_handler
        self._channel_deletion_handler = channel_deletion_handler
        self._model_handler = model_handler
        self._reminder_sender = reminder_sender

    async def dispatch_claim(self, claim: Claim) -> None:
        head = claim.jobs[0]
        # A cancelled job has lost its payload. If it was a message, its reply may still need to be cleaned up.
        if head.is_cancelled or claim.batch_size > 1:
            await self._message_handler.handle_messages(claim)
            return
        match job := parse_job_payload(head.payload):
            case MessageJob():
                await self._message_handler.handle_messages(claim)
            case MessageChangeJob():
                await self._erasure_handler.handle_message_change(job)
            case BulkDeletionJob():
                await self._erasure_handler.handle_deletions(job.owner, job.turn_ids)
            case ChannelDeletionJob():
                await self._channel_deletion_handler.handle_channel_deletion(job)
            case OffboardingJob():
                await self._erasure_handler.handle_offboarding(job)
            case PurgeJob():
                await self._erasure_handler.handle_purge()
            case WithheldNoticeJob():
                await self._erasure_handler.handle_withheld_notice(job.owner)
            case ReminderJob():
                await self._reminder_sender.deliver_reminder(claim, job)
            case LearnJob() | CompressJob():
                assert self._model_handler, "a process without an API key claimed a job from the model queue"
                await self._model_handler.handle_job(claim, job)
