"""When the bot answers in a thread without being mentioned."""

from dataclasses import replace

import pytest

from tests.fakes.claude import (
    ToolUse,
    respond_in_order,
)


async def test_thread_subscription_ends_when_second_user_writes(bot):
    event_sink = bot.adapter.event_sink
    channel_ref = (await bot.send_message("hi", room="general")).channel_ref
    assert await event_sink.is_subscribed(channel_ref, "ana", is_group_dm=False)
    assert not await event_sink.is_subscribed(replace(channel_ref, thread="other"), "ana", is_group_dm=False)
    assert not await event_sink.is_subscribed(channel_ref, "ben", is_group_dm=False)
    assert not await event_sink.is_subscribed(channel_ref, "ana", is_group_dm=False)


@pytest.mark.parametrize("text", ["leave this thread", "we've got it from here"])
@pytest.mark.parametrize("is_group_dm", [False, True])
async def test_thread_is_unsubscribed_on_request_until_next_mention(bot, claude, text, is_group_dm):
    await bot.send_message("hi", room="secret", thread="t")
    claude.on_chat = respond_in_order(ToolUse("leave_thread"), "Bye")
    channel_ref = (await bot.send_message(text, room="secret", thread="t")).channel_ref
    assert not await bot.adapter.event_sink.is_subscribed(channel_ref, "ana", is_group_dm=is_group_dm)
    claude.on_chat = lambda _: "Back"
    await bot.send_message("come back", room="secret", thread="t")
    assert await bot.adapter.event_sink.is_subscribed(channel_ref, "ana", is_group_dm=is_group_dm)


async def test_thread_unsubscription_outlives_conversation(bot, redis):
    await bot.send_message("be quiet", room="secret")
    [thread_key] = await redis.keys("tactful:thread:*")
    assert await redis.ttl(thread_key) > 10 * bot.services.settings.retention.conversation.total_seconds()
