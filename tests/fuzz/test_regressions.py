"""Regression tests for the bugs that fuzzing has found."""

import io
import json
from dataclasses import replace

import pytest

from adapters.terminal.piped import MAX_LINE_BYTES, PipedConsole
from memory.domain.records import MAX_TURN_CHARS
from memory.portability import ImportOptions, InvalidFileError, import_file, importer
from memory.text.redaction import REDACTED, redact_secrets
from tests.fakes.discord import DiscordDriver
from tests.fakes.event_sink import COMMANDS, RecordingEventSink, run_adapter
from tests.fakes.slack import SlackDriver
from tests.fakes.slack.state import generate_ts, get_user_id
from tests.fuzz.commands import check_panel, export_owner_text, open_empty_bot


async def test_lone_surrogate_in_a_name_or_a_command_is_replaced(redis_url):
    async with open_empty_bot(redis_url) as bot:
        message = await bot.create_message("hello", files=[("notes\ud83d.txt", "text/plain", b"")])
        await bot.adapter.event_sink.enqueue_event(replace(message, author=replace(message.author, name="Ana\ud83d")))
        [queued] = await bot.services.inbox.list_payloads(str(bot.get_owner()))
        assert json.loads(queued)["message"]["author"]["name"] == "Ana?"

        await bot.run_command("memory remember I keep bees \ud83d")
        assert list(await bot.list_facts()) == ["I keep bees ?"]


async def test_message_that_a_worker_could_not_parse_is_not_queued(redis_url):
    async with open_empty_bot(redis_url) as bot:
        message = await bot.create_message("hello", files=[("notes.txt", "text/plain", b"")])
        invalid_attachment = replace(message.attachments[0], size=None)
        with pytest.raises(ValueError, match="size"):
            await bot.adapter.event_sink.enqueue_event(replace(message, attachments=(invalid_attachment,)))
        assert not await bot.services.inbox.list_payloads(str(bot.get_owner()))


async def test_malformed_slack_events_are_acknowledged_to_prevent_retries():
    deeply_nested = json.loads("[" * 600 + "]" * 600)
    malformed_fields = (
        {"ts": "9" * 30},
        {"text": 7},
        {"files": ["id"]},
        {"attachments": "x"},
        {"edited": 1},
        {"blocks": deeply_nested},
    )
    async with (
        SlackDriver() as driver,
        run_adapter(driver.create_adapter(COMMANDS), event_sink := RecordingEventSink()),
    ):
        await driver.wait_until_connected()
        for fields in malformed_fields:
            event = {"type": "message", "ts": generate_ts(), "user": get_user_id("ana"), "text": str(*fields)} | fields
            assert await driver.emit_event(event, driver.get_channel("dm"))
    assert [message.text for message in event_sink.messages] == ["blocks"]


@pytest.mark.parametrize("timestamp", ["9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z"])
@pytest.mark.parametrize("line", [{"role": "user"}, {"tier": "fact", "id": "aaaaaa", "audience": "dm"}])
async def test_import_rejects_a_timestamp_that_overflows_in_some_time_zones(redis_url, line, timestamp):
    async with open_empty_bot(redis_url) as bot:
        file = io.StringIO(json.dumps(line | {"at": timestamp, "text": "I keep bees"}))
        with pytest.raises(InvalidFileError, match=r"line 1: .* give a year from 1900 to 2999"):
            await import_file(bot.services.memory_store, file, ImportOptions(owner=bot.get_owner()))
        assert not await export_owner_text(bot, bot.get_owner())


@pytest.mark.parametrize(
    "fields",
    [
        {"tier": "fact", "text": "Keeps bees"},
        {
            "tier": "episode",
            "conversation": "c",
            "started_at": "2026-05-08T13:56:00Z",
            "goal": "Buy a hive",
            "outcome": "Keeps bees",
            "turns": [],
        },
    ],
    ids=["fact", "episode"],
)
async def test_import_accepts_only_an_id_that_fits_in_a_button(redis_url, fields):
    async with open_empty_bot(redis_url) as bot:

        async def import_record(record_id):
            line = fields | {"id": record_id, "audience": "dm", "at": bot.services.clock().isoformat()}
            options = ImportOptions(owner=bot.get_owner())
            await import_file(bot.services.memory_store, io.StringIO(json.dumps(line)), options)

        with pytest.raises(InvalidFileError, match="field 'id' has 51 characters"):
            await import_record("a" * 51)
        assert not await export_owner_text(bot, bot.get_owner())

        longest_id = "a" * 50
        await import_record(longest_id)
        panel = await bot.run_command(f"memory show {longest_id}")
        check_panel(panel)
        assert panel.rows[0].buttons[-1].command_line == f"memory forget {longest_id}"


@pytest.mark.parametrize("label", ["PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
def test_credential_directly_after_a_private_key_is_redacted(label):
    private_key = f"-----BEGIN {label}-----\n{'Zq7' * 20}\n-----END {label}-----"
    assert redact_secrets(f"{private_key}sk-{'Zq7' * 8} ok") == f"{REDACTED}{REDACTED} ok"
    assert redact_secrets(f"{private_key}Thanks") == f"{REDACTED}Thanks"


def test_secret_inside_a_labeled_value_leaves_intact_redaction_markers():
    assert redact_secrets(f"token=https://x.org/1?sig={'Zq7' * 12} ok") == f"token={REDACTED}?{REDACTED} ok"


async def test_discord_id_whose_timestamp_overflows_does_not_block_its_channel():
    async with (
        DiscordDriver() as driver,
        run_adapter(driver.create_adapter(COMMANDS), event_sink := RecordingEventSink()),
    ):
        await driver.wait_until_connected()
        message = driver.state.add_message(driver.get_channel("dm"), driver.user_ids["ana"], "first", in_history=False)
        driver.gateway.dispatch_message("MESSAGE_CREATE", message | {"id": "9" * 40})
        await driver.send_message("second")
        assert (await event_sink.wait_for_event()).text == "second"


async def test_oversized_piped_line_is_truncated_and_the_next_line_is_intact(tmp_path):
    input_path = tmp_path / "input"
    input_path.write_text("x" * 5 * MAX_LINE_BYTES + "\nnext\n")
    with input_path.open() as stdin:
        console = PipedConsole(stdin, io.StringIO())
        assert MAX_TURN_CHARS < len(await console.read_line("")) < 2 * MAX_LINE_BYTES
        assert await console.read_line("") == "next"


async def test_import_rejects_too_many_facts_before_reading_the_whole_file(redis_url, monkeypatch):
    monkeypatch.setattr(importer, "MAX_FACTS_PER_OWNER", 10)
    file = io.StringIO("".join(json.dumps({"facts": [f"Fact {number}"]}) + "\n" for number in range(100)))
    async with open_empty_bot(redis_url) as bot:
        with pytest.raises(InvalidFileError, match="10 are allowed"):
            await import_file(bot.services.memory_store, file, ImportOptions(owner=bot.get_owner()))
    assert file.read()
