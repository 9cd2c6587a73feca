"""Drives the fake Slack as its users would. `slack` is the server, and `team` is the workspace's state."""

import html

from adapters.slack.config import SlackConfig
from tests.fakes.driver import SentMessage
from tests.fakes.slack import limits
from tests.fakes.slack.command_response import SlackCommandResponse, send_interaction
from tests.fakes.slack.delivery import SIGNING_SECRET
from tests.fakes.slack.server import APP_TOKEN, FakeSlack
from tests.fakes.slack.state import BOT_ID, BOT_USER_ID, PrivateView, generate_id, generate_ts, get_user_id
from tests.support.waiting import wait_until


class SlackDriver:
    platform = "slack"

    def __init__(self, *, team="T0TEAM", enterprise="", slack=None):
        """Create the workspace `team`. Pass another driver's `slack` to add it to the same server."""
        self.slack = slack or FakeSlack()
        self.team = self.slack.add_team(team, enterprise=enterprise)
        self.unacknowledged_ids = []
        """Ids of the messages that no bot acknowledged."""

    async def __aenter__(self):
        await self.slack.start()
        return self

    async def __aexit__(self, exception_type, *_):
        await self.slack.stop()
        if exception_type is None:
            assert self.slack.violations == []
            # Separate processes cannot see each other's calls, and an unlisted app does not know its rate limit.
            if self.slack.count_calls("auth.test") == 1 and not self.team.is_unlisted:
                assert self.slack.rate_limited_methods == []

    @property
    def env(self):
        return {
            "SLACK_BOT_TOKEN": f"xoxb-{self.team.id}",
            "SLACK_APP_TOKEN": APP_TOKEN,
            "SLACK_SIGNING_SECRET": SIGNING_SECRET,
            "TACTFUL_SLACK_API_URL": f"{self.slack.url}/api/",
        }

    def make_config(self, **changes):
        fields = ("bot_token", "app_token", "signing_secret", "api_url")
        return SlackConfig(**dict(zip(fields, self.env.values(), strict=True)) | changes)

    def create_adapter(self, commands, **options):
        from adapters.slack.adapter import SlackAdapter

        return SlackAdapter(self.make_config(), commands, **options)

    def get_owner(self, user, room="general"):
        return f"slack:{self.team.enterprise or self.team.id}:{get_user_id(user)}"

    def resolve_id(self, name):
        """Return the id of the channel or user called `name`, or `name` itself if there is none."""
        candidate_ids = (f"C0{name.upper()}", get_user_id(name))
        return next((key for key in candidate_ids if key in self.team.channels or key in self.team.users), name)

    def get_channel(self, room, user="ana"):
        if room == "dm":
            return self.team.get_dm_channel(get_user_id(user))
        return self.team.channels[self.resolve_id(room)]

    async def wait_until_connected(self, count=1):
        await wait_until(lambda: len(self.slack.delivery.sockets) >= count, timeout=60)

    async def emit_event(self, event, room=None):
        return await self.slack.emit_event(self.team, event, room)

    async def send_message(self, text, *, user="ana", room="dm", parent=None, mention=True, files=(), **fields):
        """Send `text` and emit its events. `fields` override message fields, and `raw` sets unescaped text."""
        room = parent.room if parent else room
        channel = self.get_channel(room, parent.user if parent else user)
        if get_user_id(user) not in channel.members:
            await self.join_channel(user, room)
        message = self.insert_message(
            channel, _build_message_text(text, channel, mention), user=user, parent=parent, **fields
        )
        if files:
            message |= {"subtype": "file_share", "files": [self._add_file(*file) for file in files]}
        if not await self._emit_message_events(channel, message, message):
            self.unacknowledged_ids.append(message["ts"])
        return SentMessage(message["ts"], user, room, message.get("thread_ts", ""))

    async def send_notice(self, text, user_id):
        """Send Ana a DM from `user_id`. Slack's own notices arrive in this way, with no `bot_id` or subtype."""
        channel = self.get_channel("dm")
        message = self.insert_message(channel, text)
        message["user"] = user_id
        assert await self._emit_message_events(channel, message, message)

    def insert_message(self, channel, text, *, user="ana", parent=None, raw=None, **fields):
        """Add a message to `channel` without emitting an event."""
        author = self.team.users[get_user_id(user)]
        message = {"type": "message", "ts": generate_ts(), "user": author["id"], "team": author["team_id"]}
        message |= {"text": text if raw is None else raw} | fields
        if parent:
            message["thread_ts"] = parent.thread or parent.id
        channel.messages[message["ts"]] = message
        return message

    async def edit_message(self, sent, text, *, mention=True):
        channel = self.get_channel(sent.room, sent.user)
        message = channel.messages[sent.id]
        previous = dict(message)
        message |= {
            "text": _build_message_text(text, channel, mention),
            "edited": {"user": message["user"], "ts": generate_ts()},
        }
        await self._emit_message_events(channel, _build_change_event(message, previous), message)

    async def delete_message(self, sent):
        channel = self.get_channel(sent.room, sent.user)
        previous = channel.messages[sent.id]
        if not sent.thread and len(channel.list_thread(sent.id)) > 1:
            tombstone = {"subtype": "tombstone", "user": "USLACKBOT", "text": "This message was deleted."}
            channel.messages[sent.id] = {"type": "message", "ts": sent.id, **tombstone}
            event = _build_change_event(channel.messages[sent.id], previous)
        else:
            del channel.messages[sent.id]
            event = {"subtype": "message_deleted", "deleted_ts": sent.id, "previous_message": previous}
        await self.emit_event({"type": "message", "ts": generate_ts(), **event}, channel)

    async def delete_file(self, sent, name):
        """Delete the file `name` of `sent`. Its message keeps a placeholder, and is not marked as edited."""
        channel = self.get_channel(sent.room, sent.user)
        message = channel.messages[sent.id]
        previous = dict(message)
        [file_id] = [file["id"] for file in message["files"] if file.get("name") == name]
        del self.team.files[file_id]
        tombstone = {"id": file_id, "mode": "tombstone"}
        message["files"] = [tombstone if file["id"] == file_id else file for file in message["files"]]
        await self.emit_event({"type": "file_deleted", "file_id": file_id})
        await self.emit_event(_build_change_event(message, previous), channel)

    async def delete_channel(self, room):
        channel = self.team.channels.pop(self.resolve_id(room))
        await self.emit_event({"type": f"{channel.type}_deleted", "channel": channel.id})

    def remove_bot(self, room):
        self.get_channel(room).members.remove(BOT_USER_ID)

    async def join_channel(self, user, room):
        channel = self.get_channel(room)
        channel.members.append(get_user_id(user))
        await self.emit_event({"type": "member_joined_channel", "user": get_user_id(user)}, channel)

    async def set_private(self, room, private):
        channel = self.get_channel(room)
        channel.flags["is_private"] = private
        subtype = f"channel_convert_to_{'private' if private else 'public'}"
        await self.emit_event(
            {"type": "message", "subtype": subtype, "ts": generate_ts(), "user": get_user_id("root")}, channel
        )

    async def click_stop(self, sent):
        channel = self.get_channel(sent.room, sent.user)
        thread = sent.thread or sent.id
        streams = self.team.streams
        stopped_ids = [
            message["ts"]
            for message in channel.list_thread(thread)
            if message["ts"] in streams and streams[message["ts"]].state == "open"
        ]
        for ts in stopped_ids:
            streams[ts].state = "stopped"
        event = {"user": get_user_id(sent.user), "thread_ts": thread, "streaming_message_ts": stopped_ids}
        await self.emit_event({"type": "agent_session_stopped", **event}, channel)

    def get_status(self, sent):
        return self.team.statuses.get((self.get_channel(sent.room, sent.user).id, sent.thread or sent.id))

    def list_replies(self, sent):
        replies, latest_ts_by_thread = [], {}
        for message in self.get_channel(sent.room, sent.user).messages.values():
            thread = message.get("thread_ts")
            if message.get("bot_id") != BOT_ID:
                latest_ts_by_thread[thread] = latest_ts_by_thread[thread or message["ts"]] = message["ts"]
            # A stream has no metadata until it stops, so it is attributed to the latest message before it.
            elif sent.id in (_get_metadata_payload(message).values() or [latest_ts_by_thread.get(thread)]):
                cards = self.team.streams[message["ts"]].tasks if message["ts"] in self.team.streams else {}
                activities = [card.title for card in cards.values() if card.status == "in_progress"]
                replies.append("\n".join(filter(None, [limits.extract_block_text(message["blocks"]), *activities])))
        return replies

    async def run_command(self, line, *, user="ana", room="dm"):
        name, _, text = line.partition(" ")
        channel = self.get_channel(room, user)
        team = self.team
        user_id = get_user_id(user)
        payload = {
            "command": f"/{name}",
            "text": html.escape(text, quote=False),
            "team_id": team.id,
            "user_id": user_id,
            "channel_id": channel.id,
            "is_enterprise_install": str(team.is_org_wide).lower(),
            "response_url": self.slack.create_response_url(team, user_id, channel.id),
            "trigger_id": self.slack.create_trigger(user_id),
        } | ({"enterprise_id": team.enterprise} if team.enterprise else {})
        return await send_interaction(self, user_id, "slash_commands", payload)

    async def open_home(self, user="ana"):
        event = {"type": "app_home_opened", "user": get_user_id(user), "tab": "home"}
        payload = self.slack.build_envelope(self.team, event, self.get_channel("dm", user))
        return await send_interaction(self, get_user_id(user), "events_api", payload)

    def list_private_panels(self, user):
        user_id = get_user_id(user)
        dm = self.get_channel("dm", user)
        ephemeral_views = [
            view for view in self.team.private_views if view.user == user_id and view.surface == "ephemeral"
        ]
        direct_views = [
            PrivateView(user_id, message["blocks"], "direct", dm.id)
            for message in dm.messages.values()
            if message.get("bot_id") == BOT_ID and "thread_ts" not in message
        ]
        return [SlackCommandResponse(self, view) for view in ephemeral_views + direct_views]

    def list_private_texts(self, user):
        return [response.text for response in self.list_private_panels(user)]

    def list_sent_files(self, user):
        dm = self.get_channel("dm", user)
        return [(name, content) for channel_id, name, content in self.team.uploads if channel_id == dm.id]

    def _add_file(self, name, media_type, content):
        file_id = generate_id("F")
        url = f"{self.slack.url}/files/{file_id}"
        self.team.files[file_id] = {
            "id": file_id,
            "name": name,
            "mimetype": media_type,
            "size": len(content),
            "url_private": url,
        }
        self.slack.file_contents[file_id] = content
        return self.team.files[file_id]

    async def _emit_message_events(self, channel, event, message):
        """Emit `event`, then `app_mention` if `message` mentions the bot. Only the first has the channel type."""
        acknowledged = False
        if f"{limits.SCOPE_PREFIXES[channel.type]}:history" in self.team.scopes:
            acknowledged = await self.emit_event(dict(event), channel)
        if channel.type != "im" and f"<@{BOT_USER_ID}>" in message["text"]:
            fields = {name: value for name, value in message.items() if name != "subtype"}
            acknowledged |= await self.emit_event(fields | {"type": "app_mention"}, channel)
        return acknowledged


def _build_message_text(text, channel, mention):
    text = html.escape(text, quote=False)
    return f"<@{BOT_USER_ID}> {text}" if mention and channel.type != "im" else text


def _build_change_event(message, previous):
    changes = {"subtype": "message_changed", "message": dict(message), "previous_message": previous}
    return {"type": "message", "ts": generate_ts(), **changes}


def _get_metadata_payload(message):
    return (message.get("metadata") or {}).get("event_payload", {})
