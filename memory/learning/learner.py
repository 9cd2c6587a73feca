"""Learns facts from the turns that are queued for learning, in batches that each have one audience."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

import structlog

from memory.domain.audience import Audience
from memory.domain.fact_view import FactView
from memory.domain.owner import Owner
from memory.domain.records import Fact, Turn
from memory.learning.model_input import LearningInput
from memory.learning.proposals import LearningResult, Proposals, validate_proposals
from memory.learning.questions import load_questions
from memory.learning.summary_corrections import update_summary_corrections
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError, StructuredModel
from memory.llm.retry import retry_invalid_output
from memory.recall.query import Hit, Query, RecallScope
from memory.recall.retriever import Retriever
from memory.resources import read_resource
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.identity import update_profile
from memory.store.memory_store import MemoryStore

BATCH_SIZES = (30, 5, 1)
"""Indexed by `Turn.learning_failures`, to isolate a turn that always fails. Beyond it, only the nightly job retries."""
MAX_FAILURES_PER_TURN = len(BATCH_SIZES) + 7
"""At this count a turn is dequeued. It allows a week of nightly retries, because the server may be at fault."""
MAX_CHARS_PER_BATCH = 40_000
MAX_RELATED_CHARS_PER_TURN = 600
MAX_RELATED_CHARS = 4000
CORE_BUDGET_CHARS = 800
MAX_CONFLICTS = 5

log = structlog.get_logger()


class Learner:
    def __init__(self, store: MemoryStore, retriever: Retriever, model: StructuredModel) -> None:
        self._store = store
        self._retriever = retriever
        self._model = model

    async def learn_pending_turns(self, owner: Owner, *, limit: int = 0) -> int:
        """Learn from the latest `limit` queued turns, or from all if it is 0, and return the number of changed facts.

        Raises `InvalidOutputError` or `ModelUnavailableError` at the first batch that fails. The remaining turns stay
        queued, as do turns that have already failed in a batch of their own, which this method skips.
        """
        pending_turns = await self._store.load_unlearned_turns(owner, limit=limit)
        eligible_turns = [turn for turn in pending_turns if turn.learning_failures < len(BATCH_SIZES)]
        changed_count = 0
        try:
            for batch in batch_turns(eligible_turns):
                changed_count += await self.learn_batch(owner, batch)
        finally:
            # Even if nothing was learned, the `remember` tool may have stored a correction for one of these turns.
            for linked_owner in await self._store.list_linked_owners(owner) if pending_turns else ():
                await update_summary_corrections(self._store, linked_owner)
        return changed_count

    async def learn_remainder(self, owner: Owner, fact: Fact) -> None:
        """Learn now what else the message of `fact` says, if it is still queued. Raises as `learn_pending_turns` does.

        Nothing is learned if a model worded `fact`, because it is then unknown which part of the message said it.
        """
        if fact.sources is None and (turns := await self._store.load_unlearned_turns_by_id(owner, [fact.turn])):
            await self.learn_batch(owner, turns, excluded_text=fact.text)

    async def learn_batch(self, owner: Owner, batch: Sequence[Turn], *, excluded_text: str = "") -> int:
        """Learn from one batch of `batch_turns`, however often it has failed. Return the number of changed facts.

        Nothing is learned from `excluded_text`, which is a part of one of the turns.
        """
        turn_ids = [turn.id for turn in batch]
        for _ in range(MAX_CONFLICTS):
            linked_owners = await self._store.list_linked_owners(owner)
            states = {linked_owner: await self._store.load_state(linked_owner) for linked_owner in linked_owners}
            # Reload the turns after the states, so that erasing one of them from now on fails the commit.
            turns = await self._store.load_unlearned_turns_by_id(owner, turn_ids)
            if not turns or states[owner].profile.is_paused:
                return 0
            learning_input = replace(await self._load_input(owner, linked_owners, turns), excluded_text=excluded_text)
            result = await self._extract_facts(states[owner], learning_input)
            if await self._commit_result(states, learning_input, result):
                return len(result.facts)
        raise ModelUnavailableError(f"The learning commit failed its preconditions {MAX_CONFLICTS} times.")

    async def _load_input(self, owner: Owner, linked_owners: Sequence[Owner], turns: Sequence[Turn]) -> LearningInput:
        audience, turn_ids = turns[0].audience, {turn.id for turn in turns}
        questions = await load_questions(self._store, owner, turns)
        texts = [f"{questions[turn.id].text}\n{turn.text}" if turn.id in questions else turn.text for turn in turns]
        hits = await self._recall_related_facts([RecallScope(other, audience) for other in linked_owners], texts)
        known_facts = {fact_id: hit.record for fact_id, hit in hits.items() if isinstance(hit.record, Fact)}
        fact_owners = {fact_id: hit.owner for fact_id, hit in hits.items()}
        stored_facts: dict[str, Fact] = {}
        for linked_owner in linked_owners:
            facts = await self._store.load_all_records(linked_owner, Fact)
            stored_facts |= facts
            # An edit or the `remember` tool leaves facts from these turns, which the model must not add in other words.
            if any(fact.turn in turn_ids for fact in facts.values()):
                for fact in FactView(facts, audience).current.values():
                    if fact.turn in turn_ids:
                        known_facts[fact.id], fact_owners[fact.id] = fact, linked_owner
        return LearningInput(owner, turns, questions, known_facts, stored_facts, fact_owners)

    async def _recall_related_facts(self, scopes: Sequence[RecallScope], texts: Sequence[str]) -> dict[str, Hit]:
        """Return the current facts that `texts` may repeat or correct, by id."""
        related_hits: dict[str, Hit] = {}
        budget_chars = min(MAX_RELATED_CHARS_PER_TURN, MAX_RELATED_CHARS // len(texts))
        for text in texts:
            query = Query(
                text,
                budget_chars=budget_chars,
                tiers=frozenset({Fact.tier}),
                applies_threshold=False,
                core_chars=CORE_BUDGET_CHARS,
            )
            result = await self._retriever.recall_records(scopes, query)
            related_hits |= {hit.record.id: hit for hit in (*result.core_facts, *result.hits) if not hit.superseded_at}
        return related_hits

    async def _extract_facts(self, state: OwnerState, learning_input: LearningInput) -> LearningResult:
        """Call the model and return its valid proposals. Invalid output counts as a failure for each input turn."""
        owner = learning_input.owner
        data = learning_input.to_json(ZoneInfo(state.profile.effective_timezone))

        async def generate_result() -> LearningResult:
            instructions = read_resource(__file__, "learn.md")
            proposals = await self._model.generate_structured(
                Proposals, instructions=instructions, data=data, owner=owner, purpose="learning"
            )
            return validate_proposals(proposals, learning_input)

        try:
            return await retry_invalid_output(self._store, owner, state, "learning", generate_result)
        except InvalidOutputError:
            await self._record_failure(owner, state, learning_input.turns)
            raise

    async def _record_failure(self, owner: Owner, state: OwnerState, turns: Sequence[Turn]) -> None:
        failed_turns = [turn.model_copy(update={"learning_failures": turn.learning_failures + 1}) for turn in turns]
        abandoned_ids = [turn.id for turn in failed_turns if turn.learning_failures >= MAX_FAILURES_PER_TURN]
        changes = ChangeSet(upserts=failed_turns, learned_turn_ids=abandoned_ids)
        await self._store.commit(owner, changes, Preconditions(erasure_count=state.erasure_count))

    async def _commit_result(
        self, states: Mapping[Owner, OwnerState], learning_input: LearningInput, result: LearningResult
    ) -> bool:
        """Store `result` and dequeue the input turns. Return False if an owner's memory has changed since `states`."""
        owner, turns = learning_input.owner, learning_input.turns
        facts_by_owner: dict[Owner, list[Fact]] = {}
        for fact in result.facts.values():
            facts_by_owner.setdefault(learning_input.get_target_owner(fact), []).append(fact)

        own_facts = facts_by_owner.pop(owner, [])
        for linked_owner, facts in facts_by_owner.items():
            preconditions = Preconditions.from_state(states[linked_owner])
            if not await self._store.commit(linked_owner, ChangeSet(upserts=facts), preconditions):
                return False

        if not await self._store.has_capacity(owner, fact_count=len(own_facts)):
            log.warning("learned_facts_dropped_at_capacity", owner=str(owner), fact_count=len(own_facts))
            own_facts = []
        changes = ChangeSet(upserts=own_facts, learned_turn_ids=[turn.id for turn in turns], marks_due=bool(own_facts))
        if own_facts:
            preconditions = Preconditions.from_state(states[owner])
        else:
            preconditions = Preconditions(erasure_count=states[owner].erasure_count)
        if not await self._store.commit(owner, changes, preconditions):
            return False

        if result.style:
            preconditions = Preconditions(not_cleared_since=max(turn.stored_at for turn in turns))
            await update_profile(self._store, owner, result.style, preconditions)
        return True


def batch_turns(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    """Yield `turns` in chronological batches of one audience each. Turns that have failed before come last."""
    batches_by_group: dict[tuple[int, Audience], list[list[Turn]]] = {}
    for turn in sorted(turns, key=lambda turn: (turn.at, turn.position)):
        size_index = min(turn.learning_failures, len(BATCH_SIZES) - 1)
        batches = batches_by_group.setdefault((size_index, turn.audience), [[]])
        batch = batches[-1]
        char_count = sum(len(earlier_turn.text) for earlier_turn in batch) + len(turn.text)
        if batch and (len(batch) >= BATCH_SIZES[size_index] or char_count > MAX_CHARS_PER_BATCH):
            batches.append([turn])
        else:
            batch.append(turn)
    all_batches = (batch for batches in batches_by_group.values() for batch in batches)
    yield from sorted(all_batches, key=lambda batch: (batch[0].learning_failures, batch[0].at))
