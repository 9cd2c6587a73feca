"""Finds duplicates and contradictions among an owner's facts, one audience at a time, and prunes stale notes weekly."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import batched
from typing import Any
from zoneinfo import ZoneInfo

from memory.domain.audience import Audience, intersect_audiences, may_recall
from memory.domain.fact_view import FactView
from memory.domain.records import Fact, FactKind
from memory.nightly.context import NightlyContext
from memory.nightly.links import FactLinker, Findings, get_max_removals, validate_findings
from memory.recall.query import Query, RecallScope
from memory.recall.retriever import Retriever
from memory.store.changes import ChangeSet, OwnerState, Preconditions

MAX_FACTS_FOR_FULL_COMPARISON = 120
"""With more current facts than this, a call contains only the facts to compare and their nearest neighbors."""
MAX_COMPARED_FACTS_PER_CALL = 30
MAX_NEIGHBORS_PER_FACT = 3
NEIGHBOR_BUDGET_CHARS = 2000
PRUNE_INTERVAL = timedelta(days=7)
STALE_NOTE_AGE = timedelta(days=30)


async def reconcile_facts(context: NightlyContext, retriever: Retriever) -> datetime | None:
    """Reconcile the queued facts. Return when to next check for stale notes, or None until the owner is active."""
    state = await context.store.load_state(context.owner)
    pending_ids = await context.store.list_pending_reconciliation_ids(context.owner)
    facts = await context.store.load_all_records(context.owner, Fact)
    return await _Reconciler(context, retriever, state, facts).run(set(pending_ids))


class _Reconciler:
    def __init__(
        self, context: NightlyContext, retriever: Retriever, state: OwnerState, facts: dict[str, Fact]
    ) -> None:
        self._context = context
        self._retriever = retriever
        self._state = state
        self._facts = facts
        self._now = context.store.clock()
        self._prunable_ids: set[str] = set()

    async def run(self, pending_ids: Set[str]) -> datetime | None:
        current_facts = _list_current_facts(self._facts)
        notes = [fact for fact in current_facts if fact.kind is FactKind.NOTE and not fact.is_core]
        next_prune_at = _get_next_prune_time(self._state, notes)
        if next_prune_at and next_prune_at <= self._now:
            self._prunable_ids = {note.id for note in notes if self._now - note.at >= STALE_NOTE_AGE}

        facts_to_compare = [fact for fact in current_facts if fact.id in pending_ids or fact.id in self._prunable_ids]
        # Newest first, so that a batch that fails in every run cannot block new facts.
        facts_to_compare.sort(key=lambda fact: (fact.at, fact.id), reverse=True)
        withheld_ids = {fact.id for fact in self._facts.values() if fact.withheld_by}
        if obsolete_ids := pending_ids - withheld_ids - {fact.id for fact in facts_to_compare}:
            await self._commit_changes(ChangeSet(reconciled_fact_ids=sorted(obsolete_ids)))

        is_full_comparison = len(current_facts) <= MAX_FACTS_FOR_FULL_COMPARISON
        batch_size = MAX_FACTS_FOR_FULL_COMPARISON if is_full_comparison else MAX_COMPARED_FACTS_PER_CALL
        batches = list(batched(facts_to_compare, batch_size, strict=False))
        completed_count = 0
        for batch in batches:
            if self._context.has_reached_failure_limit("reconciliation"):
                break
            with self._context.capture_failure("reconciliation"):
                audiences = _list_comparison_audiences(batch, current_facts)
                completion_flags = [await self._compare_facts(batch, audience) for audience in audiences]
                if all(completion_flags):
                    await self._commit_changes(ChangeSet(reconciled_fact_ids=[fact.id for fact in batch]))
                    completed_count += 1

        if self._prunable_ids and completed_count == len(batches):
            await self._commit_changes(ChangeSet(profile_updates={"pruned_at": self._now}))
            return None
        return next_prune_at

    async def _compare_facts(self, batch: Sequence[Fact], audience: Audience) -> bool:
        """Reconcile `batch` for `audience`. Return False if the removal limit was reached, so more may remain."""
        visible_facts = FactView(self._facts, audience).current
        compared_facts = [visible_facts[fact.id] for fact in batch if fact.id in visible_facts]
        prunable_ids = {
            fact.id for fact in compared_facts if fact.id in self._prunable_ids and fact.audience == audience
        }
        input_facts = await self._select_input_facts(visible_facts, compared_facts, audience)
        if not prunable_ids and not any(
            _list_linkable_facts(fact, input_facts.values(), audience) for fact in compared_facts
        ):
            return True

        data = self._build_model_input(input_facts, prunable_ids)
        findings = await self._context.generate_validated(
            self._state, "reconciliation", Findings, data, partial(validate_findings, input_facts)
        )
        linker = FactLinker(self._facts, audience)
        linker.apply_findings(findings, prunable_ids, self._now)
        if linker.links:
            kept_ids = {link.kept.id for link in linker.links}
            await self._commit_changes(ChangeSet(upserts=[self._facts[fact_id] for fact_id in kept_ids]))
            result = self._context.result
            result.change_counts.update(f"facts {link.action}" for link in linker.links)
            result.diff.extend(line for link in linker.links for line in link.format_diff_lines())
        return len(linker.links) < get_max_removals(len(input_facts))

    async def _select_input_facts(
        self, visible_facts: Mapping[str, Fact], compared_facts: Sequence[Fact], audience: Audience
    ) -> Mapping[str, Fact]:
        """Return the facts to send to the model: all `visible_facts`, or only `compared_facts` and their neighbors."""
        if len(visible_facts) <= MAX_FACTS_FOR_FULL_COMPARISON:
            return visible_facts
        input_facts = {fact.id: fact for fact in compared_facts}
        for fact in compared_facts:
            query = Query(
                fact.text, budget_chars=NEIGHBOR_BUDGET_CHARS, tiers=frozenset({Fact.tier}), applies_threshold=False
            )
            result = await self._retriever.recall_records([RecallScope(self._context.owner, audience)], query)
            nearest_facts = [visible_facts[hit.record.id] for hit in result.hits if hit.record.id in visible_facts]
            neighbors = _list_linkable_facts(fact, nearest_facts, audience)[:MAX_NEIGHBORS_PER_FACT]
            input_facts |= {neighbor.id: neighbor for neighbor in neighbors}
        return input_facts

    def _build_model_input(self, input_facts: Mapping[str, Fact], prunable_ids: Set[str]) -> dict[str, Any]:
        timezone = ZoneInfo(self._state.profile.effective_timezone)
        facts = [
            {"id": fact.id, "said": str(fact.at.astimezone(timezone).date())}
            | fact.model_dump(mode="json", include={"text", "status", "holds_from", "holds_until"}, exclude_none=True)
            | ({"may_be_stale": True} if fact.id in prunable_ids else {})
            for fact in sorted(input_facts.values(), key=lambda fact: (fact.at, fact.id))
        ]
        today = str(self._now.astimezone(timezone).date())
        return {"today": today, "most_removals": get_max_removals(len(input_facts)), "facts": facts}

    async def _commit_changes(self, changes: ChangeSet) -> None:
        await self._context.commit_changes(changes, Preconditions.from_state(self._state))
        if changes.upserts:
            # Count this write, so that only another writer's can fail the next commit.
            self._state = replace(self._state, fact_revision=self._state.fact_revision + 1)


def _list_current_facts(facts: Mapping[str, Fact]) -> list[Fact]:
    """Return the `facts` that are current for their own audience."""
    views = {audience: FactView(facts, audience) for audience in {fact.audience for fact in facts.values()}}
    return [fact for fact in facts.values() if fact.id in views[fact.audience].current]


def _list_comparison_audiences(batch: Iterable[Fact], current_facts: Iterable[Fact]) -> list[Audience]:
    """Return each intersection of an audience in `batch` with one in `current_facts`.

    The widest is first, because the call for a narrower audience sees its results.
    """
    batch_audiences = {fact.audience for fact in batch}
    other_audiences = {fact.audience for fact in current_facts}
    audiences = {intersect_audiences(audience, other) for audience in batch_audiences for other in other_audiences}

    def count_visible_audiences(reply_audience: Audience) -> int:
        return sum(may_recall(audience, reply_audience=reply_audience) for audience in audiences)

    return sorted(audiences, key=lambda audience: (count_visible_audiences(audience), audience))


def _list_linkable_facts(fact: Fact, candidates: Iterable[Fact], audience: Audience) -> list[Fact]:
    """Return the `candidates` that a call for `audience` may link with `fact`."""
    return [
        candidate
        for candidate in candidates
        if candidate.id != fact.id and intersect_audiences(fact.audience, candidate.audience) == audience
    ]


def _get_next_prune_time(state: OwnerState, notes: Sequence[Fact]) -> datetime | None:
    """Return when to check `notes` for staleness, or None if there are none.

    It is also None if the owner has been idle since the last check, so that an idle owner causes no model calls.
    """
    pruned_at = state.profile.pruned_at
    if not notes or (pruned_at and state.renewed_at and state.renewed_at <= pruned_at):
        return None
    first_stale_at = min(note.at for note in notes) + STALE_NOTE_AGE
    return max(first_stale_at, pruned_at + PRUNE_INTERVAL) if pruned_at else first_stale_at
