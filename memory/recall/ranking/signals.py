"""The three query-passage match signals: BM25, dense vector similarity, and late interaction (MaxSim)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memory.recall.arrays import Array, FloatArray, compute_offsets, normalize_vectors
from memory.recall.embedding.vectors import BINARY_VECTOR_BITS, Embedding
from memory.recall.index.entry import ROW_BITS, STEM_BITS, hash_term
from memory.recall.index.segment import ROW_MASK
from memory.recall.index.view import IndexView
from memory.text.tokenizer import extract_content_terms, stem_word

BM25_K1 = 1.2
BM25_B = 0.3
"""The strength of length normalization. It is low because passages have similar lengths."""
PREFIX_MATCH_WEIGHT = 0.5

"""The bits in which the postings of one term differ."""
_STEM_AND_ROW_MASK = np.uint64(2 ** (ROW_BITS + STEM_BITS) - 1)
"""The bits in which the postings of terms with one prefix differ."""
_UNRELATED_HAMMING_DISTANCE = BINARY_VECTOR_BITS // 2
"""The expected distance between the binary vectors of orthogonal words."""


@dataclass(frozen=True, slots=True)
class LexicalMatch:
    scores: FloatArray
    """(passages,): the BM25 scores."""
    topic_coverage: FloatArray
    """(passages,): the IDF-weighted fraction of the query's topic terms that the passage contains."""
    weighted_idf: Mapping[str, float]
    """Each query term's inverse document frequency, multiplied by its weight."""


def score_bm25(
    view: IndexView, term_weights: Mapping[str, float], topic_terms: frozenset[str], *, match_prefixes: bool
) -> LexicalMatch:
    """Score the passages of `view` by BM25 with binary term frequency, for the query terms in `term_weights`.

    With `match_prefixes`, a term that shares only its prefix with a query term gets partial credit. That approximates
    stemming in any language.
    """
    passage_count = len(view)
    # These are shaped (query terms,).
    hashes = np.array([hash_term(term) for term in term_weights], np.uint64)
    weights = np.array(list(term_weights.values()))
    is_topic = np.array([term in topic_terms for term in term_weights], bool)

    # `term_indices`, `passage_indices` and `contributions` have one element for each matching posting.
    term_indices, passage_indices = view.find_postings(hashes, hashes | ROW_MASK)
    weighted_idf = weights * _compute_idf(np.bincount(term_indices, minlength=len(hashes)), passage_count)
    contributions = weighted_idf[term_indices]
    if match_prefixes:
        prefix_terms, prefix_passages = _find_prefix_postings(view, hashes)
        prefix_frequencies = np.bincount(prefix_terms, minlength=len(hashes))
        prefix_idf = PREFIX_MATCH_WEIGHT * weights * _compute_idf(prefix_frequencies, passage_count)
        # An exact match is also a prefix match, so subtract that credit to count it once.
        contributions = np.concatenate([contributions - prefix_idf[term_indices], prefix_idf[prefix_terms]])
        term_indices = np.concatenate([term_indices, prefix_terms])
        passage_indices = np.concatenate([passage_indices, prefix_passages])

    lengths = view.term_counts
    denominators = 1 + BM25_K1 * (1 - BM25_B + BM25_B * lengths[passage_indices] / max(lengths.mean(), 1))
    topic_fractions = contributions * is_topic[term_indices] / (weighted_idf[is_topic].sum() or 1)
    return LexicalMatch(
        scores=np.bincount(passage_indices, contributions / denominators, passage_count).astype(np.float32),
        topic_coverage=np.bincount(passage_indices, topic_fractions, passage_count).astype(np.float32),
        weighted_idf=dict(zip(term_weights, weighted_idf.tolist(), strict=True)),
    )


def compute_word_weights(embedding: Embedding, weighted_idf: Mapping[str, float]) -> FloatArray:
    """Return the highest `weighted_idf` among the terms of each of `embedding.words`, shaped (query words,)."""

    def get_weight(word: str) -> float:
        # Most words are a single term, and need no second tokenization.
        if weight := weighted_idf.get(stem_word(word)):
            return weight
        return max((weighted_idf.get(term, 0) for term in extract_content_terms(word)), default=0)

    return np.fromiter(map(get_weight, embedding.words), np.float32)


def score_dense(view: IndexView, embedding: Embedding, word_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the dense scores and the raw cosine similarities to `embedding`, both shaped (passages,).

    The score is proportional to a cosine between mean-centered vectors, which discounts what all passages have in
    common. The query vector is shifted toward its rare words by `word_weights` (query words,).
    """
    centered_vector = normalize_vectors(embedding.vector - view.mean_vector)
    query_vector = centered_vector + normalize_vectors(word_weights @ embedding.word_vectors)
    dot_products, cosines = view.compute_dot_products(np.array([query_vector, embedding.vector]))
    return (dot_products - query_vector @ view.mean_vector) * view.inverse_mean_distances, cosines


def score_late_interaction(
    view: IndexView, candidates: Array, embedding: Embedding, word_weights: FloatArray
) -> tuple[Array, FloatArray]:
    """Return the passage indices `candidates` reordered, and their MaxSim scores, both shaped (candidates,).

    As in ColBERT, each query word is paired with the passage's nearest word, so "instrument" matches "clarinet". The
    Hamming distances are averaged by `word_weights` (query words,), then scaled: 1 is identical and 0 is unrelated.
    """
    passage_indices, binary_vectors = view.get_binary_vectors(candidates)
    weighted_words = np.flatnonzero(word_weights)
    weights = word_weights[weighted_words]
    passage_bits = np.ascontiguousarray(binary_vectors.T)  # (4, passage words)
    query_bits = embedding.binarize_word_vectors()[weighted_words].T  # (4, query words)
    # (query words, passage words)
    distances = np.bitwise_count(passage_bits[:, None, :] ^ query_bits[:, :, None]).sum(axis=0, dtype=np.int16)
    # (query words, candidates)
    min_distances = np.minimum.reduceat(distances, compute_offsets(view.binary_vector_counts[passage_indices]), axis=1)
    return passage_indices, 1 - weights / (weights.sum() * _UNRELATED_HAMMING_DISTANCE) @ min_distances


def _find_prefix_postings(view: IndexView, hashes: Array) -> tuple[Array, Array]:
    """Return the distinct pairs of an index into `hashes` and a passage that has a term with the same prefix."""
    term_indices, passage_indices = view.find_postings(hashes & ~_STEM_AND_ROW_MASK, hashes | _STEM_AND_ROW_MASK)
    return np.divmod(np.unique(term_indices * len(view) + passage_indices), len(view))


def _compute_idf(document_frequencies: Array, passage_count: int) -> FloatArray:
    idf: FloatArray = np.log1p((passage_count - document_frequencies + 0.5) / (document_frequencies + 0.5))
    return idf
