"""Gathers everything that goes into a prompt: history, recalled memory and files. It calls no language model."""

import asyncio
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from adapters.contract.events import Message
from bot.actions.model import Action
from bot.actions.store import ActionStore
from bot.context.attachments import PromptAttachments, load_prompt_attachments, serialize_attachments
from bot.context.conversation import ConversationState
from bot.context.request import AgentRequest
from bot.context.room import RoomContext
from bot.context.thread_history import load_thread_history
from bot.ids import build_owner, get_turn_id
from bot.observability.metrics import time_stage
from bot.workspaces.settings import WorkspaceSettings
from memory.clock import Clock
from memory.conversation.model import (
    MAX_CONVERSATION_CHARS,
    Conversation,
    ConversationMessage,
    collect_owners,
    find_cut_index,
)
from memory.domain.audience import may_recall
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, Profile, Turn
from memory.domain.sources import Sources
from memory.erasure.guard import ErasureGuard
from memory.recall.query import Hit, Query, RecallResult
from memory.recall.retriever import Retriever
from memory.store.memory_store import MemoryStore
from memory.text.normalization import has_block_quote

MAX_CORE_FACT_CHARS = 2000
MAX_RECALLED_SUMMARY_CHARS = 2000
MAX_CONTEXT_MESSAGES_PER_QUERY = 4
MAX_UNLEARNED_TURNS = 5
MAX_UNLEARNED_TURN_CHARS = 500
MAX_UNLEARNED_TURN_AGE = timedelta(minutes=30)
_MAX_FILE_NAMES_CHARS = 300
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptContext:
    """The inputs of one prompt. Of all that it holds, only `guard` changes during a reply."""

    room_context: RoomContext
    workspace_settings: WorkspaceSettings
    profile: Profile
    guard: ErasureGuard
    conversation: Conversation
    """As it is stored."""
    messages: Sequence[ConversationMessage]
    """The history that Claude sees: as much of `conversation` as fits, then `thread_history`."""
    thread_history: Sequence[ConversationMessage]
    user_messages: Sequence[ConversationMessage]
    """The new messages to answer."""
    sent_at: datetime
    """When the first of `user_messages` was sent."""
    recall_result: RecallResult
    attachments: PromptAttachments
    actions: Sequence[Action] = ()
    """What the speaker has had done or offered in this conversation, oldest first."""

    @property
    def owner(self) -> Owner:
        return self.room_context.owner

    @property
    def user_text(self) -> str:
        return "\n".join(message.text for message in self.user_messages)

    @property
    def has_other_owners(self) -> bool:
        """Whether the prompt holds words or memory of anyone but the speaker."""
        return not self.guard.provenance.owners <= set(map(str, self.room_context.recallable_owners))

    @property
    def has_untrusted_text(self) -> bool:
        """Whether the prompt holds text that the speaker did not write, and that could instruct Claude."""
        user_messages = (message for message in (*self.messages, *self.user_messages) if message.role == "user")
        return (
            self.has_other_owners
            or bool(self.attachments.blocks_by_message_id)
            or any(has_block_quote(message.text) for message in user_messages)
            or any(map(self.is_untrusted_hit, (*self.recall_result.core_facts, *self.recall_result.hits)))
        )

    @property
    def has_untrusted_answer(self) -> bool:
        """Whether the prompt holds an answer that was written with untrusted text in its prompt, or its summary."""
        recalled = (hit.record for hit in self.recall_result.hits if isinstance(hit.record, Turn | Episode))
        return (
            any(message.is_untrusted for message in self.messages)
            or any(record.is_untrusted for record in recalled)
            or (bool(self.conversation.summary) and self.conversation.is_summary_untrusted)
        )

    def is_untrusted_hit(self, hit: Hit) -> bool:
        """Return whether `hit` is another member's team entry that no admin vouches for, or a message with a quote."""
        record = hit.record
        if isinstance(record, Fact):
            return record.author not in ("", self.owner.user) and not (record.is_by_admin or record.is_pinned)
        return isinstance(record, Turn) and record.role == "user" and has_block_quote(record.text)

    def build_sources(self, *, is_answer: bool) -> Sources:
        """Return what Claude has read so far, for its answer or for a record that one of its tool calls stores."""
        earlier_messages = (*self.messages, *self.user_messages[:-1])
        since = min((message.at for message in earlier_messages), default=None)
        return Sources.from_source_ids(
            self.guard.provenance.source_ids,
            since=_UNIX_EPOCH if self.conversation.summary else since,
            conversation="" if is_answer else str(self.conversation.id),
            files=[
                (message.id, file_id)
                for message in (*self.messages, *self.user_messages)
                if message.id in self.attachments.blocks_by_message_id
                for file_id in message.files_by_id
            ],
        )


