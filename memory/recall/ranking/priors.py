"""Document priors: additive scores from a passage's metadata, such as its kind, speaker, date and length.

Static priors do not depend on the query, and are cached with the view. The others depend on the query's intent and
dates. Every bonus and penalty is in standard deviations of the match score over the visible passages.
"""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from memory.domain.owner import Owner
from memory.recall.arrays import FloatArray, Mask
from memory.recall.index.entry import EntryKind
from memory.recall.index.passages import MAX_PASSAGE_CHARS
from memory.recall.index.snapshot import Snapshot
from memory.recall.index.view import IndexView, ScopedSegment
from memory.recall.query import RecallScope
from memory.recall.ranking.query_analysis import QueryAnalysis
from memory.text.dates import DateRange
from memory.text.tokenizer import extract_content_terms

DATE_MATCH_BONUS = 4.5
NEAR_DATE_BONUS = 3.5
NEAR_DATE_MARGIN_BEFORE = timedelta(days=1)
NEAR_DATE_MARGIN_AFTER = timedelta(days=7)
"""People mention an event shortly before it happens and for some days after."""

OTHER_SPEAKER_PENALTY = 4.0
"""For other speakers' turns, when the query names a speaker."""
ASSISTANT_TURN_PENALTY = 2.5
"""For answers, when the query contains "I" or "my"."""
USER_TURN_PENALTY = 1.0
"""For the owner's turns, when the query asks for an earlier answer, as in "you told me"."""

FACT_BONUS = 1.5
"""For facts, which learning has already selected as important."""
LONG_TEXT_PENALTY = 0.4
"""For each unit of log length beyond one passage. A record with many passages is likely to match by chance."""
LONG_ANSWER_PENALTY = 1.5
"""Replaces `LONG_TEXT_PENALTY` for answers, unless the query asks for an earlier answer."""
EARLY_TURN_BONUS = 0.9
"""The first turns of an episode span tend to state its topic."""
RECENCY_BONUS = 0.1

FIRST_PERSON_BONUS = 0.6
TIME_MENTION_BONUS = 0.6
TIME_QUESTION_BONUS = 1.3
"""Added to `TIME_MENTION_BONUS` when the query asks when something happened."""
QUESTION_PENALTY = 1.5
"""For a passage that consists entirely of questions, and proportionally for others."""


