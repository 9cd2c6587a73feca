"""The corpus of one query: the passages of several segments, filtered by audience and sorted by conversation and time.

Ranking reads nothing else, so a hidden passage cannot affect even a corpus statistic such as IDF or the mean vector.

Arrays are indexed in one of three ways:

- by row: a position in the concatenation of all segments, including hidden passages;
- by passage: a position among the visible passages, in sorted order;
- by record: a position among the visible records, in the same order. A record is one or more consecutive passages.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from memory.domain.audience import Audience, may_recall
from memory.domain.owner import Owner
from memory.domain.retention import CONVERSATION_IDLE_TIMEOUT
from memory.recall.arrays import Array, FloatArray, Mask, compute_offsets
from memory.recall.embedding.vectors import get_quantization_scale
from memory.recall.index.segment import Segment, argsort_rows, view_as_rows
from memory.recall.query import RecallScope

VIEW_BYTES_PER_ROW = 220
"""An upper bound on the memory use of a view and its priors."""
MEAN_SHRINKAGE_COUNT = 8
"""The mean vector is shrunk as if there were this many more zero vectors, or centering would cancel a small corpus."""

_HIDDEN = -1
"""The passage index or speaker index of a row that the audience may not see."""


class ScopedSegment(NamedTuple):
    scope: RecallScope
    segment: Segment


class IndexView:
    """The passages of `scoped_segments` that their scopes may recall. It does not change after construction."""

    def __init__(self, scoped_segments: Sequence[ScopedSegment]) -> None:
        self._scoped_segments = scoped_segments
        segments = [segment for _, segment in scoped_segments]
        self._segment_offsets = compute_offsets(np.array([len(segment) for segment in segments]))

        # Filter each segment by audience. Each list gets one array for each segment.
        indices_by_speaker: dict[str, int] = {}
        visible_rows = []
        raw_rows = []
        row_speakers = []
        vector_sums = []
        for (scope, segment), offset in zip(scoped_segments, self._segment_offsets, strict=True):
            label_speakers = np.array(
                [_assign_speaker_index(label, scope.reply_audience, indices_by_speaker) for label in segment.labels]
            )
            rows = segment.sort_order[label_speakers[segment.label_indices[segment.sort_order]] != _HIDDEN]
            visible_rows.append(rows + offset)
            raw_rows.append(segment.raw_rows.take(rows, axis=0))
            row_speakers.append(label_speakers[segment.label_indices[rows]])
            vector_sums.append(segment.vector_sums[label_speakers != _HIDDEN].sum(axis=0))

        unsorted_rows = np.concatenate(raw_rows)
        order = argsort_rows(unsorted_rows)
        self._rows_by_passage = np.concatenate(visible_rows)[order]
        self._passages_by_row = np.full(sum(map(len, segments)), _HIDDEN)
        self._passages_by_row[self._rows_by_passage] = np.arange(len(order))

        self.passages = view_as_rows(unsorted_rows.take(order, axis=0))
        """(passages,): the `ROW_DTYPE` metadata."""
        self.has_vector = self._select_visible([segment.has_vector for segment in segments])
        """(passages,): whether the current model embedded the passage."""
        self.binary_vector_counts = self._select_visible([segment.binary_vector_counts for segment in segments])
        """(passages,): the number of binary word vectors."""
        self.term_counts = self.passages["term_count"].copy()
        """(passages,): the number of distinct terms, which is the document length in BM25."""

        vector_sum: FloatArray = np.array(vector_sums, np.float32).sum(axis=0)
        self.mean_vector: FloatArray = vector_sum / np.float32(np.count_nonzero(self.has_vector) + MEAN_SHRINKAGE_COUNT)
        """(dimensions,): the centroid of the passages' unit vectors, which dense scoring subtracts."""
        self.inverse_mean_distances = np.zeros(len(order), np.float32)
        """(passages,): 1 / |vector - mean_vector|, or 0 for a passage without a vector."""
        if self.has_vector.any():
            self.mean_vector /= get_quantization_scale(len(self.mean_vector))
            [mean_dot_products] = self.compute_dot_products(self.mean_vector[None])
            squared_distances = 1 + self.mean_vector @ self.mean_vector - 2 * mean_dot_products
            self.inverse_mean_distances = self.has_vector / np.sqrt(np.maximum(squared_distances, 1e-4))

        is_first_passage = self.passages["start"] == 0
        self.first_passage_indices = np.flatnonzero(is_first_passage)
        """(records,): the index of each record's first passage."""
        self.record_indices = is_first_passage.cumsum() - 1
        """(passages,): the index of each passage's record."""
        self.speakers = list(indices_by_speaker)
        """The distinct speaker names. Any record but a turn has the empty name."""
        self.speaker_indices = np.concatenate(row_speakers)[order[self.first_passage_indices]]
        """(records,): each record's index into `speakers`."""

        # Each of these is shaped (records,).
        self.kinds = self.get_column("kind")
        self.keys = self.get_column("key")
        self.stored_at = self.get_column("stored_at")
        self.period_starts = self.get_column("period_start")
        self.period_ends = self.get_column("period_end")
        self.timestamps = self.get_column("timestamp").astype(float)

        # An episode span is a run of one conversation's turns with no idle gap. Any other record is its own span.
        conversations = self.get_column("conversation")
        follows_idle_gap = np.diff(self.timestamps) > CONVERSATION_IDLE_TIMEOUT.total_seconds()
        starts_span = np.ones(len(self.first_passage_indices), bool)
        starts_span[1:] = (conversations[1:] != conversations[:-1]) | follows_idle_gap
        self.span_indices = starts_span.cumsum() - 1
        """(records,): the index of each record's episode span."""
        self.span_start_indices = np.flatnonzero(starts_span)
        """(episode spans,): the index of each span's first record."""
        self.has_next_in_span = ~starts_span[1:]
        """(records - 1,): whether the next record is in the same episode span."""

    def __len__(self) -> int:
        """Return the number of visible passages."""
        return len(self._rows_by_passage)

    def get_column(self, field_name: str) -> Array:
        """Return the `ROW_DTYPE` field `field_name` of each record's first passage, shaped (records,)."""
        values: Array = self.passages[field_name][self.first_passage_indices]
        return values

    def compute_record_maxima(self, scores: Array) -> Array:
        """Reduce `scores` (passages,) to a new array (records,) with the maximum over each record's passages."""
        if len(self.first_passage_indices) == len(self):
            return scores.copy()
        return np.maximum.reduceat(scores, self.first_passage_indices)

    def broadcast_to_passages(self, values: Array) -> Array:
        """Expand `values` (records,) to (passages,). The result may be `values` itself."""
        return values if len(self.first_passage_indices) == len(self) else values.take(self.record_indices)

    def resolve_refs(self, passage_indices: Array) -> list[tuple[RecallScope, str]]:
        """Return the scope and the encoded record ref of each of `passage_indices`."""
        rows = self._rows_by_passage[passage_indices]
        segment_indices = self._find_segment_indices(rows)
        segment_rows = rows - self._segment_offsets[segment_indices]
        refs = []
        for segment_index, segment_row in zip(segment_indices.tolist(), segment_rows.tolist(), strict=True):
            scope, segment = self._scoped_segments[segment_index]
            refs.append((scope, segment.refs[segment_row].decode()))
        return refs

    def build_owner_mask(self, owner: Owner) -> Mask:
        """Return which records belong to `owner`, shaped (records,)."""
        is_owner_segment = np.array([scope.owner == owner for scope, _ in self._scoped_segments])
        return is_owner_segment[self._find_segment_indices(self._rows_by_passage[self.first_passage_indices])]

    def find_postings(self, lower_bounds: Array, upper_bounds: Array) -> tuple[Array, Array]:
        """Return the visible postings within each inclusive range of term hashes, as range and passage indices.

        The bounds are shaped (ranges,), and both results (matching postings,).
        """
        range_indices = []
        rows = []
        for (_, segment), offset in zip(self._scoped_segments, self._segment_offsets, strict=True):
            segment_ranges, segment_rows = segment.find_postings(lower_bounds, upper_bounds)
            range_indices.append(segment_ranges)
            rows.append(segment_rows + offset)
        passage_indices = self._passages_by_row[np.concatenate(rows)]
        is_visible = passage_indices != _HIDDEN
        return np.concatenate(range_indices)[is_visible], passage_indices[is_visible]

    def compute_dot_products(self, query_vectors: FloatArray) -> FloatArray:
        """Return the dot products (queries, passages) of `query_vectors` (queries, dimensions) and the unit vectors."""
        # Quantize the queries too. Integer sums are exact, so a score does not depend on how rows are segmented.
        step_sizes = np.maximum(np.abs(query_vectors).max(axis=1, keepdims=True), 1e-9) / 127
        quantized = np.rint(query_vectors / step_sizes).astype(np.int8)
        row_products = np.concatenate(
            [segment.compute_dot_products(quantized) for _, segment in self._scoped_segments], axis=1, dtype=np.float32
        )
        scales = step_sizes / get_quantization_scale(query_vectors.shape[1])
        dot_products: FloatArray = row_products.take(self._rows_by_passage, axis=1) * scales
        return dot_products

    def get_binary_vectors(self, passage_indices: Array) -> tuple[Array, Array]:
        """Return `passage_indices` sorted by row, and their binary word vectors (words, 4) in that order."""
        rows = np.sort(self._rows_by_passage[passage_indices])
        bounds = pairwise([*rows.searchsorted(self._segment_offsets).tolist(), len(rows)])
        binary_vectors = [
            segment.get_binary_vectors(rows[start:end] - offset)
            for (_, segment), offset, (start, end) in zip(
                self._scoped_segments, self._segment_offsets, bounds, strict=True
            )
            if start < end
        ]
        return self._passages_by_row[rows], np.concatenate(binary_vectors)

    def _select_visible(self, values_by_segment: Sequence[Array]) -> Array:
        """Combine one (segment rows,) array for each segment into one (passages,) array."""
        values: Array = np.concatenate(values_by_segment)[self._rows_by_passage]
        return values

    def _find_segment_indices(self, rows: Array) -> Array:
        segment_indices: Array = self._segment_offsets.searchsorted(rows, side="right") - 1
        return segment_indices


def _assign_speaker_index(label: bytes, reply_audience: Audience, indices_by_speaker: dict[str, int]) -> int:
    """Return the index of the speaker in `label`, assigning one if new, or `_HIDDEN` if the label is not visible."""
    audience, _, speaker = label.decode().partition(" ")
    if not may_recall(Audience(audience), reply_audience=reply_audience):
        return _HIDDEN
    return indices_by_speaker.setdefault(speaker, len(indices_by_speaker))
