"""A text's embedding and its stored forms: an int8 text vector, and a binary vector for each word."""

import math
from dataclasses import dataclass

import numpy as np

from memory.recall.arrays import Array, FloatArray

BINARY_VECTOR_BYTES = 32
BINARY_VECTOR_BITS = BINARY_VECTOR_BYTES * 8


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Embedding:
    vector: FloatArray
    """(dimensions,): the unit vector of the whole text."""
    words: tuple[str, ...]
    """The distinct normalized words of the text, without stop words."""
    word_vectors: FloatArray
    """(words, dimensions): the contextual unit vector of each of `words`."""

    def quantize_vector(self) -> Array:
        """Return `vector` scalar-quantized to int8, shaped (dimensions,)."""
        return np.asarray(np.rint(self.vector * get_quantization_scale(len(self.vector))).clip(-127, 127), np.int8)

    def binarize_word_vectors(self) -> Array:
        """Return the sign bits of the first `BINARY_VECTOR_BITS` dimensions of `word_vectors`, as uint64 (words, 4).

        The Hamming distance between two rows approximates the angle between their word vectors.
        """
        bits = np.zeros((len(self.words), BINARY_VECTOR_BITS), bool)
        truncated = self.word_vectors[:, :BINARY_VECTOR_BITS]
        bits[:, : truncated.shape[1]] = truncated > 0
        return np.packbits(bits, axis=1).view("<u8")


def get_quantization_scale(dimensions: int) -> float:
    """Return the L2 norm of a quantized vector, at which int8 covers six standard deviations of a component."""
    return 127 * math.sqrt(dimensions) / 6