class Priors:
    """An `IndexView` with its static priors."""

    def __init__(self, view: IndexView) -> None:
        self.view = view
        self.speaker_terms = [extract_content_terms(speaker) for speaker in view.speakers]
        """The terms of each name in `view.speakers`."""

        # These are shaped (records,).
        log_lengths = np.log(np.maximum(view.get_column("record_chars").astype(np.float32) / MAX_PASSAGE_CHARS, 1))
        positions_in_span = np.arange(len(view.timestamps)) - view.span_start_indices[view.span_indices]
        min_timestamp = view.timestamps.min()
        record_scores = (
            FACT_BONUS * (view.kinds == EntryKind.FACT)
            - LONG_TEXT_PENALTY * log_lengths
            + EARLY_TURN_BONUS / (1 + positions_in_span / 3)
            + RECENCY_BONUS * (view.timestamps - min_timestamp) / max(view.timestamps.max() - min_timestamp, 1)
        )
        is_answer = view.kinds == EntryKind.ASSISTANT
        self._long_answer_penalties = (LONG_ANSWER_PENALTY - LONG_TEXT_PENALTY) * log_lengths * is_answer

        # These are shaped (passages,).
        self._mentions_time = view.passages["mentions_time"].astype(np.float32)
        self._static_scores = (
            record_scores.astype(np.float32)[view.record_indices]
            + FIRST_PERSON_BONUS * np.log1p(view.passages["first_person_count"].astype(np.float32))
            + TIME_MENTION_BONUS * self._mentions_time
            - np.float32(QUESTION_PENALTY / 100) * view.passages["question_percent"]
        )

    def score_passages(
        self,
        analysis: QueryAnalysis,
        is_speaker_named: Sequence[bool],
        is_in_date_range: Mask,
        is_eligible: Mask,
        zone: tzinfo,
    ) -> FloatArray:
        """Return the total prior of each passage, shaped (passages,), with -inf for those of ineligible records.

        `is_speaker_named` is parallel to `view.speakers`. Both masks are shaped (records,).
        """
        view = self.view
        record_scores = -self._compute_speaker_penalties(analysis, is_speaker_named)
        if not analysis.is_about_answer:
            record_scores -= self._long_answer_penalties
        if analysis.date_ranges:
            is_near_date = match_date_ranges(
                view, analysis.date_ranges, zone, NEAR_DATE_MARGIN_BEFORE, NEAR_DATE_MARGIN_AFTER
            )
            record_scores += np.where(is_in_date_range, DATE_MATCH_BONUS, NEAR_DATE_BONUS * is_near_date)
        record_scores[~is_eligible] = -np.inf
        scores: FloatArray = view.broadcast_to_passages(record_scores) + self._static_scores
        return scores + TIME_QUESTION_BONUS * self._mentions_time if analysis.is_time_question else scores

    def _compute_speaker_penalties(self, analysis: QueryAnalysis, is_speaker_named: Sequence[bool]) -> FloatArray:
        """Return the penalty (records,) for being by a speaker or role that the query is not about."""
        view = self.view
        if any(is_speaker_named):
            # A fact or an episode has no speaker and may be about anyone, so it is not penalized.
            is_other_speaker = [
                bool(speaker) and not is_named
                for speaker, is_named in zip(view.speakers, is_speaker_named, strict=True)
            ]
            return (OTHER_SPEAKER_PENALTY * np.array(is_other_speaker, np.float32)).take(view.speaker_indices)
        penalties_by_kind = np.zeros(len(EntryKind), np.float32)
        if analysis.is_about_answer:
            penalties_by_kind[EntryKind.USER] = USER_TURN_PENALTY
        elif analysis.is_about_owner:
            penalties_by_kind[EntryKind.ASSISTANT] = ASSISTANT_TURN_PENALTY
        return penalties_by_kind.take(view.kinds)


class _CachedPriors(NamedTuple):
    snapshot_refs: list[tuple[RecallScope, weakref.ref[Snapshot]]]
    priors: Priors | None


class PriorsCache:
    """Keeps each owner's latest view and priors for as long as all their snapshots are alive. It is thread-safe."""

    def __init__(self) -> None:
        self._entries: dict[Owner, _CachedPriors] = {}

    def get_priors(self, snapshots: Mapping[RecallScope, Snapshot]) -> Priors | None:
        """Return the priors of `snapshots`, cached under the first scope's owner, or None if no passage is visible."""
        owner = next(iter(snapshots)).owner

        # Without this callback, one owner's view would keep data alive that another owner, such as the team, erased.
        def evict_entry(_snapshot_ref: object) -> None:
            self._entries.pop(owner, None)

        snapshot_refs = [(scope, weakref.ref(snapshot, evict_entry)) for scope, snapshot in snapshots.items()]
        entry = self._entries.get(owner)
        if entry is None or entry.snapshot_refs != snapshot_refs:
            view = IndexView(
                [
                    ScopedSegment(scope, segment)
                    for scope, snapshot in snapshots.items()
                    for segment in snapshot.segments
                ]
            )
            entry = self._entries[owner] = _CachedPriors(snapshot_refs, Priors(view) if view else None)
        return entry.priors


def match_date_ranges(
    view: IndexView,
    date_ranges: Iterable[DateRange],
    zone: tzinfo,
    margin_before: timedelta = timedelta(),
    margin_after: timedelta = timedelta(),
) -> Mask:
    """Return which records were written in, or are about, any of `date_ranges`, shaped (records,)."""
    mask = np.zeros(len(view.timestamps), bool)
    for first_day, last_day in date_ranges:
        start = datetime.combine(first_day, time.min, zone).timestamp() - margin_before.total_seconds()
        end = datetime.combine(last_day, time.max, zone).timestamp() + margin_after.total_seconds()
        is_written_in_range = (view.timestamps >= start) & (view.timestamps <= end)
        overlaps_range = (view.period_ends >= start) & (view.period_starts <= end)
        mask |= is_written_in_range | overlaps_range
    return mask
