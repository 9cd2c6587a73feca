"""The data of the fake Discord, stored in the format of the API's payloads."""

import base64
import itertools
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

# Permission bits.
ADMINISTRATOR = 1 << 3
MANAGE_SERVER = 1 << 5
VIEW_CHANNEL = 1 << 10
SEND_MESSAGES = 1 << 11
ATTACH_FILES = 1 << 15
READ_HISTORY = 1 << 16
CONNECT = 1 << 20
SEND_IN_THREADS = 1 << 38
DEFAULT_PERMISSIONS = VIEW_CHANNEL | SEND_MESSAGES | ATTACH_FILES | READ_HISTORY | CONNECT | SEND_IN_THREADS

# Channel types.
TEXT = 0
DM = 1
VOICE = 2
PUBLIC_THREAD = 11
PRIVATE_THREAD = 12
FORUM = 15

# Message flags.
SUPPRESS_EMBEDS = 1 << 2
EPHEMERAL = 1 << 6
LOADING = 1 << 7
COMPONENTS_V2 = 1 << 15

OBFUSCATED_CHANNEL_FLAG = 1 << 17
REPLY_MESSAGE_TYPE = 19
INVALID_FORM_BODY = 50035
EPOCH_MS = 1420070400000
DEFAULT_JOINED_AT = "2020-01-01T00:00:00+00:00"

DISCORD_BOT_ID = "900000000000000001"
TOKEN = base64.b64encode(DISCORD_BOT_ID.encode()).decode().rstrip("=") + ".loopback.not-a-real-token"


class DiscordApiError(Exception):
    """An API error. Status 400 means that the bot broke a documented rule."""

    def __init__(self, status, code, message):
        super().__init__(message)
        self.status = status
        self.code = code


def get_iso_timestamp():
    return datetime.now(UTC).isoformat()


@dataclass
class FakeGuild:
    id: str
    name: str
    owner: str
    roles: dict = field(default_factory=dict)
    members: dict = field(default_factory=dict)
    """Role ids by user id."""
    joined_at: str = DEFAULT_JOINED_AT
    bot_role: str = ""


