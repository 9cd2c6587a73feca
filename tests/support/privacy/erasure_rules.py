"""An independent implementation of step 1 of each erasure, written from its description. It imports no product code."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from tests.support.privacy.oracle import find_canaries

ANSWER_LABEL_PATTERN = re.compile(r"Echo \d+:")
"""Starts every answer, and is unique to it."""
DEPENDENT_KINDS = ("fact", "entry", "reminder")
BOT_KINDS = ("answer", "post")


@dataclass(frozen=True, kw_only=True)
class StoredRecord:
    """One stored copy of a record. A turn that is in both a conversation and its owner's memory has two."""

    container: str
    """The owner or the conversation that stores it."""
    id: str
    display_id: str
    """Its id in prompts, commands and sources."""
    kind: str
    """message, answer, post (an answer that was read back from the platform), fact, entry, reminder or digest."""
    user: str
    workspace: str
    audience: str
    text: str
    at: datetime
    is_withheld: bool
    conversation: str = ""
    parent_ids: tuple = ()
    """The messages that it answers or was stored from. For a post, the answer that it shows."""
    sources: dict | None = None
    is_learned: bool = False
    replaced_ids: tuple = ()
    duplicate_ids: tuple = ()
    prompt_owners: frozenset = frozenset()
    """The workspace and user of each owner whose data was in its prompt."""

    @property
    def key(self):
        return self.container, self.id

    @cached_property
    def canaries(self):
        return find_canaries(self.text)


@dataclass
class ExpectedErasure:
    """What one erasure must remove, and what it may remove. The default allows nothing."""

    required_records: list = field(default_factory=list)
    optional_records: list = field(default_factory=list)
    subject_canaries: set = field(default_factory=set)
    """The canaries of the erased content. A review may erase the answers that hold one."""
    erased_canaries: set = field(default_factory=set)
    """The canaries whose own message is erased with them. They must never appear again."""

    def allows_removal(self, record):
        if record.kind in BOT_KINDS and record.canaries & self.subject_canaries:
            return True
        return any(record.key == other.key for other in (*self.required_records, *self.optional_records))


def collect_canaries(records):
    return {token for record in records for token in record.canaries}


def select_answer_copies(records, answer_ids):
    answers = [record for record in records if record.id in answer_ids]
    return [*answers, *_select_children(records, answer_ids, ("post",))]


def expect_deletion(records, turn_id, token):
    """Return the erasure of the message `turn_id`, whose canary is `token`, with everything that came from it."""
    dependents = _select_children(records, {turn_id}, DEPENDENT_KINDS)
    return ExpectedErasure(
        required_records=[*_select_exchanges(records, {turn_id}), *dependents],
        subject_canaries={token, *collect_canaries(dependents)},
        erased_canaries={token},
    )


def expect_edit(records, turn_id, old_token, *, is_typo_fix):
    """Return the erasure of `old_token` from the message `turn_id`. What came from it survives a typo fix."""
    dependents = [] if is_typo_fix else _select_children(records, {turn_id}, DEPENDENT_KINDS)
    unsupported = [record for record in dependents if record.is_learned or old_token in record.canaries]
    entries = [record for record in unsupported if record.kind == "entry"]
    return ExpectedErasure(
        optional_records=unsupported,
        subject_canaries={old_token, *collect_canaries(entries)},
        erased_canaries={old_token},
    )


def expect_removal(removed_records):
    """Return the erasure of exactly `removed_records`, whose source messages stay."""
    return ExpectedErasure(required_records=removed_records, subject_canaries=collect_canaries(removed_records))


def expect_forget(records, target, *, has_global_dm, request_turn_id=None):
    """Return the erasure of the fact, entry or message `target`, and of the message that asked for it."""
    if target.kind == "message":
        [token] = target.canaries
        erasure = expect_deletion(records, target.id, token)
    else:
        own_facts = [
            record
            for record in records
            if (record.kind, record.user) == (target.kind, target.user)
            and (has_global_dm or record.workspace == target.workspace)
        ]
        facts = _select_related_facts(own_facts, target)
        exchanges = _select_exchanges(records, {turn_id for fact in facts for turn_id in fact.parent_ids})
        messages = [record for record in exchanges if record.kind == "message"]
        erasure = ExpectedErasure(
            required_records=[*facts, *exchanges],
            subject_canaries=collect_canaries(facts),
            erased_canaries=collect_canaries(facts) & collect_canaries(messages),
        )
    erasure.required_records += _select_exchanges(records, {request_turn_id})
    return erasure


def expect_clear(records, user, workspace):
    """Return the erasure of all that `user` owns in `workspace`. The workspace "dm" stands for all of them."""

    def is_cleared(owner_workspace, owner_user):
        return owner_user == user and workspace in ("dm", owner_workspace)

    owned = [record for record in records if is_cleared(record.workspace, record.user)]
    return ExpectedErasure(
        required_records=owned,
        optional_records=[record for record in records if any(is_cleared(*owner) for owner in record.prompt_owners)],
        subject_canaries=collect_canaries(record for record in owned if record.kind == "entry"),
    )


def _select_children(records, turn_ids, kinds):
    return [record for record in records if record.kind in kinds and turn_ids.intersection(record.parent_ids)]


def _select_exchanges(records, turn_ids):
    messages = [record for record in records if record.kind == "message" and record.id in turn_ids]
    answer_ids = {answer.id for answer in _select_children(records, turn_ids, ("answer",))}
    return [*messages, *select_answer_copies(records, answer_ids)]


def _select_related_facts(facts, target):
    """Return `target`, its copies, the facts that it was merged into, and the history and duplicates of those."""
    ids = {fact.id for fact in facts if fact.text == target.text}
    while new_ids := {fact.id for fact in facts if ids.intersection(fact.duplicate_ids)} - ids:
        ids |= new_ids
    linked_ids = ids
    while linked_ids:
        selected = [fact for fact in facts if fact.id in linked_ids]
        linked_ids = {other for fact in selected for other in (*fact.replaced_ids, *fact.duplicate_ids)} - ids
        ids = ids | linked_ids
    return [fact for fact in facts if fact.id in ids]
