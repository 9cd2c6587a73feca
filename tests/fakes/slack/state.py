"""The state of one fake Slack workspace."""

import itertools
import time
from dataclasses import dataclass, field

from tests.fakes.slack.limits import ALL_SCOPES, FakeSlackError

APP_ID = "A0TACTFUL"
BOT_USER_ID = "U0BOT"
BOT_ID = "B0TACTFUL"

_last_microsecond = 0
_serial = itertools.count(1)


def generate_ts():
    global _last_microsecond
    _last_microsecond = max(_last_microsecond + 1, time.time_ns() // 1000)
    return f"{_last_microsecond // 10**6}.{_last_microsecond % 10**6:06d}"


def generate_id(prefix):
    return f"{prefix}{next(_serial):08d}"


@dataclass
class FakeChannel:
    id: str
    name: str
    members: list[str]
    flags: dict = field(default_factory=dict)
    messages: dict[str, dict] = field(default_factory=dict)
    """Keyed by `ts`, oldest first."""

    @property
    def type(self):
        for flag, kind in (("is_im", "im"), ("is_mpim", "mpim"), ("is_private", "group")):
            if self.flags.get(flag):
                return kind
        return "channel"

    def list_thread(self, ts):
        return [message for message in self.messages.values() if ts in (message["ts"], message.get("thread_ts"))]


@dataclass
class StreamState:
    started_at: float
    mode: str
    state: str = "open"
    tasks: dict = field(default_factory=dict)
    """The task cards, keyed by id."""


@dataclass
class PrivateView:
    """An ephemeral message, a modal or a Home tab: blocks that only one user sees."""

    user: str
    blocks: list
    surface: str
    channel: str = ""
    thread: str = ""
    view: dict | None = None


class TeamState:
    def __init__(self, team_id, *, enterprise=""):
        self.id = team_id
        self.enterprise = enterprise
        self.is_org_wide = False
        self.is_agent = True
        self.can_stream = True
        self.is_unlisted = False
        """Whether the app is distributed outside the Marketplace, which limits it to one history call per minute."""
        self.scopes = set(ALL_SCOPES)
        self.users = {}
        self.groups = {}
        self.channels = {}
        self.files = {}
        self.streams = {}
        self.statuses = {}
        self.reactions = set()
        self.prompts = {}
        self.private_views = []
        self.uploads = []
        self.add_user("bot", is_bot=True)
        for name in ("ana", "ben"):
            self.add_user(name)
        self.add_user("root", is_admin=True)
        self.add_user("guest", is_restricted=True)
        for name in ("general", "random", "secret"):
            self.add_channel(name, ["ana", "ben", "root"], is_private=name == "secret")

    def add_user(self, name, **fields):
        user = {
            "id": get_user_id(name),
            "team_id": self.id,
            "name": name,
            "tz": "Europe/Lisbon",
            "profile": {"display_name": name.title(), "real_name": name.title()},
        }
        if self.enterprise and "team_id" not in fields:
            user["enterprise_user"] = {"enterprise_id": self.enterprise}
        self.users[user["id"]] = user | fields
        return self.users[user["id"]]

    def add_channel(self, name, member_names, **flags):
        channel = FakeChannel(f"C0{name.upper()}", name, [BOT_USER_ID, *map(get_user_id, member_names)], flags)
        self.channels[channel.id] = channel
        return channel

    def get_dm_channel(self, user):
        """Return the bot's DM with the user id `user`, creating it if necessary."""
        channel = FakeChannel(f"D{user[1:]}", "", [BOT_USER_ID, user], {"is_im": True, "user": user})
        return self.channels.setdefault(channel.id, channel)

    def get_channel(self, channel_id):
        channel = self.channels.get(channel_id)
        if channel is None or (channel.type != "channel" and BOT_USER_ID not in channel.members):
            raise FakeSlackError("channel_not_found")
        return channel

    def get_user(self, user_id):
        if user_id not in self.users:
            raise FakeSlackError("user_not_found")
        return self.users[user_id]


def get_user_id(name):
    return f"U0{name.upper()}"
