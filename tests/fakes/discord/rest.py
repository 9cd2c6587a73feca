"""The fake REST routes that need a bot token, and the fake CDN."""

import json

from aiohttp import web

from tests.fakes.discord import rules
from tests.fakes.discord.middleware import API_PREFIX, build_json_response
from tests.fakes.discord.state import (
    ATTACH_FILES,
    DISCORD_BOT_ID,
    DM,
    FORUM,
    READ_HISTORY,
    SEND_IN_THREADS,
    SEND_MESSAGES,
    DiscordApiError,
    get_iso_timestamp,
)

MESSAGE_CONTENT_FLAG = 1 << 19
EDITABLE_FIELDS = ("content", "components", "flags")


async def read_body(request):
    """Return the JSON body of `request`, and its files as (name, media type, bytes)."""
    if request.content_type == "application/json":
        return await request.json(), []
    form = await request.post()
    uploads = [part for name, part in form.items() if name.startswith("files[")]
    return json.loads(form["payload_json"]), [(part.filename, part.content_type, part.file.read()) for part in uploads]


def apply_message_changes(state, message, body, files):
    """Validate `body` and `files`, from a post or an edit, and apply them to `message`."""
    changes = {key: body[key] for key in EDITABLE_FIELDS if key in body}
    changes["content"] = changes.get("content", message["content"]) or ""
    if "attachments" in body:
        kept_ids = {str(file["id"]) for file in body["attachments"]}
        changes["attachments"] = [file for file in message["attachments"] if file["id"] in kept_ids]
    rules.check_message(message | changes | {"nonce": body.get("nonce", "")}, files)
    message |= changes
    message["attachments"] += [state.add_file(*file) for file in files]
    state.violations.extend(rules.find_pings_and_unfurls(message, body))


