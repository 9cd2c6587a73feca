"""Indexes the platform messages that show an answer, so that an erasure and a deletion can each find the other."""

from collections.abc import Iterable
from datetime import timedelta

from bot.context.request import AgentRequest
from bot.ids import build_turn_id
from bot.jobs.producer import build_message_location
from memory.conversation.model import ConversationMessage
from memory.domain.ids import ConversationId
from memory.store.message_index import IndexedPost, MessageIndex, get_history_owner


class PostTracker:
    """The posts of one reply. Some exist before its answer is recorded, and the rest are created afterwards."""

    def __init__(self, message_index: MessageIndex, request: AgentRequest) -> None:
        self._message_index = message_index
        self._request = request
        self._message_ids = request.progress.message_ids
        self._post: IndexedPost | None = None
        self._ttl = timedelta()

    async def attach_answer(self, answer: ConversationMessage, conversation_id: ConversationId, ttl: timedelta) -> None:
        """Index the current and future posts as showing `answer`, for `ttl`."""
        self._post = IndexedPost(
            owner=answer.owner,
            partition=build_message_location(self._request.reply_to).partition,
            answer_id=answer.id,
            conversation_id=str(conversation_id),
            provenance=tuple(
                sorted(set(answer.provenance) - {answer.owner, str(get_history_owner(conversation_id.workspace_id))})
            ),
        )
        self._ttl = ttl
        await self._register_posts(self._message_ids)

    async def save_message_ids(self, message_ids: tuple[str, ...]) -> None:
        """Implements `SaveMessageIds`."""
        await self._request.progress.save_message_ids(message_ids)
        previous_ids, self._message_ids = self._message_ids, message_ids
        await self._register_posts(set(message_ids).difference(previous_ids))
        # The platform reports the bot's own deletion of a surplus page too, which must not erase the answer.
        if (self._post or self._request.attempt > 1) and (removed_ids := set(previous_ids).difference(message_ids)):
            await self._message_index.remove_messages(self._request.owner, self._build_turn_ids(removed_ids))

    async def _register_posts(self, message_ids: Iterable[str]) -> None:
        if self._post and (turn_ids := self._build_turn_ids(message_ids)):
            location = build_message_location(self._request.reply_to)
            await self._message_index.register_posts(turn_ids, self._post, location, self._ttl)

    def _build_turn_ids(self, message_ids: Iterable[str]) -> list[str]:
        return [build_turn_id(self._request.reply_to.channel_ref, message_id) for message_id in message_ids]
