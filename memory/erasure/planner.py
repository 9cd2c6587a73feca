"""Step 1 of an erasure: what is erased directly, by the links between records alone. It performs no I/O."""

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, replace

from memory.domain.audience import may_recall
from memory.domain.fact_view import find_ancestor_ids
from memory.domain.ids import SHORT_TURN_ID_PATTERN, RecordRef, get_short_turn_id
from memory.domain.records import Fact, Turn
from memory.erasure.items import ItemKind
from memory.erasure.plan import Correction, ErasurePlan, TurnEdit
from memory.erasure.review import Subject
from memory.erasure.scope import ErasureScope
from memory.text.normalization import is_quote_in_text, is_same_statement, normalize_text
from memory.text.typos import TypoFixes


@dataclass(frozen=True, slots=True, kw_only=True)
class ErasureRequest:
    """What one erasure is about."""

    plan: ErasurePlan
    """What is erased or rewritten without a review."""
    subject: Subject
    """The erased content, which the review looks for elsewhere. Without any, there is no review."""
    dependent_refs: Set[RecordRef] = frozenset()
    """What came from an edited message. It is always reviewed, and erased unless the new text still supports it."""
    sibling_refs: Set[RecordRef] = frozenset()
    """The other facts from an erased message. They are always reviewed, and offered for erasure."""
    source_refs: Set[RecordRef] = frozenset()
    """The messages from which an erased fact came, if they are not erased with it. They are always reviewed."""
    searches_own_text: bool = False
    """Whether the owner's other messages, facts and reminders are candidates too, as they are for `forget`."""


def plan_forget(scope: ErasureScope, ids: Collection[str], request_turn_ids: Collection[str]) -> ErasureRequest | None:
    """Plan the erasure of the facts, episodes and turns with `ids`, as shown to members. Return None if there are none.

    A fact goes with its history, its duplicates and its source message. An episode goes with its turns.
    """
    erased_facts = _find_related_facts(scope, ids)
    episodes = [
        working_set.episodes[record_id]
        for working_set in scope.working_sets
        for record_id in ids
        if record_id in working_set.episodes
    ]
    selected_turn_ids = _resolve_short_ids(scope, ids).union(*(episode.turns for episode in episodes))
    if not (erased_facts or episodes or selected_turn_ids):
        return None

    retraction = plan_retraction(scope, {*_build_turn_refs(selected_turn_ids), *(episode.ref for episode in episodes)})
    source_turn_ids = {fact.turn for fact in erased_facts if fact.turn}
    refs = {*retraction.plan.refs, *(fact.ref for fact in erased_facts)}
    refs |= _build_turn_refs({*source_turn_ids, *request_turn_ids})
    # A fact's source message is not part of the subject, because whatever else it said may be kept.
    fact_texts = [fact.text for fact in sorted(erased_facts, key=lambda fact: fact.at, reverse=True)]
    return ErasureRequest(
        plan=replace(retraction.plan, refs=refs, source_turn_ids=selected_turn_ids | source_turn_ids),
        subject=Subject.from_texts([*fact_texts, *retraction.subject.texts]),
        sibling_refs=_find_fact_refs(scope, source_turn_ids) - refs,
        searches_own_text=True,
    )


def plan_confirmed_erasure(scope: ErasureScope, refs: Set[RecordRef]) -> ErasureRequest:
    """Plan the erasure of the withheld `refs`. The member has seen only those, so nothing else of theirs is erased."""
    turn_ids = {ref.id for ref in refs if ref.tier == Turn.tier}
    source_turn_ids = {fact.turn for fact in scope.iter_own_facts() if fact.ref in refs}
    return ErasureRequest(
        plan=ErasurePlan(refs=refs, source_turn_ids=turn_ids, file_ids=list_file_ids(scope, turn_ids)),
        # What repeats an answer was a candidate together with it, so only a member's own text starts another review.
        subject=Subject.from_texts(item.text for item in scope.find_items(sorted(refs)) if item.needs_confirmation),
        sibling_refs=_find_fact_refs(scope, turn_ids) - refs,
        source_refs=_build_turn_refs(source_turn_ids) - refs,
    )


