"""Tests of importing another agent's state file."""

import json
from datetime import date

import pytest

from memory.domain.records import Episode, Fact, FactKind, TaskStatus
from memory.store.changes import ChangeSet
from tests.support.factories import ANA, START_TIME
from tests.support.portability import import_lines

AGENT_STATE = {
    "user_id": "u-17",
    "user_preferences": {"language": "PT ", "editor": "vim", "emoji": False, "theme": None},
    "known_facts": ["Lives in Porto", "Lives in Porto", {"fact": "Has a cat", "name": "Miso"}],
    "agent_notes": "Asked about tax " + "word " * 150,
    "completed_steps": ["Drafted the plan"],
    "task_history": [{"task": "Move the database", "status": "in_progress", "timestamp": "2026-04-01T09:00:00Z"}],
    "conversation_summaries": [{"date": "2026-03-01", "summary": "Planned a trip"}, "Chose Postgres"],
    "session_count": 12,
    "last_seen": "2026-05-08T13:56:00.123456",
}


async def test_an_unparsable_entry_date_is_kept_as_text_with_a_warning(store):
    entries = [{"text": "Keeps bees", "date": "01/02/2026"}, {"text": "Rows", "date": "2026-03-04T00:00:00Z"}]
    result = await import_lines(store, json.dumps({"facts": entries, "last_seen": "2026-05-09T08:00:00Z"}), owner=ANA)

    months = {fact.text: fact.at.month for fact in (await store.load_all_records(ANA, Fact)).values()}
    assert months == {"Keeps bees; date: 01/02/2026": 5, "Rows": 3}
    assert [count for warning, count in result.warning_counts.items() if "ISO 8601" in warning] == [1]


async def test_agent_state_becomes_facts_episodes_and_a_profile(store):
    result = await import_lines(store, json.dumps(AGENT_STATE, indent=2), owner=ANA)

    facts = (await store.load_all_records(ANA, Fact)).values()
    assert {(fact.text, fact.kind, fact.status) for fact in facts if fact.kind != FactKind.NOTE} == {
        ("language: PT", FactKind.PREFERENCE, None),
        ("editor: vim", FactKind.PREFERENCE, None),
        ("emoji: no", FactKind.PREFERENCE, None),
        ("Lives in Porto", FactKind.FACT, None),
        ("Has a cat; name: Miso", FactKind.FACT, None),
        ("Drafted the plan", FactKind.STEP, TaskStatus.DONE),
        ("Move the database", FactKind.TASK, TaskStatus.OPEN),
    }
    notes = [fact.text for fact in facts if fact.kind == FactKind.NOTE]
    assert (len(notes), " ".join(notes).count("word")) == (2, 150)
    episodes = (await store.load_all_records(ANA, Episode)).values()
    assert {(episode.outcome, episode.at.month) for episode in episodes} == {
        ("Planned a trip", 3),
        ("Chose Postgres", 5),
    }
    profile = (await store.load_state(ANA)).profile
    assert (profile.language, profile.conversations, profile.last_seen.date()) == ("pt", 12, date(2026, 5, 8))
    assert any("user_id" in warning for warning in result.warning_counts)

    store.clock.advance(days=1)
    assert not (
        await import_lines(store, json.dumps(AGENT_STATE | {"last_seen": "2026-06-01"}), owner=ANA)
    ).added_counts


async def test_an_import_never_overrides_the_owners_own_settings(store):
    await store.record_activity(ANA, "c1")
    await store.commit(ANA, ChangeSet(profile_updates={"language": "de"}))
    await import_lines(store, json.dumps(AGENT_STATE), owner=ANA)
    profile = (await store.load_state(ANA)).profile
    assert (profile.language, profile.last_seen, profile.conversations) == ("de", START_TIME, 12)


@pytest.mark.parametrize(
    ("status", "expected_text", "expected_status"),
    [
        (None, "Move", TaskStatus.DONE),
        (" Completed ", "Move", TaskStatus.DONE),
        ("NOT_STARTED", "Move", TaskStatus.OPEN),
        ("on hold", "Move; status: on hold", TaskStatus.OPEN),
        ("wartend", "Move; status: wartend", TaskStatus.OPEN),
    ],
)
async def test_a_task_with_an_unknown_status_is_open_and_keeps_it_as_text(
    store, status, expected_text, expected_status
):
    result = await import_lines(store, json.dumps({"task_history": [{"task": "Move", "status": status}]}), owner=ANA)
    [fact] = (await store.load_all_records(ANA, Fact)).values()
    assert (fact.text, fact.status) == (expected_text, expected_status)
    assert any("status" in warning for warning in result.warning_counts) == ("status" in expected_text)
