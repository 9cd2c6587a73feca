"""Tests of importing transcripts."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from memory.domain.audience import DM, OPEN
from memory.portability import merge
from memory.store.keys import OwnerKeys
from tests.support.factories import ANA, BEN, START_TIME
from tests.support.portability import import_lines, list_turns, make_line


async def list_unlearned_texts(store):
    return sorted(turn.text for turn in await store.load_unlearned_turns(ANA, limit=0))


async def test_a_transcript_is_stored_in_order_linked_and_queued(store, redis):
    await import_lines(
        store,
        make_line("first", id=1, conversation="a", speaker="Ana"),
        make_line("elsewhere", id=1, conversation="b", audience="open"),
        make_line("second", id=2, conversation="a"),
        make_line("answer", id=3, conversation="a", role="Assistant"),
        make_line("Ben's", owner=str(BEN)),
    )

    first, elsewhere, second, answer = await list_turns(store)
    assert (first.given_id, first.speaker, first.audience, first.stored_at) == ("1", "Ana", DM, START_TIME)
    assert first.at == datetime(2026, 5, 8, 13, 56, tzinfo=UTC)
    assert (elsewhere.given_id, elsewhere.audience) == ("1", OPEN)
    assert answer.answers == (first.id, second.id)
    assert await list_unlearned_texts(store) == ["elsewhere", "first", "second"]
    assert await redis.zcard(OwnerKeys.for_owner(ANA).pending_episode) == 4
    assert [turn.text for turn in await list_turns(store, BEN)] == ["Ben's"]


async def test_equal_lines_are_distinct_turns_and_an_extended_file_adds_only_new_ones(store):
    assert (await import_lines(store, make_line("ok"), make_line("ok"))).added_counts == {"turn": 2}
    assert (
        await import_lines(store, make_line("new"), make_line("ok"), make_line("ok"), make_line("ok"))
    ).added_counts == {"turn": 2}


async def test_two_files_may_both_number_their_turns_from_one(store):
    await import_lines(store, make_line("May", id=1))
    await import_lines(store, make_line("June", id=1, at="2026-06-01T00:00:00Z"))
    assert [turn.text for turn in await list_turns(store)] == ["May", "June"]


async def test_turns_of_another_speaker_are_stored_but_not_learned_from(store):
    lines = make_line("I'm vegan", speaker="Ben"), make_line("I'm not", speaker="Ana Silva")
    await import_lines(store, *lines)
    assert len(await list_turns(store)) == 2
    assert await list_unlearned_texts(store) == []

    await import_lines(store, *lines, speaker="ana silva")
    assert await list_unlearned_texts(store) == ["I'm not"]


async def test_naive_times_use_the_timezone_option_or_utc_with_a_warning(store):
    default_result = await import_lines(store, make_line(at="2026-05-08 13:56"))
    tokyo_result = await import_lines(store, make_line(at="2026-05-08 13:56"), timezone=ZoneInfo("Asia/Tokyo"))

    assert [turn.at.hour for turn in await list_turns(store)] == [4, 13]
    assert ["UTC" in warning for warning in default_result.warning_counts] == [True]
    assert not tokyo_result.warning_counts


@pytest.mark.parametrize(
    "serialize",
    [
        lambda messages: "\n\n".join(map(json.dumps, messages)),
        lambda messages: json.dumps(messages),
        lambda messages: "\n" + json.dumps(messages, indent=2),
        lambda messages: "[\n" + ",\n".join(map(json.dumps, messages)) + "\n]",
    ],
)
async def test_a_transcript_is_read_from_json_lines_or_a_json_array(store, serialize):
    messages = [
        {"timestamp": 1778248560, "role": "system", "content": "Be kind"},
        {"Timestamp": 1778248560, "Role": "human", "Content": "hi", "id": None},
        {"timestamp": 1778248561000, "role": "ai", "content": [{"type": "text", "text": "hello"}, {"type": "image"}]},
    ]
    await import_lines(store, serialize(messages), owner=ANA)
    assert [(turn.role, turn.text, turn.at.year) for turn in await list_turns(store)] == [
        ("user", "hi", 2026),
        ("assistant", "hello", 2026),
    ]


async def test_an_oversized_turn_is_split_into_parts_and_imported_once(store):
    long_text = "".join(f"line {number}\n" for number in range(9000))
    lines = make_line(long_text, id=1), make_line("That is a long log", id=2, role="assistant")

    result = await import_lines(store, *lines)
    repeat_result = await import_lines(store, *lines)

    *parts, answer = await list_turns(store)
    assert [part.given_id for part in parts] == ["1"] * 3
    assert "".join(part.text for part in parts) == long_text
    assert answer.answers == tuple(part.id for part in parts)
    assert result.warning_counts == {"Turns split into parts because they exceed 40,000 characters": 1}
    assert repeat_result.added_counts == {}


async def test_the_oldest_turns_over_the_limit_are_skipped(store, monkeypatch):
    monkeypatch.setattr(merge, "MAX_TURNS_PER_OWNER", 2)
    result = await import_lines(
        store, *(make_line(f"day {day}", at=f"2026-05-0{day}T00:00:00Z") for day in (3, 1, 4, 2))
    )
    assert [turn.text for turn in await list_turns(store)] == ["day 3", "day 4"]
    assert sum(result.warning_counts.values()) == 2