def plan_retraction(scope: ErasureScope, refs: Set[RecordRef], file_ids: Set[str] = frozenset()) -> ErasureRequest:
    """Plan the erasure of `refs` and `file_ids`, with everything that came directly from a message among them."""
    turn_ids = {ref.id for ref in refs if ref.tier == Turn.tier}
    file_ids = {*file_ids, *list_file_ids(scope, turn_ids)}
    dependent_refs = _find_dependent_refs(scope, turn_ids)
    items = scope.find_items([*sorted(refs), *sorted(dependent_refs), *_find_first_readers(scope, file_ids)])
    return ErasureRequest(
        plan=ErasurePlan(refs={*refs, *dependent_refs}, source_turn_ids=turn_ids, file_ids=file_ids),
        subject=Subject.from_texts(item.text for item in items if item.kind is not ItemKind.ACTION),
    )


def plan_edit(scope: ErasureScope, edit: TurnEdit) -> ErasureRequest:
    """Plan `edit`. What came from the message has its typos fixed, and the review decides whether it still holds.

    The new text is not stored if the old one has expired or been erased, or if the owner has paused their memory since.
    """
    turn_ref, own_records = RecordRef(Turn.tier, edit.turn_id), scope.working_sets[0]
    dependents = scope.find_items(sorted(_find_dependent_refs(scope, {edit.turn_id})))
    quotes = {fact.ref: fact.quote for fact in scope.iter_own_facts()}
    messages = scope.find_items([turn_ref])
    # Without the message, what came from it is all that is known of its old text.
    old_items = messages or dependents
    old_text = "\n".join(quotes.get(item.ref) or item.text for item in old_items)
    # New words that were written for a narrower audience must not be copied into the wider records of the old text.
    has_same_audience = all(may_recall(edit.audience, reply_audience=item.audience) for item in old_items)
    fixes = TypoFixes.from_edit(old_text, edit.text) if has_same_audience else TypoFixes()
    is_paused = own_records.state.profile.is_paused and edit.turn_id in own_records.turns
    stores_text = bool(messages) and (not is_paused or fixes.apply_to(old_text) == edit.text)
    normalized_text = normalize_text(edit.text)

    erased_refs, dependent_refs, corrections = set() if stores_text else {turn_ref}, set(), {}
    for item in dependents:
        quote = quotes.get(item.ref, "")
        correction = Correction(fixes.apply_to(item.text), fixes.apply_to(quote))
        # A learned fact has a quote, and is learned again if the new text says the same in other words.
        has_lost_quote = messages and quote and not is_quote_in_text(correction.quote, normalized_text)
        if item.kind is ItemKind.ACTION or has_lost_quote:
            erased_refs.add(item.ref)
            continue
        dependent_refs.add(item.ref)
        if correction != (item.text, quote):
            corrections[item.ref] = correction
    has_same_words = normalize_text(old_text) == normalized_text
    return ErasureRequest(
        plan=ErasurePlan(
            refs=erased_refs,
            source_turn_ids={edit.turn_id},
            edit=edit if stores_text else None,
            corrections=corrections,
        ),
        subject=Subject() if has_same_words else Subject.from_texts([old_text], kept_text=edit.text),
        dependent_refs=dependent_refs,
    )


def list_file_ids(scope: ErasureScope, turn_ids: Set[str]) -> set[str]:
    """Return the ids of the files that were attached to the messages `turn_ids`."""
    if not turn_ids:
        return set()
    file_ids = {
        file_id for _, message in scope.iter_messages() if message.id in turn_ids for file_id in message.files_by_id
    }
    # A conversation expires long before the answers that were shown its files.
    turns = (turn for working_set in scope.working_sets for turn in working_set.turns.values())
    shown_files = (shown_file for turn in turns if turn.sources for shown_file in turn.sources.files)
    return file_ids | {file_id for turn_id, file_id in shown_files if turn_id in turn_ids}


