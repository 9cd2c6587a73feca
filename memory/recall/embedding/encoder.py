"""Runs an ONNX sentence-embedding model, and mean-pools its token states into a text vector and word vectors.

Importing this module is slow, so only `loader.py` does so at run time, on a background thread.
"""

import hashlib
import re
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from memory.recall.arrays import FloatArray, normalize_vectors
from memory.recall.embedding.vectors import Embedding
from memory.text.tokenizer import get_stop_words, normalize_case_and_accents

MAX_TOKENS = 256

_WORD_OR_PUNCTUATION = re.compile(r"(?:\w|[\u0300-\u036f\u0900-\u0eff])+|[^\w\s]+")
_UNRELATED_PROBES = (
    "The train to the coast leaves at noon.",
    "Please add more salt to the soup.",
    "Our database ran out of disk space.",
    "She has played the violin since childhood.",
    "Interest rates rose again this quarter.",
)
_TRANSLATED_PROBES = ("去海边的火车中午出发。", "Пожалуйста, добавьте в суп больше соли.")
"""Translations of the first two `_UNRELATED_PROBES`, in the same order."""


class Encoder:
    """A loaded embedding model, calibrated on a few probe sentences. It is thread-safe."""

    def __init__(self, weights_path: Path, tokenizer_path: Path) -> None:
        with weights_path.open("rb") as file:
            self.model_tag = int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:4]) or 1
            """Identifies this model in index entries. It is never 0, which means no model."""
        self.embedding_cache: WeakValueDictionary[str, Embedding] = WeakValueDictionary()
        tokenizer = Tokenizer.from_file(tokenizer_path)
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        self._start_token_id, *self._end_token_ids = self._tokenizer.encode("").ids
        self._session = _create_session(weights_path)
        self._input_names = [model_input.name for model_input in self._session.get_inputs()]

        probe_vectors = np.stack([self.embed_text(text).vector for text in (*_UNRELATED_PROBES, *_TRANSLATED_PROBES)])
        self.dimensions = probe_vectors.shape[1]
        unrelated_count = len(_UNRELATED_PROBES)
        cosines = probe_vectors @ probe_vectors[:unrelated_count].T  # (all probes, unrelated probes)
        self.baseline_cosine = float(cosines[np.triu_indices(unrelated_count, 1)].mean())
        """The mean cosine similarity of unrelated texts, which is near 0 for some models and 0.7 for others."""
        translation_cosines = cosines[unrelated_count:].diagonal()
        self.is_multilingual = bool(translation_cosines.min() > (1 + self.baseline_cosine) / 2)

    def embed_text(self, text: str) -> Embedding:
        """Return the embedding of the first `MAX_TOKENS` tokens of `text`.

        The result is cached only while a caller references it, so no text remains here for an erasure to miss.
        """
        if (embedding := self.embedding_cache.get(text)) is None:
            embedding = self.embedding_cache[text] = self._compute_embedding(text)
        return embedding

    def _compute_embedding(self, text: str) -> Embedding:
        token_ids = [self._start_token_id]
        token_slices_by_word: dict[str, slice] = {}
        # Each word is encoded separately, because the tokenizer does not report which word a token came from.
        for piece in _WORD_OR_PUNCTUATION.findall(text):
            piece_ids = self._tokenizer.encode(piece, add_special_tokens=False).ids[: MAX_TOKENS - len(token_ids)]
            if piece_ids and piece[0].isalnum() and (word := normalize_case_and_accents(piece)) not in get_stop_words():
                token_slices_by_word.setdefault(word, slice(len(token_ids), len(token_ids) + len(piece_ids)))
            token_ids += piece_ids
        token_states = self._run_model([*token_ids, *self._end_token_ids])

        # (1 + words, tokens): row 0 pools all tokens, and each other row pools the tokens of one word.
        pooling_matrix = np.zeros((1 + len(token_slices_by_word), len(token_states)), np.float32)
        for row, token_slice in enumerate([slice(None), *token_slices_by_word.values()]):
            pooling_matrix[row, token_slice] = 1
        vectors = normalize_vectors(pooling_matrix @ token_states)
        return Embedding(vectors[0], tuple(token_slices_by_word), vectors[1:])

    def _run_model(self, token_ids: list[int]) -> FloatArray:
        """Return the last hidden states for `token_ids`, shaped (tokens, dimensions)."""
        # The batch size is 1: a quantized model scales by the whole batch, so other texts would change the vector.
        batch = np.array([token_ids], np.int64)
        inputs = {"input_ids": batch, "attention_mask": np.ones_like(batch), "token_type_ids": np.zeros_like(batch)}
        token_states: FloatArray = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0]
        return token_states


def _create_session(weights_path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A short text gains little from more threads, and idle ones busy-wait.
    options.log_severity_level = 3
    options.add_free_dimension_override_by_name("batch_size", 1)
    # This saves about 7% of the time, and its error is smaller than that of the quantized weights.
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    return onnxruntime.InferenceSession(str(weights_path), options, providers=["CPUExecutionProvider"])
