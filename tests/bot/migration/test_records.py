"""The migration of facts, team entries and reminders."""

import json

import pytest

from bot.migration.store import PAGE_SIZE
from memory.domain.owner import Owner
from memory.domain.records import Fact
from memory.domain.sources import UNKNOWN_SOURCES
from memory.recall.index.entry import build_index_entry
from memory.recall.index.indexer import Indexer
from memory.recall.query import Query, RecallScope
from memory.recall.retriever import Retriever
from memory.store.memory_store import MemoryStore
from memory.store.rooms import RoomReaders, _build_observation
from tests.support.factories import FakeClock, get_default_retention
from tests.support.format1_data import ANA, AT, BEN, OPEN_DIGEST, TEAM, make_entry, to_json, write_facts, write_hash

GRID_DIGEST = _build_observation(RoomReaders(is_open=True, grid_team_id="T2")).initial_epoch


async def load_facts(redis, owner):
    values = await redis.hvals(f"tactful:{{{owner}}}:fact")
    return {fact.id: fact for fact in map(Fact.model_validate_json, values)}


async def test_only_facts_with_borrowed_terms_get_unknown_sources(redis, migrate_format1):
    facts = [{"id": f"f{index}", "audience": "dm", "at": AT, "text": "Łódź", "is_core": True} for index in range(900)]
    borrowing_ids = {fact["id"] for fact in facts[: 2 * PAGE_SIZE + 1]}
    await write_facts(
        redis, ANA, [fact | {"borrowed": ["x"]} if fact["id"] in borrowing_ids else fact for fact in facts]
    )
    await migrate_format1()
    assert await redis.hgetall(f"tactful:{{{ANA}}}:fact") == {
        fact["id"].encode(): to_json(
            fact | {"sources": {"is_unknown": True}} if fact["id"] in borrowing_ids else fact
        ).encode()
        for fact in facts
    }
    assert (await load_facts(redis, ANA))["f0"].sources == UNKNOWN_SOURCES


async def test_a_reminder_keeps_the_ids_of_its_source_turns(redis, migrate_format1):
    key = f"tactful:{{{ANA}}}:reminders"
    await write_hash(redis, key, {"r1": '{"id":"r1","turns":{"t1":["rent"],"t2":[]}}', "r2": '{"id":"r2"}'})
    await migrate_format1()
    assert await redis.hgetall(key) == {b"r1": b'{"id":"r1","turn_ids":["t1","t2"]}', b"r2": b'{"id":"r2"}'}


async def test_invalid_json_is_left_unchanged_and_does_not_stop_the_migration(redis, migrate_format1):
    await write_facts(redis, TEAM, [make_entry()])
    corrupt_values = {"truncated": b'{"borrowed":', "list": b"[]", "binary": b"\xff\xfe\xfd"}
    await redis.hset(f"tactful:{{{TEAM}}}:fact", mapping=corrupt_values)
    await migrate_format1()
    entry, *other_values = await redis.hmget(f"tactful:{{{TEAM}}}:fact", ["e1", *corrupt_values])
    assert json.loads(entry)["is_by_admin"]
    assert other_values == list(corrupt_values.values())


@pytest.mark.parametrize(
    ("audience", "room_state", "turn_audience", "expected_audience"),
    [
        pytest.param("open", None, None, "open", id="workspace"),
        pytest.param("open@T2", None, None, "open@T2", id="Grid workspace"),
        pytest.param(f"room:C1~{OPEN_DIGEST}", None, "open", "room:C1~open", id="room state expired"),
        pytest.param(f"room:C1~{OPEN_DIGEST}", None, None, None, id="room state and turn expired"),
        pytest.param(f"room:C1~{GRID_DIGEST}@T2", None, "open@T2", "room:C1~open@T2", id="Grid channel"),
        pytest.param(f"room:C1~{OPEN_DIGEST}", ("ab", ["@", "guest"]), "open", "room:C1~open", id="guest joined since"),
        pytest.param("room:C1~ab", ("ab", ["@"]), None, "room:C1~open", id="opened later"),
        pytest.param("mixed:C1~ab", ("ab", ["@"]), None, "room:C1~open", id="guest left since"),
        pytest.param(f"room:C1~{OPEN_DIGEST}", (OPEN_DIGEST, []), "open", "room:C1~open", id="made private since"),
        pytest.param("mixed:C1~ab", ("ab", ["@", "guest"]), None, "mixed:C1~ab", id="guest present"),
        pytest.param("room:C1", ("", []), None, "room:C1", id="private"),
        pytest.param("room:C1", ("ab", ["@"]), None, "room:C1", id="private, opened since"),
        pytest.param("mixed:C1~ab?", ("ab", ["@"]), None, "mixed:C1~ab?", id="failed lookup"),
        pytest.param(f"room:C1~{OPEN_DIGEST}", (OPEN_DIGEST, []), None, None, id="perhaps stored while private"),
        pytest.param(f"room:C1~{OPEN_DIGEST}", ("ab", ["@"]), f"room:C1~{OPEN_DIGEST}", None, id="private, reopened"),
    ],
)
async def test_a_team_entry_gets_the_open_epoch_only_if_its_channel_was_open(
    audience, room_state, turn_audience, expected_audience, redis, migrate_format1
):
    await write_facts(redis, TEAM, [make_entry(audience=audience, turn="t1")])
    if room_state:
        epoch, readers = room_state
        await write_hash(redis, "tactful:{slack:T1}:room:C1", {"era": epoch, "readers": json.dumps(readers)})
    if turn_audience:
        await write_hash(redis, f"tactful:{{{BEN}}}:turn", {"t1": to_json({"audience": turn_audience})})
    await migrate_format1()
    entry = (await load_facts(redis, TEAM))["e1"]
    assert entry.audience == (expected_audience or audience)
    assert (entry.is_core, entry.is_pinned, entry.is_by_admin) == (False, False, audience.startswith("open"))
    assert await redis.hget(f"tactful:{{{TEAM}}}:search", "fact:e1") == build_index_entry(entry, None)


async def test_a_warm_recall_cache_sees_the_migrated_audience(redis, migrate_format1):
    async def recall_audiences(reply_audience):
        scope = RecallScope(Owner.parse(TEAM), reply_audience)
        result = await retriever.recall_records([scope], Query("Kestrel standup", applies_threshold=False))
        return [hit.record.audience for hit in result.hits]

    indexer = Indexer(None)
    retriever = Retriever(MemoryStore(redis, indexer, get_default_retention, FakeClock()), indexer)
    audience = f"room:C1~{OPEN_DIGEST}"
    await write_facts(redis, TEAM, [make_entry(audience=audience, turn="t1")])
    await write_hash(redis, f"tactful:{{{BEN}}}:turn", {"t1": to_json({"audience": "open"})})
    assert (await recall_audiences(audience), await recall_audiences("room:C1~ab")) == ([audience], [])
    await migrate_format1()
    assert await recall_audiences("room:C1~ab") == ["room:C1~open"]
    assert await recall_audiences("mixed:C1~ab") == []
