"""Keeps erased and withheld text from returning through the platform's own history, where it still stands."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from memory.conversation.model import ConversationMessage
from memory.conversation.store import ConversationStore
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner, WorkspaceId
from memory.domain.records import Turn
from memory.store.memory_store import MemoryStore
from memory.store.message_index import IndexedPost, MessageIndex


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryFilter:
    memory_store: MemoryStore
    conversation_store: ConversationStore
    message_index: MessageIndex
    reply_timeout: timedelta
    """How long after an erasure a reply that was already in progress can still be posted."""

    async def filter_erased(
        self, workspace_id: WorkspaceId, messages: Sequence[ConversationMessage]
    ) -> list[ConversationMessage]:
        """Return `messages`, which were read from the platform, without those that are erased or withheld.

        Each of the bot's posts is returned with the id and the provenance of its answer, if that is known.
        """
        bot_messages = [message for message in messages if message.is_from_bot]
        posts = await self.message_index.find_posts(workspace_id, [message.id for message in bot_messages])
        hidden_ids = await self._find_hidden_user_messages([message for message in messages if not message.is_from_bot])
        erased_at = await self.message_index.get_last_erasure_time(workspace_id) if bot_messages else None
        for message in bot_messages:
            if not self._may_repeat_erasure(message, erased_at):
                continue
            # A post that is not indexed does not say whose memory it repeats, so any erasure in the workspace hides it.
            if message.id not in posts or await self._is_post_hidden(message, posts[message.id]):
                hidden_ids.add(message.id)
        return [_link_to_answer(message, posts.get(message.id)) for message in messages if message.id not in hidden_ids]

    async def _find_hidden_user_messages(self, messages: Sequence[ConversationMessage]) -> set[str]:
        messages_by_author = defaultdict(list)
        for message in messages:
            messages_by_author[Owner.parse(message.owner)].append(message)
        hidden_ids: set[str] = set()
        for author, authored in messages_by_author.items():
            state = await self.memory_store.load_state(author)
            if state.erased_at:
                hidden_ids |= await self.memory_store.find_erased_turn_ids(author, [each.id for each in authored])
                hidden_ids |= {message.id for message in authored if state.is_cleared_since(message.at)}
                withheld_refs = await self.memory_store.search_index.list_withheld_refs(author)
                hidden_ids |= {ref.id for ref in withheld_refs if ref.tier == Turn.tier}
                # A bystander's message is not a turn, and a change of audience starts a conversation without it.
                for conversation in await self.conversation_store.load_conversations_with_withheld(author):
                    hidden_ids |= {message.id for message in conversation.messages if message.withheld_by}
        return hidden_ids

    async def _is_post_hidden(self, message: ConversationMessage, post: IndexedPost) -> bool:
        """Return whether a later erasure has erased or withheld the answer in `message`, or could not check it."""
        asker = Owner.parse(post.owner)
        states = [await self.memory_store.load_state(owner) for owner in (asker, *map(Owner.parse, post.provenance))]
        if not any(self._may_repeat_erasure(message, state.erased_at) for state in states):
            return False
        if turn := (await self.memory_store.load_records(asker, Turn, [post.answer_id])).get(post.answer_id):
            return bool(turn.withheld_by)
        conversation_id = ConversationId.parse(post.conversation_id)
        conversation = await self.conversation_store.load_conversation(conversation_id, include_archived=True)
        return not any(stored.id == post.answer_id and not stored.withheld_by for stored in conversation.messages)

    def _may_repeat_erasure(self, message: ConversationMessage, erased_at: datetime | None) -> bool:
        return erased_at is not None and message.at <= erased_at + self.reply_timeout


async def record_erasure_time(store: MemoryStore, message_index: MessageIndex, workspace_id: WorkspaceId) -> None:
    """Exclude the bot's earlier posts that are not indexed from thread history. They may repeat erased text."""
    retention = await store.get_retention(workspace_id)
    await message_index.record_erasure(workspace_id, store.clock(), retention.max_ttl)


def _link_to_answer(message: ConversationMessage, post: IndexedPost | None) -> ConversationMessage:
    if post is None:
        return message
    provenance = tuple(sorted({*message.provenance, post.owner, *post.provenance}))
    return message.model_copy(update={"original_id": post.answer_id, "provenance": provenance})
