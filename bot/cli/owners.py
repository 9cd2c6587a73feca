"""`tactful memory owners`: lists owners with their record counts, and prints no stored text."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

import click
from rich.console import Console
from rich.table import Column, Table

from bot.app.services import open_services
from bot.cli.entrypoint import pass_settings
from bot.cli.params import WORKSPACE_ID_TYPE
from bot.settings import Settings
from memory.domain.audience import DM
from memory.domain.fact_view import FactView
from memory.domain.owner import Owner, WorkspaceId
from memory.domain.records import Episode, Fact, TaskStatus, Turn
from memory.store.memory_store import MemoryStore

_DAYS_TYPE = click.IntRange(0, 36_500)
_TABLE_WIDTH_CHARS = 400
"""Wide enough that an owner id is never wrapped or truncated, so that it can be copied."""


@dataclass(frozen=True, slots=True)
class _OwnerStats:
    owner: Owner
    last_seen: datetime
    conversation_count: int
    turn_count: int
    fact_count: int
    episode_count: int
    open_task_count: int


@click.command("owners")
@click.option(
    "--workspace",
    "workspace_id",
    type=WORKSPACE_ID_TYPE,
    metavar="PLATFORM:ID",
    default=None,
    help="Only owners in this workspace, such as slack:T024BE.",
)
@click.option(
    "--seen-within", "max_idle_days", metavar="DAYS", type=_DAYS_TYPE, help="Only owners active in the last DAYS days."
)
@click.option(
    "--idle-for", "min_idle_days", metavar="DAYS", type=_DAYS_TYPE, help="Only owners inactive for at least DAYS days."
)
@click.option("--min-records", metavar="N", default=0, help="Only owners with at least N turns, facts and episodes.")
@click.option("--unfinished", "requires_open_task", is_flag=True, help="Only owners with an open task or step.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
@pass_settings
async def list_owners(
    settings: Settings,
    workspace_id: WorkspaceId | None,
    max_idle_days: int | None,
    min_idle_days: int | None,
    min_records: int,
    requires_open_task: bool,
    as_json: bool,
) -> None:
    """List the owners that have stored memory, most recently active first."""
    async with open_services(settings, with_claude=False) as services:
        store = services.memory_store
        now = services.clock()
        owners = await store.owner_index.list_owners(workspace_id)
        all_stats = [stats for owner in owners if (stats := await _load_owner_stats(store, owner))]
    matches = [
        stats
        for stats in all_stats
        if (max_idle_days is None or now - stats.last_seen <= timedelta(days=max_idle_days))
        and (min_idle_days is None or now - stats.last_seen >= timedelta(days=min_idle_days))
        and stats.turn_count + stats.fact_count + stats.episode_count >= min_records
        and (stats.open_task_count or not requires_open_task)
    ]
    matches.sort(key=lambda stats: stats.last_seen, reverse=True)
    if as_json:
        for stats in matches:
            click.echo(json.dumps(_serialize_stats(stats), ensure_ascii=False))
    elif matches:
        Console(width=_TABLE_WIDTH_CHARS, markup=False, emoji=False).print(_build_table(matches))
    else:
        click.echo("No owner matches the filters." if all_stats or workspace_id else "No memory is stored yet.")


async def _load_owner_stats(store: MemoryStore, owner: Owner) -> _OwnerStats | None:
    """Return the record counts of `owner`, or None if they have no stored memory."""
    state = await store.load_state(owner)
    if state.renewed_at is None:
        return None
    facts = FactView(await store.load_all_records(owner, Fact), DM).current.values()
    return _OwnerStats(
        owner=owner,
        last_seen=state.profile.last_seen or state.renewed_at,
        conversation_count=state.profile.conversations,
        turn_count=await store.count_records(owner, Turn),
        fact_count=len(facts),
        episode_count=await store.count_records(owner, Episode),
        open_task_count=sum(fact.status is TaskStatus.OPEN for fact in facts),
    )


def _serialize_stats(stats: _OwnerStats) -> dict[str, str | int]:
    """Return one object of the `--json` output. Its keys are a public interface."""
    return {
        "owner": str(stats.owner),
        "last_seen": stats.last_seen.isoformat(),
        "conversations": stats.conversation_count,
        "turns": stats.turn_count,
        "facts": stats.fact_count,
        "episodes": stats.episode_count,
        "unfinished": stats.open_task_count,
    }


def _build_table(rows: list[_OwnerStats]) -> Table:
    count_headings = ("Conversations", "Turns", "Facts", "Episodes", "Unfinished")
    table = Table("Owner", "Last seen", *(Column(heading, justify="right") for heading in count_headings), box=None)
    for row in rows:
        counts = (row.conversation_count, row.turn_count, row.fact_count, row.episode_count, row.open_task_count)
        table.add_row(str(row.owner), f"{row.last_seen:%Y-%m-%d}", *(f"{count:,}" for count in counts))
    return table
