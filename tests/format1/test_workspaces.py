"""Stored settings, thread subscriptions, approvals and spending keep their effect."""

import json

import pytest

from tests.format1.platforms import get_message
from tests.format1.snapshot import find_values
from tests.support.waiting import wait_until


async def send_and_wait(driver, redis, text, **options):
    """Send a Slack message that must be accepted, and wait until its job has been removed."""
    message = await driver.send_message(text, **options)
    channel = driver.get_channel(message.room, message.user).id
    partition = f"slack:{driver.team.id}:{channel}" + ("" if message.room == "dm" else f":{message.id}")

    async def is_finished():
        return not await redis.exists(f"tactful:{{inbox}}:jobs:{partition}")

    assert await redis.exists(f"tactful:{{inbox}}:seen:asked:slack:{driver.team.id}:{channel}:{message.id}")
    await wait_until(is_finished)
    return message


async def test_stored_settings_apply(start_bot, slack, claude, redis, fetch_request):
    await start_bot(slack)
    blocked = await send_and_wait(slack, redis, "Denied: blocked member", user="eve")
    assert slack.list_replies(blocked) == []  # The notice was sent before the capture, and is not repeated.
    await send_and_wait(slack, redis, "Denied: unlisted channel", room="random")
    assert [request.last_text for request in claude.chat_requests if "Denied:" in request.last_text] == []

    request = await fetch_request(slack, "Hello from a guest", user="guest", room="partners")
    assert "Speak like a librarian." in request.system_text
    assert request.model == "claude-haiku-5-5"
    assert "web_search" in request.tool_names
    assert "Speak like a detective." in (await fetch_request(slack, "Hello in private", room="secret")).system_text


async def test_paused_workspace_stays_paused_until_resumed(start_bot, slack, workspaces, claude, redis, fetch_request):
    await start_bot(slack)
    paused = workspaces["T0PAUSED"]
    assert paused.list_replies(await send_and_wait(paused, redis, "Denied: paused workspace"))
    overview = (await paused.run_command("tactful", user="root", room="general")).text
    assert [value for value in ("17.25", "18.50", "45") if value not in overview] == []

    await paused.run_command("tactful resume", user="root", room="general")
    await send_and_wait(paused, redis, "Denied: unlisted member", user="ben")
    assert [request.last_text for request in claude.chat_requests if "Denied:" in request.last_text] == []
    request = await fetch_request(paused, "Hello again", room="general")
    assert "Speak like a pilot." in request.system_text
    assert request.model == "claude-opus-5-5"


async def test_thread_subscriptions_apply(start_bot, slack, redis, fetch_request):
    await start_bot(slack)
    # The markers `-` and `*`: the bot left one thread, and a second person spoke in the other.
    for name, marker in (("slack_secret", b"-"), ("slack_partners", b"*")):
        root = get_message(name)
        ignored = await slack.send_message("Ignored without a mention", parent=root, mention=False)
        assert await redis.keys(f"tactful:*{ignored.id}") == []
        assert await redis.get(f"tactful:thread:slack:T0TEAM:{slack.get_channel(root.room).id}:{root.id}") == marker
    await fetch_request(slack, "Answered without a mention", parent=get_message("slack_general"), mention=False)


async def test_pending_approval_is_decided_only_by_its_requester(start_bot, slack, redis):
    await start_bot(slack)
    await slack.run_command("memory deny 0123456789abcdef", user="ben")
    await slack.run_command("memory approve 0123456789abcdef")
    assert await redis.get("tactful:approval:0123456789abcdef:verdict") == b"approved"


async def test_stored_spending_counts_toward_the_cap(start_bot, slack, workspaces, claude, redis):
    await start_bot(slack)
    paused = workspaces["T0PAUSED"]
    for command in ("tactful resume", "tactful cap member 14"):  # Ana has spent $15 there today.
        await paused.run_command(command, user="root", room="general")
    assert paused.list_replies(await send_and_wait(paused, redis, "Denied: over the cap"))
    assert [request.last_text for request in claude.chat_requests if "Denied:" in request.last_text] == []


async def test_usage_reports_the_stored_spending(restored_redis, run_cli):
    expected = {}
    for key, fields in find_values("{spending}:*:entries:*").items():
        _, _, day, _, workspace = key.split(":", 4)
        for user, purpose, _ in (name.split(":") for name in fields):
            calls, cost, saved = (int(fields[f"{user}:{purpose}:{measure}"]) for measure in ("calls", "cost", "saved"))
            expected[day, f"{workspace}:{user}", purpose] = pytest.approx((calls, cost / 1e9, saved / 1e9))
    rows = map(json.loads, (await run_cli("usage", "--json")).splitlines())
    reported = {
        (row["day"], row["payer"], row["purpose"]): (row["calls"], row["dollars"], row["saved"]) for row in rows
    }
    assert reported == expected
    assert len({day for day, _, _ in reported}) == 2
