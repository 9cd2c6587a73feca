"""The five steps of an erasure, for one person's scope.

1. Erase what the request names directly (`planner.py`).
2. Withdraw the episodes and summaries that were derived from it (`change_set.py`).
3. Withhold the candidates: what was written with it in the prompt (`candidates.py`).
4. Have a model name the candidates that reveal it (`review.py`). Erase the named answers, and release the rest.
5. Leave what is named and is a member's own withheld, for them to confirm.

Steps 1 to 3 are one commit for each owner. If step 4 fails, everything stays as step 3 left it.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import structlog
from redis.exceptions import OutOfMemoryError

from memory.domain.audience import DM
from memory.domain.ids import RecordRef, build_short_id
from memory.domain.owner import Owner
from memory.erasure.candidates import MAX_CANDIDATES, MAX_WITHHELD_CANDIDATES, CandidateSelector
from memory.erasure.executor import PlanExecutor
from memory.erasure.items import Item
from memory.erasure.lineage import Link
from memory.erasure.plan import ErasurePlan
from memory.erasure.planner import ErasureRequest
from memory.erasure.review import MAX_BYTES_PER_CANDIDATE, ReviewResult, ReviewRound, Subject, review_candidates
from memory.erasure.scope import ErasureScope
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError, StructuredModel
from memory.recall.index.passages import Span
from memory.recall.query import RecallScope
from memory.recall.ranking.similarity import SimilarRecord
from memory.recall.retriever import Retriever
from memory.text.languages import list_language_samples

REVIEW_TIMEOUT_SECONDS = 40

log = structlog.get_logger()


@dataclass(slots=True)
class OpenErasure:
    """An erasure that has been planned, and has not finished."""

    scope: ErasureScope
    request: ErasureRequest
    plan: ErasurePlan
    """Steps 1 to 3."""
    selector: CandidateSelector
    ranking: Sequence[SimilarRecord]
    removed_refs: set[RecordRef] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class ReviewOutcome:
    is_complete: bool = True
    undecided_items: Sequence[Item] = ()
    """What stays withheld: the members' own items that were named or, if the review failed, every candidate."""
    unsupported_items: Sequence[Item] = ()
    """What came from an edited message and no longer follows from it. All but team entries are already erased."""


