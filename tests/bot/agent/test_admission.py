"""Which messages are rejected before Claude is called, and how often the sender is told why."""

from datetime import timedelta

from bot.agent import admission
from bot.spending.caps import CapScope, SpendingAlert, get_next_reset_time
from tests.support.bot_harness import start_bot
from tests.support.redis_scan import find_keys_containing


async def test_disallowed_channel_notice_is_sent_once_per_channel(bot, claude):
    await bot.run_command("tactful channels add ELSEWHERE", user="root")
    replies = [await bot.get_reply("hi", room=room) for room in ("general", "general", "random")]
    assert ["in this channel" in reply.text for reply in replies] == [True, False, True]
    assert claude.chat_requests == []


async def test_pause_notice_is_deduplicated_for_at_most_an_hour(bot, redis):
    await bot.run_command("tactful pause", user="root")
    assert "paused" in (await bot.get_reply("hi")).text
    [notice_key] = await redis.keys("tactful:told:*")
    assert await redis.ttl(notice_key) <= timedelta(hours=1).total_seconds()


async def test_empty_or_oversized_message_is_rejected_without_calling_claude(bot, claude, redis):
    assert (await bot.get_reply(" \n")).text == admission.EMPTY_INPUT_MESSAGE
    assert (await bot.get_reply("walrus " * 6000)).text == admission.INPUT_TOO_LONG_MESSAGE
    assert not claude.chat_requests
    assert await find_keys_containing(redis, "walrus") == []


async def test_guest_is_notified_once_and_can_still_view_memory(bot, claude):
    first, second = await bot.get_reply("hi", user="guest"), await bot.get_reply("hi", user="guest")
    assert ("full members" in first.text, second.text, claude.chat_requests) == (True, "", [])
    assert "no facts" in (await bot.run_command("memory", user="guest")).text
    assert "full members" in (await bot.run_command("memory remember x", user="guest")).text


async def test_spending_cap_notice_is_sent_once_with_reset_time(redis_url, claude):
    async with start_bot(redis_url, claude, user_daily_usd=0.001) as bot:
        assert "00:00 UTC" in (await bot.get_reply("hi")).text
        assert (await bot.get_reply("hi")).text == ""
        assert "Remembered" in (await bot.run_command("memory remember tea")).text


async def test_rate_limit_sends_notice(redis_url, claude):
    async with start_bot(redis_url, claude, user_messages_per_minute=2) as bot:
        replies = [await bot.get_reply("hi") for _ in range(3)]
    assert "2 messages a minute" in replies[-1].text
    assert len(claude.chat_requests) == 2


async def test_spending_alert_is_sent_again_after_cap_is_raised(bot):
    resets_at = get_next_reset_time(bot.services.clock())
    for cap in (10, 10, 20):
        await bot.services.ledger.on_alert(
            SpendingAlert(CapScope.WORKSPACE, bot.get_owner().workspace_id, 0.9 * cap, cap, resets_at)
        )
    first, second = bot.adapter.direct_messages["root"].values()
    assert "of $10.00" in first.text
    assert "of $20.00" in second.text
