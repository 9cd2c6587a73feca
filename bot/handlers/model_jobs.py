"""Runs the background jobs that call the memory model: learning and conversation compression."""

from datetime import timedelta

import structlog

from bot.inbox import Claim
from bot.jobs.payloads import CompressJob, LearnJob
from bot.observability.metrics import time_stage
from memory.clock import Clock
from memory.conversation.compression import ConversationCompressor
from memory.domain.ids import ConversationId
from memory.learning.learner import Learner
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError
from memory.recall.retriever import Retriever

MAX_ATTEMPTS_PER_MODEL_JOB = 4
"""After these, learning is left to the nightly job, and compression to the conversation's next message."""
MAX_TURNS_PER_LEARN_JOB = 200
"""A longer backlog, as from an import, is left to the nightly job."""
MODEL_RETRY_BASE_DELAY = timedelta(seconds=30)

log = structlog.get_logger()


class ModelJobHandler:
    def __init__(
        self, *, learner: Learner, compressor: ConversationCompressor, retriever: Retriever, clock: Clock
    ) -> None:
        self._learner = learner
        self._compressor = compressor
        self._retriever = retriever
        self._clock = clock

    async def handle_job(self, claim: Claim, job: LearnJob | CompressJob) -> None:
        """Run `job`, and schedule a retry if the model is unavailable or its output is invalid."""
        try:
            with time_stage(job.kind):
                if isinstance(job, LearnJob):
                    await self._learner.learn_pending_turns(job.owner, limit=MAX_TURNS_PER_LEARN_JOB)
                    await self._retriever.warm_cache(job.owner)
                else:
                    await self._compressor.compress_conversation(ConversationId.parse(job.conversation_id), job.payer)
        except (ModelUnavailableError, InvalidOutputError) as error:
            log.warning("model_job_postponed", kind=job.kind, reason=str(error), attempt=claim.attempt)
            if isinstance(error, ModelUnavailableError) and error.retry_at:
                await claim.schedule_retry(error.retry_at, counts_as_attempt=False)
            elif claim.attempt < MAX_ATTEMPTS_PER_MODEL_JOB:
                await claim.schedule_retry(self._clock() + MODEL_RETRY_BASE_DELAY * 2**claim.attempt)
