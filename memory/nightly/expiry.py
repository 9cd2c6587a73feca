"""Removes records that have expired or that exceed an owner's limits. It never calls a model."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from memory.domain.fact_view import FactView, relink_facts
from memory.domain.ids import RecordRef
from memory.domain.records import MAX_FACTS_PER_OWNER, MAX_TURNS_PER_OWNER, Fact, Turn
from memory.nightly.context import NightlyContext
from memory.store.changes import ChangeSet, Preconditions

_MAX_REMOVALS_PER_COMMIT = 2000


async def remove_expired_records(context: NightlyContext) -> None:
    """Remove expired and excess turns, excess superseded facts, orphaned index entries and old activity."""
    store, owner = context.store, context.owner
    state = await store.load_state(owner)
    retention = await store.get_retention(owner.workspace_id)
    now = store.clock()
    preconditions = Preconditions(erasure_count=state.erasure_count)

    turn_ids = await store.list_turn_ids(owner, stored_until=now - retention.turn)
    if await store.count_turn_ids(owner) - len(turn_ids) > MAX_TURNS_PER_OWNER:
        # All turns of an import have the same `stored_at`, so that index cannot tell which are the oldest.
        unexpired_turns = (await store.load_all_records(owner, Turn)).values()
        oldest_first = sorted(unexpired_turns, key=lambda turn: (turn.at, turn.position))
        turn_ids += [turn.id for turn in oldest_first[:-MAX_TURNS_PER_OWNER]]
    await _remove_records(context, [RecordRef(Turn.tier, turn_id) for turn_id in turn_ids], preconditions)
    context.result.change_counts["turns expired"] += len(turn_ids)

    if await store.count_records(owner, Fact) > MAX_FACTS_PER_OWNER:
        facts = await store.load_all_records(owner, Fact)
        fact_ids = _select_oldest_superseded_ids(facts, len(facts) - MAX_FACTS_PER_OWNER)
        removed_refs = [facts[fact_id].ref for fact_id in fact_ids]
        changes = ChangeSet(upserts=relink_facts(facts, fact_ids), removed_refs=removed_refs)
        await context.commit_changes(changes, Preconditions.from_state(state))
        context.result.change_counts["old facts trimmed"] += len(fact_ids)

    if orphaned_refs := await store.search_index.find_orphaned_refs(owner):
        await _remove_records(context, orphaned_refs, preconditions)
    if not context.is_dry_run:
        await store.remove_activity(owner, until=now - retention.conversation)


async def get_next_expiry(context: NightlyContext, renewed_at: datetime) -> datetime:
    """Return when the oldest turn, a whole tier or the owner next expires, given that TTLs started at `renewed_at`."""
    store = context.store
    retention = await store.get_retention(context.owner.workspace_id)
    now = store.clock()
    tier_ttls = (retention.fact, retention.episode, retention.summary)
    expiry_times = [renewed_at + ttl for ttl in tier_ttls if renewed_at + ttl > now]
    expiry_times.append(renewed_at + retention.max_ttl)
    if oldest_stored_at := await store.get_oldest_turn_time(context.owner):
        expiry_times.append(oldest_stored_at + retention.turn)
    return min(expiry_times)


async def _remove_records(context: NightlyContext, refs: Sequence[RecordRef], preconditions: Preconditions) -> None:
    # Commit at least once, even without `refs`: a commit applies the workspace's current retention to every key.
    for start in range(0, max(len(refs), 1), _MAX_REMOVALS_PER_COMMIT):
        await context.commit_changes(
            ChangeSet(removed_refs=refs[start : start + _MAX_REMOVALS_PER_COMMIT]), preconditions
        )


def _select_oldest_superseded_ids(facts: Mapping[str, Fact], count: int) -> set[str]:
    """Return the ids of the `count` oldest superseded facts, and of the tombstones that would then end nothing.

    A fact that was corrected only for a narrower audience is still current for its own, so it is not selected.
    Nor is a withheld fact, or one with a withheld correction, whose erasure would make it current again.
    """
    views = {audience: FactView(facts, audience) for audience in {fact.audience for fact in facts.values()}}
    superseded_facts = [
        fact
        for fact in facts.values()
        if (superseding := views[fact.audience].get_superseding_fact(fact))
        and not (fact.is_tombstone or fact.withheld_by or superseding.withheld_by)
    ]
    selected_ids = {fact.id for fact in sorted(superseded_facts, key=lambda fact: fact.at)[:count]}
    relinked_facts = {**facts, **{fact.id: fact for fact in relink_facts(facts, selected_ids)}}
    return selected_ids | {fact.id for fact in relinked_facts.values() if fact.is_tombstone and not fact.replaces}
