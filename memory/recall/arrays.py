"""Array operations shared by the index and the ranking: L2 normalization, ragged ranges, membership and top-k."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Return `vectors` scaled to unit L2 norm along the last axis. A zero vector stays zero."""
    scaled: FloatArray = vectors / np.maximum(np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)), 1e-9)
    return scaled


def compute_offsets(counts: Array) -> Array:
    """Return the exclusive prefix sums of `counts`: [2, 3, 1] gives [0, 2, 5]."""
    offsets: Array = counts.cumsum(dtype=np.intp) - counts
    return offsets


def expand_ranges(starts: Array, counts: Array) -> Array:
    """Return the concatenated indices of several ranges: `starts` [10, 20] and `counts` [2, 1] give [10, 11, 20]."""
    shifts: Array = (starts - compute_offsets(counts)).repeat(counts)
    return shifts + np.arange(len(shifts))


def build_membership_mask(hashes: Array, target_hashes: Array) -> Mask:
    """Return which of `hashes` are in `target_hashes`, which should be few.

    `np.isin` would sort all of `hashes`, and its first call triggers slow imports. Here a lookup table of the low 16
    bits rejects most hashes, and only the rest are compared exactly.
    """
    has_low_bits = np.zeros(2**16, bool)
    has_low_bits[target_hashes.astype(np.uint16)] = True
    mask: Mask = has_low_bits.take(hashes.astype(np.uint16))
    targets = set(target_hashes.tolist())
    mask[mask] = [candidate in targets for candidate in hashes[mask].tolist()]
    return mask


def find_top_indices(scores: FloatArray, count: int) -> Array:
    """Return the indices of the `count` highest `scores` above -inf, highest first, with ties in index order."""
    cutoff = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    indices = np.flatnonzero((scores >= cutoff) & (scores > -np.inf))
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]
