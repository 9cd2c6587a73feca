"""Reads the messages of a thread or reply chain that the stored conversation lacks.

They are stored with the conversation, and are never learned from.
"""

from collections.abc import Callable, Sequence

from adapters.contract.events import HistoryMessage, Message, RoomKind
from adapters.contract.protocols import Adapter
from bot.context.attachments import serialize_attachments
from bot.context.conversation import ConversationState
from bot.ids import build_owner, build_turn_id
from bot.jobs.producer import build_message_location
from memory.conversation.model import MESSAGE_OVERHEAD_CHARS, Conversation, ConversationMessage, collect_owners
from memory.store.message_index import get_history_owner

MAX_THREAD_HISTORY_CHARS = 12_000
MAX_CHARS_PER_HISTORY_MESSAGE = 3000
TRUNCATION_NOTICE = "(Some messages of this thread could not be read, or were left out for length.)"

_ANSWER_MATCH_CHARS = 60
"""How much of a post's start must appear in a stored answer for the two to count as the same."""


async def load_thread_history(
    adapter: Adapter, message: Message, state: ConversationState, redact_secrets: Callable[[str], str]
) -> list[ConversationMessage]:
    """Return the messages before `message` that the conversation lacks, without any that were erased."""
    channel_ref = message.channel_ref
    if (channel_ref.thread == message.id or message.room.kind is RoomKind.DM) and not message.reply_to_id:
        return []
    missing, is_truncated = await _fetch_missing_messages(adapter, message, state.conversation)
    messages = await state.guard.track_thread_history(
        _convert_messages(missing, state, redact_secrets),
        build_message_location(message),
    )
    stored_ids = {stored.id for stored in state.conversation.messages}
    messages = [fetched for fetched in messages if fetched.original_id not in stored_ids]
    if messages and is_truncated:
        root, owner = messages[0], str(state.room_context.owner)
        notice = ConversationMessage(
            id=f"{root.id}:cut", role="bystander", owner=owner, text=TRUNCATION_NOTICE, at=root.at
        )
        messages.insert(1, notice)
    return messages


async def _fetch_missing_messages(
    adapter: Adapter, message: Message, conversation: Conversation
) -> tuple[list[HistoryMessage], bool]:
    """Return the platform's messages that `conversation` lacks, within the budget, and whether any were left out."""
    turn_id_prefix = build_turn_id(message.channel_ref, "")
    stored_ids = [
        stored.id.removeprefix(turn_id_prefix)
        for stored in conversation.messages
        if stored.role != "assistant" and stored.name
    ]
    after_id = stored_ids[-1] if stored_ids and not message.reply_to_id else ""
    history = await adapter.fetch_thread_history(message, after=after_id)
    missing = [
        fetched
        for fetched in history.messages
        if fetched.id not in stored_ids
        and not _is_stored_answer(fetched, conversation, after_id)
        and (fetched.text.strip() or fetched.attachments)
    ]
    selected = _select_within_budget(missing)
    return selected, history.is_truncated or len(selected) < len(missing)


def _is_stored_answer(fetched: HistoryMessage, conversation: Conversation, after_id: str) -> bool:
    """Return whether `fetched` is a post of one of the conversation's own answers.

    Answers are stored under other ids, and the platform may have restyled their text. Whatever the bot posted after
    `after_id` belongs to this conversation, but a reply chain can lead to another conversation's answer.
    """
    if not fetched.is_own_message:
        return False
    start = fetched.text.strip()[:_ANSWER_MATCH_CHARS]
    return bool(after_id) or any(start in stored.text for stored in conversation.messages if stored.role == "assistant")


def _select_within_budget(messages: Sequence[HistoryMessage]) -> list[HistoryMessage]:
    """Return the first message, which gives the thread's subject, and as many of the newest as fit."""
    newest: list[HistoryMessage] = []
    remaining_chars = MAX_THREAD_HISTORY_CHARS - MAX_CHARS_PER_HISTORY_MESSAGE
    for message in reversed(messages[1:]):
        remaining_chars -= min(len(message.text), MAX_CHARS_PER_HISTORY_MESSAGE) + MESSAGE_OVERHEAD_CHARS
        if remaining_chars < 0:
            break
        newest.append(message)
    return [*messages[:1], *reversed(newest)]


def _convert_messages(
    messages: Sequence[HistoryMessage], state: ConversationState, redact_secrets: Callable[[str], str]
) -> list[ConversationMessage]:
    channel_ref, speaker = state.room_context.channel_ref, state.room_context.owner
    authors = {
        message.id: str(build_owner(channel_ref, message.user or "unknown"))
        for message in messages
        if not message.is_own_message
    }
    history_owner = str(get_history_owner(speaker.workspace_id))
    # The bot's own older posts may repeat anyone's memory, so every participant's erasure must reach them.
    participants = {
        history_owner,
        str(speaker),
        *authors.values(),
        *collect_owners(state.conversation.messages),
        *state.conversation.summary_owners,
    }
    return [
        ConversationMessage(
            id=build_turn_id(channel_ref, message.id),
            role="bystander",
            owner=authors.get(message.id, str(speaker)),
            name="you, tactful" if message.is_own_message else message.name or "someone",
            # Redacted with a margin before it is truncated, or half of a secret would go unrecognized.
            text=_truncate_text(redact_secrets(message.text[: 2 * MAX_CHARS_PER_HISTORY_MESSAGE])),
            at=message.at,
            provenance=tuple(sorted(participants)) if message.is_own_message else (history_owner,),
            files=serialize_attachments(message.attachments),
        )
        for message in messages
    ]


def _truncate_text(text: str) -> str:
    return text if len(text) <= MAX_CHARS_PER_HISTORY_MESSAGE else text[:MAX_CHARS_PER_HISTORY_MESSAGE] + " […]"
