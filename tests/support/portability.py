"""Helpers that build import files, run imports and read back the result."""

import io
import json

import pytest

from memory.domain.records import Turn
from memory.portability import ImportOptions, InvalidFileError, export_lines, import_file
from tests.support.factories import ANA


def make_line(text="hello", **fields):
    """Return a transcript line. A field whose value is `...` is omitted."""
    defaults = {"owner": str(ANA), "at": "2026-05-08T13:56:00Z", "role": "user", "text": text}
    return json.dumps({name: value for name, value in (defaults | fields).items() if value is not ...}) + "\n"


async def import_lines(store, *lines, **options):
    return await import_file(store, io.StringIO("".join(lines)), ImportOptions(**options))


async def get_import_error(store, *lines, **options):
    with pytest.raises(InvalidFileError) as error_info:
        await import_lines(store, *lines, **options)
    return str(error_info.value)


async def collect_export(store, owner=ANA):
    return [text async for text in export_lines(store, owner)]


async def list_turns(store, owner=ANA):
    return sorted((await store.load_all_records(owner, Turn)).values(), key=lambda turn: (turn.at, turn.position))
