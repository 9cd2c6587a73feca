"""Summarizes each finished span of a conversation as an episode."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import batched, pairwise
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from memory.domain.audience import Audience
from memory.domain.ids import build_short_id
from memory.domain.records import Episode, Turn
from memory.domain.retention import CONVERSATION_IDLE_TIMEOUT
from memory.llm.protocol import InvalidOutputError, RejectedOutputError
from memory.llm.retry import load_output_failures
from memory.nightly.context import NightlyContext, require_grounded
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.text.grounding import format_long_date

MAX_TURNS_PER_SPAN = 60
MAX_CHARS_PER_SPAN = 24_000
ANSWER_OVERFLOW_FACTOR = 1.5
"""A span may exceed its limits by this factor to keep an answer with its question."""
MAX_PROMPT_CHARS_PER_TURN = 4000
"""The model sees only the start and end of a longer turn. The stored turn stays complete and searchable."""
MAX_FIELD_CHARS = 600
MAX_KEY_FACTS = 12
SPAN_RETRY_PERIOD = timedelta(days=3)
"""A span that still gets invalid output this long after it was stored is dequeued. Its turns remain searchable."""
_TURNS_PER_READ = 1000

type Span = list[Turn]
"""Consecutive turns of one conversation and one audience, which become one episode."""


# The name, fields and docstring of this schema are sent to the model.
class EpisodeDraft(BaseModel):
    goal: str
    outcome: str
    key_facts: list[str]


async def create_episodes(context: NightlyContext, *, include_active: bool) -> None:
    """Store an episode for each finished span of queued turns. With `include_active`, every span counts as finished.

    A withheld turn is left out and stays queued.
    """
    store, owner = context.store, context.owner
    state = await store.load_state(owner)
    turns: list[Turn] = []
    for turn_ids in batched(await store.list_pending_episode_ids(owner), _TURNS_PER_READ, strict=False):
        turns += await store.load_usable_turns(owner, turn_ids)
    spans = _list_finished_spans(turns, store.clock(), include_active=include_active)
    if context.is_dry_run:
        context.result.change_counts["episodes"] += len(spans)
        return

    episode_ids = set(await store.list_record_ids(owner, Episode) if spans else ())
    # A span can be old at its first attempt, after an outage or an erasure. It is then retried in one more run.
    failures = await load_output_failures(store, owner) if spans else []
    has_failed_before = any(failure.purpose == "episodes" for failure in failures)
    # Newest first, so that spans that fail in every run cannot block new ones.
    for span in sorted(spans, key=lambda span: span[-1].at, reverse=True):
        if context.has_reached_failure_limit("episodes"):
            return
        with context.capture_failure("episodes"):
            episode_id = build_short_id("episode", span[0].id, existing_ids=episode_ids)
            try:
                episode = await _generate_episode(context, state, span, episode_id)
            except InvalidOutputError:
                if has_failed_before and store.clock() - max(turn.stored_at for turn in span) >= SPAN_RETRY_PERIOD:
                    changes = ChangeSet(summarized_turn_ids=[turn.id for turn in span])
                    await context.commit_changes(changes, Preconditions(erasure_count=state.erasure_count))
                raise
            # If this process was suspended until its lease expired, another scheduler may have summarized these turns.
            preconditions = Preconditions(erasure_count=state.erasure_count, pending_episode_turn_ids=episode.turns)
            await context.commit_changes(ChangeSet(upserts=[episode], summarized_turn_ids=episode.turns), preconditions)
            episode_ids.add(episode.id)
            context.result.change_counts["episodes"] += 1


def _list_finished_spans(turns: Iterable[Turn], now: datetime, *, include_active: bool) -> list[Span]:
    # A conversation whose audience changed counts as two, so that no model call sees two audiences.
    turns_by_conversation: dict[tuple[str, Audience], list[Turn]] = {}
    for turn in sorted(turns, key=lambda turn: (turn.at, turn.position, turn.role != "user")):
        turns_by_conversation.setdefault((turn.conversation, turn.audience), []).append(turn)

    finished_spans: list[Span] = []
    for conversation_turns in turns_by_conversation.values():
        spans = list(_split_into_spans(conversation_turns))
        last_turn = conversation_turns[-1]
        # The `at` of an imported turn can be in the future.
        is_idle = min(last_turn.at, last_turn.stored_at) <= now - CONVERSATION_IDLE_TIMEOUT
        finished_spans += spans if include_active or is_idle else spans[:-1]
    return finished_spans


def _split_into_spans(turns: Sequence[Turn]) -> Iterator[Span]:
    span: Span = []
    char_count = 0
    for turn in turns:
        fill_ratio = max(len(span) / MAX_TURNS_PER_SPAN, char_count / MAX_CHARS_PER_SPAN)
        is_full = fill_ratio >= (1 if turn.role == "user" else ANSWER_OVERFLOW_FACTOR)
        if span and (is_full or turn.at - span[-1].at >= CONVERSATION_IDLE_TIMEOUT):
            yield span
            span, char_count = [], 0
        span.append(turn)
        char_count += min(len(turn.text), MAX_PROMPT_CHARS_PER_TURN)
    yield span


async def _generate_episode(context: NightlyContext, state: OwnerState, span: Span, episode_id: str) -> Episode:
    first_turn, last_turn = span[0], span[-1]
    timezone = ZoneInfo(state.profile.effective_timezone)
    start_date = format_long_date(first_turn.at, timezone)
    end_date = format_long_date(last_turn.at, timezone)
    date_range = start_date if start_date == end_date else f"{start_date} to {end_date}"
    turns = _serialize_span(span)
    input_texts = [date_range, *(value for turn in turns for value in turn.values())]
    draft = await context.generate_validated(
        state, "episodes", EpisodeDraft, {"date": date_range, "turns": turns}, partial(_validate_draft, input_texts)
    )
    return Episode(
        id=episode_id,
        audience=first_turn.audience,
        conversation=first_turn.conversation,
        source=first_turn.source,
        started_at=first_turn.at,
        at=last_turn.at,
        goal=draft.goal,
        outcome=draft.outcome,
        key_facts=tuple(draft.key_facts),
        turns=tuple(turn.id for turn in span),
        is_untrusted=any(turn.is_untrusted for turn in span),
        source_workspaces=tuple(sorted({workspace for turn in span for workspace in turn.source_workspaces})),
    )


def _serialize_span(span: Span) -> list[dict[str, str]]:
    """Return the model's input for `span`. A user's turn says so if its answer is not in `span`.

    That answer may be erased, withheld or kept only in its conversation, so its absence does not mean there was none.
    """
    answered_ids = {turn_id for turn in span for turn_id in turn.answers}
    # An imported answer need not list the turns that it answers.
    answered_ids.update(turn.id for turn, after in pairwise(span) if after.role == "assistant" and not after.answers)
    entries = []
    for turn in span:
        fields = {"role": turn.role, "speaker": turn.speaker, "text": _truncate_middle(turn.text)}
        if turn.role == "user" and turn.id not in answered_ids:
            fields["answer"] = "given, not shown" if turn.is_answered else "unknown"
        entries.append({name: value for name, value in fields.items() if value})
    return entries


def _truncate_middle(text: str) -> str:
    if len(text) <= MAX_PROMPT_CHARS_PER_TURN:
        return text
    half_chars = MAX_PROMPT_CHARS_PER_TURN // 2
    return f"{text[:half_chars]} […] {text[-half_chars:]}"


def _validate_draft(input_texts: Sequence[str], draft: EpisodeDraft) -> EpisodeDraft:
    """Return `draft` with normalized whitespace. Raises `RejectedOutputError`, whose text is sent to the model."""
    texts = [" ".join(text.split()) for text in (draft.goal, draft.outcome, *draft.key_facts)]
    goal, outcome, *key_facts = texts
    if not (goal and outcome):
        raise RejectedOutputError("no goal or no outcome")
    if len(key_facts) > MAX_KEY_FACTS or max(map(len, texts)) > MAX_FIELD_CHARS:
        raise RejectedOutputError("too long")
    require_grounded(texts, input_texts)
    return EpisodeDraft(goal=goal, outcome=outcome, key_facts=list(filter(None, key_facts)))
