"""Which facts are current and which are superseded, from the point of view of one audience.

A superseded fact is never modified. It stops being current wherever the superseding fact may be recalled, so a
correction in a DM changes nothing in a channel, and retracting a correction restores the fact that it corrected.
"""

from collections.abc import Container, Iterable, Mapping, Set
from datetime import date, datetime
from itertools import accumulate, groupby, zip_longest

from memory.domain.audience import Audience, may_recall
from memory.domain.records import Fact, FactKind, TaskStatus

MAX_PRIORITY_INSTRUCTION_CHARS = 1200
"""Standing instructions precede all other core facts up to this length, and beyond it share the budget with them."""
MAX_PRIORITY_PLAN_CHARS = 1000
"""The newest plans precede older ones up to this length, so that abandoned plans cannot use up the budget."""


class FactView:
    def __init__(self, facts: Mapping[str, Fact], reply_audience: Audience) -> None:
        """Build the view of `facts`, which are all of one owner's facts by id, for `reply_audience`."""
        self._facts = facts
        in_audience = [fact for fact in facts.values() if may_recall(fact.audience, reply_audience=reply_audience)]
        self.visible = {fact.id: fact for fact in in_audience if not fact.withheld_by}
        """The facts that may be recalled, by id."""
        self._superseding_facts: dict[str, Fact] = {}
        # Oldest first, so that each fact maps to the one that superseded it directly. A withheld correction counts,
        # or the value that it corrected would be current in the meantime.
        for fact in sorted(in_audience, key=lambda fact: fact.at):
            for ancestor_id in find_ancestor_ids(facts, fact, skip=self._superseding_facts):
                self._superseding_facts[ancestor_id] = fact
        self.current = {
            fact.id: fact
            for fact in self.visible.values()
            if fact.id not in self._superseding_facts and not fact.is_tombstone
        }
        """The visible facts that still hold, by id."""

    def get_superseding_fact(self, fact: Fact) -> Fact | None:
        """Return the fact that replaced, ended or merged `fact`, if any. `fact` held until that one's `at`."""
        return self._superseding_facts.get(fact.id)

    def is_superseded(self, fact: Fact) -> bool:
        """Return whether `fact` once held and no longer does. A merged duplicate is neither superseded nor current."""
        superseding_fact = self.get_superseding_fact(fact)
        return superseding_fact is not None and not fact.is_tombstone and fact.id not in superseding_fact.duplicate_ids

    def list_superseded_facts(self, fact: Fact) -> list[Fact]:
        """Return the visible facts that `fact` superseded, directly or not, newest first."""
        ancestors = (self.visible.get(fact_id) for fact_id in find_ancestor_ids(self._facts, fact))
        superseded = [ancestor for ancestor in ancestors if ancestor and self.is_superseded(ancestor)]
        return sorted(superseded, key=lambda ancestor: ancestor.at)[::-1]

    def get_plan_order(self, fact: Fact) -> tuple[datetime, int]:
        """Return the `at` and `position` of the earliest version of `fact`, which a new status does not change."""
        ancestors = (self.visible.get(fact_id) for fact_id in find_ancestor_ids(self._facts, fact))
        versions = [fact, *(ancestor for ancestor in ancestors if ancestor and ancestor.kind is fact.kind)]
        earliest = min(versions, key=lambda version: (version.at, bool(version.replaces), version.position))
        return earliest.at, earliest.position

    def list_open_plan_facts(self) -> list[Fact]:
        """Return the steps of every unfinished plan, whatever their status, and their open tasks, in the order stated.

        No field links a step to its task. A closed step is included if its message also stated something that is
        still open, or if it changed while a task was open and its message stated no task that has since closed.
        """
        facts = [fact for fact in self.current.values() if fact.status]
        orders = {fact.id: self.get_plan_order(fact) for fact in facts}
        stated_at = {fact_id: at for fact_id, (at, _) in orders.items()}
        open_times = {stated_at[fact.id] for fact in facts if fact.status is TaskStatus.OPEN}
        tasks = [fact for fact in facts if fact.kind is FactKind.TASK]
        open_tasks = [task for task in tasks if task.status is TaskStatus.OPEN]
        task_times = {stated_at[task.id] for task in tasks}
        first_task_at = min((stated_at[task.id] for task in open_tasks), default=None)
        steps = [
            fact
            for fact in facts
            if fact.kind is FactKind.STEP
            and (
                stated_at[fact.id] in open_times
                or (first_task_at and fact.at >= first_task_at and stated_at[fact.id] not in task_times)
            )
        ]
        ordered = sorted([*open_tasks, *steps], key=lambda fact: orders[fact.id])
        step_times = {stated_at[step.id] for step in steps}
        return [
            fact
            for fact, next_fact in zip_longest(ordered, ordered[1:])
            if stated_at[fact.id] in step_times or (next_fact and next_fact.kind is FactKind.STEP)
        ]

    def list_core_facts(self, today: date) -> list[Fact]:
        """Return the facts that belong in every prompt, highest priority first.

        Standing instructions come first. Then core facts, open tasks and plans are interleaved, so that no group uses
        up the budget. Facts that the owner dictated come last.
        """
        active = {fact.id: fact for fact in self.current.values() if (fact.holds_until or today) >= today}
        plan_facts = [active.pop(fact.id) for fact in self.list_open_plan_facts() if fact.id in active]
        others = sorted(active.values(), key=lambda fact: fact.at, reverse=True)
        tasks = [fact for fact in others if fact.kind is FactKind.TASK and fact.status is TaskStatus.OPEN]
        core = [fact for fact in others if (fact.is_pinned if fact.author else fact.is_core) and fact.status is None]
        dictated = [fact for fact in others if fact.is_dictated and not fact.is_core and fact.status is None]
        instructions = [fact for fact in core if is_standing_instruction(fact)]
        priority_count = _count_fitting_groups(([fact] for fact in instructions), MAX_PRIORITY_INSTRUCTION_CHARS)
        groups = (
            instructions[priority_count:],
            [fact for fact in core if not is_standing_instruction(fact)],
            tasks,
            self._prioritize_newest_plans(plan_facts),
        )
        interleaved = [fact for facts_at_rank in zip_longest(*groups) for fact in facts_at_rank if fact]
        return instructions[:priority_count] + interleaved + dictated

    def _prioritize_newest_plans(self, plan_facts: Iterable[Fact]) -> list[Fact]:
        """Return `plan_facts`, which are in the order stated, with those of the newest messages moved to the front."""
        plans = [list(plan) for _, plan in groupby(plan_facts, lambda fact: self.get_plan_order(fact)[0])]
        priority_count = max(1, _count_fitting_groups(reversed(plans), MAX_PRIORITY_PLAN_CHARS))
        return [fact for plan in (*plans[-priority_count:], *reversed(plans[:-priority_count])) for fact in plan]


