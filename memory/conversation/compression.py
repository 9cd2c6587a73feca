"""Summarizes the older messages of a long conversation into its rolling summary."""

import json
from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from memory.conversation.model import (
    COMPRESSION_TARGET_CHARS,
    COMPRESSION_THRESHOLD_CHARS,
    Conversation,
    ConversationMessage,
    collect_owners,
    count_chars,
    find_cut_index,
)
from memory.conversation.store import ConversationStore
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner
from memory.llm.protocol import InvalidOutputError, StructuredModel
from memory.llm.retry import retry_invalid_output
from memory.resources import read_resource
from memory.store.memory_store import MemoryStore

MAX_SUMMARY_CHARS = 4000
MAX_CHARS_PER_CALL = 120_000


class RollingSummary(BaseModel):
    summary: str


class ConversationCompressor:
    def __init__(
        self, memory_store: MemoryStore, conversation_store: ConversationStore, model: StructuredModel
    ) -> None:
        self._memory_store = memory_store
        self._conversation_store = conversation_store
        self._model = model

    async def compress_conversation(self, conversation_id: ConversationId, payer: Owner) -> None:
        """Update the summary of `conversation_id`, or rebuild one that an erasure deleted, and bill `payer`.

        Raises the errors of `memory.llm.protocol`.
        """
        while True:
            state = await self._memory_store.load_state(payer)
            conversation = await self._conversation_store.load_conversation(conversation_id, include_archived=True)
            batch = _select_next_batch(conversation)
            if not batch:
                return
            owners = conversation.summary_owners | collect_owners(batch)
            # Invalid output is stored under the payer, where an erasure by any other owner would not reach it.
            may_store_output = owners == {str(payer)}
            generate = partial(
                self._generate_summary, conversation.summary, batch, payer, may_store_output=may_store_output
            )
            summary = await retry_invalid_output(self._memory_store, payer, state, "compression", generate)
            await self._conversation_store.set_summary(
                conversation, summary, owners, summarized_count=conversation.summarized_count + len(batch)
            )

    async def _generate_summary(
        self, previous_summary: str, messages: Sequence[ConversationMessage], payer: Owner, *, may_store_output: bool
    ) -> str:
        lines = [
            {"from": message.name or message.role, "on": f"{message.at:%Y-%m-%d}", "text": message.text}
            for message in messages
            if not message.withheld_by
        ]
        data = json.dumps({"summary": previous_summary, "lines": lines}, ensure_ascii=False)
        instructions = read_resource(__file__, "compress.md")
        try:
            output = await self._model.generate_structured(
                RollingSummary, instructions=instructions, data=data, owner=payer, purpose="compression"
            )
            summary = output.summary.strip()
            if not 0 < len(summary) <= MAX_SUMMARY_CHARS:
                reason = f"summary has {len(summary)} characters; expected 1 to {MAX_SUMMARY_CHARS}"
                raise InvalidOutputError(reason, output.summary)
        except InvalidOutputError as error:
            raise InvalidOutputError(error.reason, error.output if may_store_output else "") from None
        return summary


def _select_next_batch(conversation: Conversation) -> Sequence[ConversationMessage]:
    """Return the next messages to summarize. `conversation` must have been loaded with its archived messages."""
    end_index = conversation.archived_count
    recent_messages = conversation.messages[end_index:]
    if count_chars(recent_messages) > COMPRESSION_THRESHOLD_CHARS:
        end_index += find_cut_index(recent_messages, COMPRESSION_TARGET_CHARS)
    batch = conversation.messages[conversation.summarized_count : end_index]
    while len(batch) > 1 and count_chars(batch) > MAX_CHARS_PER_CALL:
        batch = batch[: len(batch) // 2]
    return batch
