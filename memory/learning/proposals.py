"""The output schema of the learning call, and the validation that turns proposals into facts."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from pydantic import BaseModel, ValidationError

from memory.domain.fact_view import is_standing_instruction
from memory.domain.ids import build_short_id
from memory.domain.records import MAX_FACT_CHARS, Fact, FactKind, Style, TaskStatus, Turn
from memory.learning.model_input import LearningInput
from memory.llm.protocol import InvalidOutputError
from memory.text.normalization import is_quote_in_text, is_same_statement, normalize_text, strip_block_quotes
from memory.text.tokenizer import extract_terms

MAX_CHANGES_PER_MESSAGE = 25
MAX_TARGETS_PER_CHANGE = 3
"""Also limits the average per message, so that one model output cannot supersede many facts."""


# The names, fields and docstrings of these three schemas are sent to the model.
class Proposal(BaseModel):
    action: Literal["add", "replace", "retire"]
    quote: str
    text: str
    targets: list[str]
    kind: Literal["fact", "preference", "note", "task", "step"]
    status: Literal["", "open", "done", "dropped"]
    is_core: bool
    holds_from: str
    holds_until: str


class StyleProposal(BaseModel):
    quote: str
    setting: Literal["language", "units", "length", "format"]
    value: str


class Proposals(BaseModel):
    changes: list[Proposal]
    style: list[StyleProposal]


@dataclass(slots=True)
class LearningResult:
    facts: dict[str, Fact] = field(default_factory=dict)
    """The new facts, and the known facts that now supersede a new but older one, by id."""
    style: dict[str, object] = field(default_factory=dict)
    """New values by `Style` field name."""


def validate_proposals(proposals: Proposals, learning_input: LearningInput) -> LearningResult:
    """Return the facts and style of those `proposals` that are valid and quote one of the user's turns.

    Raises `InvalidOutputError` if there are too many proposals, or if they supersede too many known facts.
    """
    _validate_limits(proposals, len(learning_input.turns), learning_input.known_facts)
    normalized_turns = [(normalize_text(strip_block_quotes(turn.text)), turn) for turn in learning_input.turns]
    result = LearningResult()
    # A proposal refers to a known fact by its id, and to the fact of an earlier proposal as "#1", "#2" and so on.
    facts_by_reference = dict(learning_input.known_facts)
    for number, proposal in enumerate(proposals.changes, 1):
        quoted_turns = _list_quoted_turns(proposal.quote, normalized_turns)
        targets = _resolve_targets(proposal, facts_by_reference, result)
        if not quoted_turns or targets is None or _is_overlapping(proposal.quote, learning_input.excluded_text):
            continue
        turn = _select_source_turn(proposal, quoted_turns, learning_input.questions)
        fact = _build_fact(proposal, turn, targets)
        if fact is None or _is_duplicate(fact, facts_by_reference, result):
            continue
        if _is_already_learned(fact, learning_input.stored_facts):
            continue
        cited_ids = proposal.targets if proposal.action == "add" else ()
        fact = fact.model_copy(
            update={
                "id": build_short_id(turn.id, fact.text, proposal.status, existing_ids=learning_input.stored_facts),
                "position": number,
                "sources": learning_input.build_sources(turn),
                "source_workspaces": learning_input.find_source_workspaces(fact, cited_ids),
            }
        )
        # A statement that is older than its target, as an imported one can be, becomes the target's history.
        for target in targets:
            if target.at > turn.at:
                result.facts[target.id] = target.model_copy(update={"replaces": (*target.replaces, fact.id)})
        result.facts[fact.id] = fact
        facts_by_reference[f"#{number}"] = fact
    for style_proposal in proposals.style:
        if _list_quoted_turns(style_proposal.quote, normalized_turns):
            result.style |= _parse_style(style_proposal)
    return result


def _validate_limits(proposals: Proposals, turn_count: int, known_facts: Mapping[str, Fact]) -> None:
    max_changes = MAX_CHANGES_PER_MESSAGE * turn_count
    if len(proposals.changes) > max_changes:
        reason = f"{len(proposals.changes)} changes exceed the limit of {max_changes}"
        raise InvalidOutputError(reason, proposals.model_dump_json())
    corrections = (change for change in proposals.changes if change.action != "add")
    target_ids = {target for change in corrections for target in change.targets if target in known_facts}
    max_targets = MAX_TARGETS_PER_CHANGE * (turn_count + 1)
    if len(target_ids) > max_targets:
        reason = f"{len(target_ids)} replaced or retired facts exceed the limit of {max_targets}"
        raise InvalidOutputError(reason, proposals.model_dump_json())


def _list_quoted_turns(quote: str, normalized_turns: Sequence[tuple[str, Turn]]) -> list[Turn]:
    """Return the turns whose normalized text contains `quote`. A one-character quote must be the whole message."""
    normalized_quote = normalize_text(quote)
    if len(normalized_quote) == 1:
        return [turn for text, turn in normalized_turns if _strip_punctuation(text) == normalized_quote]
    return [turn for text, turn in normalized_turns if is_quote_in_text(quote, text)]


def _is_overlapping(quote: str, text: str) -> bool:
    return is_quote_in_text(quote, normalize_text(text)) or is_quote_in_text(text, normalize_text(quote))


def _strip_punctuation(text: str) -> str:
    return "".join(char for char in text if not unicodedata.category(char).startswith("P")).strip()


def _select_source_turn(proposal: Proposal, quoted_turns: Sequence[Turn], questions: Mapping[str, Turn]) -> Turn:
    """Return the latest of `quoted_turns`, or among equal replies such as "Yes", the one whose question fits best."""
    if len(quoted_turns) == 1 or questions.keys().isdisjoint(turn.id for turn in quoted_turns):
        return quoted_turns[-1]
    fact_terms = set(extract_terms(proposal.text))

    def count_shared_terms(turn: Turn) -> int:
        question_text = questions[turn.id].text if turn.id in questions else ""
        return len(fact_terms.intersection(extract_terms(f"{question_text}\n{turn.text}")))

    return max(reversed(quoted_turns), key=count_shared_terms)


def _resolve_targets(
    proposal: Proposal, facts_by_reference: Mapping[str, Fact], result: LearningResult
) -> list[Fact] | None:
    """Return the latest version of each fact that `proposal` targets, or None if its targets are invalid."""
    references = [] if proposal.action == "add" else proposal.targets
    if len(references) > MAX_TARGETS_PER_CHANGE or not facts_by_reference.keys() >= set(references):
        return None
    targets = (facts_by_reference[reference] for reference in references)
    return [result.facts.get(target.id, target) for target in targets]


def _build_fact(proposal: Proposal, turn: Turn, targets: Sequence[Fact]) -> Fact | None:
    """Return the fact that `proposal` describes, or None if one of its fields is invalid."""
    is_retirement = proposal.action == "retire"
    # Retiring a preference or a task yields a current fact: a dislike or a finished task is worth recalling.
    is_tombstone = is_retirement and all(target.kind in (FactKind.FACT, FactKind.NOTE) for target in targets)
    text = _select_fact_text(proposal, targets)
    replaced_ids = tuple(target.id for target in targets if target.at <= turn.at)
    if not 0 < len(text) <= MAX_FACT_CHARS or (is_tombstone and not replaced_ids):
        return None
    kind = FactKind(proposal.kind)
    if kind is FactKind.FACT and any(map(is_standing_instruction, targets)):
        kind = FactKind.PREFERENCE
    default_status = TaskStatus.DONE if is_retirement else TaskStatus.OPEN
    try:
        return Fact(
            id=build_short_id(turn.id, text, proposal.status),
            audience=turn.audience,
            at=turn.at,
            text=text,
            kind=kind,
            status=TaskStatus(proposal.status or default_status) if kind in (FactKind.TASK, FactKind.STEP) else None,
            is_core=proposal.is_core or any(target.is_core for target in targets),
            holds_from=date.fromisoformat(proposal.holds_from) if proposal.holds_from else None,
            holds_until=date.fromisoformat(proposal.holds_until) if proposal.holds_until else None,
            turn=turn.id,
            quote=proposal.quote[:MAX_FACT_CHARS],
            source=turn.source,
            replaces=replaced_ids,
            is_tombstone=is_tombstone,
        )
    except ValueError:
        return None


def _select_fact_text(proposal: Proposal, targets: Sequence[Fact]) -> str:
    """Return `proposal.text`, or the quote for a retirement whose text is empty or only repeats one of `targets`."""
    text = " ".join(proposal.text.split())
    if proposal.action != "retire":
        return text
    if not proposal.text or any(normalize_text(target.text) == normalize_text(text) for target in targets):
        return " ".join(proposal.quote.split())
    return text


def _is_duplicate(fact: Fact, facts_by_reference: Mapping[str, Fact], result: LearningResult) -> bool:
    """Return whether `fact` repeats a known or proposed fact that nothing in `result` supersedes."""
    replaced_ids = {fact_id for new_fact in result.facts.values() for fact_id in new_fact.replaces}
    return any(is_same_statement(fact, other) for other in facts_by_reference.values() if other.id not in replaced_ids)


def _is_already_learned(fact: Fact, stored_facts: Mapping[str, Fact]) -> bool:
    """Return whether one of `stored_facts` came from the same turn as `fact` and has its id, statement or quote.

    An edited turn is learned again. Its stored facts may since have been shared, withheld or superseded, and storing
    one again would undo that. A correction may have the same quote as the fact that it corrects.
    """
    quote = "" if fact.replaces else normalize_text(fact.quote)
    return any(
        stored.id == fact.id or is_same_statement(stored, fact) or (quote and quote == normalize_text(stored.quote))
        for stored in stored_facts.values()
        if stored.turn == fact.turn
    )


def _parse_style(proposal: StyleProposal) -> dict[str, object]:
    try:
        return Style.model_validate({proposal.setting: proposal.value.lower()}).model_dump(exclude_none=True)
    except ValidationError:
        return {}
