"""Fuzz targets for Slack and Discord events, from the socket through the real adapter into the real inbox.

A valid event, whatever its text, is queued exactly once if it addresses the bot, and otherwise not at all. An event
with missing or mistyped fields may be dropped, but it must not queue an unparsable job or block later events.
"""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

from slack_bolt.request.async_request import AsyncBoltRequest

from adapters.contract.events import Message, MessageEdited, RoomKind
from adapters.transport.rate_limiter import RateLimit
from bot.app.composition import open_bot
from bot.ids import build_owner
from bot.jobs.payloads import MessageJob, parse_job_payload
from tests.fakes.discord import DiscordDriver
from tests.fakes.discord.state import DISCORD_BOT_ID
from tests.fakes.event_sink import COMMANDS, run_adapter
from tests.fakes.slack import SlackDriver
from tests.fakes.slack.state import BOT_USER_ID, generate_ts, get_user_id
from tests.fuzz.texts import SECRET
from tests.support.bot_harness import make_settings

ROOM_KINDS = {"dm": RoomKind.DM, "general": RoomKind.OPEN, "secret": RoomKind.CLOSED}
MARKER = "zebra"
TIMEOUT_SECONDS = 20
_SLACK_FRAGMENTS = (
    *("<", ">", "|", "<@U0BEN>", "<#C0GENERAL>", "<#C0GENERAL|x>", "<!here>", "<!subteam^S1|@ops>", "<!date^1^{date}>"),
    *("<https://example.org|", "&amp;", "&lt;", "*", "~", "`", "```"),
    *("tombstone", "message_changed", "message_deleted"),
)
_DISCORD_FRAGMENTS = ("<@", "<@&", "<#", "<t:", "<a:x:", ":R>", ">", "1", "9999999999", "٣", "9" * 20, "@everyone")


class ObservedEventHandler:
    """Delegates to the bot's event handler, and records the messages that it accepts."""

    def __init__(self, app):
        self.services = app.services
        self.accepted_messages = asyncio.Queue()
        self._event_handler = app.event_handler

    def __getattr__(self, name):
        return getattr(self._event_handler, name)

    async def enqueue_event(self, event):
        await self._event_handler.enqueue_event(event)
        if isinstance(event, Message | MessageEdited):
            self.accepted_messages.put_nowait(event.message if isinstance(event, MessageEdited) else event)

    async def load_message_jobs(self, messages):
        """Return the queued message jobs of the authors of `messages`, parsed as a worker would parse them."""
        owners = {str(build_owner(message.channel_ref, message.author.id)) for message in messages}
        payloads = [payload for owner in owners for payload in await self.services.inbox.list_payloads(owner)]
        assert not any(SECRET in str(payload) for payload in payloads), "a secret was queued"
        return [job for job in map(parse_job_payload, payloads) if isinstance(job, MessageJob)]


@asynccontextmanager
async def _open_handler(driver, redis_url):
    async with (
        open_bot(make_settings(redis_url, None), lambda *_: []) as app,
        run_adapter(driver.create_adapter(COMMANDS), handler := ObservedEventHandler(app)),
    ):
        await driver.wait_until_connected()
        yield handler


def _check_valid_event(driver, jobs, room, is_addressed):
    assert len(jobs) == is_addressed, f"{len(jobs)} jobs were queued"
    for job in jobs:
        assert str(job.owner) == driver.get_owner("ana", room), "the job has the wrong owner"
        assert job.message.room.kind is ROOM_KINDS[room], "the job has the wrong room kind"
        assert job.is_too_long or job.message.text.startswith(MARKER), "the job lost the message text"


