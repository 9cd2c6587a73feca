"""Loads the audience, the conversation and the profile that a reply is written for."""

from dataclasses import dataclass

from adapters.contract.events import RoomKind
from bot.context.request import AgentRequest
from bot.context.room import RoomContext, has_same_readers, resolve_room_context
from memory.conversation.model import Conversation
from memory.domain.ids import ConversationId
from memory.domain.records import Profile
from memory.erasure.guard import ErasureGuard, ErasureGuardFactory
from memory.recall.retriever import Retriever
from memory.store.identity import inherit_profile
from memory.store.memory_store import MemoryStore
from memory.store.rooms import RoomAudienceStore, create_isolated_audiences


@dataclass(frozen=True, slots=True)
class ConversationState:
    room_context: RoomContext
    conversation: Conversation
    profile: Profile
    guard: ErasureGuard
    prefetched_embedding: object
    """Never read. Holding it lets the recall and the stored turn share one embedding of the message."""


class ConversationLoader:
    def __init__(
        self,
        *,
        room_audience_store: RoomAudienceStore,
        memory_store: MemoryStore,
        guard_factory: ErasureGuardFactory,
        retriever: Retriever,
    ) -> None:
        self._room_audience_store = room_audience_store
        self._memory_store = memory_store
        self._guard_factory = guard_factory
        self._retriever = retriever

    async def load_conversation(self, request: AgentRequest) -> ConversationState:
        """Resolve the room's current audience, and open the conversation under an erasure guard."""
        message = request.last_message
        embedding = self._retriever.prefetch_embedding(message.text)
        room_context = await self._resolve_current_room(request)
        guard, conversation, profile = await self._open_conversation(request, room_context, message.conversation_key)
        if profile.is_paused:
            # A separate conversation, so that nothing said while paused reaches a later answer that is stored.
            paused_key = f"{message.conversation_key}|{request.owner.user}|paused"
            guard, conversation, profile = await self._open_conversation(request, room_context, paused_key)
        return ConversationState(room_context, conversation, profile, guard, embedding)

    async def _resolve_current_room(self, request: AgentRequest) -> RoomContext:
        """Return the room as it is now, isolated from all memory if its readers changed since the message was sent."""
        message = request.last_message
        # A DM cannot change kind, and a failed lookup would cost it all of its memory.
        is_dm = message.room.kind is RoomKind.DM
        room = message.room if is_dm else await request.adapter.fetch_room(message.channel_ref)
        room_context = await resolve_room_context(self._room_audience_store, message.channel_ref, room, message.author)
        if has_same_readers(room, message.room):
            return room_context
        return RoomContext(message.channel_ref, room, message.author, create_isolated_audiences(room.id))

    async def _open_conversation(
        self, request: AgentRequest, room_context: RoomContext, conversation_key: str
    ) -> tuple[ErasureGuard, Conversation, Profile]:
        guard, conversation, profile = await self._guard_factory.open_guard(
            room_context.recallable_owners,
            ConversationId(room_context.owner.workspace_id, conversation_key, room_context.audience),
            sent_at=request.sent_at,
            timezone=room_context.member.timezone,
        )
        if not profile.is_greeted:
            profile = await inherit_profile(self._memory_store, room_context.owner, profile)
        return guard, conversation, profile
