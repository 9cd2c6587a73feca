"""The binary index entry of one record, as stored in its owner's `search` hash. Any change here changes stored data.

An entry is `ENTRY_HEADER`, the label `AUDIENCE SPEAKER`, and four arrays in passage order, which `segment.py`
concatenates across entries without decoding them:

    rows            ROW_DTYPE (passages,)            metadata and ranking features
    term hashes     uint64 (terms,)                  each passage's distinct terms, for BM25
    vectors         int8 (passages, dimensions)      for dense retrieval; empty without a model
    binary vectors  uint64 (words, 4)                for late interaction; empty without a model

There is no shared vocabulary or posting list, so deleting an entry deletes all index data derived from its record.
"""

import hashlib
import math
import re
import struct
from datetime import UTC, date, datetime, time
from enum import IntEnum
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np

from memory.domain.records import Episode, Fact, Record, Summary, Turn
from memory.recall.index.passages import split_passages
from memory.text.tokenizer import get_word_list, remove_stop_words, stem_word, tokenize_text

if TYPE_CHECKING:
    from memory.recall.embedding.encoder import Encoder

ENTRY_HEADER = struct.Struct("<6I")
"""The model tag, then the sizes in bytes of the label, rows, term hashes, vectors and binary vectors."""

ROW_DTYPE = np.dtype(
    [
        # The sort key. Its first fields are big-endian, so that a bytewise sort orders rows by conversation and time.
        ("conversation", ">u8"),
        ("timestamp", ">f8"),
        ("position", ">u4"),
        ("kind", "u1"),
        ("key", "<u8"),  # The hash of the record's ref.
        # Other fields of the record.
        ("stored_at", "<f8"),  # Infinite for a record that does not expire individually.
        ("period_start", "<f4"),  # The period that the record is about, or NaN.
        ("period_end", "<f4"),
        ("record_chars", "<u4"),
        # Fields of the passage.
        ("start", "<u4"),
        ("end", "<u4"),
        ("term_count", "<u2"),
        ("binary_vector_count", "u1"),
        ("first_person_count", "u1"),
        ("mentions_time", "u1"),
        ("question_percent", "u1"),  # The percentage of its characters that are in questions.
    ]
)
SORT_KEY_BYTES = 29

ROW_BITS = 20
"""The low bits of a term hash. They are zero, and a posting stores its row index in them."""
STEM_BITS = 18
"""The middle bits of a term hash, which hash the whole term."""
TERM_PREFIX_CHARS = 4
"""The high bits of a term hash depend only on this many characters, so a prefix search is a range search."""

MAX_BINARY_VECTORS_PER_PASSAGE = 48
MAX_ANSWER_CHARS_FOR_BINARY_VECTORS = 1000
"""Long answers are most of the text but are rarely searched for, and binary vectors would triple their entries."""

_SENTENCE = re.compile(r"[^.!?\n。！？]+[?？]?")


class EntryKind(IntEnum):
    """The tier of a record or, for a turn, its role. The values are stored."""

    USER = 0
    ASSISTANT = 1
    FACT = 2
    EPISODE = 3
    SUMMARY = 4

    @property
    def tier(self) -> str:
        return _TIERS_BY_KIND.get(self, Turn.tier)


_KINDS_BY_ROLE = {"user": EntryKind.USER, "assistant": EntryKind.ASSISTANT}
_KINDS_BY_TIER = {Fact.tier: EntryKind.FACT, Episode.tier: EntryKind.EPISODE, Summary.tier: EntryKind.SUMMARY}
_TIERS_BY_KIND = {kind: tier for tier, kind in _KINDS_BY_TIER.items()}


