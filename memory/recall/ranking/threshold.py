"""The relevance threshold: decides whether any result is relevant, and how much of the budget the results may use.

Ranking scores are relative, so even an unrelated query has a best passage. The threshold uses an absolute measure,
called evidence: the cosine similarity above the model's baseline, plus the coverage of the query's topic terms.
"""

import numpy as np

from memory.recall.arrays import FloatArray
from memory.recall.ranking.query_analysis import QueryAnalysis
from memory.recall.ranking.scorer import PassageScorer

COVERAGE_WEIGHT = 0.4
"""The evidence for containing all topic terms, which is added to the cosine."""
LEXICAL_ONLY_COVERAGE_WEIGHT = 0.7
"""The same without a cosine. It multiplies the square root of the coverage, so the first matching term counts most."""
PERSONAL_QUERY_BONUS = 0.15
"""For a query about its author or an earlier answer."""
NAMED_SPEAKER_BONUS = 0.25
"""For a query that names a speaker."""

UNRELATED_THRESHOLD = 0.33
RELATED_THRESHOLD = 0.47
"""As the highest evidence rises from `UNRELATED_THRESHOLD` to this value, the confidence rises from 0 to 1."""
MIN_RECORD_EVIDENCE = 0.1
"""At any confidence, a record or an adjacent one in its episode span must have this much evidence."""


def compute_passage_evidence(scorer: PassageScorer, cosines: FloatArray | None, baseline_cosine: float) -> FloatArray:
    """Return the evidence of each passage. Both it and `cosines` are shaped (passages,)."""
    coverage = scorer.lexical_match.topic_coverage
    lexical_evidence: FloatArray = LEXICAL_ONLY_COVERAGE_WEIGHT * np.sqrt(np.maximum(coverage, 0))
    if cosines is None:
        return lexical_evidence
    hybrid_evidence = (cosines - baseline_cosine) / (1 - baseline_cosine) + COVERAGE_WEIGHT * coverage
    return np.where(scorer.view.has_vector, hybrid_evidence, lexical_evidence)


def apply_threshold(
    scorer: PassageScorer,
    analysis: QueryAnalysis,
    scores: FloatArray,
    cosines: FloatArray | None,
    baseline_cosine: float,
) -> tuple[FloatArray, float]:
    """Return `scores` with -inf for irrelevant passages, and the confidence from 0 to 1 that any result is relevant.

    `scores` and `cosines` are shaped (passages,). `baseline_cosine` is the model's cosine for unrelated texts.
    """
    view = scorer.view
    passage_evidence = compute_passage_evidence(scorer, cosines, baseline_cosine)
    record_evidence = view.compute_record_maxima(np.where(scores > -np.inf, passage_evidence, 0))
    if scorer.mentions_speaker:
        record_evidence += NAMED_SPEAKER_BONUS
    if not analysis.topic_terms and scorer.is_in_date_range.any():
        # The date is the only criterion, as in "what did we discuss yesterday?".
        record_evidence = np.where(scorer.is_in_date_range, RELATED_THRESHOLD, 0)
    elif scorer.mentions_speaker:
        record_evidence[scorer.is_in_date_range] = RELATED_THRESHOLD
    elif analysis.is_personal:
        record_evidence[scorer.is_in_date_range] += PERSONAL_QUERY_BONUS
    max_evidence = float(record_evidence.max()) + PERSONAL_QUERY_BONUS * analysis.is_personal
    confidence = min((max_evidence - UNRELATED_THRESHOLD) / (RELATED_THRESHOLD - UNRELATED_THRESHOLD), 1)

    has_evidence = record_evidence >= MIN_RECORD_EVIDENCE
    is_relevant = has_evidence.copy()
    is_relevant[1:] |= has_evidence[:-1] & view.has_next_in_span
    is_relevant[:-1] |= has_evidence[1:] & view.has_next_in_span
    return np.where(view.broadcast_to_passages(is_relevant), scores, -np.inf), max(confidence, 0)