class FakeRestApi:
    def __init__(self, state, gateway):
        self.state = state
        self.gateway = gateway
        self.reply_targets = {}
        """Maps the id of each bot message to the id that it references, even if that message was deleted."""
        self.nonces = {}
        self.notification_texts = {}
        """Maps the id of each bot message to its content when posted, which is all that a push notification shows."""

    def build_routes(self):
        messages = API_PREFIX + "/channels/{channel}/messages"
        return [
            web.get(API_PREFIX + "/users/@me", self.get_current_user),
            web.get(API_PREFIX + "/users/@me/guilds", self.list_servers),
            web.post(API_PREFIX + "/users/@me/channels", self.open_dm),
            web.get(API_PREFIX + "/oauth2/applications/@me", self.get_application),
            web.get(API_PREFIX + "/gateway/bot", self.get_gateway_bot),
            web.get(API_PREFIX + f"/applications/{DISCORD_BOT_ID}/commands", self.list_commands),
            web.put(API_PREFIX + f"/applications/{DISCORD_BOT_ID}/commands", self.set_commands),
            web.get(API_PREFIX + "/guilds/{server}", self.get_server),
            web.get(API_PREFIX + "/guilds/{server}/channels", self.list_channels),
            web.get(API_PREFIX + "/guilds/{server}/members/{user}", self.get_member),
            web.get(API_PREFIX + "/channels/{channel}", self.get_channel),
            web.post(API_PREFIX + "/channels/{channel}/typing", self.trigger_typing),
            web.get(messages, self.list_messages),
            web.post(messages, self.create_message),
            web.get(messages + "/{message}", self.get_message),
            web.patch(messages + "/{message}", self.edit_message),
            web.delete(messages + "/{message}", self.delete_message),
            web.get("/attachments/{file}", self.get_file),
        ]

    async def get_current_user(self, request):
        return build_json_response(self.state.users[DISCORD_BOT_ID])

    async def get_application(self, request):
        state = self.state
        members = [
            {"user": state.users[user], "membership_state": membership_state, "role": "developer"}
            for user, membership_state in state.team
        ]
        application = state.application | {
            "bot_public": True,
            "bot_require_code_grant": False,
            "owner": state.users[state.application_owner],
            "team": {"id": "1", "name": "Team", "icon": None, "members": members} if members else None,
            "flags": MESSAGE_CONTENT_FLAG if state.message_content else 0,
        }
        return build_json_response(application)

    async def get_gateway_bot(self, request):
        session_start_limit = {
            "total": 1000,
            "remaining": self.gateway.remaining_session_starts,
            "reset_after": 7200000,
            "max_concurrency": 16,
        }
        return build_json_response(
            {"url": self.gateway.url, "shards": self.gateway.shard_count, "session_start_limit": session_start_limit}
        )

    async def list_commands(self, request):
        return build_json_response(self.state.commands)

    async def set_commands(self, request):
        commands = await request.json()
        for command in commands:
            rules.check_command(command)
        defaults = {"application_id": DISCORD_BOT_ID, "version": "1", "default_member_permissions": None, "nsfw": False}
        self.state.commands = [
            defaults | _remove_defaults(command) | {"id": self.state.generate_snowflake()} for command in commands
        ]
        return build_json_response(self.state.commands)

    async def list_servers(self, request):
        joined = [server for server in self.state.servers.values() if DISCORD_BOT_ID in server.members]
        return build_json_response([{"id": server.id, "name": server.name} for server in joined])

    async def get_server(self, request):
        return build_json_response(self.state.serialize_server(self._require_server(request)))

    async def list_channels(self, request):
        channels = self.state.list_channels(self._require_server(request))
        return build_json_response(
            [
                channel
                for channel in channels
                if self.state.is_visible_to_bot(channel) and "thread_metadata" not in channel
            ]
        )

    async def get_member(self, request):
        server = self._require_server(request)
        user = request.match_info["user"]
        if user not in server.members:
            raise DiscordApiError(404, 10007, "Unknown Member")
        return build_json_response(self.state.serialize_member(server, user))

    async def open_dm(self, request):
        user = str((await request.json())["recipient_id"])
        if user not in self.state.users:
            raise DiscordApiError(400, 50033, "Invalid Recipient(s)")
        return build_json_response(self.state.get_dm_channel(user))

    async def get_channel(self, request):
        return build_json_response(self._require_channel(request))

    async def trigger_typing(self, request):
        self._require_writable_channel(request)
        return web.Response(status=204)

    async def list_messages(self, request):
        channel = self._require_channel(request)
        query = request.query
        limit = int(query.get("limit", 50))
        rules.require_valid(1 <= limit <= 100, "limit is 1 to 100")
        after = int(query.get("after", 0))
        before = int(query.get("before", 1 << 64))
        in_range = [
            message for message in self.state.messages[channel["id"]].values() if after < int(message["id"]) < before
        ]
        page = in_range[:limit] if "after" in query else in_range[-limit:]
        # Without the permission, Discord answers with an empty list rather than an error.
        return build_json_response(
            [
                self._serialize_message(message)
                for message in reversed(page)
                if self._has_permission(channel, READ_HISTORY)
            ]
        )

    async def get_message(self, request):
        self._require_permission(self._require_channel(request), READ_HISTORY)
        return build_json_response(self._serialize_message(self._require_message(request)))

    async def create_message(self, request):
        state = self.state
        channel = self._require_writable_channel(request)
        body, files = await read_body(request)
        if body.get("enforce_nonce") and body["nonce"] in self.nonces:
            return build_json_response(self._serialize_message(self.nonces[body["nonce"]]))
        if files:
            self._require_permission(channel, ATTACH_FILES)
        reference = body.get("message_reference", {})
        referenced_id = str(reference.get("message_id", ""))
        if referenced_id and not self._has_permission(channel, READ_HISTORY):
            raise DiscordApiError(403, 160002, "Cannot reply without permission to read message history")
        exists = referenced_id in state.messages[channel["id"]]
        rules.require_valid(
            exists or not referenced_id or reference.get("fail_if_not_exists") is False, "unknown reference"
        )
        message = state.add_message(channel, DISCORD_BOT_ID, "", reply_to=exists and referenced_id, in_history=False)
        apply_message_changes(state, message, body, files)
        state.messages[channel["id"]][message["id"]] = message
        channel["last_message_id"] = message["id"]
        self.nonces[body.get("nonce")] = message
        self.notification_texts[message["id"]] = message["content"]
        self.reply_targets[message["id"]] = referenced_id
        self.gateway.dispatch_message("MESSAGE_CREATE", message)
        return build_json_response(self._serialize_message(message))

    async def edit_message(self, request):
        body, files = await read_body(request)
        message = self._require_own_message(request)
        if files:
            self._require_permission(self._require_channel(request), ATTACH_FILES)
        apply_message_changes(self.state, message, body, files)
        message["edited_timestamp"] = get_iso_timestamp()
        self.gateway.dispatch_message("MESSAGE_UPDATE", message)
        return build_json_response(self._serialize_message(message))

    async def delete_message(self, request):
        self.remove_message(self._require_channel(request), self._require_own_message(request)["id"])
        return web.Response(status=204)

    def remove_message(self, channel, message_id):
        del self.state.messages[channel["id"]][message_id]
        self.gateway.dispatch_channel_event(channel, "MESSAGE_DELETE", lambda _: {"id": message_id})

    async def get_file(self, request):
        if "Authorization" in request.headers:
            self.state.violations.append("sent its token to the file host")
        if request.query.get("v") != str(self.state.url_version):
            return web.Response(status=404, text="This content is no longer available.")
        return web.Response(body=self.state.files[request.match_info["file"]])

    def _serialize_message(self, message):
        return self.state.serialize_message(message, with_content=self.state.message_content)

    def _require_server(self, request):
        server = self.state.servers.get(request.match_info["server"])
        if server is None or DISCORD_BOT_ID not in server.members:
            raise DiscordApiError(404, 10004, "Unknown Guild")
        return server

    def _require_channel(self, request):
        channel = self.state.channels.get(request.match_info["channel"])
        if channel is None:
            raise DiscordApiError(404, 10003, "Unknown Channel")
        if not self.state.is_visible_to_bot(channel):
            raise DiscordApiError(403, 50001, "Missing Access")
        return channel

    def _require_writable_channel(self, request):
        channel = self._require_channel(request)
        rules.require_valid(channel["type"] != FORUM, "a forum holds only threads")
        if channel["type"] == DM and channel["recipients"][0]["id"] in self.state.closed_dms:
            raise DiscordApiError(403, 50007, "Cannot send messages to this user")
        self._require_permission(channel, SEND_IN_THREADS if "thread_metadata" in channel else SEND_MESSAGES)
        return channel

    def _require_message(self, request):
        message = self.state.messages[self._require_channel(request)["id"]].get(request.match_info["message"])
        if message is None:
            raise DiscordApiError(404, 10008, "Unknown Message")
        return message

    def _require_own_message(self, request):
        message = self._require_message(request)
        if message["author"]["id"] != DISCORD_BOT_ID:
            raise DiscordApiError(403, 50005, "Cannot edit a message authored by another user")
        return message

    def _has_permission(self, channel, permission):
        return channel["type"] == DM or self.state.compute_permissions(DISCORD_BOT_ID, channel) & permission

    def _require_permission(self, channel, permission):
        if not self._has_permission(channel, permission):
            raise DiscordApiError(403, 50013, "Missing Permissions")


def _remove_defaults(command):
    """Return `command` as Discord echoes it, without `required: false` and empty option lists."""
    options = [_remove_defaults(option) for option in command.get("options", [])]
    return {key: value for key, value in (command | {"options": options}).items() if value not in (False, [])}