def _find_dependent_refs(scope: ErasureScope, turn_ids: Set[str]) -> set[RecordRef]:
    """Return the facts, team entries, reminders and pending actions that came from the messages `turn_ids`."""
    records = scope.external_records.values()
    return {
        *_find_fact_refs(scope, turn_ids),
        *(record.item.ref for record in records if not turn_ids.isdisjoint(record.link.parent_ids)),
    }


def _find_fact_refs(scope: ErasureScope, turn_ids: Set[str]) -> set[RecordRef]:
    return {fact.ref for fact in scope.iter_own_facts() if fact.turn in turn_ids}


def _find_first_readers(scope: ErasureScope, file_ids: Set[str]) -> list[RecordRef]:
    """Return what a model wrote in the first reply that was shown each file. It stands in for the file's content."""
    if not file_ids:
        return []
    first_answer_refs: dict[str, RecordRef] = {}
    tool_record_refs = []
    for link in sorted(scope.iter_links(), key=lambda link: link.at):
        for turn_id, file_id in link.sources.files if link.sources else ():
            if file_id in file_ids and link.tier == Turn.tier:
                first_answer_refs.setdefault(file_id, link.ref)
            elif file_id in file_ids and turn_id in link.parent_ids:
                tool_record_refs.append(link.ref)
    return [*first_answer_refs.values(), *tool_record_refs]


def _build_turn_refs(turn_ids: Iterable[str]) -> set[RecordRef]:
    return {RecordRef(Turn.tier, turn_id) for turn_id in turn_ids}


def _resolve_short_ids(scope: ErasureScope, ids: Collection[str]) -> set[str]:
    """Return the full ids of the person's turns and conversation messages whose short id is among `ids`."""
    short_ids = set(filter(SHORT_TURN_ID_PATTERN.fullmatch, ids))
    if not short_ids:
        return set()
    owner_names = set(map(str, scope.owners))
    turn_ids = {message.id for _, message in scope.iter_messages() if message.owner in owner_names}
    turn_ids.update(*(working_set.turns for working_set in scope.working_sets))
    return {turn_id for turn_id in turn_ids if get_short_turn_id(turn_id) in short_ids}


def _find_related_facts(scope: ErasureScope, ids: Collection[str]) -> list[Fact]:
    """Return the person's facts among `ids`, their duplicates and history, and the tombstones that end only those."""
    facts = {fact.id: fact for fact in scope.iter_own_facts()}
    fact_ids = facts.keys() & set(ids)
    selected_facts = [facts[fact_id] for fact_id in fact_ids]

    def is_duplicate(fact: Fact) -> bool:
        # A team entry is not a duplicate of a personal fact: other members rely on it.
        return any(fact.author == other.author and is_same_statement(fact, other) for other in selected_facts)

    def find_merge_target_ids(merged_ids: Set[str]) -> set[str]:
        return {fact.id for fact in facts.values() if not merged_ids.isdisjoint(fact.duplicate_ids)}

    equivalent_ids = {*fact_ids, *(fact.id for fact in facts.values() if is_duplicate(fact))}
    while new_ids := find_merge_target_ids(equivalent_ids) - equivalent_ids:
        equivalent_ids |= new_ids
    related_ids = equivalent_ids.union(*(find_ancestor_ids(facts, facts[fact_id]) for fact_id in equivalent_ids))
    # A tombstone names the facts that it ended, and has no meaning without them.
    tombstones = (fact for fact in facts.values() if fact.is_tombstone and fact.replaces)
    related_ids |= {tombstone.id for tombstone in tombstones if related_ids.issuperset(tombstone.replaces)}
    return [facts[fact_id] for fact_id in related_ids]
