"""The entry point of recall: loads the index, ranks its passages against a query, and resolves them to records."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from itertools import chain, islice, zip_longest
from typing import Any
from zoneinfo import ZoneInfo

from memory.domain.audience import may_recall
from memory.domain.fact_view import FactView
from memory.domain.owner import Owner
from memory.domain.records import RECORD_TYPES_BY_TIER, Fact
from memory.recall.embedding.vectors import Embedding
from memory.recall.index.cache import SnapshotCache
from memory.recall.index.entry import get_speaker
from memory.recall.index.indexer import Indexer
from memory.recall.index.passages import build_excerpt, split_passages
from memory.recall.index.reindex import Reindexer
from memory.recall.index.snapshot import Snapshot
from memory.recall.query import Hit, Query, RecallResult, RecallScope
from memory.recall.ranking.packing import SelectedRecord, format_speaker_prefix, pack_hits
from memory.recall.ranking.priors import Priors, PriorsCache
from memory.recall.ranking.query_analysis import MAX_EMBEDDED_CHARS, QueryAnalysis, truncate_middle
from memory.recall.ranking.search import ViewSearch, build_eligibility_mask
from memory.recall.ranking.similarity import SimilarRecord, rank_by_similarity
from memory.store.memory_store import MemoryStore

DEFAULT_CACHE_BYTES = 128 * 10**6
PREFETCH_TTL_SECONDS = 0.25
"""How long a speculative embedding is kept. An idle worker claims a new message well within this time."""
MAX_ROWS_ON_EVENT_LOOP = 20_000
"""Ranking this many passages takes a few milliseconds. More are ranked on a thread, which adds latency."""
MAX_SIMILARITY_QUERIES = 64

type _Snapshots = Mapping[RecallScope, Snapshot]


class Retriever:
    """Answers queries from an in-process cache of the index, which it validates against Redis on every call."""

    def __init__(self, store: MemoryStore, indexer: Indexer, *, cache_bytes: int = DEFAULT_CACHE_BYTES) -> None:
        self._store = store
        self._indexer = indexer
        self._snapshot_cache = SnapshotCache(store, cache_bytes)
        self._priors_cache = PriorsCache()
        self._reindexer = Reindexer(store, indexer)

    @property
    def cached_bytes(self) -> int:
        return self._snapshot_cache.size_bytes

    async def recall_records(self, scopes: Sequence[RecallScope], query: Query) -> RecallResult:
        """Return the records in `scopes` that best match `query`, ranked together.

        The result reflects every write and erasure that finished before this call, in any process.
        """
        now = self._store.clock()
        encoder = self._indexer.encoder

        # The embedding is computed on a thread during the steps below. Without recent messages there is no query
        # expansion, so it can start even before the analysis.
        pending_embedding = None
        if encoder and query.budget_chars and not query.recent_messages:
            pending_embedding = self.prefetch_embedding(query.text)
        today = now.astimezone(ZoneInfo(query.timezone)).date()
        analysis = QueryAnalysis.from_query(query, today)
        needs_search = query.budget_chars > 0 and not (query.applies_threshold and analysis.is_small_talk)
        if encoder and needs_search:
            pending_embedding = pending_embedding or self._indexer.embed_message(analysis.embedding_text, encoder)
        elif pending_embedding:
            pending_embedding.cancel()

        snapshots = await self._snapshot_cache.load_snapshots(scopes, encoder)
        core_facts = pack_hits(_iter_core_facts(snapshots, today), query.core_chars) if query.core_chars else ()
        summaries = pack_hits(_iter_summaries(snapshots), query.summary_chars) if query.summary_chars else ()
        priors = await self._prepare_priors(snapshots) if needs_search else None
        if not priors:
            return RecallResult(core_facts, summaries)

        excluded_hits = (*core_facts, *summaries)
        expiry_cutoffs = {
            scope.owner: now - (await self._store.get_retention(scope.owner.workspace_id)).turn for scope in snapshots
        }
        is_eligible = build_eligibility_mask(priors.view, query, expiry_cutoffs, excluded_hits)
        selections = []
        if is_eligible.any():
            search = await _run_cpu_bound(snapshots, ViewSearch, priors, is_eligible, query, analysis, encoder)
            embedding = await pending_embedding if pending_embedding else None
            selections = await _run_cpu_bound(snapshots, search.select_records, embedding)
        hit_groups = await self._load_hit_groups(snapshots, selections)
        return RecallResult(core_facts, summaries, pack_hits(hit_groups, query.budget_chars, excluded_hits))

    async def rank_similar_records(self, scopes: Sequence[RecallScope], texts: Sequence[str]) -> list[SimilarRecord]:
        """Return the records in `scopes` that are most similar to any part of `texts`, best first."""
        encoder = self._indexer.encoder
        priors = await self._prepare_priors(await self._snapshot_cache.load_snapshots(scopes, encoder))
        if not priors:
            return []
        passages_by_text = ([text[start:end] for start, end in split_passages(text)] for text in texts)
        # Every text's first passage comes before any text's second.
        passages = filter(None, chain.from_iterable(zip_longest(*passages_by_text)))
        queries = []
        for passage in islice(passages, MAX_SIMILARITY_QUERIES):
            analysis = QueryAnalysis.from_query(Query(passage), self._store.clock().date())
            embedding = await self._indexer.embed_message(analysis.embedding_text, encoder) if encoder else None
            queries.append((analysis, embedding))
        return await asyncio.to_thread(rank_by_similarity, priors, queries, encoder)

    async def warm_cache(self, owner: Owner, scopes: Sequence[RecallScope] = ()) -> None:
        """Refresh the snapshots and priors that the next recall in `scopes` needs, if `owner` is already cached.

        Call it after a write. `scopes` defaults to those last passed for `owner`.
        """
        if scopes := self._snapshot_cache.resolve_warmup_scopes(owner, scopes):
            await self._prepare_priors(await self._snapshot_cache.load_snapshots(scopes, self._indexer.encoder))

    def prefetch_embedding(self, message: str) -> asyncio.Future[Embedding] | None:
        """Start embedding `message`, or return None if no model is loaded.

        While the caller keeps a reference to the result, recalling for `message` and indexing it both reuse it.
        """
        encoder = self._indexer.encoder
        return self._indexer.embed_message(truncate_middle(message, MAX_EMBEDDED_CHARS), encoder) if encoder else None

    def prefetch_embedding_if_idle(self, message: str) -> None:
        """Embed `message` speculatively, unless that would queue behind another, and keep the result briefly.

        The message may yet be rejected or claimed by another process, so it must not build a backlog.
        """
        if self._indexer.is_idle:
            references = [self.prefetch_embedding(message)]
            asyncio.get_running_loop().call_later(PREFETCH_TTL_SECONDS, references.clear)

    async def evict_stale(self) -> None:
        """Free the cached data of records that any process has erased or changed."""
        await self._snapshot_cache.evict_stale()

    def evict_owner(self, owner: Owner) -> None:
        """Free the cached data of `owner`, and cancel their reindexing."""
        self._snapshot_cache.evict_owner(owner)
        self._reindexer.cancel_reindex(owner)

    async def wait_for_reindex(self) -> bool:
        """Wait for the reindexing that earlier recalls started. Return False if none was in progress."""
        return await self._reindexer.wait_for_tasks()

    async def close(self) -> None:
        """Cancel all reindexing. The next recall for each owner, in any process, resumes it."""
        await self._reindexer.close()

    async def _prepare_priors(self, snapshots: _Snapshots) -> Priors | None:
        """Return the priors of `snapshots`, or None if no passage is visible. Start reindexing any that need it."""
        for scope, snapshot in snapshots.items():
            if snapshot.has_missing_vectors:
                self._reindexer.start_reindex(scope.owner, snapshot)
        if not any(snapshot.row_count for snapshot in snapshots.values()):
            return None
        return await _run_cpu_bound(snapshots, self._priors_cache.get_priors, snapshots)

    async def _load_hit_groups(self, snapshots: _Snapshots, selections: Sequence[SelectedRecord]) -> list[list[Hit]]:
        """Resolve each of `selections` to a group of hits that must be returned together or not at all."""
        ids_by_scope_and_tier: dict[tuple[RecallScope, str], list[str]] = {}
        for selection in selections:
            ids_by_scope_and_tier.setdefault((selection.scope, selection.tier), []).append(selection.id)
        records_by_scope_and_tier = {
            (scope, tier): snapshots[scope].get_records(tier)
            or await self._store.load_records(scope.owner, RECORD_TYPES_BY_TIER[tier], ids)
            for (scope, tier), ids in ids_by_scope_and_tier.items()
            if tier != Fact.tier
        }
        groups = []
        for selection in selections:
            scope = selection.scope
            if selection.tier == Fact.tier:
                fact_view = snapshots[scope].fact_cache.get_fact_view(scope.reply_audience)
                groups.append(_build_fact_hits(scope.owner, fact_view, selection.id))
                continue
            record = records_by_scope_and_tier[scope, selection.tier].get(selection.id)
            # A record that was loaded after ranking may have been erased, withheld or replaced in between.
            if record and not record.withheld_by and may_recall(record.audience, reply_audience=scope.reply_audience):
                text = format_speaker_prefix(get_speaker(record)) + build_excerpt(record.text, selection.spans)
                groups.append([Hit(scope.owner, record, text)])
        return groups


async def _run_cpu_bound[Result](snapshots: _Snapshots, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, whose cost grows with `snapshots`, on a thread if they exceed `MAX_ROWS_ON_EVENT_LOOP`."""
    if sum(snapshot.row_count for snapshot in snapshots.values()) <= MAX_ROWS_ON_EVENT_LOOP:
        return function(*arguments)
    return await asyncio.to_thread(function, *arguments)


