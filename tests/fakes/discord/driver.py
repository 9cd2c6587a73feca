"""Runs the fake Discord, and acts on it as its users would."""

from aiohttp import web

from tests.fakes.discord.gateway import GUILDS_INTENT, FakeGateway
from tests.fakes.discord.interactions import DiscordCommandResponse, FakeInteractions, extract_message_text
from tests.fakes.discord.middleware import API_PREFIX, InjectedFault, RestMiddleware
from tests.fakes.discord.rest import FakeRestApi
from tests.fakes.discord.state import (
    DISCORD_BOT_ID,
    MANAGE_SERVER,
    PRIVATE_THREAD,
    PUBLIC_THREAD,
    TEXT,
    TOKEN,
    VIEW_CHANNEL,
    DiscordState,
    get_iso_timestamp,
)
from tests.fakes.driver import SentMessage
from tests.support.waiting import wait_until

_PRIVATE_OVERWRITES = {"deny": ["everyone"], "allow": ["staff", "tactful"]}


class DiscordDriver:
    """The `PlatformDriver` for Discord.

    The user "root" owns the application and the server "Acme". The user "guest" is only in the server "Elsewhere",
    which is not served, and every room name other than "dm" resolves to its one channel for that user.
    A channel accepts five posts and five edits per `rate_window_seconds`.
    """

    platform = "discord"

    def __init__(self, *, message_content=True, rate_window_seconds=5.0):
        self.state = state = DiscordState(message_content=message_content)
        self.gateway = FakeGateway(state)
        self.rest = FakeRestApi(state, self.gateway)
        self.interactions = FakeInteractions(state, self.gateway)
        self.traffic = RestMiddleware(state, self.gateway, rate_window_seconds=rate_window_seconds)
        self.user_ids = {name: state.add_user(name) for name in ("ana", "ben", "root", "guest")}
        self.user_ids["robot"] = state.add_user("robot", bot=True)
        state.application_owner = self.user_ids["root"]
        self.server = state.add_server("Acme", self.user_ids["root"])
        self.other_server = state.add_server("Elsewhere", self.user_ids["guest"])
        self.role_ids = {"everyone": self.server.id, "tactful": self.server.bot_role}
        self.role_ids["staff"] = state.add_role(self.server, "staff")["id"]
        self.role_ids["managers"] = state.add_role(self.server, "managers", MANAGE_SERVER)["id"]
        for name in ("ana", "ben", "robot"):
            self.server.members[self.user_ids[name]] = [self.role_ids["staff"]]
        self.rooms = {name: state.add_channel(self.server, name) for name in ("general", "random", "secret")}
        self.rooms["elsewhere"] = state.add_channel(self.other_server, "lobby")
        self.set_overwrites("secret", **_PRIVATE_OVERWRITES)

    async def __aenter__(self):
        app = web.Application(middlewares=[self.traffic.handle_request], client_max_size=64 * 1024 * 1024)
        app.add_routes(
            [
                web.get("/gateway", self.gateway.handle_websocket),
                *self.rest.build_routes(),
                *self.interactions.build_routes(),
            ]
        )
        self._runner = web.AppRunner(app, shutdown_timeout=0.2, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.state.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.env = {
            "DISCORD_TOKEN": TOKEN,
            "TACTFUL_DISCORD_API_URL": self.state.origin + API_PREFIX,
            "TACTFUL_DISCORD_GATEWAY_URL": self.gateway.url,
        }
        return self

    async def __aexit__(self, error_type, error, traceback):
        for fault in self.traffic.faults:
            fault.clear_fault()
        await self.gateway.close()
        await self._runner.cleanup()
        assert error or not self.state.violations, f"The bot {'; '.join(self.state.violations[:5])}"

    def make_config(self, **overrides):
        from adapters.discord.config import DiscordConfig

        defaults = {"token": TOKEN, "api_url": self.state.origin + API_PREFIX, "gateway_url": self.gateway.url}
        return DiscordConfig(**defaults | overrides)

    def create_adapter(self, commands, *, config=None, **options):
        from adapters.discord.adapter import DiscordAdapter

        return DiscordAdapter(config or self.make_config(), commands, **options)

    def get_owner(self, user, room="general"):
        return f"discord:{self.get_channel(room, user).get('guild_id', 'dm')}:{self.user_ids[user]}"

    async def wait_until_connected(self, count=1):
        await wait_until(lambda: sum(session.shard[0] == 0 for session in self.gateway.active_sessions) >= count)

    async def send_message(
        self, text, *, user="ana", room="dm", parent=None, mention=True, files=(), reply_to=None, **fields
    ):
        """Post `text` in the thread of `parent`, or as a reply to it in a DM. `fields` go into the message payload."""
        room = parent.room if parent else room
        channel = self.get_channel(room, user)
        if parent and room == "dm":
            reply_to = parent
        elif parent:
            thread_id = parent.thread or parent.id
            channel = self.state.channels.get(thread_id) or self._start_thread(channel, "thread", thread_id)
        content = self._build_content(text, room, mention)
        message = self.state.add_message(
            channel, self.user_ids[user], content, files=files, reply_to=reply_to and reply_to.id, **fields
        )
        self.gateway.dispatch_message("MESSAGE_CREATE", message)
        return SentMessage(message["id"], user, room, channel["id"] if "thread_metadata" in channel else "")

    async def edit_message(self, sent, text, *, mention=True):
        self.state.set_content(self.get_message(sent), self._build_content(text, sent.room, mention))
        self.update_message(sent, edited_timestamp=get_iso_timestamp())

    async def delete_message(self, sent):
        self.rest.remove_message(self._get_message_channel(sent), sent.id)

    async def delete_file(self, sent, name):
        remaining = [file for file in self.get_message(sent)["attachments"] if file["filename"] != name]
        self.update_message(sent, attachments=remaining, edited_timestamp=get_iso_timestamp())

    async def delete_channel(self, room):
        """Delete a channel or a thread. The threads of a channel are deleted with it, without events of their own."""
        deleted = self.rooms[room]
        for channel in list(self.state.channels.values()):
            if deleted["id"] in (channel["id"], channel.get("parent_id")):
                del self.state.channels[channel["id"]]
        if "thread_metadata" in deleted:
            self.dispatch_guild_event(
                "THREAD_DELETE", {key: deleted[key] for key in ("id", "guild_id", "parent_id", "type")}
            )
        else:
            self.dispatch_guild_event("CHANNEL_DELETE", deleted)

    def remove_bot(self, room):
        self.set_overwrites(room, deny=["tactful"])

    async def set_private(self, room, private):
        self.set_overwrites(room, **_PRIVATE_OVERWRITES if private else {})

    def list_replies(self, sent):
        return [post["content"] for post in self.list_reply_messages(sent)]

    async def run_command(self, line, *, user="ana", room="dm"):
        await wait_until(lambda: self.state.commands)
        interaction = self.interactions.send_command(line, self.user_ids[user], self.get_channel(room, user))
        return await DiscordCommandResponse.wait_for_response(self, interaction)

    def list_private_texts(self, user):
        return [panel.text for panel in self.list_private_panels(user) if panel.text]

    def list_sent_files(self, user):
        records = self.interactions.by_token.values()
        user_records = [record for record in records if record.user == self.user_ids[user]]
        messages = [message for record in user_records for message in record.follow_ups]
        messages += [message for panel in self.list_private_panels(user) for message in panel.messages]
        return [file for message in messages for file in self.list_attachments(message)]

    def resolve_id(self, name):
        """Return the id of the user, role or room `name`, or `name` itself if there is none."""
        return self.user_ids.get(name) or self.role_ids.get(name) or self.rooms.get(name, {}).get("id") or name

    # The methods below are specific to Discord, and not part of `PlatformDriver`.

    def get_channel(self, room, user="ana"):
        if room == "dm":
            return self.state.get_dm_channel(self.user_ids[user])
        return self.rooms["elsewhere" if user == "guest" else room]

    def get_message(self, sent):
        return self.state.messages[self._get_message_channel(sent)["id"]][sent.id]

    def list_reply_messages(self, sent):
        messages = self.state.messages[self._get_message_channel(sent)["id"]].values()
        return [message for message in messages if self.rest.reply_targets.get(message["id"]) == sent.id]

    def list_private_panels(self, user):
        """Return the bot's DMs to `user`, other than replies, as responses whose controls can be clicked."""
        messages = self.state.messages[self.get_channel("dm", user)["id"]].values()
        dms = [message for message in messages if self.rest.reply_targets.get(message["id"]) == ""]
        return [DiscordCommandResponse(self, lambda dm=dm: [dm], self.user_ids[user]) for dm in dms]

    def list_attachments(self, message):
        return [(file["filename"], self.state.files[file["id"]]) for file in message["attachments"]]

    async def click_stop(self, sent, *, user=None):
        """Click Stop on the reply to `sent`, and return the ephemeral response, or "" if there is none."""
        post = await wait_until(
            lambda: next((message for message in self.list_reply_messages(sent) if message["components"]), None)
        )
        interaction = self.interactions.use_control(post, "Stop", self.user_ids[user or sent.user])
        await wait_until(lambda: interaction.callback_type)
        return "" if interaction.original is post else extract_message_text(interaction.original)

    def update_message(self, sent, **fields):
        """Change a message as Discord does for a link preview or a pin."""
        self.get_message(sent).update(fields)
        self.gateway.dispatch_message("MESSAGE_UPDATE", self.get_message(sent))

    def add_room(self, name, kind=TEXT, **fields):
        self.rooms[name] = self.state.add_channel(self.server, name, kind, **fields)
        self.dispatch_guild_event("CHANNEL_CREATE", self.rooms[name])

    def add_thread(self, name, parent, *, private=False):
        """Create a thread without a root message in the room `parent`, and register it as the room `name`."""
        self.rooms[name] = self._start_thread(self.rooms[parent], name, self.state.generate_snowflake(), private)

    def set_overwrites(self, room, *, allow=(), deny=(), permission=VIEW_CHANNEL):
        """Replace the permission overwrites of `room`. `allow` and `deny` hold names of users and roles."""
        channel = self.rooms[room]
        channel["permission_overwrites"] = [
            {
                "id": self.resolve_id(name),
                "type": int(name in self.user_ids),
                "allow": "0",
                "deny": "0",
                effect: str(permission),
            }
            for effect, names in (("allow", allow), ("deny", deny))
            for name in names
        ]
        self.dispatch_guild_event("CHANNEL_UPDATE", self.state.serialize_channel(channel))

    def set_role(self, name, permissions):
        role = self.server.roles[self.role_ids[name]]
        role["permissions"] = str(permissions)
        self.dispatch_guild_event("GUILD_ROLE_UPDATE", {"guild_id": self.server.id, "role": role})

    def set_installed(self, server, installed):
        if installed:
            server.members[DISCORD_BOT_ID] = [server.bot_role]
            server.joined_at = get_iso_timestamp()
            self.gateway.dispatch_event("GUILD_CREATE", self.state.serialize_full_server(server), server_id=server.id)
        else:
            del server.members[DISCORD_BOT_ID]
            self.gateway.dispatch_event("GUILD_DELETE", {"id": server.id}, server_id=server.id)

    def dispatch_guild_event(self, event, data):
        self.gateway.dispatch_event(event, data, server_id=data["guild_id"], intent=GUILDS_INTENT)

    def inject_fault(self, pattern, kind, *, times=1, **options):
        """Fail the next `times` requests whose "METHOD /path" matches `pattern`.

        `kind` is an HTTP status, "stall" (no response until `clear_fault`), or "lost" (the request takes effect, but
        the connection is closed before the response).
        """
        self.traffic.faults.append(InjectedFault(pattern, kind, times, **options))
        return self.traffic.faults[-1]

    def list_calls(self, method, suffix=""):
        routes = [call.route for call in self.traffic.calls]
        return [route for route in routes if route.startswith(method) and route.endswith(suffix)]

    def _build_content(self, text, room, mention):
        return f"<@{DISCORD_BOT_ID}> {text}".strip() if mention and room != "dm" else text

    def _get_message_channel(self, sent):
        return self.state.channels[sent.thread] if sent.thread else self.get_channel(sent.room, sent.user)

    def _start_thread(self, parent, name, thread_id, private=False):
        thread = self.state.add_thread(parent, name, PRIVATE_THREAD if private else PUBLIC_THREAD, thread_id)
        self.dispatch_guild_event("THREAD_CREATE", thread | {"newly_created": True})
        return thread
