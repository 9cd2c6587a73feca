"""Stores an exchange in its conversation and in the owner's memory, and queues the work that follows from it."""

from collections.abc import Callable, Sequence

from bot.context.builder import PromptContext
from bot.context.checkpoint import Checkpoint
from bot.jobs.producer import JobProducer
from bot.observability.metrics import time_stage
from memory.clock import Clock
from memory.conversation.model import COMPRESSION_THRESHOLD_CHARS, ConversationMessage, count_chars
from memory.domain.records import MAX_TURN_CHARS, Turn


class ExchangeRecorder:
    def __init__(self, *, job_producer: JobProducer, redact_secrets: Callable[[str], str], clock: Clock) -> None:
        self._job_producer = job_producer
        self._redact_secrets = redact_secrets
        self._clock = clock

    async def record_exchange(self, context: PromptContext, checkpoint: Checkpoint) -> ConversationMessage | None:
        """Store the user's messages and, if `checkpoint` is final and nothing has been erased since, its answer.

        Return the answer if it is stored. Recording the same exchange twice stores it once. An exchange that ran
        `forget` is not stored at all, because it names what was erased.
        """
        if checkpoint.has_forgotten:
            return None
        has_answer = checkpoint.is_final and context.guard.is_unchanged_since(checkpoint.erasure_counters)
        answer = self._build_answer(context, checkpoint) if has_answer and checkpoint.text.strip() else None
        with time_stage("record"):
            return answer if await self._store_exchange(context, answer) else None

    async def _store_exchange(self, context: PromptContext, answer: ConversationMessage | None) -> bool:
        """Store the exchange, and return whether that includes `answer`."""
        stored, last_id = context.conversation.messages, context.user_messages[-1].id
        # An attempt that ended in an error message, and failed to deliver it, has stored everything but an answer.
        has_stored_input = any(message.id == last_id and message.role == "user" for message in stored)
        if has_stored_input and (answer is None or any(last_id in message.answers for message in stored)):
            await self._enqueue_follow_up_jobs(context, [])
            return True
        user_messages = [] if has_stored_input else _drop_unread_files(context)
        # An answer that was shown other people's words stays in the conversation, and out of this owner's memory.
        remembered = [*user_messages, *([answer] if answer and not context.has_other_owners else [])]
        is_answer_omitted = answer is not None and context.has_other_owners
        turns = [
            self._build_turn(context, message, is_answered=is_answer_omitted)
            for message in ([] if context.profile.is_paused else remembered)
        ]
        added = await context.guard.commit_exchange(
            thread_history=[] if has_stored_input else context.thread_history,
            user_messages=user_messages,
            answer=answer,
            turns_by_id={turn.id: turn for turn in turns},
        )
        if added:
            await self._enqueue_follow_up_jobs(context, added)
        return answer in added

    def _build_answer(self, context: PromptContext, checkpoint: Checkpoint) -> ConversationMessage:
        last_message = context.user_messages[-1]
        return ConversationMessage(
            id=f"{last_message.id}:answer",
            role="assistant",
            owner=str(context.owner),
            text=self._redact_secrets(checkpoint.text)[:MAX_TURN_CHARS],
            at=max(self._clock(), last_message.at),
            answers=tuple(message.id for message in context.user_messages),
            provenance=tuple(sorted(context.guard.provenance.owners)),
            sources=context.build_sources(is_answer=True),
            is_untrusted=checkpoint.has_untrusted_text,
        )

    def _build_turn(self, context: PromptContext, message: ConversationMessage, *, is_answered: bool) -> Turn:
        room_context, is_answer = context.room_context, message.role == "assistant"
        other_owners = room_context.recallable_owners[1:]
        return Turn(
            id=message.id,
            audience=room_context.audience,
            at=message.at,
            source_workspaces=tuple(owner.workspace for owner in other_owners if str(owner) in message.provenance),
            conversation=str(context.conversation.id),
            role="assistant" if is_answer else "user",
            text=message.text,
            stored_at=self._clock(),
            speaker=message.name,
            position=int(is_answer),
            source=room_context.label,
            answers=message.answers,
            sources=message.sources,
            is_untrusted=message.is_untrusted,
            is_answered=is_answered,
        )

    async def _enqueue_follow_up_jobs(self, context: PromptContext, added: Sequence[ConversationMessage]) -> None:
        conversation = context.conversation
        if not context.profile.is_paused:
            await self._job_producer.debounce_learning(context.owner)
        is_summary_behind = conversation.summarized_count < conversation.archived_count
        if is_summary_behind or count_chars([*conversation.messages, *added]) > COMPRESSION_THRESHOLD_CHARS:
            await self._job_producer.enqueue_compression(conversation.id, context.owner)


def _drop_unread_files(context: PromptContext) -> list[ConversationMessage]:
    """Return the user's messages without references to files that could not be read, so that no reply tries again."""
    return [
        message.model_copy(update={"files": ()})
        if message.files and message.id not in context.attachments.blocks_by_message_id
        else message
        for message in context.user_messages
    ]
