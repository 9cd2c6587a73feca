"""Merges an owner's older episodes into one summary for each audience."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from memory.domain.audience import Audience
from memory.domain.records import Episode, Fact, Summary
from memory.learning.summary_corrections import apply_corrections, get_narrative
from memory.llm.protocol import RejectedOutputError
from memory.nightly.context import NightlyContext, require_grounded
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.text.grounding import format_long_date

RECENT_EPISODE_COUNT = 3
"""The latest episodes of each audience are not summarized, until they exceed `RECENT_EPISODE_MAX_AGE`."""
RECENT_EPISODE_MAX_AGE = timedelta(days=7)
"""Measured from the owner's last message, so that an idle owner never causes a model call."""
MAX_SUMMARY_CHARS = 1600
MAX_EPISODE_CHARS_PER_CALL = 16_000


# The name, fields and docstring of this schema are sent to the model.
class SummaryDraft(BaseModel):
    text: str


async def summarize_episodes(context: NightlyContext) -> None:
    """Add each older episode to the summary of its audience. This also rebuilds a summary that an erasure deleted.

    A withheld episode or summary waits until it is released.
    """
    store, owner = context.store, context.owner
    state = await store.load_state(owner)
    summaries = await store.load_all_records(owner, Summary)
    episodes = await store.load_all_records(owner, Episode)
    retention = await store.get_retention(owner.workspace_id)
    if state.renewed_at is None or store.clock() - state.renewed_at >= retention.summary:
        return  # A new summary would expire immediately.

    for audience, older_episodes in _group_older_episodes(episodes.values(), state.renewed_at).items():
        summary = summaries.get(audience)
        if summary and summary.withheld_by:
            continue
        summarized_ids = set(summary.episodes if summary else ())
        pending_episodes = [
            episode for episode in older_episodes if episode.id not in summarized_ids and not episode.withheld_by
        ]
        if context.is_dry_run:
            context.result.change_counts["episodes summarised"] += len(pending_episodes)
        elif not context.has_reached_failure_limit("summary"):
            with context.capture_failure("summary"):
                for batch in _batch_episodes(pending_episodes):
                    summary = await _generate_summary(context, state, summary, batch)
                    # Loaded after the call, and `state` before it, so that an erasure of a fact fails the commit.
                    summary = apply_corrections(summary, await store.load_all_records(owner, Fact), episodes)
                    await context.commit_changes(
                        ChangeSet(upserts=[summary]), Preconditions(erasure_count=state.erasure_count)
                    )
                    context.result.change_counts["episodes summarised"] += len(batch)


def _group_older_episodes(episodes: Iterable[Episode], renewed_at: datetime) -> dict[Audience, list[Episode]]:
    """Return the `episodes` that are old enough to summarize, by audience and oldest first."""
    episodes_by_audience: dict[Audience, list[Episode]] = {}
    for episode in sorted(episodes, key=lambda episode: (episode.at, episode.id)):
        episodes_by_audience.setdefault(episode.audience, []).append(episode)
    cutoff = renewed_at - RECENT_EPISODE_MAX_AGE
    return {
        audience: group[:-RECENT_EPISODE_COUNT]
        + [episode for episode in group[-RECENT_EPISODE_COUNT:] if episode.at < cutoff]
        for audience, group in episodes_by_audience.items()
    }


def _batch_episodes(episodes: Sequence[Episode]) -> Iterator[list[Episode]]:
    batch: list[Episode] = []
    char_count = 0
    for episode in episodes:
        if char_count >= MAX_EPISODE_CHARS_PER_CALL:
            yield batch
            batch, char_count = [], 0
        batch.append(episode)
        char_count += len(episode.text)
    if batch:
        yield batch


async def _generate_summary(
    context: NightlyContext, state: OwnerState, previous: Summary | None, episodes: Sequence[Episode]
) -> Summary:
    """Return a summary that covers `previous` and `episodes`."""
    previous_text = get_narrative(previous.text) if previous else ""
    timezone = ZoneInfo(state.profile.effective_timezone)
    entries = [{"date": format_long_date(episode.at, timezone), "text": episode.text.strip()} for episode in episodes]
    input_texts = [previous_text, *(value for entry in entries for value in entry.values())]
    data = {"summary": previous_text, "episodes": entries}
    validate = partial(_validate_draft, previous_text, input_texts)
    sources: list[Summary | Episode] = [previous, *episodes] if previous else [*episodes]
    return Summary(
        id=episodes[0].audience,
        audience=episodes[0].audience,
        at=max(source.at for source in sources),
        text=await context.generate_validated(state, "summary", SummaryDraft, data, validate),
        episodes=(*(previous.episodes if previous else ()), *(episode.id for episode in episodes)),
        source_workspaces=tuple(sorted({workspace for source in sources for workspace in source.source_workspaces})),
    )


def _validate_draft(previous_text: str, input_texts: Sequence[str], draft: SummaryDraft) -> str:
    """Return the text of `draft`. Raises `RejectedOutputError`, whose text is sent to the model."""
    text = get_narrative(draft.text).strip()
    if len(text) > MAX_SUMMARY_CHARS:
        raise RejectedOutputError("too long")
    if len(text) <= min(len(previous_text), MAX_SUMMARY_CHARS) // 3:
        raise RejectedOutputError("empty, or drops most of the summary")
    require_grounded([text], input_texts)
    return text
