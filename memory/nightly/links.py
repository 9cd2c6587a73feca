"""Turns the model's reconciliation findings into links between facts.

No fact is reworded or deleted, and the code, not the model, decides which fact of a group stays current.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from memory.domain.audience import Audience, intersect_audiences, may_recall
from memory.domain.fact_view import find_ancestor_ids, is_standing_instruction
from memory.domain.ids import build_short_id
from memory.domain.records import Fact, FactKind
from memory.llm.protocol import RejectedOutputError
from memory.text.grounding import find_ungrounded_terms

MAX_REMOVALS_PER_CALL = 25


# The names, fields and docstrings of these two schemas are sent to the model.
class Group(BaseModel):
    ids: list[str]


class Findings(BaseModel):
    duplicates: list[Group]
    contradictions: list[Group]
    stale: list[str]


@dataclass(frozen=True, slots=True)
class FactLink:
    """One change by reconciliation: `removed` is no longer current, because `kept` now links to it."""

    action: Literal["merged", "replaced", "pruned"]
    removed: Fact
    kept: Fact

    def format_diff_lines(self) -> list[str]:
        lines = [f"- {self.action:<8} {self.removed.id}  {self.removed.text}"]
        if not self.kept.is_tombstone:
            lines.append(f"  kept     {self.kept.id}  {self.kept.text}")
        return lines


def get_max_removals(fact_count: int) -> int:
    """Return how many of `fact_count` facts one call may remove. The minimum, 2, lets three duplicates become one."""
    return min(max(2, fact_count // 3), MAX_REMOVALS_PER_CALL)


def validate_findings(input_ids: Collection[str], findings: Findings) -> Findings:
    """Return `findings`. Raises `RejectedOutputError`, whose text is sent to the model, if they are not applicable."""
    groups = [set(group.ids) for group in (*findings.duplicates, *findings.contradictions) if group.ids]
    stale_ids = set(findings.stale)
    if not stale_ids.union(*groups).issubset(input_ids):
        raise RejectedOutputError("ids that were not shown")
    removal_count = sum(len(group) - 1 for group in groups) + len(stale_ids)
    if removal_count > get_max_removals(len(input_ids)):
        raise RejectedOutputError("removes too much")
    return findings


class FactLinker:
    """Applies the findings of one model call for `audience` to `facts`, in place.

    It only links facts that were current and that it has not removed, so no cycle can form.
    """

    def __init__(self, facts: dict[str, Fact], audience: Audience) -> None:
        self.links: list[FactLink] = []
        self._facts = facts
        self._audience = audience
        self._kept_id_by_removed_id: dict[str, str] = {}

    def apply_findings(self, findings: Findings, prunable_ids: Collection[str], now: datetime) -> None:
        """Apply the safe parts of `findings`, and add each to `links`. Only `prunable_ids` can be pruned as stale."""
        for group in findings.duplicates:
            self._merge_duplicates(group.ids)
        for group in findings.contradictions:
            self._resolve_contradiction(group.ids)
        linked_ids = {*self._kept_id_by_removed_id, *self._kept_id_by_removed_id.values()}
        for fact_id in dict.fromkeys(findings.stale):
            if fact_id in prunable_ids and fact_id not in linked_ids:
                self._prune_note(self._facts[fact_id], now)

    def _merge_duplicates(self, ids: Sequence[str]) -> None:
        # Prefer to keep the newest, so that its date is the one compared in a later contradiction.
        newest_first_ids = [fact.id for fact in reversed(self._resolve_facts(ids))]
        for kept_id in newest_first_ids:
            for duplicate_id in newest_first_ids:
                kept, duplicate = self._facts[kept_id], self._facts[duplicate_id]
                if self._may_link(kept, duplicate) and _is_lossless_merge(kept, duplicate):
                    duplicate_ids = tuple(dict.fromkeys((*kept.duplicate_ids, duplicate.id, *duplicate.duplicate_ids)))
                    self._add_link("merged", kept.model_copy(update={"duplicate_ids": duplicate_ids}), duplicate)

    def _resolve_contradiction(self, ids: Sequence[str]) -> None:
        facts = self._resolve_facts(ids)
        for older in facts[:-1]:
            newest = self._facts[facts[-1].id]
            # A duplicate that was merged into `older` may have restated it more recently.
            statement_ids = (older.id, *find_ancestor_ids(self._facts, older))
            last_stated_at = max(self._facts[fact_id].at for fact_id in statement_ids)
            if last_stated_at < newest.at and self._may_link(newest, older):
                self._add_link("replaced", newest.model_copy(update={"replaces": (*newest.replaces, older.id)}), older)

    def _prune_note(self, note: Fact, now: datetime) -> None:
        # The tombstone has no text, so that no part of the note survives the note's erasure.
        tombstone = Fact(
            id=build_short_id("pruned", note.id, existing_ids=self._facts),
            audience=note.audience,
            at=now,
            text="",
            kind=note.kind,
            replaces=(note.id,),
            is_tombstone=True,
            source_workspaces=note.source_workspaces,
        )
        self._facts[tombstone.id] = tombstone
        self.links.append(FactLink("pruned", note, tombstone))

    def _resolve_facts(self, ids: Sequence[str]) -> list[Fact]:
        """Return the facts with `ids`, oldest first, substituting the kept fact for any that was already removed."""
        resolved_ids = set()
        for fact_id in ids:
            while fact_id in self._kept_id_by_removed_id:
                fact_id = self._kept_id_by_removed_id[fact_id]
            resolved_ids.add(fact_id)
        return sorted((self._facts[fact_id] for fact_id in resolved_ids), key=lambda fact: (fact.at, fact.id))

    def _may_link(self, kept: Fact, removed: Fact) -> bool:
        if kept.id == removed.id or kept.id in self._kept_id_by_removed_id or removed.id in self._kept_id_by_removed_id:
            return False
        if intersect_audiences(kept.audience, removed.audience) != self._audience:
            return False
        return not _would_leak_correction(self._facts, kept, removed)

    def _add_link(self, action: Literal["merged", "replaced"], kept: Fact, removed: Fact) -> None:
        """Store `kept`, which already refers to `removed`. It inherits being a core fact or a standing instruction."""
        kind = FactKind.PREFERENCE if kept.kind is FactKind.FACT and is_standing_instruction(removed) else kept.kind
        self._facts[kept.id] = kept.model_copy(update={"is_core": kept.is_core or removed.is_core, "kind": kind})
        self._kept_id_by_removed_id[removed.id] = kept.id
        self.links.append(FactLink(action, removed, kept))


def _is_lossless_merge(kept: Fact, duplicate: Fact) -> bool:
    """Return whether `kept` has every audience, status, date, name and number of `duplicate`."""
    is_narrower = kept.audience != duplicate.audience and may_recall(duplicate.audience, reply_audience=kept.audience)
    return (
        not is_narrower
        and kept.status == duplicate.status
        and duplicate.holds_from in (None, kept.holds_from)
        and duplicate.holds_until == kept.holds_until
        and not find_ungrounded_terms([duplicate.text], [kept.text])
    )


def _would_leak_correction(facts: Mapping[str, Fact], kept: Fact, removed: Fact) -> bool:
    """Return whether the link would apply a correction, made for a narrow audience, to a wider audience.

    After the link, `kept` supersedes everything that `removed` superseded, wherever `kept` may be recalled.
    """
    if may_recall(removed.audience, reply_audience=kept.audience):
        return False
    inherited_ids = find_ancestor_ids(facts, removed) - find_ancestor_ids(facts, kept)
    return any(
        not may_recall(removed.audience, reply_audience=intersect_audiences(kept.audience, facts[fact_id].audience))
        for fact_id in inherited_ids
    )
