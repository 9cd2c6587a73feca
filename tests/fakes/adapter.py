"""An in-memory adapter, for testing the core quickly and with any kind of room."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from adapters.contract.events import Member, MemberType, Room, RoomKind, ThreadHistory
from adapters.contract.protocols import PlatformRefusedError


def make_default_rooms():
    return {
        "general": Room("general", RoomKind.OPEN, "it is public", "general"),
        "random": Room("random", RoomKind.OPEN, "it is public", "random"),
        "secret": Room("secret", RoomKind.CLOSED, "it is private", "secret"),
        "board": Room("board", RoomKind.CLOSED, "it is private", "board"),
        "shared": Room("shared", RoomKind.OPEN, "it has a guest", "shared", frozenset({"guest"})),
    }


def get_post_id(message):
    """Return the id of the reply to `message`. It sorts between that message and the next."""
    return f"{message.id}a"


@dataclass
class FakeReply:
    """A reply that records what the room would see."""

    preview: str = ""
    activities: list[str] = field(default_factory=list)
    text: str | None = None
    footer: str = ""
    finish_count: int = 0

    def show_activity(self, activity):
        self.activities.append(activity)

    def append_text(self, text):
        self.preview += text

    async def send_final_text(self, text, *, footer=""):
        self.text, self.footer = text, footer
        self.finish_count += 1


class FakeAdapter:
    is_backfill_complete = True

    def __init__(self, platform):
        self.platform = platform
        self.rooms = make_default_rooms()
        self.replies = defaultdict(FakeReply)
        """Each reply, by the id of the message that it answers."""
        self.threads = defaultdict(list)
        """The platform's history: lists of `HistoryMessage` by channel and thread."""
        self.members = {}
        """What `fetch_member` returns, by user id, if it differs from what it is passed."""
        self.files = {}
        self.ephemerals = defaultdict(list)
        self.direct_messages = defaultdict(dict)
        self.event_sink = None
        self.stop_event = asyncio.Event()

    @property
    def is_ready(self):
        return self.event_sink is not None

    async def start(self, event_sink):
        self.event_sink = event_sink

    async def listen(self):
        await self.stop_event.wait()

    async def close(self):
        self.event_sink = None

    async def fetch_room(self, channel_ref):
        return self.rooms.get(channel_ref.channel) or Room(channel_ref.channel, RoomKind.DM, "it is a DM")

    async def fetch_member(self, channel_ref, member):
        return self.members.get(member.id, member)

    @asynccontextmanager
    async def open_reply(self, message, *, message_ids, save_message_ids):
        self.replies[message.id].preview = ""
        await save_message_ids((get_post_id(message),))
        yield self.replies[message.id]

    async def fetch_thread_history(self, message, *, after):
        thread = self.threads[message.channel_ref.channel, message.channel_ref.thread]
        return ThreadHistory(tuple(entry for entry in thread if after < entry.id < message.id))

    async def fetch_permalink(self, channel_ref, message_id):
        return f"https://chat.example/{channel_ref.channel}/{message_id}"

    async def download_attachment(self, channel_ref, attachment, *, max_bytes):
        if attachment.id not in self.files:
            raise PlatformRefusedError(f"Attachment {attachment.id} does not exist.")
        return self.files[attachment.id]

    async def send_ephemeral(self, channel_ref, user, panel):
        self.ephemerals[user].append(panel)

    async def send_direct_message(self, workspace, user, panel, *, key):
        self.direct_messages[user].setdefault(key, panel)

    async def list_admins(self, workspace):
        return (Member("root", "Root", MemberType.ADMIN),)
