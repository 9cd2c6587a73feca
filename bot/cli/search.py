"""`tactful memory search`: shows the operator what a message in an owner's DM would recall."""

import json
import sys
import time
from collections.abc import Sequence

import click

from bot.app.services import open_services
from bot.cli.entrypoint import pass_settings
from bot.cli.params import OWNER_TYPE
from bot.settings import Settings
from memory.domain.audience import DM
from memory.domain.owner import Owner
from memory.domain.records import Turn
from memory.recall.query import Hit, Query, RecallScope


@click.command("search")
@click.argument("owner", type=OWNER_TYPE)
@click.argument("words", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per query.")
@click.option(
    "--budget-chars",
    type=click.IntRange(0, 1_000_000),
    metavar="N",
    help="The maximum characters to recall. [default: TACTFUL_RECALL_BUDGET_CHARS]",
)
@pass_settings
async def search_memory(
    settings: Settings, owner: Owner, words: Sequence[str], as_json: bool, budget_chars: int | None
) -> None:
    """Print the records that a DM from the owner would recall, best match first.

    Without WORDS, queries are read from standard input, one per line.
    """
    if budget_chars is None:
        budget_chars = settings.recall_budget_chars
    async with open_services(settings, with_claude=False) as services:
        if services.encoder_loader:
            await services.encoder_loader.wait_until_loaded()
        linked_owners = await services.memory_store.list_linked_owners(owner)
        scopes = [RecallScope(linked_owner, DM) for linked_owner in linked_owners]
        timezone = (await services.memory_store.load_state(owner)).profile.effective_timezone
        # Read as bytes, so that only a line feed ends a query and each input line produces exactly one result.
        lines = (line.decode("utf-8-sig", errors="replace") for line in sys.stdin.buffer)
        for line in [" ".join(words)] if words else lines:
            text = line.rstrip("\r\n")
            started_at = time.perf_counter()
            query = Query(text, timezone=timezone, budget_chars=budget_chars)
            result = await services.retriever.recall_records(scopes, query)
            # The bot reindexes in the background, but this process would exit before that finished.
            if await services.retriever.wait_for_reindex():
                result = await services.retriever.recall_records(scopes, query)
            elapsed_ms = round((time.perf_counter() - started_at) * 1000, 2)
            if as_json:
                items = [_serialize_hit(hit) for hit in result.hits]
                click.echo(json.dumps({"query": text, "ms": elapsed_ms, "items": items}))
            else:
                click.secho(f"{len(result.hits)} recalled in {elapsed_ms:.1f} ms for {text!r}", bold=True)
                click.echo("".join(f"  {_format_hit(hit)}\n" for hit in result.hits))


def _serialize_hit(hit: Hit) -> dict[str, str]:
    """Return one item of the `--json` output. Its keys are a public interface."""
    record = hit.record
    public_id = (record.given_id or record.id) if isinstance(record, Turn) else record.id
    until = {"until": hit.superseded_at.isoformat()} if hit.superseded_at else {}
    return {"kind": record.tier, "id": public_id, "text": hit.text} | until


def _format_hit(hit: Hit) -> str:
    item = _serialize_hit(hit)
    until = f"(until {hit.superseded_at:%Y-%m-%d}) " if hit.superseded_at else ""
    line = f"{hit.record.at:%Y-%m-%d}  {item['kind']} {item['id']}  {until}{item['text']}"
    return repr(line)[1:-1]  # Escapes newlines and terminal control characters.
