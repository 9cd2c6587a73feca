"""Step 4 of an erasure: the memory model names the candidates that reveal the erased content."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Self

from pydantic import BaseModel

from memory.concurrency import gather_or_cancel
from memory.domain.audience import Audience
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.erasure.items import Item
from memory.llm.protocol import InvalidOutputError, StructuredModel
from memory.recall.index.passages import Span, build_excerpt, split_passages
from memory.resources import read_resource

MAX_BYTES_PER_CANDIDATE = 1200
"""On average over a full review. With the limit on candidates, this bounds its cost whatever the size of memory."""
MAX_SUBJECT_BYTES = 45_000
"""For all calls of one round together, since each of them repeats the subject."""
MIN_SUBJECT_BYTES_PER_CALL = 1000
MAX_CANDIDATES_PER_CALL = 40
MAX_CONCURRENT_CALLS = 6
MAX_SEARCH_PHRASES = 48
MAX_SEARCH_PHRASE_CHARS = 200


@dataclass(frozen=True, slots=True)
class Subject:
    """The content that is being erased. It exists only in the memory of the process that reviews it."""

    texts: Sequence[str] = ()
    kept_text: str = ""
    """After an edit, the new text. What it still says is not erased."""

    @classmethod
    def from_texts(cls, texts: Iterable[str], *, kept_text: str = "") -> Self:
        return cls(list(dict.fromkeys(filter(None, texts))), kept_text)


# The name, fields and docstring of this schema are sent to the model.
class Verdict(BaseModel):
    revealing: list[int]
    search_phrases: list[str]


@dataclass(slots=True)
class ReviewResult:
    revealing_items: list[Item] = field(default_factory=list)
    search_phrases: list[str] = field(default_factory=list)
    """What the model expects other revealing records to contain."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewRound:
    """Candidates that are reviewed at the same time."""

    subject: Subject
    items: Sequence[Item]
    max_bytes: int
    """The limit on the total size of the texts of `items`."""
    best_spans: Mapping[RecordRef, Sequence[Span]] = field(default_factory=dict)
    """The passages of a long item, most similar to the subject first. They are what is sent if it does not fit."""
    needs_search: bool = False
    """Whether to ask for `ReviewResult.search_phrases`."""
    language_samples: Sequence[str] = ()
    """Function words of the languages that those phrases should cover."""


async def review_candidates(model: StructuredModel, payer: Owner, review_round: ReviewRound) -> ReviewResult:
    """Return the verdicts of one call for each batch of candidates that have the same owner and audience.

    Raises `ModelUnavailableError` or `InvalidOutputError` if any call fails.
    """
    items = review_round.items
    batches = _split_into_batches(items)
    byte_limits = _divide_budget([item.text for item in items], review_round.max_bytes)
    excerpts = {
        item.ref: _build_excerpt(item.text, review_round.best_spans.get(item.ref, ()), max_bytes)
        for item, max_bytes in zip(items, byte_limits, strict=True)
    }
    subject_bytes = max(MIN_SUBJECT_BYTES_PER_CALL, MAX_SUBJECT_BYTES // max(1, len(batches)))
    subject_fields = _serialize_subject(review_round.subject, subject_bytes)
    semaphore = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    async def review_batch(batch: Sequence[Item], *, needs_search: bool) -> ReviewResult:
        records = [
            {"number": number, "kind": item.kind, "text": excerpts[item.ref]}
            | ({"due": item.detail} if item.detail else {})
            for number, item in enumerate(batch, start=1)
        ]
        search_fields = {"needs_search": True, "languages": review_round.language_samples} if needs_search else {}
        data = json.dumps(
            {**subject_fields, **search_fields, "records": records}, ensure_ascii=False, separators=(",", ":")
        )
        async with semaphore:
            verdict = await model.generate_structured(
                Verdict, instructions=read_resource(__file__, "review.md"), data=data, owner=payer, purpose="review"
            )
        return _validate_verdict(verdict, batch)

    # One failure fails the review, so the other calls would be paid for in vain.
    results = await gather_or_cancel(
        review_batch(batch, needs_search=review_round.needs_search and index == 0)
        for index, batch in enumerate(batches)
    )
    return ReviewResult(
        [item for result in results for item in result.revealing_items],
        [phrase for result in results for phrase in result.search_phrases][:MAX_SEARCH_PHRASES],
    )


def _split_into_batches(items: Sequence[Item]) -> list[Sequence[Item]]:
    groups: dict[tuple[Owner, Audience], list[Item]] = {}
    for item in items:
        groups.setdefault((item.owner, item.audience), []).append(item)
    return [batch for group in groups.values() for batch in batched(group, MAX_CANDIDATES_PER_CALL, strict=False)]


def _validate_verdict(verdict: Verdict, batch: Sequence[Item]) -> ReviewResult:
    # The output is left out of the error, because its phrases paraphrase the erased content.
    if not all(1 <= number <= len(batch) for number in verdict.revealing):
        raise InvalidOutputError(f"revealing has a number outside 1 to {len(batch)}")
    return ReviewResult(
        [batch[number - 1] for number in sorted(set(verdict.revealing))],
        [phrase[:MAX_SEARCH_PHRASE_CHARS] for phrase in verdict.search_phrases if phrase.strip()],
    )


def _serialize_subject(subject: Subject, max_bytes: int) -> dict[str, object]:
    texts = [*subject.texts, subject.kept_text]
    limits = _divide_budget(texts, max_bytes)
    if subject.kept_text:
        # Two long versions are compared where they differ.
        old_spans = _rank_changed_passages(subject.texts[0], subject.kept_text)
        new_spans = _rank_changed_passages(subject.kept_text, subject.texts[0])
        old_excerpt = _build_excerpt(subject.texts[0], old_spans, limits[0])
        return {"erased": [old_excerpt], "now_reads": _build_excerpt(subject.kept_text, new_spans, limits[-1])}
    return {"erased": [_build_excerpt(text, (), limit) for text, limit in zip(subject.texts, limits, strict=False)]}


def _rank_changed_passages(text: str, other_text: str) -> list[Span]:
    return sorted(split_passages(text), key=lambda span: text[span[0] : span[1]] in other_text)


def _divide_budget(texts: Sequence[str], max_bytes: int) -> list[int]:
    """Return a byte limit for each of `texts`. Short ones fit whole, and long ones share the rest equally."""
    sizes = [len(text.encode()) for text in texts]
    limits = [0] * len(texts)
    remaining_bytes = max_bytes
    for position, index in enumerate(sorted(range(len(texts)), key=sizes.__getitem__)):
        limits[index] = min(sizes[index], remaining_bytes // (len(texts) - position))
        remaining_bytes -= limits[index]
    return limits


def _build_excerpt(text: str, ranked_spans: Sequence[Span], max_bytes: int) -> str:
    """Return `text` or, if it exceeds `max_bytes`, as many of its passages as fit, in the order of `ranked_spans`."""
    if len(text.encode()) <= max_bytes:
        return text
    spans = ranked_spans or split_passages(text)
    selected_spans = []
    remaining_bytes = max_bytes
    for start, end in spans:
        size = len(text[start:end].encode())
        if size <= remaining_bytes:
            selected_spans.append((start, end))
            remaining_bytes -= size
    if selected_spans:
        return build_excerpt(text, selected_spans)
    return text[spans[0][0] :].encode()[:max_bytes].decode(errors="ignore")