@asynccontextmanager
async def open_slack_target(redis_url):
    async def check_event(fuzz_input):
        room = fuzz_input.draw_choice(list(ROOM_KINDS))
        is_mutated = fuzz_input.draw_one_in(2)
        is_mention = not fuzz_input.draw_one_in(4)
        is_bot = fuzz_input.draw_one_in(8)
        is_edit = fuzz_input.draw_one_in(4)

        def draw_text():
            return fuzz_input.draw_text(_SLACK_FRAGMENTS, max_parts=6)

        content = f"<@{BOT_USER_ID}> " * is_mention + f"{MARKER} {SECRET} {draw_text()}"
        message = {"type": "message", "ts": generate_ts(), "user": get_user_id("ana"), "text": content}
        message["files"] = [{"id": "F1", "name": draw_text(), "mimetype": "text/plain", "size": 1, "url_private": ""}]
        message["attachments"] = [{"is_share": True, "author_name": draw_text(), "text": draw_text()}]
        message |= {"bot_id": "B1"} if is_bot else {}
        event = message
        if is_edit:
            changes = {
                "message": message | {"edited": {"ts": generate_ts()}},
                "previous_message": message | {"text": ""},
            }
            event = {"type": "message", "subtype": "message_changed", "ts": generate_ts(), **changes}
        if is_mutated:
            event = fuzz_input.draw_choice(
                (event, event, event | {"thread_ts": generate_ts()}, *_build_other_slack_events(message))
            )
        payload = driver.slack.build_envelope(driver.team, event, driver.get_channel(room))
        if is_mutated:
            # Skip payloads that Bolt cannot parse: it reads the type and some ids before the adapter runs.
            payload["event"] = fuzz_input.mutate_json(payload["event"], _SLACK_FRAGMENTS) | {"type": event["type"]}
            try:
                AsyncBoltRequest(mode="socket_mode", body=payload)
            except AttributeError, TypeError:
                return

        await handler.services.redis.flushall()
        for retry in range(2):
            is_acknowledged = await driver.slack.delivery.send_payload("events_api", payload, retry=retry)
            assert is_acknowledged, "the event was not acknowledged"
        accepted = [handler.accepted_messages.get_nowait() for _ in range(handler.accepted_messages.qsize())]
        jobs = await handler.load_message_jobs(accepted)
        if not is_mutated:
            _check_valid_event(driver, jobs, room, not is_bot and (is_mention or room == "dm"))

    # With Slack's real rate limits, most of the run would be spent waiting to look up generated ids.
    with patch("adapters.slack.web_api.RateLimit", return_value=RateLimit(1_000_000, 1)):
        async with SlackDriver() as driver, _open_handler(driver, redis_url) as handler:
            driver.slack.enforces_rate_limits = False
            driver.slack.delivery.ack_timeout_seconds = TIMEOUT_SECONDS
            yield check_event
            driver.slack.violations.clear()  # Looking up an invalid id from an event is not an error.


def _build_other_slack_events(message):
    user = {"id": "U0ZOE", "team_id": "T0TEAM", "name": "zoe", "tz": "Asia/Tokyo", "profile": {"display_name": "Z"}}
    return (
        {"type": "message", "subtype": "message_deleted", "deleted_ts": message["ts"], "previous_message": message},
        {"type": "user_change", "user": user | {"deleted": False, "enterprise_user": {"teams": ["T0TEAM"]}}},
        {"type": "member_joined_channel", "user": get_user_id("ben")},
        {"type": "tokens_revoked", "tokens": {"oauth": ["U0ANA"]}},
    )


@asynccontextmanager
async def open_discord_target(redis_url):
    async def check_event(fuzz_input):
        room = fuzz_input.draw_choice(list(ROOM_KINDS))
        is_mutated = fuzz_input.draw_one_in(2)
        is_mention = not fuzz_input.draw_one_in(4)
        is_bot = fuzz_input.draw_one_in(8)

        def draw_text():
            return fuzz_input.draw_text(_DISCORD_FRAGMENTS, max_parts=6)

        state = driver.state
        channel = driver.get_channel(room)
        author = driver.user_ids["robot" if is_bot else "ana"]
        content = f"<@{DISCORD_BOT_ID}> " * is_mention + f"{MARKER} {SECRET} {draw_text()}"
        message = state.add_message(
            channel, author, content, files=[(draw_text(), "text/plain", b"")], in_history=False
        )
        message["author"] = message["author"] | {"global_name": draw_text()}
        embed = {"title": draw_text(), "fields": [{"name": "n", "value": draw_text()}], "footer": {"text": "f"}}
        forwarded = {"type": 0, "content": draw_text(), "embeds": [embed], "attachments": [], "edited_timestamp": None}
        payload = state.serialize_message(message, with_content=True) | {
            "message_reference": {"type": 1, "message_id": "1", "channel_id": channel["id"]},
            "message_snapshots": [{"message": forwarded | {"timestamp": message["timestamp"]}}],
        }
        if room != "dm":
            payload |= {"guild_id": driver.server.id, "member": state.serialize_member(driver.server, author)}
        name = "MESSAGE_CREATE"
        if is_mutated:
            name = fuzz_input.draw_choice((name, name, "MESSAGE_UPDATE", "MESSAGE_DELETE"))
            payload = fuzz_input.mutate_json(payload | {"edited_timestamp": message["timestamp"]}, _DISCORD_FRAGMENTS)

        await handler.services.redis.flushall()
        driver.gateway.dispatch_event(name, payload)
        # A channel's events are handled in order, so the event has been handled once the sentinel arrives.
        sentinel = await driver.send_message("next", user="ben" if room != "dm" else "ana", room=room)
        accepted = []
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while (next_accepted := await handler.accepted_messages.get()).id != sentinel.id:
                    accepted.append(next_accepted)
        except TimeoutError:
            raise AssertionError("the event blocked the next message") from None
        jobs = await handler.load_message_jobs(accepted)
        if not is_mutated:
            jobs = [job for job in jobs if job.message.id == message["id"]]
            _check_valid_event(driver, jobs, room, not is_bot and (is_mention or room == "dm"))

    async with DiscordDriver() as driver, _open_handler(driver, redis_url) as handler:
        yield check_event
        driver.state.violations.clear()  # Looking up an invalid id from an event is not an error.
