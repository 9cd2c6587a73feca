"""Finds the bot's answer that a short message replies to, because a message such as "Yes" states nothing alone."""

from collections.abc import Sequence
from datetime import timedelta

from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.store.memory_store import MemoryStore
from memory.text.normalization import strip_block_quotes

MAX_SHORT_REPLY_CHARS = 120
"""A longer message is learned without the preceding answer. Length is the one signal that every language shares."""
EXCERPT_HEAD_CHARS = 200
EXCERPT_TAIL_CHARS = 400
MAX_PRECEDING_TURNS = 200
"""How many of the owner's latest turns, in all conversations, are searched for the preceding answers."""


async def load_questions(store: MemoryStore, owner: Owner, turns: Sequence[Turn]) -> dict[str, Turn]:
    """Return an excerpt of the answer that directly precedes each short turn of `turns`, by that turn's id.

    An answer that is untrusted or withheld is omitted. So is one from the same import as the turn.
    """
    # `is_answered` means that other people wrote in the conversation, so the turn may reply to one of them.
    replies = [
        turn
        for turn in turns
        if 0 < len(strip_block_quotes(turn.text).strip()) <= MAX_SHORT_REPLY_CHARS and not turn.is_answered
    ]
    if not replies:
        return {}
    retention = await store.get_retention(owner.workspace_id)
    turn_ids = await store.list_turn_ids(
        owner,
        stored_since=min(reply.stored_at for reply in replies) - retention.conversation,
        # The bound is exclusive, because all turns of an import have the same `stored_at`.
        stored_until=max(reply.stored_at for reply in replies) - timedelta(microseconds=1),
    )
    candidates = (await store.load_records(owner, Turn, turn_ids[-MAX_PRECEDING_TURNS:])).values()
    questions = {}
    for reply in replies:
        earlier_turns = (turn for turn in candidates if _is_earlier_in_conversation(turn, reply))
        previous = max(earlier_turns, key=lambda turn: (turn.at, turn.position), default=None)
        if previous and previous.role == "assistant" and not (previous.is_untrusted or previous.withheld_by):
            questions[reply.id] = previous.model_copy(update={"text": _build_excerpt(previous.text)})
    return questions


def _is_earlier_in_conversation(turn: Turn, reply: Turn) -> bool:
    is_same_conversation = (turn.conversation, turn.audience) == (reply.conversation, reply.audience)
    return is_same_conversation and turn.at < reply.at and turn.stored_at < reply.stored_at


def _build_excerpt(text: str) -> str:
    if len(text) <= EXCERPT_HEAD_CHARS + EXCERPT_TAIL_CHARS:
        return text
    return f"{text[:EXCERPT_HEAD_CHARS]} […] {text[-EXCERPT_TAIL_CHARS:]}"
