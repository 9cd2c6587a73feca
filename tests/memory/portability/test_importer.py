"""Tests of the validation, error reporting and redaction that apply to every import format."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.portability import InvalidFileError, importer
from tests.support.factories import ANA, BEN, make_fact
from tests.support.portability import collect_export, get_import_error, import_lines, list_turns, make_line

API_KEY = "sk-ant-" + "a1" * 20
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "text", "date"]), inner),
    max_leaves=5,
)
FIELD_NAMES = ["at", "role", "text", "id", "audience", "tier", "facts", "preferences", "task_history", "last_seen"]


async def test_secrets_are_redacted_unless_redaction_is_disabled(store):
    state = json.dumps({"facts": [API_KEY], "conversation_summary": API_KEY}) + "\n"
    record = json.dumps({"tier": "fact"} | make_fact(API_KEY, quote=API_KEY).model_dump(mode="json")) + "\n"
    await import_lines(store, make_line(f"my key is {API_KEY}"), state, record, owner=ANA)
    assert "".join(await collect_export(store)).count("[secret removed]") == 5
    assert API_KEY not in "".join(await collect_export(store))

    await import_lines(store, make_line(API_KEY), redacts_secrets=False)
    assert API_KEY in "".join(await collect_export(store))


@pytest.mark.parametrize(
    ("invalid_line", "expected_error"),
    [
        ('{"owner": "slack:T1:ana", "text": "private\n', "not valid JSON"),
        ('"private"\n', "JSON object"),
        (make_line("private", owner=...), "--owner"),
        (make_line("private", owner="ana"), "platform:workspace:user"),
        (make_line("private", at=...), "field 'at' is missing"),
        (make_line("private", at="01/02/2026"), "field 'at' is invalid: "),
        (make_line("private", at="0001-01-01T00:00:00+14:00"), "field 'at' has the time 0001-01-01T00:00:00+14:00"),
        (make_line("private", role="moderator"), "field 'role' is invalid: "),
        (make_line("private", audience="everyone"), "not an audience"),
        (make_line("private", id=1), "field 'id' is '1', which is already used by line 1"),
        (make_line().replace("hello", "private \udce9"), "UTF-8"),
        (make_line("private \ud83d"), "half of an emoji"),
        (make_line("private", at="20230520"), "ISO 8601"),
        ('{"owner": "slack:T1:ana", "tier": "profile", "version": 3}\n', "upgrade"),
        ('{"owner": "slack:T1:ana", "tier": "profile", "timezone": "Mars/Base"}\n', "time zone"),
        ('{"owner": "slack:T1:ana", "tier": "dream"}\n', "field 'tier' must be"),
        ('{"owner": "slack:T1:ana", "session_count": "many"}\n', "session_count"),
    ],
    ids=lambda value: value[:30],
)
async def test_an_invalid_line_is_reported_by_number_and_nothing_is_written(store, redis, invalid_line, expected_error):
    message = await get_import_error(store, make_line(id=1), "\n", invalid_line, make_line(id=2))

    assert message.splitlines()[1].startswith("line 3: ")
    assert expected_error in message
    assert "private" not in message
    assert await redis.keys() == []


async def test_invalid_lines_are_reported_together_up_to_the_error_limit(store):
    message = await get_import_error(store, "# my chats\n", make_line(), *[make_line(at="?")] * 100)
    assert "line 1: " in message
    assert "line 21: " in message
    assert "line 22: " not in message


@pytest.mark.parametrize(
    "fields", [{"tier": API_KEY}, {"tier": "profile", "timezone": API_KEY}], ids=["tier", "timezone"]
)
async def test_an_error_that_quotes_a_value_redacts_secrets(store, fields):
    message = await get_import_error(store, json.dumps(fields), owner=ANA)
    assert "not '[secret removed]'" in message


async def test_a_malformed_json_document_is_reported_by_line(store):
    assert "line 5" in await get_import_error(store, '\n{\n\n"facts": ["a"],\n"last_seen" 1\n}', owner=ANA)
    assert "empty" in await get_import_error(store, " \n")


async def test_the_owner_option_cannot_override_the_owner_field(store):
    assert "field 'owner' is slack:T1:ana" in await get_import_error(store, make_line(), owner=BEN)


async def test_too_many_facts_are_rejected_before_any_write(store, monkeypatch):
    monkeypatch.setattr(importer, "MAX_FACTS_PER_OWNER", 2)
    await import_lines(store, '{"facts": ["a", "b"]}', owner=ANA)
    await import_lines(store, '{"facts": ["a", "b"]}', owner=ANA)
    assert "3 facts" in await get_import_error(store, make_line(), '{"facts": ["c"]}', owner=ANA)
    assert await list_turns(store) == []


@given(st.dictionaries(st.sampled_from(FIELD_NAMES), JSON_VALUES, max_size=3), st.booleans())
async def test_arbitrary_json_is_imported_or_rejected_without_a_crash(store, redis, fields, is_turn):
    await redis.flushall()
    try:
        await import_lines(store, make_line(**fields) if is_turn else json.dumps(fields), owner=ANA)
    except InvalidFileError:
        assert await redis.keys() == []
    else:
        assert not (await import_lines(store, *await collect_export(store), make_line(role="system"))).added_counts
