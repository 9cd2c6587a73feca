"""Greedy selection of passages and hits within a character budget, trading score against length."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from memory.domain.ids import RecordRef
from memory.recall.arrays import FloatArray, find_top_indices
from memory.recall.index.passages import OMISSION_MARKER, Span
from memory.recall.index.view import IndexView
from memory.recall.query import Hit, RecallScope

SCORE_ONLY_PASSAGE_COUNT = 3
"""This many top passages are selected by score alone. The rest are ordered by score minus a length penalty."""
LENGTH_PENALTY = 2.0
"""Subtracted for each unit of the natural logarithm of a passage's cost in characters."""
HIT_OVERHEAD_CHARS = 30
"""What a hit adds to the prompt besides its text, such as its date."""
SAME_RECORD_PENALTY = 2.0
"""For each passage but the best of its record, which favors diverse results."""
BUDGET_CHARS_PER_CANDIDATE = 40
MIN_CANDIDATES = 32


@dataclass(slots=True)
class SelectedRecord:
    """A record that is yet to be loaded, with the spans of its selected passages."""

    scope: RecallScope
    tier: str
    id: str
    spans: list[Span]


def select_passages(view: IndexView, scores: FloatArray, budget_chars: int) -> list[SelectedRecord]:
    """Select passages by `scores` (passages,), and return them grouped by record, highest score first.

    The passages fit `budget_chars` together with their speaker prefixes and omission markers.
    """
    if len(view) > len(view.first_passage_indices):
        is_secondary = scores < view.broadcast_to_passages(view.compute_record_maxima(scores))
        scores = scores - np.float32(SAME_RECORD_PENALTY) * is_secondary

    # `candidates` holds passage indices, highest score first. The arrays below are shaped (candidates,).
    candidates = find_top_indices(scores, MIN_CANDIDATES + budget_chars // BUDGET_CHARS_PER_CANDIDATE)
    record_indices = view.record_indices[candidates]
    starts = view.passages["start"][candidates].astype(int)
    ends = view.passages["end"][candidates].astype(int)
    record_chars = view.passages["record_chars"][candidates].astype(int)
    marker_counts = (starts > 0).astype(int) + (ends < record_chars)
    costs = ends - starts + len(OMISSION_MARKER) * marker_counts
    prefix_chars_by_speaker = np.array([len(format_speaker_prefix(speaker)) for speaker in view.speakers])
    prefix_costs = prefix_chars_by_speaker[view.speaker_indices[record_indices]]
    priorities = scores[candidates] - LENGTH_PENALTY * np.log(costs + HIT_OVERHEAD_CHARS)
    priorities[:SCORE_ONLY_PASSAGE_COUNT] = np.inf

    record_index_list = record_indices.tolist()
    order = np.argsort(-priorities, kind="stable").tolist()
    selected = _fill_budget(order, record_index_list, costs.tolist(), prefix_costs.tolist(), budget_chars)

    selections: dict[int, SelectedRecord] = {}
    spans = zip(starts[selected].tolist(), ends[selected].tolist(), strict=True)
    for index, (scope, ref), span in zip(selected, view.resolve_refs(candidates[selected]), spans, strict=True):
        tier, record_id = RecordRef.parse(ref)
        selections.setdefault(record_index_list[index], SelectedRecord(scope, tier, record_id, [])).spans.append(span)
    return list(selections.values())


def pack_hits(groups: Iterable[Iterable[Hit]], budget_chars: int, excluded_hits: Iterable[Hit] = ()) -> tuple[Hit, ...]:
    """Return the hits of the `groups` that fit `budget_chars`, in order, taking each group whole or not at all.

    No record is returned twice, nor one that is in `excluded_hits`.
    """
    # Identity is enough, because one recall has one object for each record.
    seen_object_ids = {id(hit.record) for hit in excluded_hits}
    remaining_chars = budget_chars
    hits: list[Hit] = []
    for group in groups:
        new_hits = {object_id: hit for hit in group if (object_id := id(hit.record)) not in seen_object_ids}
        cost = sum([len(hit.text) for hit in new_hits.values()])
        if cost <= remaining_chars:
            remaining_chars -= cost
            hits += new_hits.values()
            seen_object_ids.update(new_hits)
    return tuple(hits)


def format_speaker_prefix(speaker: str) -> str:
    return f"{speaker}: " if speaker else ""


def _fill_budget(
    order: list[int], record_indices: list[int], costs: list[int], prefix_costs: list[int], budget_chars: int
) -> list[int]:
    """Take each candidate in `order` that still fits `budget_chars`, and return their indices in ascending order.

    The other lists are indexed by candidate. A record's prefix cost is charged only for its first selected passage.
    """
    remaining_chars = budget_chars
    selected = []
    selected_records = set()
    for index in order:
        cost = costs[index]
        if cost > remaining_chars:
            continue
        record_index = record_indices[index]
        if record_index not in selected_records:
            cost += prefix_costs[index]
        if cost <= remaining_chars:
            remaining_chars -= cost
            selected.append(index)
            selected_records.add(record_index)
    return sorted(selected)
