"""Tests of exporting memory and of importing an export."""

import json
from datetime import date

from memory.domain.audience import DM, OPEN
from memory.domain.ids import RecordRef
from memory.domain.records import Episode, Fact, Summary, Turn
from memory.store.changes import ChangeSet
from memory.store.keys import OwnerKeys
from tests.support.factories import ANA, START_TIME, make_fact, make_turn
from tests.support.portability import collect_export, get_import_error, import_lines, make_line


async def seed_memory(store):
    """Store records of every tier for `ANA`, and return one turn and the fact that was learned from it."""
    paris = make_turn("I live in Paris")
    london = make_turn("Ich wohne\u2028jetzt in 伦敦", audience=OPEN)
    old_fact = make_fact("Lives in Paris", turn=paris.id, quote=paris.text, holds_from=date(2020, 1, 1))
    new_fact = make_fact(
        "Lives in London", replaces=(old_fact.id,), is_core=True, source_workspaces=("T2",), turn="gone"
    )
    common_fields = {"audience": DM, "at": START_TIME}
    episode = Episode(
        id="e1",
        conversation="c1",
        started_at=START_TIME,
        goal="Move",
        outcome="Paris",
        turns=(paris.id,),
        **common_fields,
    )
    summary = Summary(id=DM, text="Was in Paris", episodes=("e1",), **common_fields)
    await store.record_activity(ANA, "c1", timezone="Europe/Paris")
    changes = ChangeSet(
        upserts=[paris, london, old_fact, new_fact, episode, summary],
        profile_updates={"units": "metric", "is_paused": True},
        pending_learning={london.id: START_TIME},
        pending_episode={london.id: START_TIME},
        erased_turn_ids=["gone"],
    )
    await store.commit(ANA, changes)
    return paris, old_fact


async def snapshot_memory(store, redis):
    keys = OwnerKeys.for_owner(ANA)
    return (
        [await store.load_all_records(ANA, record_type) for record_type in (Turn, Fact, Episode, Summary)],
        (await store.load_state(ANA)).profile,
        [
            await redis.zrange(key, 0, -1, withscores=True)
            for key in (keys.pending_learning, keys.pending_episode, keys.turns_by_stored_at)
        ],
        await redis.smembers(keys.erased_turn_ids),
    )


async def test_importing_an_export_restores_all_data(store, redis):
    await seed_memory(store)
    before = await snapshot_memory(store, redis)
    lines = await collect_export(store)
    await redis.flushall()

    await import_lines(store, *lines)

    assert await snapshot_memory(store, redis) == before
    assert await collect_export(store) == lines
    assert await store.owner_index.list_owners() == [ANA]


async def test_a_repeated_import_writes_nothing(store, redis):
    await seed_memory(store)
    lines = [*await collect_export(store), make_line("ok"), make_line("ok"), make_line("sure", id=7)]
    await import_lines(store, *lines)
    before = await snapshot_memory(store, redis), await store.load_state(ANA)
    store.clock.advance(hours=1)

    assert not (await import_lines(store, *lines)).added_counts
    assert (await snapshot_memory(store, redis), await store.load_state(ANA)) == before


async def test_an_unknown_owner_exports_nothing(store):
    assert await collect_export(store) == []


async def test_an_old_export_does_not_restore_records_erased_since(store):
    paris, old_fact = await seed_memory(store)
    lines = await collect_export(store)
    removed_refs = [paris.ref, old_fact.ref, RecordRef("episode", "e1"), RecordRef("summary", "dm")]
    await store.commit(ANA, ChangeSet(removed_refs=removed_refs, erased_turn_ids=[paris.id], is_erasure=True))

    result = await import_lines(store, *lines)

    assert not result.added_counts
    assert result.warning_counts["Records skipped because the owner erased their source"] == 4


async def test_exported_turns_past_their_ttl_are_skipped(store, redis):
    await seed_memory(store)
    lines = await collect_export(store)
    await redis.flushall()
    store.clock.advance(days=91)

    result = await import_lines(store, *lines)

    assert result.added_counts == {"fact": 2, "episode": 1, "summary": 1}
    assert result.warning_counts == {"Exported turns skipped because their retention period has ended": 2}


async def test_import_accepts_stored_field_names_and_not_python_names(store):
    line = {"owner": str(ANA), "tier": "fact", "id": "a", "audience": "dm", "at": "2026-05-08T13:56:00Z", "text": "Tea"}
    assert "is_tombstone" in await get_import_error(store, json.dumps(line | {"is_tombstone": True}))
    assert (await import_lines(store, json.dumps(line | {"is_ending": True}))).added_counts["fact"] == 1
