"""Tests of importing version 1 exports, and of the fields that version 2 adds."""

import json

import pytest

from memory.domain.records import Fact, Turn
from memory.domain.sources import UNKNOWN_SOURCES, Sources
from memory.store.changes import ChangeSet
from tests.support.factories import ANA, START_TIME, make_fact, make_turn
from tests.support.format1_data import AT, OPEN_DIGEST, make_entry
from tests.support.portability import collect_export, get_import_error, import_lines


def make_fact_line(owner=ANA, **fields):
    defaults = {"owner": str(owner), "tier": "fact", "id": "e1", "audience": "dm", "at": AT, "text": "Lives in Porto"}
    return json.dumps(defaults | fields) + "\n"


async def test_a_version_1_fact_with_borrowed_terms_gets_unknown_sources(store):
    await import_lines(store, make_fact_line(borrowed=["porto"], is_core=True), make_fact_line(id="e2"))
    facts = await store.load_all_records(ANA, Fact)
    assert (facts["e1"].sources, facts["e1"].is_core, facts["e2"].sources) == (UNKNOWN_SOURCES, True, None)
    assert "borrowed" not in "".join(await collect_export(store))


@pytest.mark.parametrize(
    ("fields", "expected_audience", "expected_by_admin"),
    [
        ({"audience": "open"}, "open", True),
        ({"audience": f"room:C1~{OPEN_DIGEST}"}, f"room:C1~{OPEN_DIGEST}", False),
        ({"audience": "room:C1~0a1b2c3d"}, "room:C1~0a1b2c3d", False),
        ({"audience": "open", "version": 2, "is_core": False}, "open", False),
        ({"audience": f"room:C1~{OPEN_DIGEST}", "version": 2, "is_core": False}, f"room:C1~{OPEN_DIGEST}", False),
    ],
)
async def test_only_a_version_1_team_entry_is_converted(fields, expected_audience, expected_by_admin, store):
    await import_lines(store, make_fact_line(ANA.team_owner, **make_entry(**fields)))
    entry = (await store.load_all_records(ANA.team_owner, Fact))["e1"]
    assert (entry.audience, entry.is_by_admin, entry.is_core) == (expected_audience, expected_by_admin, False)


async def test_sources_are_exported_and_a_withheld_record_stays_withheld(store, redis):
    sources = Sources(since=START_TIME, conversation="c1", records="abcdef mabcdef", files=(("t1", "F1"),))
    answer = make_turn("You live in Porto", role="assistant", sources=sources, withheld_by=("x1", "x2"))
    withheld_fact = make_fact("Lives in Porto", sources=UNKNOWN_SOURCES, withheld_by=("x1",))
    other_fact = make_fact("Is vegan")
    await store.commit(ANA, ChangeSet(upserts=[answer, withheld_fact, other_fact], renews_ttl=True))
    lines = await collect_export(store)
    assert {json.loads(line)["version"] for line in lines} == {2}

    await redis.flushall()
    await import_lines(store, *lines)
    assert await store.load_all_records(ANA, Turn) == {answer.id: answer}
    assert await store.load_all_records(ANA, Fact) == {fact.id: fact for fact in (withheld_fact, other_fact)}
    refs = [answer.ref, withheld_fact.ref, other_fact.ref]
    assert set(await store.search_index.list_withheld_refs(ANA)) == {answer.ref, withheld_fact.ref}
    assert list(await store.search_index.load_entries(ANA, refs)) == [str(other_fact.ref).encode()]


@pytest.mark.parametrize(
    ("fields", "field_name"),
    [
        ({"sources": {"records": "a" * 100_001}}, "sources.records"),
        ({"sources": {"conversation": "a" * 1001}}, "sources.conversation"),
        ({"sources": {"files": [["t1", "F1"]] * 1001}}, "sources.files"),
        ({"sources": {"files": [["t1", "F" * 1001]]}}, "sources.files"),
        ({"sources": {"files": [["t1"]]}}, "sources.files"),
        ({"sources": {"since": "0001-01-01T00:00:00Z"}}, "sources.since"),
        ({"sources": {"text": "Porto"}}, "sources.text"),
        ({"withheld_by": ["x"] * 1001}, "withheld_by"),
        ({"withheld_by": ["x" * 1001]}, "withheld_by"),
        ({"withheld_by": [""]}, "withheld_by"),
    ],
)
async def test_invalid_sources_and_erasure_ids_are_rejected(fields, field_name, store):
    assert field_name in await get_import_error(store, make_fact_line(version=2, **fields))
    assert not await store.has_stored_data(ANA)


async def test_sources_and_erasure_ids_at_their_limits_are_accepted(store):
    sources = {"records": "a" * 100_000, "conversation": "a" * 1000, "files": [["t1", "F" * 1000]] * 1000}
    result = await import_lines(store, make_fact_line(version=2, sources=sources, withheld_by=["x" * 1000] * 1000))
    assert result.added_counts == {"fact": 1}
