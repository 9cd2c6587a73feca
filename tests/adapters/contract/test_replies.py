"""The contract of every adapter for previews and final texts."""

import asyncio
import random
import re

import pytest

from tests.fakes.event_sink import MessageIdRecorder
from tests.support.adapter_harness import on_chat_platforms
from tests.support.waiting import wait_until

MENTIONS = ("@everyone", "@here", "<!channel>", "<!here|here>", "<!subteam^S0TEAM>", "<@U0BEN>", "<@&123456789012>")


async def test_the_final_text_replaces_the_preview_and_includes_the_footer(harness, driver):
    sent, message = await harness.receive_message()
    async with harness.open_reply(message) as reply:
        reply.show_activity("Searching memory")
        reply.append_text("A draft")
        if driver.platform != "terminal":
            await harness.wait_for_reply_text(sent, "A draft")
        await reply.send_final_text("Call `f(**kwargs)` if a < b", footer="Small print")
    [reply_text] = driver.list_replies(sent)
    assert re.fullmatch(r"Call `f\(\*\*kwargs\)` if a < b\W+Small print", reply_text)


@on_chat_platforms
@pytest.mark.parametrize("can_stream", [True, False])
@pytest.mark.parametrize("initial_text", ["", "Let me look."])
async def test_an_activity_is_shown_until_more_text_follows(harness, driver, monkeypatch, initial_text, can_stream):
    monkeypatch.setattr("adapters.streaming.paged_reply.ACTIVITY_DELAY_SECONDS", 0)
    monkeypatch.setattr("adapters.discord.reply.PREVIEW_INTERVAL_SECONDS", 0)
    if driver.platform == "slack":
        driver.team.can_stream = can_stream
    sent, message = await harness.receive_message(room="general")
    async with harness.open_reply(message) as reply:
        reply.append_text(initial_text)
        for activity in ("Waiting for approval", "Searching the web"):
            reply.show_activity(activity)
            await harness.wait_for_reply_text(sent, f"{activity}…")
        assert "Waiting" not in driver.list_replies(sent)[0]
        reply.append_text("Found")
        await wait_until(lambda: driver.list_replies(sent) == [f"{initial_text}Found"])
        await reply.send_final_text(f"{initial_text}Found it.")
    assert driver.list_replies(sent) == [f"{initial_text}Found it."]


@on_chat_platforms
async def test_the_final_text_removes_the_current_activity(harness, driver, monkeypatch):
    monkeypatch.setattr("adapters.streaming.paged_reply.ACTIVITY_DELAY_SECONDS", 0)
    sent, message = await harness.receive_message(room="general")
    async with harness.open_reply(message) as reply:
        reply.show_activity("Searching the web")
        await harness.wait_for_reply_text(sent, "Searching the web")
        await reply.send_final_text("", footer="Stopped.")
    assert [text.removeprefix("-# ") for text in driver.list_replies(sent)] == ["Stopped."]


async def test_a_long_code_block_arrives_complete_with_balanced_fences(harness, driver):
    lines = [f"    value_{number} = f(**kwargs)" for number in range(500 if driver.platform == "slack" else 150)]
    sent, message = await harness.receive_message(room="general")
    await harness.send_reply(message, "\n".join(["```python", *lines, "```"]))
    pages = [page.strip().split("\n") for page in driver.list_replies(sent)]
    assert {(page[0], page[-1]) for page in pages} == {("```python", "```")}
    assert [line for page in pages for line in page[1:-1]] == lines


async def test_a_very_long_reply_is_delivered_completely_in_messages_or_a_file(harness, driver):
    words = [f"word{number}x" for number in range(3000)]
    sent, message = await harness.receive_message()
    await harness.send_reply(message, " ".join(words))
    files = []
    if driver.platform == "discord":
        for reply_message in driver.list_reply_messages(sent):
            files += [content for _, content in driver.list_attachments(reply_message)]
    delivered = files[0].decode() if files else " ".join(driver.list_replies(sent))
    assert delivered.split() == words


async def test_control_characters_and_mentions_in_a_reply_are_escaped(harness):
    sent, message = await harness.receive_message(room="general")
    await harness.send_reply(
        message, f"\x1b[2J {' '.join(MENTIONS)} https://example.org end", footer=" ".join(MENTIONS)
    )
    await harness.wait_for_reply_text(sent, "end")


@on_chat_platforms
async def test_nobody_is_notified_wherever_a_chunk_splits_a_mention(harness, driver):
    rng = random.Random(6)

    async def stream_reply(sent, message):
        # Each chunk ends inside a mention, and reaches the platform before the rest of that mention is appended.
        text = remainder = ""
        async with harness.open_reply(message) as reply:
            for step in range(3):
                mention = rng.choice(MENTIONS)
                split_index = rng.randrange(1, len(mention))
                chunk = f"{remainder} step{step}\n\n{' '.join(rng.sample(MENTIONS, 3))} {mention[:split_index]}"
                text += chunk
                remainder = mention[split_index:]
                reply.append_text(chunk)
                if step < 2:
                    await harness.wait_for_reply_text(sent, f"step{step}")
            await reply.send_final_text(f"{text}{remainder} end")
        assert re.findall(r"step\d|end", "".join(driver.list_replies(sent))) == ["step0", "step1", "step2", "end"]

    exchanges = [await harness.receive_message(room=room) for room in ("dm", "general", "random", "secret")]
    await asyncio.gather(*(stream_reply(*exchange) for exchange in exchanges))


@on_chat_platforms
async def test_a_retry_finishes_the_same_message(harness, driver):
    sent, message = await harness.receive_message(room="general")
    id_recorder = MessageIdRecorder()
    async with harness.open_reply(message, id_recorder) as reply:
        reply.append_text("First attempt")
        await harness.wait_for_reply_text(sent, "First attempt")
    first_attempt_ids = id_recorder.message_ids
    async with harness.open_reply(message, id_recorder) as reply:
        await reply.send_final_text("Second attempt")
    assert (driver.list_replies(sent), id_recorder.message_ids) == (["Second attempt"], first_attempt_ids)


@on_chat_platforms
async def test_an_empty_final_text_deletes_the_reply(harness, driver):
    sent, message = await harness.receive_message()
    async with harness.open_reply(message) as reply:
        reply.append_text("Never mind")
        await harness.wait_for_reply_text(sent, "Never mind")
        await reply.send_final_text("")
    assert driver.list_replies(sent) == []
