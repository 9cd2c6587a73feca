"""`tactful memory`: lets the operator inspect, export, import and erase stored memory."""

import sys
from collections.abc import Iterator
from typing import TextIO
from zoneinfo import ZoneInfo

import click
from rich.console import Console

from bot.actions.receipts import format_erased_counts
from bot.app.services import open_services
from bot.cli.entrypoint import escape_unprintable, pass_settings
from bot.cli.owners import list_owners
from bot.cli.params import OWNER_TYPE, TIMEZONE_TYPE
from bot.cli.search import search_memory
from bot.settings import Settings
from memory.domain.audience import DM
from memory.domain.fact_view import FactView
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, MemoryRecord, Summary, Turn
from memory.llm.retry import load_output_failures
from memory.portability import ImportOptions, InvalidFileError, export_lines, import_file
from memory.store.memory_store import MemoryStore

_MAX_SHOWN_TURNS = 10


@click.group("memory", commands=[search_memory, list_owners])
def manage_memory() -> None:
    """Inspect, export, import or erase stored memory.

    OWNER identifies one user's memory. Its format is platform:workspace:user, such as slack:T024BE:U0AB12.
    """


@manage_memory.command("show")
@click.argument("owner", type=OWNER_TYPE)
@pass_settings
async def show_memory(settings: Settings, owner: Owner) -> None:
    """Print an owner's memory for all audiences, and any invalid model output."""
    async with open_services(settings, with_claude=False) as services:
        await _require_memory(services.memory_store, owner)
        withheld_items = await services.withheld_item_finder.list_withheld_items([owner])
        sections = await _load_sections(services.memory_store, owner) | {
            "Withheld": [f"{item.display_id}  ({item.kind}) {item.text}" for item in withheld_items]
        }
    for title, lines in sections.items():
        if lines:
            click.secho(title, bold=True)
            click.echo("".join(f"  {escape_unprintable(line)}\n" for line in lines))


@manage_memory.command("export")
@click.argument("owner", type=OWNER_TYPE)
@pass_settings
async def export_memory(settings: Settings, owner: Owner) -> None:
    """Write all of an owner's memory to standard output as JSON Lines."""
    async with open_services(settings, with_claude=False) as services:
        await _require_memory(services.memory_store, owner)
        async for line in export_lines(services.memory_store, owner):
            sys.stdout.buffer.write(line.encode())  # An import requires UTF-8, whatever the locale.


@manage_memory.command("import")
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="surrogateescape"))
@click.option("--owner", type=OWNER_TYPE, metavar="OWNER", help="The owner to import into, if the file names none.")
@click.option("--speaker", metavar="NAME", default="", help="The owner's name, if several have the role `user`.")
@click.option(
    "--timezone", type=TIMEZONE_TYPE, metavar="ZONE", help="The time zone for times that have none. [default: UTC]"
)
@pass_settings
async def import_memory(
    settings: Settings, file: TextIO, owner: Owner | None, speaker: str, timezone: ZoneInfo | None
) -> None:
    """Import an export, a transcript or an agent's JSON state file. Use - as FILE to read standard input.

    The whole file is validated before anything is stored. Importing the same file again adds nothing.
    """
    options = ImportOptions(owner=owner, speaker=speaker, timezone=timezone, redacts_secrets=settings.redact_secrets)
    async with open_services(settings, with_claude=False) as services:
        if services.encoder_loader:
            await services.encoder_loader.wait_until_loaded()
        try:
            with Console(stderr=True).status("Validating the file") as status:
                result = await import_file(
                    services.memory_store,
                    file,
                    options,
                    on_progress=lambda progress: status.update(f"Added {progress.added_counts.total():,} records"),
                )
        except InvalidFileError as error:
            raise click.ClickException(str(error)) from None
    added = ", ".join(f"{tier} {count:,}" for tier, count in result.added_counts.items()) or "none"
    click.echo(f"Owners: {result.owner_count:,}\nRecords added: {added}")
    for warning, count in result.warning_counts.items():
        click.echo(f"{warning}: {count:,}")


