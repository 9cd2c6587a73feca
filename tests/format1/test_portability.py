"""Exports differ from the released ones only as format 2 requires, and the released export imports."""

import json

import pytest

from tests.format1.format2 import MIGRATED_EXPORT
from tests.format1.snapshot import MEMORY_EXPORT, REMINDER_EXPORT, SLACK_ANA, decode_value, find_values

OWNERS = list(dict.fromkeys(json.loads(line)["owner"] for line in MEMORY_EXPORT.splitlines()))


async def export_all_owners(run_cli):
    return b"".join([await run_cli("memory", "export", owner) for owner in OWNERS])


async def test_memory_export_has_the_expected_bytes(restored_redis, run_cli):
    assert (await export_all_owners(run_cli)).splitlines(keepends=True) == MIGRATED_EXPORT.splitlines(keepends=True)
    rows = map(json.loads, (await run_cli("memory", "owners", "--json")).splitlines())
    assert {row["owner"] for row in rows} == set(OWNERS)
    assert b"unparsable wombat" in await run_cli("memory", "show", SLACK_ANA)


async def test_reminder_export_is_byte_identical(start_bot, slack):
    await start_bot(slack, excluded_keys="tactful:{inbox}:*")  # Delivery would change the due time.
    await slack.run_command("memory reminders export")
    assert [content for _, content in slack.list_sent_files("ana")] == [REMINDER_EXPORT]


@pytest.mark.parametrize("export", [MEMORY_EXPORT, MIGRATED_EXPORT], ids=["version 1", "version 2"])
async def test_import_recreates_the_records_and_index_entries(export, redis, run_cli):
    await run_cli("memory", "import", "-", stdin=export)
    assert (await export_all_owners(run_cli)).splitlines() == MIGRATED_EXPORT.splitlines()
    for key, entries in find_values("*}:search").items():
        if "U0ROOT" not in key:  # That owner's entry has embeddings.
            expected = {reference.encode(): decode_value(entry) for reference, entry in entries.items()}
            assert await redis.hgetall(key) == expected