def _iter_core_facts(snapshots: _Snapshots, today: date) -> Iterator[list[Hit]]:
    """Return each core fact as its own group, round-robin across scopes so that none uses up the budget."""
    hits_by_scope = [
        [Hit(scope.owner, fact, fact.text) for fact in snapshot.fact_cache.list_core_facts(scope.reply_audience, today)]
        for scope, snapshot in snapshots.items()
    ]
    return ([hit] for hits_at_rank in zip_longest(*hits_by_scope) for hit in hits_at_rank if hit)


def _iter_summaries(snapshots: _Snapshots) -> Iterator[list[Hit]]:
    """Return each visible summary as its own group, newest first."""
    hits = [
        Hit(scope.owner, summary, summary.text)
        for scope, snapshot in snapshots.items()
        for summary in snapshot.fact_cache.summaries.values()
        if not summary.withheld_by and may_recall(summary.audience, reply_audience=scope.reply_audience)
    ]
    return ([hit] for hit in sorted(hits, key=lambda hit: hit.record.at, reverse=True))


def _build_fact_hits(owner: Owner, fact_view: FactView, fact_id: str) -> list[Hit]:
    """Return the hits for the matched fact `fact_id`: its current version, then the superseded one that matched.

    A merged duplicate resolves to the fact that it was merged into, and a tombstone to the fact that it ended.
    """
    fact = fact_view.visible.get(fact_id)
    if fact and fact.is_tombstone:
        fact = next(iter(fact_view.list_superseded_facts(fact)), None)
    versions: dict[str, Fact] = {}
    while fact and fact.id not in versions:
        versions[fact.id] = fact
        fact = fact_view.get_superseding_fact(fact)

    hits = [
        Hit(owner, version, version.text, plan_order=fact_view.get_plan_order(version) if version.status else None)
        for version in versions.values()
        if version.id in fact_view.current
    ]
    visible_versions = (version for version in versions.values() if version.id in fact_view.visible)
    superseded = next(filter(fact_view.is_superseded, visible_versions), None)
    if superseded and (superseding := fact_view.get_superseding_fact(superseded)):
        hits.append(Hit(owner, superseded, superseded.text, superseded_at=superseding.at))
    return hits
