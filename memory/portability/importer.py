"""Validates a whole import file, and then adds its new records to each owner's memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, TextIO

from memory.domain.owner import Owner
from memory.domain.records import MAX_FACTS_PER_OWNER, Fact
from memory.portability.agent_state import AGENT_STATE_FIELDS, parse_agent_state
from memory.portability.export import parse_export_line
from memory.portability.items import PROFILE_TIER, ImportContext, ImportItem, ImportOptions
from memory.portability.json_reader import ErrorCollector, InvalidFileError, read_json_values
from memory.portability.merge import OwnerMerger
from memory.portability.staging import StagingDatabase
from memory.portability.transcripts import parse_transcript_line
from memory.store.memory_store import MemoryStore


@dataclass(slots=True)
class ImportResult:
    owner_count: int = 0
    added_counts: Counter[str] = field(default_factory=Counter)
    """The number of added records, by tier."""
    warning_counts: Counter[str] = field(default_factory=Counter)
    """The number of times that something was skipped or assumed, by description."""


async def import_file(
    store: MemoryStore,
    file: TextIO,
    options: ImportOptions | None = None,
    *,
    on_progress: Callable[[ImportResult], None] = lambda _result: None,
) -> ImportResult:
    """Import an export, a transcript or an agent's state. Raises `InvalidFileError` before anything is written.

    It only adds records, so it is safe to repeat, also after an interruption. It calls no language model.
    Open `file` with `errors="surrogateescape"`, so that invalid UTF-8 is reported with its line number.
    """
    result = ImportResult()
    context = ImportContext(
        options or ImportOptions(), store.clock(), lambda warning: result.warning_counts.update([warning])
    )
    with closing(StagingDatabase()) as staging:
        _stage_file(file, staging, context)
        for owner in staging.iter_owners():
            await _validate_fact_count(store, staging, owner)
        for owner in staging.iter_owners():
            result.owner_count += 1
            async for added_counts in OwnerMerger(store, staging, owner, context).run():
                result.added_counts += added_counts
                on_progress(result)
            # Do this even if nothing was added: an earlier import may have been killed just before this step.
            if await store.has_stored_data(owner):
                retention = await store.get_retention(owner.workspace_id)
                await store.owner_index.mark_due(owner, store.clock(), ttl=retention.max_ttl)
    return result


def _stage_file(file: TextIO, staging: StagingDatabase, context: ImportContext) -> None:
    """Parse every entry of `file` into `staging`. Raises `InvalidFileError` if any is invalid."""
    errors = ErrorCollector()
    positions = count()
    staged_count = 0
    for location, value in read_json_values(file, errors):
        with errors.capture_errors(location):
            if not isinstance(value, dict):
                raise ValueError("expected a JSON object, enclosed in braces")
            fields = {name.strip().lower(): field_value for name, field_value in value.items()}
            owner = _resolve_owner(fields.get("owner"), context.options.owner)
            for item in _parse_entry(fields, owner, context, positions, partial(staging.count_occurrence, owner)):
                staging.add(owner, item, location)
                staged_count += 1
                if staged_count % MAX_FACTS_PER_OWNER == 0:
                    _reject_oversized_file(staging, owner)
    errors.raise_if_errors()


def _parse_entry(
    fields: dict[str, Any],
    owner: Owner,
    context: ImportContext,
    positions: Iterator[int],
    count_occurrence: Callable[[str], int],
) -> Iterator[ImportItem]:
    """Detect the format of one JSON object from its field names, and yield its items."""
    if "role" not in fields and not AGENT_STATE_FIELDS.isdisjoint(fields) and fields.get("tier") != PROFILE_TIER:
        yield from parse_agent_state(fields, context)
    elif "tier" in fields:
        yield parse_export_line(fields, owner, context)
    elif not fields.keys().isdisjoint(("role", "text", "content")):
        yield from parse_transcript_line(fields, context, positions=positions, count_occurrence=count_occurrence)
    else:
        raise ValueError(
            "unknown format; expected an export record (field 'tier'), a transcript turn (fields 'at', 'role' and "
            "'text') or an agent's state (fields such as 'facts' and 'preferences')"
        )


def _resolve_owner(field_value: object, option_owner: Owner | None) -> Owner:
    """Return the owner that the `owner` field names, or else the one from the options."""
    if not field_value:
        if option_owner is None:
            raise ValueError("field 'owner' is missing; add it, or pass --owner platform:workspace:user")
        return option_owner
    owner = Owner.parse(str(field_value).strip())
    # Moving memory to another person or workspace would change who can recall it.
    if option_owner and owner != option_owner:
        raise ValueError(f"field 'owner' is {owner}, but --owner is {option_owner}; omit --owner")
    return owner


def _reject_oversized_file(staging: StagingDatabase, owner: Owner) -> None:
    """Raise `InvalidFileError` without reading further if `owner`'s facts cannot fit, whatever is already stored."""
    # No owner has twice the limit stored, so some of these facts must be new.
    if staging.count_items(owner, Fact.tier) > 2 * MAX_FACTS_PER_OWNER:
        raise InvalidFileError(
            f"The file has more than {2 * MAX_FACTS_PER_OWNER:,} facts for {owner}, "
            f"but only {MAX_FACTS_PER_OWNER:,} are allowed; remove some."
        )


async def _validate_fact_count(store: MemoryStore, staging: StagingDatabase, owner: Owner) -> None:
    """Raise `InvalidFileError` if the staged facts would put `owner` over `MAX_FACTS_PER_OWNER`."""
    if not staging.count_items(owner, Fact.tier):
        return
    stored_ids = set(await store.list_record_ids(owner, Fact))
    staged_contents = (item.content for item in staging.iter_items(owner, Fact.tier))
    new_count = sum(isinstance(content, Fact) and content.id not in stored_ids for content in staged_contents)
    total_count = len(stored_ids) + new_count
    if new_count and total_count > MAX_FACTS_PER_OWNER:
        raise InvalidFileError(
            f"{owner} would have {total_count:,} facts, but only {MAX_FACTS_PER_OWNER:,} are allowed; remove some."
        )
