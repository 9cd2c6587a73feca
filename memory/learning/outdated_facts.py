"""Finds the facts that still hold for their own audience after a correction elsewhere, and shares that correction."""

from collections.abc import Mapping

from memory.domain.audience import DM, Audience, may_recall
from memory.domain.fact_view import FactView
from memory.domain.ids import build_short_id
from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.learning.explicit import FactRejectedError, copy_for_audience
from memory.learning.summary_corrections import update_summary_corrections
from memory.store.changes import ChangeSet, Preconditions
from memory.store.memory_store import MemoryStore


def find_private_corrections(facts: Mapping[str, Fact], dm_view: FactView) -> dict[str, Fact]:
    """Return, by the id of each outdated fact among `facts`, the latest version of its correction.

    A fact is outdated if it is current for its own audience, although `dm_view` shows it as corrected or ended.
    """
    views: dict[Audience, FactView] = {}
    corrections = {}
    for fact in dm_view.visible.values():
        if fact.audience == DM or not (correction := _find_latest_correction(dm_view, fact)):
            continue
        if fact.audience not in views:
            views[fact.audience] = FactView(facts, fact.audience)
        if fact.id in views[fact.audience].current:
            corrections[fact.id] = correction
    return corrections


async def share_correction(store: MemoryStore, owner: Owner, correction_id: str, outdated_id: str) -> None:
    """Make the correction `correction_id` supersede the fact `outdated_id` for exactly that fact's audience.

    Raises `FactRejectedError` unless `find_private_corrections` still returns that pair.
    """
    while True:
        state = await store.load_state(owner)
        facts = await store.load_all_records(owner, Fact)
        correction = find_private_corrections(facts, FactView(facts, DM)).get(outdated_id)
        if correction is None or correction.id != correction_id:
            raise FactRejectedError("That fact has changed since, so nothing was shared. `/memory` shows it as it is.")
        changes = ChangeSet(upserts=_build_shared_facts(correction, facts[outdated_id], facts), renews_ttl=True)
        if await store.commit(owner, changes, Preconditions.from_state(state)):
            await update_summary_corrections(store, owner)
            return


def _find_latest_correction(view: FactView, fact: Fact) -> Fact | None:
    """Return the latest version of `fact`, or None if that is withheld, or if `fact` was at most merged."""
    versions = {fact.id: fact}
    while (superseding := view.get_superseding_fact(fact)) and superseding.id not in versions:
        fact = versions[superseding.id] = superseding
    is_corrected = any(map(view.is_superseded, versions.values()))
    return fact if is_corrected and fact.id in view.visible else None


def _build_shared_facts(correction: Fact, outdated: Fact, facts: Mapping[str, Fact]) -> list[Fact]:
    """Return the facts to store so that `correction` applies to the audience of `outdated`."""
    shared = copy_for_audience(correction, outdated.audience)
    if not correction.is_tombstone and may_recall(outdated.audience, reply_audience=correction.audience):
        return [shared]
    copy_id = build_short_id("shared", correction.id, outdated.id, existing_ids=facts)
    # A tombstone's text, such as the reason why a fact ended, is never displayed, so the owner has not approved it.
    text = "" if correction.is_tombstone else correction.text
    copy = shared.model_copy(update={"id": copy_id, "text": text, "replaces": (outdated.id,), "duplicate_ids": ()})
    # As a merged duplicate, the copy is listed once, and is corrected and forgotten together with `correction`.
    return [copy, correction.model_copy(update={"duplicate_ids": (*correction.duplicate_ids, copy_id)})]
