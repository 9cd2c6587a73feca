"""The CPU-bound part of a recall: filters, scores, thresholds and selects the passages of one index view."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from memory.domain.ids import format_record_ref
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.recall.arrays import Mask, build_membership_mask
from memory.recall.embedding.vectors import Embedding
from memory.recall.index.entry import EntryKind
from memory.recall.index.passages import MAX_PASSAGE_CHARS
from memory.recall.index.segment import hash_refs
from memory.recall.index.view import IndexView
from memory.recall.query import Hit, Query
from memory.recall.ranking.packing import SelectedRecord, select_passages
from memory.recall.ranking.priors import Priors, match_date_ranges
from memory.recall.ranking.query_analysis import QueryAnalysis
from memory.recall.ranking.scorer import PassageScorer
from memory.recall.ranking.threshold import apply_threshold

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder


class ViewSearch:
    """One query over one view. Construct it while the query is being embedded. Both steps may run on any thread."""

    def __init__(
        self, priors: Priors, is_eligible: Mask, query: Query, analysis: QueryAnalysis, encoder: Encoder | None
    ) -> None:
        is_supported = encoder is not None and (analysis.is_english or encoder.is_multilingual)
        zone = ZoneInfo(query.timezone)
        self._scorer = PassageScorer(priors, analysis, is_eligible, zone, is_language_supported=is_supported)
        self._query = query
        self._analysis = analysis
        self._baseline_cosine = encoder.baseline_cosine if encoder else 0

    def select_records(self, embedding: Embedding | None) -> list[SelectedRecord]:
        """Return the best records within the query's budget, highest score first. `embedding` is the query's."""
        view = self._scorer.view
        budget_chars = self._query.budget_chars
        scores, cosines = self._scorer.compute_scores(embedding)
        if not self._query.applies_threshold:
            return select_passages(view, scores, budget_chars)
        scores, confidence = apply_threshold(self._scorer, self._analysis, scores, cosines, self._baseline_cosine)
        if not confidence:
            return []
        # The budget shrinks with the confidence, but not below one passage.
        min_chars = min(budget_chars, MAX_PASSAGE_CHARS)
        return select_passages(view, scores, max(int(budget_chars * confidence**2), min_chars))


def build_eligibility_mask(
    view: IndexView, query: Query, expiry_cutoffs: Mapping[Owner, datetime], excluded_hits: Sequence[Hit]
) -> Mask:
    """Return which records may be returned for `query`, shaped (records,).

    A record must pass the filters of `query` and not be in `excluded_hits`. A turn must also have been stored after
    its owner's time in `expiry_cutoffs`.
    """
    is_eligible: Mask = np.array([kind.tier in query.tiers for kind in EntryKind]).take(view.kinds)
    if query.date_range:
        is_eligible &= match_date_ranges(view, [query.date_range], ZoneInfo(query.timezone))
    excluded_turn_refs = [format_record_ref(Turn.tier, turn_id) for turn_id in query.excluded_turn_ids]
    for owner, cutoff in expiry_cutoffs.items():
        is_excluded = view.stored_at <= cutoff.timestamp()
        excluded_refs = [*excluded_turn_refs, *(str(hit.record.ref) for hit in excluded_hits if hit.owner == owner)]
        if excluded_refs:
            is_excluded |= build_membership_mask(view.keys, hash_refs(excluded_refs))
        if len(expiry_cutoffs) > 1:
            is_excluded &= view.build_owner_mask(owner)
        is_eligible &= ~is_excluded
    return is_eligible
