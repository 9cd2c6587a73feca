"""Immutable index segments: the entries of some records as an inverted index and a matrix of vectors.

As in a log-structured merge tree, a write appends a small segment, and small segments are merged. A segment never
changes, so one thread can rank it while its replacement is built. A row is one passage.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numkong
import numpy as np

from memory.recall.arrays import Array, Mask, build_membership_mask, compute_offsets, expand_ranges
from memory.recall.embedding.vectors import BINARY_VECTOR_BYTES
from memory.recall.index.entry import ENTRY_HEADER, ROW_BITS, ROW_DTYPE, SORT_KEY_BYTES, hash_key

MAX_ROWS_PER_SEGMENT = 8192
"""`append_segment` merges up to this size, so that no single change copies more than a few megabytes."""

_MERGE_SIZE_RATIO = 16
_MERGE_MARGIN_ROWS = 64
_DERIVED_BYTES_PER_ROW = 40
"""An allowance for the narrow arrays and the cached properties of a segment."""
ROW_MASK = np.uint64(2**ROW_BITS - 1)


@dataclass(frozen=True, eq=False)
class Segment:
    raw_rows: Array
    """uint8 (rows, `ROW_DTYPE.itemsize`): passage metadata. numpy copies bytes much faster than structured rows."""
    refs: Array
    """(rows,): the encoded `RecordRef` of each row's record."""
    labels: tuple[bytes, ...]
    """The distinct labels, each of the form `AUDIENCE SPEAKER`."""
    label_indices: Array
    """(rows,): each row's index into `labels`."""
    postings: Array
    """uint64 (postings,): the inverted index, sorted. Each is a term hash with a row index in its low `ROW_BITS`."""
    has_vector: Mask
    """(rows,): whether the current model embedded the row. If not, it has a zero vector and no binary vectors."""
    vectors: Array
    """int8 (rows, dimensions): the quantized passage vectors."""
    binary_vector_counts: Array
    """(rows,): how many consecutive `binary_vectors` belong to each row."""
    binary_vectors: Array
    """uint64 (words, 4): the binary word vectors of all rows, concatenated in row order."""

    @classmethod
    def parse(cls, entries: Mapping[bytes, bytes], model_tag: int, dimensions: int) -> Self:
        """Build a segment from `entries`, keyed by encoded ref. Vectors of any model but `model_tag` are dropped."""
        labels: dict[bytes, int] = {}
        label_indices = []
        row_counts = []
        uses_model = []
        rows = []
        terms = []
        vectors = []
        binary_vectors = []
        for entry in entries.values():
            entry_model_tag, label_size, rows_size, terms_size, vectors_size, _ = ENTRY_HEADER.unpack_from(entry)
            rows_offset = ENTRY_HEADER.size + label_size
            terms_offset = rows_offset + rows_size
            vectors_offset = terms_offset + terms_size
            label_indices.append(labels.setdefault(entry[ENTRY_HEADER.size : rows_offset], len(labels)))
            row_counts.append(rows_size // ROW_DTYPE.itemsize)
            uses_model.append(model_tag != 0 and entry_model_tag == model_tag)
            rows.append(entry[rows_offset:terms_offset])
            terms.append(entry[terms_offset:vectors_offset])
            if uses_model[-1]:
                vectors.append(entry[vectors_offset : vectors_offset + vectors_size])
                binary_vectors.append(entry[vectors_offset + vectors_size :])
            else:
                vectors.append(bytes(row_counts[-1] * dimensions))
        raw_rows = _concatenate_bytes(rows, "u1").reshape(-1, ROW_DTYPE.itemsize)
        passages = view_as_rows(raw_rows)
        has_vector = np.repeat(uses_model, row_counts)
        posting_rows = np.arange(len(passages), dtype=np.uint64).repeat(passages["term_count"])
        return cls(
            raw_rows=raw_rows,
            refs=np.array(list(entries)).repeat(row_counts),
            labels=tuple(labels),
            label_indices=np.array(label_indices, np.int32).repeat(row_counts),
            postings=np.sort(_concatenate_bytes(terms, "<u8") | posting_rows),
            has_vector=has_vector,
            vectors=_concatenate_bytes(vectors, "i1").reshape(len(passages), dimensions),
            binary_vector_counts=(passages["binary_vector_count"] * has_vector).astype(np.intp),
            binary_vectors=_concatenate_bytes(binary_vectors, "<u8").reshape(-1, BINARY_VECTOR_BYTES // 8),
        )

    @classmethod
    def merge_segments(cls, segments: Sequence[Segment]) -> Self:
        """Return one segment with the rows of all `segments`, in order."""
        labels: dict[bytes, int] = {}
        label_indices = []
        postings = []
        offset = 0
        for segment in segments:
            renumbered = np.array([labels.setdefault(label, len(labels)) for label in segment.labels], np.int32)
            label_indices.append(renumbered[segment.label_indices])
            postings.append(segment.postings + np.uint64(offset))
            offset += len(segment)
        concatenated_fields = ("raw_rows", "refs", "has_vector", "vectors", "binary_vector_counts", "binary_vectors")
        return cls(
            labels=tuple(labels),
            label_indices=np.concatenate(label_indices),
            postings=np.sort(np.concatenate(postings)),
            **{name: np.concatenate([getattr(segment, name) for segment in segments]) for name in concatenated_fields},
        )

    def remove_records(self, record_keys: Array) -> Segment:
        """Return a copy without any data of the records in `record_keys`, or this segment if it has none of them."""
        is_kept = ~build_membership_mask(self._record_keys, record_keys)
        if is_kept.all():
            return self
        postings = self.postings[is_kept[self.postings & ROW_MASK]]
        removed_rows_before = (~is_kept).cumsum(dtype=np.uint64)
        used_labels, label_indices = np.unique(self.label_indices[is_kept], return_inverse=True)
        return Segment(
            raw_rows=self.raw_rows[is_kept],
            refs=self.refs[is_kept],
            labels=tuple(self.labels[label] for label in used_labels),
            label_indices=label_indices.astype(np.int32),
            postings=postings - removed_rows_before[postings & ROW_MASK],
            has_vector=self.has_vector[is_kept],
            vectors=self.vectors[is_kept],
            binary_vector_counts=self.binary_vector_counts[is_kept],
            binary_vectors=self.binary_vectors[is_kept.repeat(self.binary_vector_counts)],
        )

    def __len__(self) -> int:
        return len(self.raw_rows)

    @cached_property
    def size_bytes(self) -> int:
        """The estimated memory use, including the cached properties."""
        arrays = (self.raw_rows, self.refs, self.postings, self.vectors, self.binary_vectors)
        vector_sum_bytes = 4 * self.vectors[:1].nbytes * len(self.labels)
        return sum(array.nbytes for array in arrays) + _DERIVED_BYTES_PER_ROW * len(self) + vector_sum_bytes

    @cached_property
    def sort_order(self) -> Array:
        """(rows,): the row indices, sorted by conversation and time."""
        return argsort_rows(self.raw_rows)

    @cached_property
    def vector_sums(self) -> Array:
        """int32 (labels, dimensions): the sum of the vectors with each label."""
        return np.array(
            [self.vectors[self.label_indices == label].sum(axis=0, dtype=np.int32) for label in range(len(self.labels))]
        )

    def find_postings(self, lower_bounds: Array, upper_bounds: Array) -> tuple[Array, Array]:
        """Return the postings within each inclusive range of term hashes, as range indices and row indices.

        The bounds are shaped (ranges,), and both results (matching postings,).
        """
        starts = self.postings.searchsorted(lower_bounds)
        counts = self.postings.searchsorted(upper_bounds, side="right") - starts
        rows = (self.postings[expand_ranges(starts, counts)] & ROW_MASK).astype(np.intp)
        return np.arange(len(lower_bounds)).repeat(counts), rows

    def compute_dot_products(self, query_vectors: Array) -> Array:
        """Return the dot products (queries, rows) of the int8 `query_vectors` (queries, dimensions) and `vectors`."""
        # numpy would first convert every vector to floats, which takes four times as long.
        return np.asarray(numkong.cdist(query_vectors, self.vectors, "dot"))

    def get_binary_vectors(self, rows: Array) -> Array:
        """Return the binary word vectors of `rows`, concatenated in that order and shaped (words, 4)."""
        indices = expand_ranges(self._binary_vector_offsets[rows], self.binary_vector_counts[rows])
        return self.binary_vectors.take(indices, axis=0)

    @cached_property
    def _binary_vector_offsets(self) -> Array:
        return compute_offsets(self.binary_vector_counts)

    @cached_property
    def _record_keys(self) -> Array:
        return view_as_rows(self.raw_rows)["key"].copy()


def view_as_rows(raw_rows: Array) -> Array:
    """Return `raw_rows` as a `ROW_DTYPE` array shaped (rows,), without copying."""
    return raw_rows.view(ROW_DTYPE)[:, 0]


def argsort_rows(raw_rows: Array) -> Array:
    """Return the indices that sort `raw_rows` by conversation and time.

    The sort is stable, which keeps a record's passages in order and is fast on nearly sorted rows.
    """
    return np.argsort(raw_rows[:, :SORT_KEY_BYTES].copy().view(f"S{SORT_KEY_BYTES}")[:, 0], kind="stable")


def hash_refs(refs: Iterable[str]) -> Array:
    """Return the hash of each of `refs`, which are in the stored form of `RecordRef`."""
    return np.array([hash_key(ref) for ref in refs], np.uint64)


def append_segment(segments: Sequence[Segment], new_segment: Segment) -> list[Segment]:
    """Return `segments` with `new_segment` appended, merging it with trailing segments of comparable size.

    Each segment stays much smaller than the one before it, so there are few segments and most writes copy little.
    """
    unmerged = list(segments)
    while unmerged and _should_merge(len(unmerged[-1]), len(new_segment)):
        new_segment = Segment.merge_segments([unmerged.pop(), new_segment])
    return [*unmerged, new_segment]


def _should_merge(older_row_count: int, newer_row_count: int) -> bool:
    is_comparable = older_row_count <= _MERGE_SIZE_RATIO * newer_row_count + _MERGE_MARGIN_ROWS
    return is_comparable and older_row_count + newer_row_count <= MAX_ROWS_PER_SEGMENT


def _concatenate_bytes(parts: list[bytes], dtype: str) -> Array:
    return np.frombuffer(b"".join(parts), dtype)
