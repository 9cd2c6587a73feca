"""The privacy notice that each member gets on first use."""

import asyncio

from adapters.contract.protocols import PlatformRefusedError
from bot.agent.onboarding import PRIVACY_NOTICE_FOOTER


async def test_a_new_member_gets_one_private_notice(bot):
    await bot.send_message("hi", room="general")
    await bot.send_message("hi again")
    [notice] = bot.adapter.ephemerals["ana"]
    assert all(phrase in notice.text for phrase in ("90 days", "365 days", "DM", "/memory share", "/memory clear"))


async def test_the_notice_becomes_a_footer_if_it_cannot_be_sent_privately(bot):
    async def refuse_ephemeral(*_):
        raise PlatformRefusedError("DMs are closed.")

    bot.adapter.send_ephemeral = refuse_ephemeral
    assert [(await bot.get_reply("hi", room="general")).footer for _ in range(2)] == [PRIVACY_NOTICE_FOOTER, ""]


async def test_the_reply_does_not_wait_for_a_stalled_notice(bot, monkeypatch):
    monkeypatch.setattr("bot.agent.onboarding.PRIVACY_NOTICE_TIMEOUT_SECONDS", 0.01)
    bot.adapter.send_ephemeral = lambda *_: asyncio.Future()
    assert (await bot.get_reply("hi")).footer == PRIVACY_NOTICE_FOOTER
