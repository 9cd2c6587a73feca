"""Score fusion: combines the match signals, the priors and the neighboring turns into one score for each passage.

    match = z(BM25_WEIGHT * z(BM25) + DENSE_WEIGHT * z(dense) + late-interaction bonus of the top candidates)
    score = match + priors + context bonus

`z` is z-score normalization over the visible passages, so the score is in standard deviations of the match.
"""

from datetime import tzinfo

import numpy as np

from memory.recall.arrays import FloatArray, Mask, find_top_indices
from memory.recall.embedding.vectors import Embedding
from memory.recall.index.view import IndexView
from memory.recall.ranking.priors import Priors, match_date_ranges
from memory.recall.ranking.query_analysis import QueryAnalysis
from memory.recall.ranking.signals import compute_word_weights, score_bm25, score_dense, score_late_interaction

BM25_WEIGHT = 0.28
DENSE_WEIGHT = 1.0
UNSUPPORTED_LANGUAGE_DENSE_WEIGHT = 0.08
"""Replaces `DENSE_WEIGHT` for a query in a language that the model does not support."""
LATE_INTERACTION_WEIGHT = 0.6
MAX_LATE_INTERACTION_CANDIDATES = 128
"""How many top passages are reranked by late interaction."""
LATE_INTERACTION_OFFSET = 0.7
"""Added to the candidates' z-scores, so that all but about the lowest quarter get a bonus."""

NEIGHBOR_WEIGHTS = {-1: 0.4, -2: 0.3, 1: 0.25, 2: 0.1}
"""The fraction of a neighbor's match that a turn gains, by offset. An answer often shares no term with its question."""
EPISODE_SPAN_WEIGHT = 0.35
"""The fraction of the best match in its episode span that a record gains."""


class PassageScorer:
    """Scores one query. The constructor does the work that needs no embedding, while the query is being embedded."""

    def __init__(
        self, priors: Priors, analysis: QueryAnalysis, is_eligible: Mask, zone: tzinfo, *, is_language_supported: bool
    ) -> None:
        """Compute the BM25 scores and the priors. `is_eligible` (records,) marks the records that may be returned."""
        view = self.view = priors.view
        name_terms_by_speaker = [terms & analysis.term_weights.keys() for terms in priors.speaker_terms]
        is_speaker_named = [bool(terms) for terms in name_terms_by_speaker]
        term_weights = _remove_speaker_names(analysis, name_terms_by_speaker)
        self.lexical_match = score_bm25(
            view, term_weights, analysis.topic_terms, match_prefixes=not is_language_supported
        )
        self.mentions_speaker = any(is_speaker_named)
        self.is_in_date_range = match_date_ranges(view, analysis.date_ranges, zone)
        """(records,): whether the record matches a date in the query."""
        self._is_language_supported = is_language_supported

        # These are shaped (passages,).
        self._prior_scores = priors.score_passages(analysis, is_speaker_named, self.is_in_date_range, is_eligible, zone)
        self._lexical_scores = BM25_WEIGHT * _compute_z_scores(self.lexical_match.scores)
        self._candidate_priors = np.where(view.binary_vector_counts > 0, self._prior_scores / 2, -np.inf)

    def compute_scores(self, embedding: Embedding | None) -> tuple[FloatArray, FloatArray | None]:
        """Return the final scores and the cosine similarities to `embedding`, both shaped (passages,).

        An ineligible record's passages score -inf. The cosines are None if there are no vectors to compare, or if the
        model does not support the query's language.
        """
        match_scores, cosines = self.compute_match_scores(embedding)
        record_scores = np.maximum(self.view.compute_record_maxima(match_scores), 0)
        context_bonuses = self.view.broadcast_to_passages(_compute_context_bonuses(self.view, record_scores))
        return match_scores + self._prior_scores + context_bonuses, cosines

    def compute_match_scores(self, embedding: Embedding | None) -> tuple[FloatArray, FloatArray | None]:
        """Return the same as `compute_scores`, but without the priors and the context bonus."""
        view = self.view
        match_scores = self._lexical_scores
        cosines = None
        if embedding and view.has_vector.any():
            word_weights = compute_word_weights(embedding, self.lexical_match.weighted_idf)
            dense_scores, cosines = score_dense(view, embedding, word_weights)
            dense_weight = DENSE_WEIGHT if self._is_language_supported else UNSUPPORTED_LANGUAGE_DENSE_WEIGHT
            match_scores = match_scores + dense_weight * _compute_z_scores(dense_scores)
            if self._is_language_supported and word_weights.any():
                self._rerank_candidates(match_scores, embedding, word_weights)
        return _compute_z_scores(match_scores), cosines if self._is_language_supported else None

    def _rerank_candidates(self, match_scores: FloatArray, embedding: Embedding, word_weights: FloatArray) -> None:
        """Add the late-interaction bonus, in place, to the top `match_scores` (passages,) that have binary vectors."""
        candidates = find_top_indices(match_scores + self._candidate_priors, MAX_LATE_INTERACTION_CANDIDATES)
        if len(candidates):
            candidates, similarities = score_late_interaction(self.view, candidates, embedding, word_weights)
            bonuses = np.maximum(_compute_z_scores(similarities) + LATE_INTERACTION_OFFSET, 0)
            match_scores[candidates] += LATE_INTERACTION_WEIGHT * bonuses


def _remove_speaker_names(analysis: QueryAnalysis, name_terms_by_speaker: list[set[str]]) -> dict[str, float]:
    """Return the query's term weights without capitalized speaker names, unless it has no other terms.

    People rarely write their own name, so a lexical match on it would find the other speakers' turns.
    """
    has_other_terms = len(analysis.term_weights) > sum(map(len, name_terms_by_speaker))
    excluded_terms = analysis.capitalized_terms & set().union(*name_terms_by_speaker) if has_other_terms else set()
    return {term: weight for term, weight in analysis.term_weights.items() if term not in excluded_terms}


def _compute_z_scores(scores: FloatArray) -> FloatArray:
    centered = scores - scores.sum() / len(scores)
    z_scores: FloatArray = centered / (np.sqrt(centered @ centered / len(scores)) + 1e-6)
    return z_scores


def _compute_context_bonuses(view: IndexView, record_scores: FloatArray) -> FloatArray:
    """Return what each record gains from the `record_scores` of its episode span. Both are shaped (records,)."""
    span_maxima = np.maximum.reduceat(record_scores, view.span_start_indices)
    bonuses: FloatArray = EPISODE_SPAN_WEIGHT * span_maxima[view.span_indices]
    for offset, weight in NEIGHBOR_WEIGHTS.items():
        # The two slices pair each record with the one `abs(offset)` positions after it.
        earlier = slice(None, -abs(offset))
        later = slice(abs(offset), None)
        targets, neighbors = (earlier, later) if offset > 0 else (later, earlier)
        is_same_span = view.span_indices[earlier] == view.span_indices[later]
        bonuses[targets] += weight * record_scores[neighbors] * is_same_span
    return bonuses