class DiscordState:
    def __init__(self, *, message_content):
        self.message_content = message_content
        self.users = {}
        self.servers = {}
        self.channels = {}
        self.messages = defaultdict(dict)
        self.files = {}
        self.url_version = 1
        self.origin = ""
        self.commands = []
        self.application = {"id": DISCORD_BOT_ID, "name": "tactful", "description": "", "icon": None, "verify_key": ""}
        self.application_owner = ""
        self.team = []
        self.closed_dms = set()
        self.violations = []
        self._fixed_ids = itertools.count(800000000000000001, 1 << 22)
        self._last_id = 0
        self.add_user("tactful", bot=True, user_id=DISCORD_BOT_ID)

    def generate_snowflake(self):
        self._last_id = max(self._last_id + 1, (int(time.time() * 1000) - EPOCH_MS) << 22)
        return str(self._last_id)

    def add_user(self, name, *, bot=False, user_id=None):
        user_id = user_id or str(next(self._fixed_ids))
        self.users[user_id] = {
            "id": user_id,
            "username": name,
            "global_name": name.capitalize(),
            "discriminator": "0",
            "avatar": None,
            "bot": bot,
        }
        return user_id

    def add_server(self, name, owner):
        server = FakeGuild(str(next(self._fixed_ids)), name, owner)
        self.servers[server.id] = server
        self.add_role(server, "@everyone", DEFAULT_PERMISSIONS, id=server.id)
        server.bot_role = self.add_role(server, "tactful", managed=True, tags={"bot_id": DISCORD_BOT_ID})["id"]
        server.members = {owner: [], DISCORD_BOT_ID: [server.bot_role]}
        return server

    def add_role(self, server, name, permissions=0, **fields):
        role = {"id": str(next(self._fixed_ids)), "name": name, "permissions": str(permissions), **fields}
        server.roles[role["id"]] = role
        return role

    def add_channel(self, server, name, kind=TEXT, **fields):
        channel = {"id": str(next(self._fixed_ids)), "guild_id": server.id, "name": name, "type": kind}
        channel |= {"position": 0, "permission_overwrites": [], "bitrate": 64000, "user_limit": 0, **fields}
        self.channels[channel["id"]] = channel
        return channel

    def add_thread(self, parent, name, kind, thread_id):
        self.channels[thread_id] = {
            "id": thread_id,
            "guild_id": parent["guild_id"],
            "parent_id": parent["id"],
            "owner_id": DISCORD_BOT_ID,
            "name": name,
            "type": kind,
            "message_count": 0,
            "member_count": 1,
            "thread_metadata": {
                "archived": False,
                "auto_archive_duration": 60,
                "archive_timestamp": get_iso_timestamp(),
            },
        }
        return self.channels[thread_id]

    def get_dm_channel(self, user_id):
        channel_id = str(int(user_id) + 1)
        channel = {"id": channel_id, "type": DM, "recipients": [self.users[user_id]]}
        return self.channels.setdefault(channel_id, channel)

    def add_message(self, channel, author, content, *, files=(), reply_to=None, in_history=True, **fields):
        message = {
            "id": self.generate_snowflake(),
            "channel_id": channel["id"],
            "author": self.users[author],
            "type": 0,
            "timestamp": get_iso_timestamp(),
            "edited_timestamp": None,
            "flags": 0,
            "embeds": [],
            "components": [],
            "attachments": [self.add_file(*file) for file in files],
            **fields,
        }
        if reply_to:
            message |= {
                "type": REPLY_MESSAGE_TYPE,
                "message_reference": {"message_id": reply_to, "channel_id": channel["id"]},
            }
        self.set_content(message, content)
        if in_history:
            self.messages[channel["id"]][message["id"]] = message
            channel["last_message_id"] = message["id"]
        return message

    def set_content(self, message, content):
        message["content"] = content
        if message["author"]["id"] == DISCORD_BOT_ID:
            message |= {"mentions": [], "mention_roles": []}
            return
        mentioned = dict.fromkeys(re.findall(r"<@!?(\d+)>", content))
        message["mentions"] = [self.users[user] for user in mentioned if user in self.users]
        message["mention_roles"] = re.findall(r"<@&(\d+)>", content)
        message["mention_everyone"] = "@everyone" in content or "@here" in content

    def add_file(self, name, media_type, content):
        file_id = self.generate_snowflake()
        self.files[file_id] = content
        return {"id": file_id, "filename": name, "content_type": media_type, "size": len(content)}

    def compute_permissions(self, user_id, channel):
        server = self.servers[channel["guild_id"]]
        if user_id not in server.members:
            return 0
        roles = server.members[user_id]
        granted = 0
        for role in (server.id, *roles):
            granted |= int(server.roles[role]["permissions"])
        if user_id == server.owner or granted & ADMINISTRATOR:
            return (1 << 53) - 1
        overwrites = self.channels[channel.get("parent_id") or channel["id"]]["permission_overwrites"]
        for layer in ([server.id], roles, [user_id]):
            layer_overwrites = [overwrite for overwrite in overwrites if overwrite["id"] in layer]
            for overwrite in layer_overwrites:
                granted &= ~int(overwrite["deny"])
            for overwrite in layer_overwrites:
                granted |= int(overwrite["allow"])
        return granted if granted & VIEW_CHANNEL else 0

    def is_visible_to_bot(self, channel):
        return channel["type"] == DM or bool(self.compute_permissions(DISCORD_BOT_ID, channel))

    def serialize_member(self, server, user_id):
        joined = server.joined_at if user_id == DISCORD_BOT_ID else DEFAULT_JOINED_AT
        return {"user": self.users[user_id], "roles": server.members[user_id], "flags": 0, "joined_at": joined}

    def serialize_channel(self, channel):
        if self.is_visible_to_bot(channel):
            return channel
        hidden = [{"id": channel["guild_id"], "type": 0, "allow": "0", "deny": str(VIEW_CHANNEL)}]
        return channel | {"name": "___hidden___", "flags": OBFUSCATED_CHANNEL_FLAG, "permission_overwrites": hidden}

    def list_channels(self, server):
        return [channel for channel in self.channels.values() if channel.get("guild_id") == server.id]

    def serialize_server(self, server):
        roles = list(server.roles.values())
        return {"id": server.id, "name": server.name, "owner_id": server.owner, "roles": roles}

    def serialize_full_server(self, server):
        channels = self.list_channels(server)
        threads = [channel for channel in channels if "thread_metadata" in channel and self.is_visible_to_bot(channel)]
        return self.serialize_server(server) | {
            "channels": [self.serialize_channel(channel) for channel in channels if "thread_metadata" not in channel],
            "threads": [thread for thread in threads if not thread["thread_metadata"]["archived"]],
            "members": [self.serialize_member(server, DISCORD_BOT_ID)],
            "member_count": len(server.members),
        }

    def serialize_message(self, message, *, with_content, nested=False):
        """Return `message` as the bot sees it. Unless `with_content`, only DMs, mentions and its own have content."""
        urls = (f"{self.origin}/attachments/{file['id']}?v={self.url_version}" for file in message["attachments"])
        files = [file | {"url": url, "proxy_url": url} for file, url in zip(message["attachments"], urls, strict=True)]
        payload = message | {"attachments": files}
        involved_user_ids = [user["id"] for user in (message["author"], *message["mentions"])]
        if not (
            with_content or DISCORD_BOT_ID in involved_user_ids or self.channels[message["channel_id"]]["type"] == DM
        ):
            payload |= {"content": "", "attachments": [], "embeds": [], "components": []}
        if message["type"] == REPLY_MESSAGE_TYPE and not nested:
            parent = self.messages[message["channel_id"]].get(message["message_reference"]["message_id"])
            payload["referenced_message"] = parent and self.serialize_message(
                parent, with_content=with_content, nested=True
            )
        return payload
