"""Stores the facts that an owner dictates, corrects or shares. They are stored immediately, without a model call."""

from collections.abc import Iterable
from datetime import datetime

from memory.domain.audience import Audience, may_recall
from memory.domain.fact_view import FactView
from memory.domain.ids import build_short_id
from memory.domain.owner import Owner
from memory.domain.records import MAX_FACT_CHARS, MAX_FACTS_PER_OWNER, Fact
from memory.learning.summary_corrections import update_summary_corrections
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.memory_store import MemoryStore
from memory.text.normalization import is_same_statement

PAUSED_MESSAGE = "Memory is paused, so nothing is stored. `/memory resume` turns it back on."


class FactRejectedError(Exception):
    """The fact was not stored. The message gives the reason, and may be shown to the owner or sent to Claude."""


def normalize_fact(fact: Fact) -> Fact:
    """Return `fact` with its text on one line. Raises `FactRejectedError` if the text is empty or too long."""
    text = " ".join(fact.text.split())
    if not 0 < len(text) <= MAX_FACT_CHARS:
        raise FactRejectedError(
            f"That has {len(text):,} characters, and a fact takes 1 to {MAX_FACT_CHARS} characters. "
            "Split a longer one up."
        )
    return fact.model_copy(update={"text": text})


async def store_fact(
    store: MemoryStore,
    owner: Owner,
    fact: Fact,
    *,
    sent_at: datetime | None = None,
    erasure_count: int | None = None,
    reply_audience: Audience | None = None,
) -> Fact:
    """Store `fact` under a new id and return it, or return the stored fact that makes the same statement.

    Raises `FactRejectedError` if it cannot be stored. Every fact in `fact.replaces` must be current for
    `reply_audience`, which defaults to the fact's own. `sent_at` is the time of the message that asked for it: the fact
    is rejected if the owner has cleared their memory since. It is also rejected if the owner's counter is no longer
    `erasure_count`. Pass that for a model's wording, which may repeat anything in its prompt.
    """
    fact = normalize_fact(fact)
    while True:
        state = await store.load_state(owner)
        stored_facts = await store.load_all_records(owner, Fact)
        current_facts = FactView(stored_facts, reply_audience or fact.audience).current
        if state.profile.is_paused:
            raise FactRejectedError(PAUSED_MESSAGE)
        if await _is_source_message_erased(store, owner, state, fact, sent_at):
            raise FactRejectedError("The message that said it has been erased, so it was not stored. Say it again.")
        if erasure_count not in (None, state.erasure_count):
            raise FactRejectedError("Something was just erased, so it was not stored. Say it again.")

        candidates = list(current_facts.values())
        if sent_at and fact.turn and not owner.is_team:
            # An earlier attempt at the same reply may have stored it while the room had a different audience.
            candidates += (other for other in stored_facts.values() if other.turn == fact.turn)
        if duplicate := _find_duplicate(fact, candidates):
            return duplicate

        if not current_facts.keys() >= set(fact.replaces):
            raise FactRejectedError("What it replaces is not a current fact here.")
        if not await store.has_capacity(owner, fact_count=1):
            raise FactRejectedError(
                f"Memory is full at {MAX_FACTS_PER_OWNER:,} facts. Erase some with `/memory forget` first."
            )
        fact_id = build_short_id(fact.turn, fact.text, str(fact.at), existing_ids=stored_facts)
        fact = fact.model_copy(update={"id": fact_id})
        if await store.commit(owner, ChangeSet(upserts=[fact], renews_ttl=True), Preconditions.from_state(state)):
            if fact.replaces:
                await update_summary_corrections(store, owner)
            return fact


async def share_fact(store: MemoryStore, source_owner: Owner, fact_id: str, owner: Owner, audience: Audience) -> Fact:
    """Make the fact `fact_id` of `source_owner` visible to `audience` of `owner`, and return the visible fact.

    The caller must ensure that both owners are the person who asked. Raises `FactRejectedError` if the fact no longer
    exists, or if a copy of it cannot be stored.
    """
    while True:
        state = await store.load_state(source_owner)
        fact = (await store.load_all_records(source_owner, Fact)).get(fact_id)
        if fact is None:
            raise FactRejectedError("That fact has been erased. `/memory` lists the others.")
        if source_owner == owner and may_recall(fact.audience, reply_audience=audience):
            return fact
        shared = copy_for_audience(fact, audience)
        if source_owner != owner or not may_recall(audience, reply_audience=fact.audience):
            # Neither audience contains the other, so each needs its own copy.
            return await store_fact(store, owner, shared.model_copy(update={"replaces": (), "duplicate_ids": ()}))
        if await store.commit(owner, ChangeSet(upserts=[shared], renews_ttl=True), Preconditions.from_state(state)):
            if shared.replaces:
                await update_summary_corrections(store, owner)
            return shared


def copy_for_audience(fact: Fact, audience: Audience) -> Fact:
    """Return `fact` as it is shared with `audience`: without its quote, which holds more of the original message."""
    return fact.model_copy(update={"audience": audience, "quote": "", "source_workspaces": ()})


async def _is_source_message_erased(
    store: MemoryStore, owner: Owner, state: OwnerState, fact: Fact, sent_at: datetime | None
) -> bool:
    if sent_at and state.is_cleared_since(sent_at):
        return True
    return bool(fact.turn and await store.find_erased_turn_ids(owner, [fact.turn]))


def _find_duplicate(fact: Fact, candidates: Iterable[Fact]) -> Fact | None:
    return next((candidate for candidate in candidates if is_same_statement(fact, candidate)), None)