def build_index_entry(record: Record, encoder: Encoder | None) -> bytes:
    """Return the index entry of `record`. Without `encoder` it has no vectors and can match only lexically."""
    text = record.text
    kind = _KINDS_BY_ROLE[record.role] if isinstance(record, Turn) else _KINDS_BY_TIER[record.tier]
    is_long_answer = kind is EntryKind.ASSISTANT and len(text) > MAX_ANSWER_CHARS_FOR_BINARY_VECTORS
    record_fields = (*_build_leading_fields(record, kind), *_get_period(record), len(text))
    rows = []
    term_hashes = []
    vectors = binary_vectors = b""
    for start, end in split_passages(text):
        passage = text[start:end]
        words = tokenize_text(passage)
        passage_hashes = {hash_term(stem_word(word)) for word in remove_stop_words(words)}
        term_hashes += sorted(passage_hashes)
        binary_vector_count = 0
        if encoder:
            embedding = encoder.embed_text(passage)
            binary_vector_count = 0 if is_long_answer else min(len(embedding.words), MAX_BINARY_VECTORS_PER_PASSAGE)
            vectors += embedding.quantize_vector().tobytes()
            binary_vectors += embedding.binarize_word_vectors()[:binary_vector_count].tobytes()
        features = _extract_features(passage, words)
        rows.append((*record_fields, start, end, len(passage_hashes), binary_vector_count, *features))
    label = f"{record.audience} {get_speaker(record)}".encode()
    parts = (
        label,
        np.array(rows, ROW_DTYPE).tobytes(),
        np.array(term_hashes, "<u8").tobytes(),
        vectors,
        binary_vectors,
    )
    return ENTRY_HEADER.pack(encoder.model_tag if encoder else 0, *map(len, parts)) + b"".join(parts)


def get_speaker(record: Record) -> str:
    """Return the speaker's name, or failing that the role, of a turn. Other records have an empty speaker."""
    return (record.speaker or record.role.title()) if isinstance(record, Turn) else ""


def hash_key(key: str) -> int:
    """Return the 64-bit hash of `key`, which is a record ref or a conversation id."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())


def hash_term(term: str) -> int:
    """Return the 64-bit hash of `term`: a hash of its prefix, `STEM_BITS` of its own hash, and `ROW_BITS` zeros."""
    prefix_hash = crc32(term[:TERM_PREFIX_CHARS].encode()) >> (STEM_BITS + ROW_BITS - 32)
    stem_hash = crc32(term.encode()) % (1 << STEM_BITS)
    return (prefix_hash << STEM_BITS | stem_hash) << ROW_BITS


def _build_leading_fields(record: Record, kind: EntryKind) -> tuple[float, ...]:
    """Return the row fields from `conversation` to `stored_at`. Any record but a turn is its own conversation."""
    timestamp = record.at.timestamp()
    key = hash_key(str(record.ref))
    if isinstance(record, Turn):
        conversation = hash_key(record.conversation)
        return conversation, timestamp, record.position % 2**32, kind, key, record.stored_at.timestamp()
    return key, timestamp, 0, kind, key, math.inf


def _get_period(record: Record) -> tuple[float, float]:
    """Return the row fields `period_start` and `period_end`."""
    if isinstance(record, Episode):
        return record.started_at.timestamp(), record.at.timestamp()
    if isinstance(record, Fact) and (first_day := record.holds_from or record.holds_until):
        return _get_midday_timestamp(first_day), _get_midday_timestamp(record.holds_until or first_day)
    return math.nan, math.nan


def _get_midday_timestamp(day: date) -> float:
    """Return the timestamp of 11:00 UTC on `day`, which falls on `day` in nearly every time zone."""
    return datetime.combine(day, time(11), UTC).timestamp()


def _extract_features(passage: str, words: list[str]) -> tuple[int, bool, int]:
    """Return the last three row fields, from which the priors estimate whether `passage` is informative."""
    first_person_count = sum(map(get_word_list("first_person").__contains__, words))
    mentions_time = not get_word_list("time").isdisjoint(words)
    question_chars = sum(len(sentence) for sentence in _SENTENCE.findall(passage) if sentence[-1] in "?？")
    return min(first_person_count, 255), mentions_time, 100 * question_chars // max(len(passage), 1)