@dataclass(frozen=True, slots=True)
class ErasureProcedure:
    executor: PlanExecutor
    retriever: Retriever
    model: StructuredModel | None
    """None without an API key, in which case every review fails."""

    async def prepare_erasure(
        self, scope: ErasureScope, request: ErasureRequest, *, extra_roots: Sequence[Link] = ()
    ) -> OpenErasure:
        """Plan steps 1 to 3. `extra_roots` are erased outside `scope`, or are being erased by the caller."""
        plan = request.plan
        # The id is the same if the erasure is repeated after a crash, which can then release what it withheld before.
        erased_ids = [*plan.source_turn_ids, *map(str, plan.refs), *(root.id for root in extra_roots)]
        review_id = build_short_id(
            str(scope.owners[0]), *sorted(erased_ids), *sorted(plan.file_ids), *request.subject.texts[:1]
        )
        erased_links = await self._load_erased_links(scope)
        selector = await asyncio.to_thread(CandidateSelector, scope, request, erased_links, extra_roots)

        ranking: Sequence[SimilarRecord] = ()
        plan = replace(plan, refs=selector.erased_refs, planned_refs=selector.planned_refs)
        if request.subject.texts:
            ranking = await self._rank_records(scope, request.subject.texts) if selector.has_more else ()
            candidates = await asyncio.to_thread(selector.select_first_round, ranking)
            plan = replace(plan, review_id=review_id, withheld_refs={item.ref for item in candidates})
        return OpenErasure(scope, request, plan, selector, ranking)

    async def begin_erasure(self, erasure: OpenErasure) -> None:
        """Run steps 1 to 3."""
        erasure.removed_refs |= await self.executor.apply_plan(erasure.scope, erasure.plan)

    async def finish_erasure(self, erasure: OpenErasure, payer: Owner) -> ReviewOutcome:
        """Run steps 4 and 5, billed to `payer`, and add what they erase to `erasure.removed_refs`."""
        try:
            return await self._review_and_settle(erasure, payer)
        finally:
            await self.release_scope(erasure.scope)

    async def release_scope(self, scope: ErasureScope) -> None:
        """Free the cached copies of the scope's records, and have its deleted rolling summaries rebuilt."""
        for working_set in (*scope.working_sets, *scope.team_working_sets):
            self.retriever.evict_owner(working_set.owner)
        for conversation_id, payer in scope.summary_payers.items():
            await self.executor.hooks.schedule_summary_rebuild(conversation_id, payer)

    async def _review_and_settle(self, erasure: OpenErasure, payer: Owner) -> ReviewOutcome:
        scope, request = erasure.scope, erasure.request
        withheld_refs = scope.list_withheld_refs(erasure.plan.review_id)
        if not request.subject.texts or not (withheld_refs or erasure.selector.has_more):
            return ReviewOutcome()
        candidates = scope.find_items(withheld_refs)
        try:
            async with asyncio.timeout(REVIEW_TIMEOUT_SECONDS):
                revealing_items = await self._run_rounds(erasure, candidates, payer)
        except (ModelUnavailableError, InvalidOutputError, TimeoutError, OutOfMemoryError) as error:
            reason = str(error) or "timeout"
            log.warning("review_failed", owner=str(scope.owners[0]), reason=reason, withheld_count=len(candidates))
            return ReviewOutcome(is_complete=False, undecided_items=candidates)

        await self.executor.scope_loader.refresh_scope(scope)
        revealing_items = scope.find_items([item.ref for item in revealing_items])
        unsupported_items = [item for item in revealing_items if item.ref in request.dependent_refs]
        kept_refs = {item.ref for item in revealing_items if item.needs_confirmation} - request.dependent_refs
        entry_refs = {item.ref for item in unsupported_items if scope.is_team_entry(item.ref)}
        revealing_refs = {item.ref for item in revealing_items}
        plan = ErasurePlan(
            refs=revealing_refs - kept_refs - entry_refs,
            review_id=erasure.plan.review_id,
            withheld_refs=kept_refs,
            released_refs=set(withheld_refs) - revealing_refs,
            # The second round's candidates were not withheld, so a reply in progress may have read them.
            interrupts_replies=not revealing_refs.issubset(withheld_refs),
        )
        erasure.removed_refs |= await self.executor.apply_plan(scope, plan)
        kind_counts = Counter(item.kind.value for item in revealing_items)
        log.info(
            "review_finished", owner=str(scope.owners[0]), withheld_count=len(candidates), revealing=dict(kind_counts)
        )
        undecided_items = scope.find_items([item.ref for item in revealing_items if item.ref in kept_refs])
        return ReviewOutcome(undecided_items=undecided_items, unsupported_items=unsupported_items)

    async def _run_rounds(self, erasure: OpenErasure, candidates: Sequence[Item], payer: Owner) -> list[Item]:
        """Return the items that the model names among `candidates`, and among those to which its verdicts lead."""
        if self.model is None:
            raise ModelUnavailableError("no API key is set")
        scope, subject, selector = erasure.scope, erasure.request.subject, erasure.selector
        first_result = await review_candidates(
            self.model,
            payer,
            ReviewRound(
                subject=subject,
                items=candidates,
                max_bytes=MAX_WITHHELD_CANDIDATES * MAX_BYTES_PER_CANDIDATE,
                best_spans=_index_spans(erasure.ranking),
                needs_search=selector.has_more,
                language_samples=await asyncio.to_thread(_list_language_samples, scope) if selector.has_more else (),
            ),
        )
        if not selector.has_more:
            return first_result.revealing_items

        # Whatever was erased during the first round must not be sent in the second.
        await self.executor.scope_loader.refresh_scope(scope)
        ranking = await self._rank_records(scope, _list_search_texts(subject, first_result))
        reviewed_refs = {item.ref for item in candidates}
        selected_items = await asyncio.to_thread(selector.select_second_round, ranking, first_result.revealing_items)
        second_result = await review_candidates(
            self.model,
            payer,
            ReviewRound(
                subject=subject,
                items=[item for item in selected_items if item.ref not in reviewed_refs],
                max_bytes=(MAX_CANDIDATES - MAX_WITHHELD_CANDIDATES) * MAX_BYTES_PER_CANDIDATE,
                best_spans=_index_spans(ranking),
            ),
        )
        return [*first_result.revealing_items, *second_result.revealing_items]

    async def _rank_records(self, scope: ErasureScope, texts: Sequence[str]) -> list[SimilarRecord]:
        return await self.retriever.rank_similar_records([RecallScope(owner, DM) for owner in scope.owners], texts)

    async def _load_erased_links(self, scope: ErasureScope) -> list[Link]:
        links: list[Link] = []
        for working_set in scope.working_sets:
            since = working_set.since or scope.expiry_cutoff
            links += map(
                Link.parse, await self.executor.store.load_serialized_erased_links(working_set.owner, since=since)
            )
        return links


def _list_language_samples(scope: ErasureScope) -> list[str]:
    messages = (turn for turn in scope.iter_turns() if turn.role == "user" and not turn.withheld_by)
    return list_language_samples(list({message.id: message.text for message in messages}.values()))


def _list_search_texts(subject: Subject, result: ReviewResult) -> list[str]:
    return [*result.search_phrases, *subject.texts]


def _index_spans(ranking: Sequence[SimilarRecord]) -> Mapping[RecordRef, Sequence[Span]]:
    return {match.ref: match.spans for match in ranking if match.spans}
