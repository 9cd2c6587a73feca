"""Builds chat histories of any length by repeating labelled chats, and stores them with real embeddings."""

from functools import cache
from itertools import batched, count, islice

from bot.settings import Settings
from memory.clock import utc_now
from memory.domain.audience import DM
from memory.domain.records import Turn
from memory.recall.embedding.loader import EncoderLoader
from memory.recall.index.indexer import Indexer
from memory.store.changes import ChangeSet
from memory.store.memory_store import MemoryStore
from tests.support.factories import get_default_retention
from tests.support.labelled_chats import Chat, load_workplace_chat

EMBEDDING_MODEL = Settings.model_fields["embedding_model"].default
TURNS_PER_COMMIT = 500


def repeat_chats(chats, turn_count):
    """Return one chat of `turn_count` turns that cycles through `chats`, with the questions of those it reaches."""
    cycle = ((f"{repetition}/{chat.name}", turn) for repetition in count() for chat in chats for turn in chat.turns)
    turns = [
        turn | {"id": f"{prefix}/{turn['id']}", "conversation": f"{prefix}/{turn['conversation']}"}
        for prefix, turn in islice(cycle, turn_count)
    ]
    included_chats = [chat for chat in chats if any(turn["id"].startswith(f"0/{chat.name}/") for turn in turns)]
    return Chat(f"turns-{turn_count}", turns, [question for chat in included_chats for question in chat.questions])


def build_history(turn_count):
    """Return `turn_count` turns of the repeated workplace chat."""
    chat = repeat_chats([load_workplace_chat()], turn_count)
    return [Turn(audience=DM, stored_at=utc_now(), **fields) for fields in chat.turns]


async def load_indexer():
    """Return a new `Indexer` with the default embedding model loaded. Exits if the model is unavailable."""
    encoder_loader = EncoderLoader(EMBEDDING_MODEL)
    if not await encoder_loader.wait_until_loaded():
        raise SystemExit(encoder_loader.error_message)
    return Indexer(encoder_loader)


async def store_histories(redis, turns_by_owner):
    indexer = await load_indexer()
    # The texts repeat, so memoizing shortens the setup. No measurement uses this encoder.
    indexer.encoder.embed_text = cache(indexer.encoder.embed_text)
    store = MemoryStore(redis, indexer, get_default_retention)
    for owner, turns in turns_by_owner.items():
        for batch in batched(turns, TURNS_PER_COMMIT, strict=False):
            await store.commit(owner, ChangeSet(upserts=batch, renews_ttl=True))