@manage_memory.command("forget")
@click.argument("owner", type=OWNER_TYPE)
@click.argument("record_id", metavar="ID")
@pass_settings
async def forget_record(settings: Settings, owner: Owner, record_id: str) -> None:
    """Erase one fact, episode or message, and the answers that reveal it, like `/memory forget`."""
    async with open_services(settings) as services:
        if services.encoder_loader:
            await services.encoder_loader.wait_until_loaded()
        result = await services.eraser.forget_records(owner, [record_id])
    if result is None:
        raise click.ClickException(
            f"{owner} has no record with that ID; run `tactful memory show {owner}` to list them."
        )
    click.echo(f"Erased {format_erased_counts(result)}.")
    if not result.is_reviewed:
        click.echo("The review could not finish; the log gives the cause.")
    if result.withheld_items:
        click.echo(f"Withheld until the owner decides with `/memory review`: {len(result.withheld_items):,}")


@manage_memory.command("erase")
@click.argument("owner", type=OWNER_TYPE)
@click.option("--yes", "is_confirmed", is_flag=True, help="Skip the confirmation prompt.")
def erase_memory(owner: Owner, is_confirmed: bool) -> None:
    """Erase all of an owner's memory, like `/memory clear`."""
    if not is_confirmed:
        click.confirm(f"Erase all memory of {owner}? This cannot be undone.", abort=True)
    _clear_owner(owner)


@pass_settings
async def _clear_owner(settings: Settings, owner: Owner) -> None:
    async with open_services(settings) as services:
        had_data = await services.memory_store.has_stored_data(owner)
        await services.clearer.clear_owner(owner)
    click.echo(f"Erased {owner}." if had_data else _format_unknown_owner(owner))


async def _require_memory(store: MemoryStore, owner: Owner) -> None:
    if not await store.has_stored_data(owner):
        raise click.ClickException(_format_unknown_owner(owner))


def _format_unknown_owner(owner: Owner) -> str:
    return f"No memory is stored for {owner}; run `tactful memory owners` to list the owners."


async def _load_sections(store: MemoryStore, owner: Owner) -> dict[str, list[str]]:
    """Return the output lines of `memory show`, by section title."""
    profile = (await store.load_state(owner)).profile.model_dump(mode="json", exclude_defaults=True)
    latest_turns, turn_count = await _load_latest_turns(store, owner)
    episodes = sorted((await store.load_all_records(owner, Episode)).values(), key=lambda episode: episode.at)
    fact_view = FactView(await store.load_all_records(owner, Fact), DM)
    summaries = (await store.load_all_records(owner, Summary)).values()
    return {
        str(owner): [f"{name}: {value}" for name, value in profile.items()] or ["no profile"],
        "Facts": list(_format_facts(fact_view)),
        "Summaries": [_format_record(summary, summary.text) for summary in summaries],
        "Episodes": [_format_record(episode, f"{episode.id}  {episode.text.strip()}") for episode in episodes],
        f"Turns, the latest {len(latest_turns)} of {turn_count:,}": [
            _format_record(turn, f"{turn.source_id}  {turn.speaker or turn.role}: {turn.text}") for turn in latest_turns
        ],
        "Invalid model output": [
            f"{failure.at:%Y-%m-%d %H:%M}  {failure.purpose}, {failure.reason}: {failure.output}"
            for failure in await load_output_failures(store, owner)
        ],
    }


async def _load_latest_turns(store: MemoryStore, owner: Owner) -> tuple[list[Turn], int]:
    """Return the latest turns, oldest first, and the total turn count, without holding every turn in memory."""
    latest_turns: list[Turn] = []
    seen_ids: set[str] = set()
    async for page in store.scan_records(owner, Turn):
        latest_turns += (turn for turn in page.values() if turn.id not in seen_ids)
        latest_turns = sorted(latest_turns, key=lambda turn: (turn.at, turn.position))[-_MAX_SHOWN_TURNS:]
        seen_ids.update(page)
    return latest_turns, len(seen_ids)


def _format_facts(fact_view: FactView) -> Iterator[str]:
    for fact in sorted(fact_view.visible.values(), key=lambda fact: fact.at):
        superseding_fact = fact_view.get_superseding_fact(fact)
        if superseding_fact and fact_view.is_superseded(fact):
            yield _format_record(fact, f"{fact.id}  (until {superseding_fact.at:%Y-%m-%d}) {fact.text}")
        elif fact.id in fact_view.current:
            attributes = ", ".join(filter(None, (fact.kind, fact.status, "core" if fact.is_core else "")))
            yield _format_record(fact, f"{fact.id}  ({attributes}) {fact.text}")


def _format_record(record: MemoryRecord, text: str) -> str:
    return f"{record.at:%Y-%m-%d}  {record.audience}  {text}"