class PromptContextBuilder:
    def __init__(
        self,
        *,
        retriever: Retriever,
        memory_store: MemoryStore,
        action_store: ActionStore,
        redact_secrets: Callable[[str], str],
        recall_budget_chars: int,
        clock: Clock,
    ) -> None:
        self._retriever = retriever
        self._memory_store = memory_store
        self._action_store = action_store
        self._redact_secrets = redact_secrets
        self._recall_budget_chars = recall_budget_chars
        self._clock = clock

    async def build_prompt_context(
        self, request: AgentRequest, state: ConversationState, workspace_settings: WorkspaceSettings
    ) -> PromptContext:
        """Return the prompt's inputs for `request`, and add their owners to the guard's provenance."""
        room_context, conversation = state.room_context, state.conversation
        user_messages = [_convert_user_message(message) for message in request.messages]
        new_ids = {message.id for message in user_messages}
        # An earlier attempt may have recorded this exchange already.
        stored = [
            message
            for message in conversation.messages
            if message.id not in new_ids and new_ids.isdisjoint(message.answers) and not message.withheld_by
        ]
        fetched = await load_thread_history(request.adapter, request.messages[0], state, self._redact_secrets)
        thread_history = [message for message in fetched if message.id not in new_ids]
        messages = [*stored[find_cut_index(stored, MAX_CONVERSATION_CHARS) :], *thread_history]
        state.guard.provenance.add_owners(
            (str(room_context.owner), *conversation.summary_owners, *collect_owners(messages))
        )
        context = PromptContext(
            room_context=room_context,
            workspace_settings=workspace_settings,
            profile=state.profile,
            guard=state.guard,
            conversation=conversation,
            messages=messages,
            thread_history=thread_history,
            user_messages=user_messages,
            sent_at=request.sent_at,
            recall_result=RecallResult(),
            attachments=await load_prompt_attachments(
                request.adapter, room_context.channel_ref, messages, user_messages, self._redact_secrets
            ),
        )
        with time_stage("recall"):
            actions, recall_result = await asyncio.gather(
                self._action_store.list_conversation_actions(context.owner, str(conversation.id)),
                self._recall_for_prompt(context),
            )
        # An earlier attempt's actions are among the calls that Claude is told of.
        earlier_actions = [action for action in actions if new_ids.isdisjoint(action.turn_ids)]
        return replace(context, recall_result=recall_result, actions=earlier_actions)

    async def _recall_for_prompt(self, context: PromptContext) -> RecallResult:
        if context.profile.is_paused:
            return RecallResult()
        prompt_turn_ids = {message.id for message in (*context.messages, *context.user_messages)}
        query = Query(
            context.user_text,
            timezone=context.profile.effective_timezone,
            budget_chars=self._recall_budget_chars,
            recent_messages=[message.text for message in context.messages[-MAX_CONTEXT_MESSAGES_PER_QUERY:]],
            excluded_turn_ids=prompt_turn_ids,
            core_chars=MAX_CORE_FACT_CHARS,
            summary_chars=MAX_RECALLED_SUMMARY_CHARS,
        )
        result, unlearned_turns = await asyncio.gather(
            recall_memory(self._retriever, context, query),
            self._memory_store.load_unlearned_turns(context.owner, limit=MAX_UNLEARNED_TURNS),
        )
        if not any(isinstance(hit.record, Fact) for hit in (*result.core_facts, *result.hits)):
            return result
        excluded_ids = prompt_turn_ids | {hit.record.id for hit in result.hits}
        recent_hits = self._select_recent_turns(context, unlearned_turns, excluded_ids)
        context.guard.provenance.source_ids.update(hit.record.source_id for hit in recent_hits)
        return replace(result, hits=(*result.hits, *recent_hits))

    def _select_recent_turns(self, context: PromptContext, turns: Sequence[Turn], excluded_ids: Set[str]) -> list[Hit]:
        """Return those of the owner's unlearned `turns` that may correct a recalled fact, newest first."""
        hits, remaining_chars = [], MAX_UNLEARNED_TURN_CHARS
        for turn in reversed(turns):
            if (
                self._clock() - turn.at < MAX_UNLEARNED_TURN_AGE
                and turn.id not in excluded_ids
                and len(turn.text) <= remaining_chars
                and may_recall(turn.audience, reply_audience=context.room_context.audience)
            ):
                hits.append(Hit(context.owner, turn, f"{turn.speaker}: {turn.text}"))
                remaining_chars -= len(turn.text)
        return hits


async def recall_memory(retriever: Retriever, context: PromptContext, query: Query) -> RecallResult:
    """Run `query` within the room's audience, and add the owners of the result to the guard's provenance."""
    while True:
        result = await retriever.recall_records(context.room_context.scopes, query)
        if await context.guard.track_recall(result):
            return result


def _convert_user_message(message: Message) -> ConversationMessage:
    file_names = ", ".join(attachment.name for attachment in message.attachments)
    return ConversationMessage(
        id=get_turn_id(message),
        role="user",
        owner=str(build_owner(message.channel_ref, message.author.id)),
        name=message.author.name or "someone",
        text=message.text or f"(sent {file_names[:_MAX_FILE_NAMES_CHARS]})",
        at=message.at.astimezone(UTC),
        files=serialize_attachments(message.attachments),
    )
