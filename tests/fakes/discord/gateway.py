"""The fake gateway: identify, intents, shards, heartbeats and resumable sessions."""

import asyncio
import json
from contextlib import suppress

from aiohttp import WSMsgType, web

from tests.fakes.discord.state import DISCORD_BOT_ID, TOKEN

GUILDS_INTENT = 1 << 0
GUILD_MESSAGES_INTENT = 1 << 9
DIRECT_MESSAGES_INTENT = 1 << 12
MESSAGE_CONTENT_INTENT = 1 << 15
MEMBERS_INTENT = 1 << 1
PRESENCES_INTENT = 1 << 8

OP_DISPATCH = 0
OP_HEARTBEAT = 1
OP_IDENTIFY = 2
OP_RESUME = 6
OP_INVALID_SESSION = 9
OP_HELLO = 10
OP_HEARTBEAT_ACK = 11

CLOSE_UNKNOWN_OPCODE = 4001
CLOSE_AUTHENTICATION_FAILED = 4004
CLOSE_DISALLOWED_INTENTS = 4014


class GatewayConnection:
    def __init__(self, socket, transport):
        self.socket = socket
        self.transport = transport
        self.outbox = asyncio.Queue()
        self.is_unresponsive = False

    def send_frame(self, frame):
        if not self.is_unresponsive:
            self.outbox.put_nowait(frame)

    async def run_send_loop(self):
        with suppress(ConnectionError):
            while True:
                await self.socket.send_str(await self.outbox.get())


class GatewaySession:
    def __init__(self, session_id, intents, shard):
        self.id = session_id
        self.intents = intents
        self.shard = shard
        self.frames = []
        self.connection = None

    def handles_server(self, server_id):
        return (int(server_id or 0) >> 22) % self.shard[1] == self.shard[0]

    def send_event(self, event, data):
        self.frames.append(json.dumps({"op": OP_DISPATCH, "t": event, "s": len(self.frames) + 1, "d": data}))
        if self.connection:
            self.connection.send_frame(self.frames[-1])


class FakeGateway:
    def __init__(self, state):
        self.state = state
        self.sessions = {}
        self.identify_count = self.resume_count = self.heartbeat_count = 0
        self.heartbeat_ms = 41250
        self.shard_count = 1
        self.remaining_session_starts = 1000
        self._connections = set()

    @property
    def url(self):
        return self.state.origin.replace("http", "ws") + "/gateway"

    @property
    def active_sessions(self):
        return [
            session
            for session in self.sessions.values()
            if session.connection and not session.connection.is_unresponsive
        ]

    def dispatch_event(self, event, data, *, server_id=None, intent=0):
        """Send `event` to each matching session. A callable `data` receives whether it has Message Content."""
        for session in self.sessions.values():
            if session.handles_server(server_id) and session.intents & intent == intent:
                with_content = bool(session.intents & MESSAGE_CONTENT_INTENT)
                session.send_event(event, data(with_content) if callable(data) else data)

    def dispatch_channel_event(self, channel, event, data):
        server_id = channel.get("guild_id")
        location = {"channel_id": channel["id"]} | ({"guild_id": server_id} if server_id else {})
        if self.state.is_visible_to_bot(channel):
            intent = GUILD_MESSAGES_INTENT if server_id else DIRECT_MESSAGES_INTENT
            self.dispatch_event(
                event, lambda with_content: data(with_content) | location, server_id=server_id, intent=intent
            )

    def dispatch_message(self, event, message):
        channel = self.state.channels[message["channel_id"]]
        server = self.state.servers.get(channel.get("guild_id"))
        author = message["author"]["id"]
        member = {"member": self.state.serialize_member(server, author)} if server and author in server.members else {}
        self.dispatch_channel_event(
            channel,
            event,
            lambda with_content: self.state.serialize_message(message, with_content=with_content) | member,
        )

    def drop_connections(self, *, resumable=True):
        """Abort every connection without a close frame."""
        for session in self.active_sessions:
            session.connection.transport.abort()
            session.connection = None
        if not resumable:
            self.sessions.clear()

    def stall_connections(self):
        """Leave the sockets open, but send nothing more on them."""
        for connection in self._connections:
            connection.is_unresponsive = True

    async def close(self, code=1001):
        await asyncio.gather(*(connection.socket.close(code=code) for connection in self._connections))

    async def handle_websocket(self, request):
        socket = web.WebSocketResponse(timeout=1)
        await socket.prepare(request)
        connection = GatewayConnection(socket, request.transport)
        self._connections.add(connection)
        send_task = asyncio.create_task(connection.run_send_loop())
        connection.send_frame(json.dumps({"op": OP_HELLO, "d": {"heartbeat_interval": self.heartbeat_ms}}))
        try:
            async for frame in socket:
                if frame.type is WSMsgType.TEXT and (code := self._handle_frame(connection, frame.json())):
                    await socket.close(code=code)
        finally:
            send_task.cancel()
            self._connections.discard(connection)
            for session in self.sessions.values():
                if session.connection is connection:
                    session.connection = None
        return socket

    def _handle_frame(self, connection, frame):
        """Handle one client frame. Return a close code if it is invalid."""
        opcode = frame["op"]
        data = frame["d"]
        if opcode == OP_HEARTBEAT:
            self.heartbeat_count += 1
            return connection.send_frame(json.dumps({"op": OP_HEARTBEAT_ACK}))
        if opcode not in (OP_IDENTIFY, OP_RESUME):
            return CLOSE_UNKNOWN_OPCODE
        if data["token"] != TOKEN:
            return CLOSE_AUTHENTICATION_FAILED
        if opcode == OP_IDENTIFY:
            return self._open_session(connection, data)
        return self._resume_session(connection, data)

    def _open_session(self, connection, data):
        state = self.state
        disallowed = MEMBERS_INTENT | PRESENCES_INTENT | (0 if state.message_content else MESSAGE_CONTENT_INTENT)
        if data["intents"] & disallowed:
            state.violations.append("asked for a privileged intent that the application does not have")
            return CLOSE_DISALLOWED_INTENTS
        self.identify_count += 1
        session = GatewaySession(state.generate_snowflake(), data["intents"], data.get("shard", [0, 1]))
        session.connection = connection
        self.sessions[session.id] = session
        servers = [
            server
            for server in state.servers.values()
            if DISCORD_BOT_ID in server.members and session.handles_server(server.id)
        ]
        ready = {
            "session_id": session.id,
            "resume_gateway_url": self.url,
            "shard": session.shard,
            "user": state.users[DISCORD_BOT_ID],
            "guilds": [{"id": server.id, "unavailable": True} for server in servers],
        }
        session.send_event("READY", ready)
        for server in servers if session.intents & GUILDS_INTENT else ():
            session.send_event("GUILD_CREATE", state.serialize_full_server(server) | {"unavailable": False})
        return None

    def _resume_session(self, connection, data):
        session = self.sessions.get(data["session_id"])
        if session is None:
            connection.send_frame(json.dumps({"op": OP_INVALID_SESSION, "d": False}))
            return
        self.resume_count += 1
        session.connection = connection
        for frame in session.frames[data["seq"] :]:
            connection.send_frame(frame)
        session.send_event("RESUMED", {})
