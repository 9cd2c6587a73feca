"""The migration of the provenance of conversations and checkpoints, and of the readers of team entries."""

import json

import pytest

from bot.migration.store import PAGE_SIZE
from memory.store.keys import build_entry_readers_key
from tests.support.format1_data import (
    ANA,
    BEN,
    CLEO,
    EXPIRES_AT_MS,
    OVERHEARD,
    TEAM,
    make_entry,
    make_exchange,
    make_message,
    to_json,
    write_checkpoint,
    write_conversation,
    write_facts,
    write_hash,
)

DM_ID, THREAD_ID = "slack:T1|D1|dm", "slack:T1|C1:1.0|open"


@pytest.fixture(autouse=True)
async def team_entries(redis):
    await write_facts(redis, TEAM, [make_entry("e1"), make_entry("e2")])


async def load_last_provenance(redis, keys):
    return set(json.loads(await redis.lindex(keys.messages, -1))["shown"])


async def load_readers(redis, entry_id):
    return {reader.decode() for reader in await redis.smembers(build_entry_readers_key(TEAM, entry_id))}


async def test_a_dm_keeps_only_its_own_owner_and_the_history_owner(redis, migrate_format1):
    exchange_count = PAGE_SIZE + 1
    shown = [OVERHEARD, TEAM, ANA, BEN, CLEO]  # Cleo's entry has been removed.
    messages = make_exchange(ANA, OVERHEARD, TEAM, BEN, CLEO) * exchange_count
    keys = await write_conversation(redis, DM_ID, messages, summary_owners=json.dumps(shown), is_trimmed=1)
    await migrate_format1()
    expected_messages = make_exchange(ANA, OVERHEARD) * exchange_count
    assert await redis.lrange(keys.messages, 0, -1) == [to_json(message).encode() for message in expected_messages]
    assert json.loads(await redis.hget(keys.fields, "summary_owners")) == [OVERHEARD, ANA]


async def test_a_discord_dm_keeps_the_same_users_server_owners(redis, migrate_format1):
    messages = make_exchange("discord:dm:1", "discord:9:1", "discord:dm:*team", "discord:dm:2")
    keys = await write_conversation(redis, "discord:dm|5|dm", messages)
    await migrate_format1()
    assert await load_last_provenance(redis, keys) == {"discord:dm:1", "discord:9:1"}


@pytest.mark.parametrize(
    ("earlier_messages", "fields", "expected_owners"),
    [
        pytest.param([], {}, {ANA, CLEO}, id="author absent"),
        pytest.param([], {"erasures": 1}, {ANA, CLEO}, id="erasure by another owner"),
        pytest.param([], {"compressions": 1}, {ANA, CLEO}, id="archived"),
        pytest.param(make_exchange(BEN), {}, {ANA, BEN, CLEO}, id="author asked"),
        pytest.param([make_message(BEN, "bystander")], {}, {ANA, BEN, CLEO}, id="author is a bystander"),
        pytest.param([], {"is_trimmed": 1}, {ANA, BEN, CLEO}, id="trimmed"),
        pytest.param([], {"compressions": 1, "erasures": 1}, {ANA, BEN, CLEO}, id="perhaps trimmed"),
    ],
)
async def test_a_shared_room_loses_only_an_author_who_cannot_have_taken_part(
    earlier_messages, fields, expected_owners, redis, migrate_format1
):
    messages = [*earlier_messages, *make_exchange(ANA, TEAM, BEN, CLEO)]
    keys = await write_conversation(redis, THREAD_ID, messages, **fields)
    await migrate_format1()
    assert await load_last_provenance(redis, keys) == expected_owners


async def test_a_shared_room_keeps_an_author_who_may_have_deleted_their_messages(redis, migrate_format1):
    keys = await write_conversation(redis, THREAD_ID, make_exchange(ANA, TEAM, BEN), erasures=1)
    await write_hash(redis, f"tactful:{{{BEN}}}:state", {"erasures": 1, "erased_at": 1.0})
    await migrate_format1()
    assert await load_last_provenance(redis, keys) == {ANA, BEN}


async def test_askers_become_readers_of_every_entry_until_the_entries_expire(redis, migrate_format1):
    askers = [f"slack:T1:U{index}" for index in range(PAGE_SIZE + 1)]
    await write_conversation(redis, DM_ID, make_exchange(ANA, TEAM, BEN))
    await write_conversation(redis, THREAD_ID, [make_message(CLEO, "bystander"), *map(make_message, askers)])
    await migrate_format1()
    for entry_id in ("e1", "e2"):
        assert await load_readers(redis, entry_id) == {ANA, *askers}
        assert await redis.pexpiretime(build_entry_readers_key(TEAM, entry_id)) == EXPIRES_AT_MS


@pytest.mark.parametrize(
    ("audience", "stored_messages", "other_owners", "expected_owners"),
    [
        pytest.param("dm", [], [BEN, TEAM], [ANA], id="DM"),
        pytest.param("open", [], [BEN, TEAM], [ANA], id="author absent"),
        pytest.param("open", make_exchange(BEN), [BEN, TEAM], [ANA, BEN], id="author asked"),
        pytest.param("open", [], [BEN, TEAM, OVERHEARD], [ANA, BEN, OVERHEARD], id="unstored thread history"),
    ],
)
async def test_a_checkpoint_is_migrated_like_its_conversation(
    audience, stored_messages, other_owners, expected_owners, redis, migrate_format1
):
    if stored_messages:
        await write_conversation(redis, THREAD_ID, stored_messages)
    key = await write_checkpoint(redis, "slack:T1:C1:1.0", ANA, audience, [ANA, *other_owners])
    await migrate_format1()
    assert json.loads(await redis.hget(key, "draft"))["shown"] == expected_owners
    assert ANA in await load_readers(redis, "e1")


async def test_a_checkpoint_without_team_entries_is_unchanged(redis, migrate_format1):
    key = await write_checkpoint(redis, "slack:T1:C1:1.0", ANA, "open", [ANA, BEN])
    await migrate_format1()
    assert json.loads(await redis.hget(key, "draft"))["shown"] == [ANA, BEN]
    assert await load_readers(redis, "e1") == set()
