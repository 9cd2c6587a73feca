"""The whole bot in the test's process, with a real Redis, the real Claude client on loopback, and a fake adapter."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import replace

from adapters.contract.components import Command
from adapters.contract.events import (
    Attachment,
    ChannelRef,
    HistoryMessage,
    Member,
    MemberType,
    Message,
    MessageDeleted,
    MessageEdited,
    RoomChanged,
)
from bot.app.composition import open_bot
from bot.app.lifecycle import run_bot
from bot.app.nightly import build_scheduler
from bot.settings import Settings
from memory.clock import utc_now
from memory.domain.owner import Owner
from tests.fakes.adapter import FakeAdapter
from tests.fakes.claude import API_KEY
from tests.support.waiting import wait_until

_message_numbers = itertools.count(1)
MEMBER_TYPES = {"root": MemberType.ADMIN, "guest": MemberType.EXTERNAL}


def make_settings(redis_url, claude, **overrides):
    """Return settings under which learning runs only on request and no cap or rate limit is reached."""
    defaults = {
        "redis_url": redis_url,
        "anthropic_api_key": API_KEY if claude else None,
        "anthropic_base_url": claude.url if claude else None,
        "embedding_model": "none",
        "learn_debounce_seconds": 3600,
        "user_messages_per_minute": 100_000,
        "user_daily_usd": 10_000,
        "workspace_daily_usd": 10_000,
        "installation_daily_usd": 10_000,
    }
    return Settings(**defaults | overrides)


@asynccontextmanager
async def start_bot(redis_url, claude, *, platform="slack", clock=utc_now, **overrides):
    """Run the bot with a `FakeAdapter` for `platform`, and yield its `BotHarness`. `overrides` are settings."""
    adapter = FakeAdapter(platform)
    async with open_bot(make_settings(redis_url, claude, **overrides), lambda *_: [adapter], clock=clock) as app:
        bot = BotHarness(app.services, adapter, claude)
        task = asyncio.create_task(run_bot(app))
        await wait_until(lambda: bot.adapter.is_ready or task.done())
        try:
            yield bot
        finally:
            bot.adapter.stop_event.set()
            await task


class BotHarness:
    """Acts as the users of a running bot.

    A `room` is "dm" or a key of `make_default_rooms()`. On Discord a DM belongs to no workspace, and its author is a
    member of the workspaces in `servers`. Methods that take `**options` pass them to `create_message`.
    """

    def __init__(self, services, adapter, claude):
        self.services = services
        self.adapter = adapter
        self.claude = claude
        self.servers = ("W1",)

    def get_owner(self, user="ana", workspace="W1"):
        return Owner(self.adapter.platform, workspace, user)

    def _build_channel_ref(self, user, room, thread, workspace):
        is_global_dm = room == "dm" and self.adapter.platform == "discord"
        channel = f"dm-{user}" if room == "dm" else room
        return ChannelRef(self.adapter.platform, "dm" if is_global_dm else workspace, channel, thread)

    def _build_member(self, user, channel_ref):
        servers = tuple((server, f"Server {server}") for server in self.servers if channel_ref.workspace == "dm")
        return Member(user, user.title(), MEMBER_TYPES.get(user, MemberType.MEMBER), servers=servers)

    async def create_message(self, text, *, user="ana", room="dm", thread=None, workspace="W1", files=()):
        """Add a message to the platform's history and return it, without delivering it to the bot.

        Without `thread`, the message starts a new conversation. `files` are tuples of name, media type and content.
        """
        message_id = f"{next(_message_numbers):09}"
        channel_ref = self._build_channel_ref(user, room, thread or message_id, workspace)
        attachments = []
        for name, media_type, content in files:
            attachments.append(Attachment(f"{message_id}/{name}", name, media_type, len(content), "", message_id))
            self.adapter.files[attachments[-1].id] = content
        member = self._build_member(user, channel_ref)
        now = self.services.clock()
        history = self.adapter.threads[channel_ref.channel, channel_ref.thread]
        history.append(HistoryMessage(message_id, user, member.name, text, now))
        conversation = f"{channel_ref.channel}/{channel_ref.thread}"
        room = await self.adapter.fetch_room(channel_ref)
        return Message(message_id, channel_ref, conversation, room, member, text, now, tuple(attachments))

    async def enqueue_message(self, text, **options):
        message = await self.create_message(text, **options)
        await self.adapter.event_sink.enqueue_event(message)
        return message

    async def wait_for_reply(self, message):
        reply = self.adapter.replies[message.id]
        await wait_until(lambda: reply.finish_count)
        return reply

    async def send_message(self, text, **options):
        """Send a message, wait for its reply, and return the message."""
        message = await self.enqueue_message(text, **options)
        await self.wait_for_reply(message)
        return message

    async def get_reply(self, text, **options):
        """Send a message, and return its finished `FakeReply`."""
        return await self.wait_for_reply(await self.enqueue_message(text, **options))

    async def capture_prompt(self, text, **options):
        """Send a message, and return the text of the last request that Claude received for it."""
        await self.send_message(text, **options)
        return self.claude.chat_requests[-1].text

    async def run_command(self, line, *, user="ana", room="dm", workspace="W1"):
        channel_ref = self._build_channel_ref(user, room, "", workspace)
        command = Command(
            channel_ref, await self.adapter.fetch_room(channel_ref), self._build_member(user, channel_ref), line
        )
        return await self.adapter.event_sink.run_command(command)

    async def edit_message(self, message, text, *, addressed=True):
        thread = self.adapter.threads[message.channel_ref.channel, message.channel_ref.thread]
        thread[:] = [replace(entry, text=text) if entry.id == message.id else entry for entry in thread]
        await self.adapter.event_sink.enqueue_event(MessageEdited(replace(message, text=text), utc_now(), addressed))
        await self.wait_until_idle()

    async def delete_message(self, message):
        thread = self.adapter.threads[message.channel_ref.channel, message.channel_ref.thread]
        thread[:] = [entry for entry in thread if entry.id != message.id]
        await self.adapter.event_sink.enqueue_event(MessageDeleted(message.channel_ref, message.id))
        await self.wait_until_idle()

    async def change_room(self, name, **changes):
        room = self.adapter.rooms[name] = replace(self.adapter.rooms[name], **changes)
        await self.adapter.event_sink.enqueue_event(RoomChanged(self._build_channel_ref("", name, "", "W1"), room))

    async def wait_until_idle(self):
        """Wait until no message, edit or deletion is queued or being processed."""

        async def is_idle():
            return not (await self.services.inbox.get_stats(self.adapter.platform)).partition_count

        await wait_until(is_idle)

    async def run_learning(self):
        for owner in await self.services.memory_store.owner_index.list_owners():
            await self.services.learner.learn_pending_turns(owner)

    async def run_nightly(self):
        return await build_scheduler(self.services).run_now(dry_run=False)

    async def list_facts(self, user="ana", **options):
        """Return the ids of the facts on the first page of `/memory`, by their text."""
        rows = (await self.run_command("memory show", user=user, **options)).rows
        # Facts are listed after what is withheld, and before messages and episodes.
        rows = (row for row in rows if "Keep" not in [button.label for button in row.buttons])
        fact_rows = itertools.takewhile(lambda row: not row.heading.startswith(("Recent", "Past")), rows)
        return {row.text: row.detail.rpartition(" ID ")[2] for row in fact_rows}


def make_proposal(quote, text=None, *, action="add", targets=(), **fields):
    """Return one entry of the `changes` list that Claude outputs in a learning call."""
    defaults = {"kind": "fact", "status": "", "is_core": False, "holds_from": "", "holds_until": ""}
    return {"action": action, "quote": quote, "text": text or quote, "targets": list(targets)} | defaults | fields


def make_learning_script(facts_by_quote):
    """Return an `on_structured` handler that proposes `facts_by_quote[quote]` if a new message contains `quote`.

    A value is either the fact's text or keyword arguments for `make_proposal`. Among those, `replaces` may give the
    text of a known fact to supersede.
    """

    def propose_facts(request):
        if request.schema_title != "Proposals":
            return None
        data = json.loads(request.user_text)
        known_ids = {fact["text"]: fact["id"] for fact in data["known"]}
        proposals = []
        for quote, fact in facts_by_quote.items():
            fields = {"text": fact} if isinstance(fact, str) else dict(fact)
            superseded_text = fields.pop("replaces", None)
            if superseded_text in known_ids:
                fields = {"action": "replace", "targets": [known_ids[superseded_text]]} | fields
            if any(quote in message["text"] for message in data["messages"]):
                proposals.append(make_proposal(quote, **fields))
        return {"changes": proposals}

    return propose_facts
