"""Ranks every record of a view by how similar it is to any of several texts, with no priors and no budget."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from memory.domain.ids import RecordRef
from memory.recall.arrays import find_top_indices
from memory.recall.embedding.vectors import Embedding
from memory.recall.index.passages import Span
from memory.recall.ranking.priors import Priors
from memory.recall.ranking.query_analysis import QueryAnalysis
from memory.recall.ranking.scorer import PassageScorer
from memory.recall.ranking.threshold import UNRELATED_THRESHOLD, compute_passage_evidence

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder

MAX_RANKED_RECORDS = 5000
RANK_OFFSET = 2
"""Small, so that the best match of one query outranks what many queries match weakly."""


class SimilarRecord(NamedTuple):
    ref: RecordRef
    is_relevant: bool
    """Whether it is similar in absolute terms, and not merely more so than the others."""
    spans: Sequence[Span]
    """Its passages, most similar first."""


def rank_by_similarity(
    priors: Priors, queries: Sequence[tuple[QueryAnalysis, Embedding | None]], encoder: Encoder | None
) -> list[SimilarRecord]:
    """Return the `MAX_RANKED_RECORDS` records in `priors.view` most similar to `queries`, best first."""
    view = priors.view
    is_eligible = np.ones(len(view.first_passage_indices), bool)
    scores = np.zeros(len(view), np.float32)
    is_relevant = np.zeros(len(view), bool)
    for analysis, embedding in queries:
        is_supported = encoder is not None and (analysis.is_english or encoder.is_multilingual)
        scorer = PassageScorer(priors, analysis, is_eligible, UTC, is_language_supported=is_supported)
        match_scores, cosines = scorer.compute_match_scores(embedding)
        # Reciprocal rank fusion. Z-scores are not comparable between queries: those of a rare word are far higher.
        top_indices = find_top_indices(match_scores, MAX_RANKED_RECORDS)
        scores[top_indices] += 1 / (RANK_OFFSET + np.arange(len(top_indices)))
        evidence = compute_passage_evidence(scorer, cosines, encoder.baseline_cosine if encoder else 0)
        is_relevant |= evidence >= UNRELATED_THRESHOLD

    record_indices = find_top_indices(view.compute_record_maxima(scores), MAX_RANKED_RECORDS)
    starts = view.first_passage_indices[record_indices]
    ends = np.append(view.first_passage_indices, len(view))[record_indices + 1]
    span_starts, span_ends = view.passages["start"], view.passages["end"]

    def iter_spans(start: int, end: int) -> Iterator[Span]:
        for index in sorted(range(start, end), key=lambda index: -scores[index]):
            yield int(span_starts[index]), int(span_ends[index])

    are_relevant = view.compute_record_maxima(is_relevant)[record_indices].tolist()
    return [
        SimilarRecord(RecordRef.parse(ref), is_record_relevant, list(iter_spans(start, end)) if end - start > 1 else ())
        for (_, ref), is_record_relevant, start, end in zip(
            view.resolve_refs(starts), are_relevant, starts.tolist(), ends.tolist(), strict=True
        )
    ]