def is_standing_instruction(fact: Fact) -> bool:
    """Return whether `fact` is the owner's lasting instruction about how to answer them."""
    return fact.is_core and fact.kind is FactKind.PREFERENCE


def _count_fitting_groups(groups: Iterable[Iterable[Fact]], max_chars: int) -> int:
    """Return how many of the first `groups` have at most `max_chars` of text together."""
    totals = accumulate(sum(len(fact.text) for fact in group) for group in groups)
    return sum(total <= max_chars for total in totals)


def find_ancestor_ids(facts: Mapping[str, Fact], fact: Fact, *, skip: Container[str] = ()) -> set[str]:
    """Return the ids of the facts that `fact` transitively replaces or duplicates, without traversing `skip`."""
    ancestor_ids: set[str] = set()
    stack = [*fact.replaces, *fact.duplicate_ids]
    while stack:
        ancestor = facts.get(stack.pop())
        if ancestor and ancestor.id != fact.id and ancestor.id not in ancestor_ids and ancestor.id not in skip:
            ancestor_ids.add(ancestor.id)
            stack += (*ancestor.replaces, *ancestor.duplicate_ids)
    return ancestor_ids


def relink_facts(facts: Mapping[str, Fact], removed_fact_ids: Iterable[str]) -> list[Fact]:
    """Return copies of the remaining `facts` that link to `removed_fact_ids`, linked to their ancestors instead."""
    removed_ids = set(removed_fact_ids)
    relinked = []
    for fact in facts.values():
        if fact.id in removed_ids or removed_ids.isdisjoint((*fact.replaces, *fact.duplicate_ids)):
            continue
        replaced_ids, replaced_ancestor_ids = _resolve_links(facts, fact.replaces, removed_ids)
        duplicate_ids, duplicate_ancestor_ids = _resolve_links(facts, fact.duplicate_ids, removed_ids)
        replaces = sorted({*replaced_ids, *replaced_ancestor_ids, *duplicate_ancestor_ids})
        relinked.append(fact.model_copy(update={"replaces": tuple(replaces), "duplicate_ids": tuple(duplicate_ids)}))
    return relinked


def _resolve_links(
    facts: Mapping[str, Fact], linked_ids: Iterable[str], removed_ids: Set[str]
) -> tuple[list[str], list[str]]:
    """Return `linked_ids` with each removed fact replaced by its duplicates, and the removed facts' other ancestors."""
    remaining_ids: list[str] = []
    ancestor_ids: list[str] = []
    queue = list(linked_ids)
    queued_ids = set(queue)
    for fact_id in queue:
        if fact_id not in removed_ids:
            remaining_ids.append(fact_id)
            continue
        removed_fact = facts[fact_id]
        queue += (duplicate_id for duplicate_id in removed_fact.duplicate_ids if duplicate_id not in queued_ids)
        queued_ids.update(removed_fact.duplicate_ids)
        ancestor_ids += find_ancestor_ids(facts, removed_fact) - removed_ids
    return remaining_ids, [ancestor_id for ancestor_id in ancestor_ids if ancestor_id not in remaining_ids]
