"""Validates the `sources` and `withheld_by` of an imported record, whose size the models do not limit."""

from collections.abc import Sequence

from memory.domain.sources import Sources
from memory.portability.items import validate_time

MAX_SOURCE_RECORDS_CHARS = 100_000
MAX_SOURCE_FILES_PER_RECORD = 1000
MAX_ERASURE_IDS_PER_RECORD = 1000
MAX_ID_CHARS = 1000


def validate_sources(sources: Sources) -> None:
    """Raise `ValueError` if `sources` exceeds a limit or has a time that is out of range."""
    if sources.since:
        validate_time(sources.since, "sources.since")
    _validate_size("sources.conversation", len(sources.conversation), MAX_ID_CHARS, "characters")
    _validate_size("sources.records", len(sources.records), MAX_SOURCE_RECORDS_CHARS, "characters")
    _validate_size("sources.files", len(sources.files), MAX_SOURCE_FILES_PER_RECORD, "items")
    _validate_ids("sources.files", [identifier for file in sources.files for identifier in file])


def validate_withheld_by(erasure_ids: Sequence[str]) -> None:
    """Raise `ValueError` if `erasure_ids` exceeds a limit or has an empty id."""
    _validate_size("withheld_by", len(erasure_ids), MAX_ERASURE_IDS_PER_RECORD, "items")
    _validate_ids("withheld_by", erasure_ids)
    if not all(erasure_ids):
        raise ValueError("field 'withheld_by' has an empty id; remove it")


def _validate_ids(field_name: str, identifiers: Sequence[str]) -> None:
    _validate_size(field_name, max(map(len, identifiers), default=0), MAX_ID_CHARS, "characters in one id")


def _validate_size(field_name: str, size: int, max_size: int, unit: str) -> None:
    if size > max_size:
        raise ValueError(f"field '{field_name}' has {size:,} {unit}, but may have {max_size:,}; shorten it")
