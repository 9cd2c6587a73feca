"""Delivers payloads to the app, over Socket Mode or by signed HTTP requests."""

import asyncio
import hashlib
import hmac
import itertools
import json
import time
from urllib.parse import urlencode

import aiohttp
from aiohttp import WSMsgType, web

from tests.fakes.slack.state import generate_id

SIGNING_SECRET = "loopback-signing-secret"
ACK_TIMEOUT_SECONDS = 3
MAX_SOCKETS = 10


def sign_request(body, *, signed_at=None, secret=SIGNING_SECRET):
    timestamp = str(int(time.time() if signed_at is None else signed_at))
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:{body}".encode(), hashlib.sha256).hexdigest()
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={digest}"}


class PayloadDelivery:
    def __init__(self):
        self.sockets = []
        self.connection_count = 0
        self.pong_count = 0
        self.request_url = ""
        """If set, payloads are posted to this URL instead of being sent over a socket."""
        self.ack_timeout_seconds = ACK_TIMEOUT_SECONDS
        self._tickets = set()
        self._transports = {}
        self._acks = {}
        self._round_robin_counter = itertools.count()

    def issue_ticket(self):
        self._tickets.add(ticket := generate_id("ticket"))
        return ticket

    async def serve_socket(self, request):
        if request.query.get("ticket") not in self._tickets or len(self.sockets) >= MAX_SOCKETS:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse(autoping=False, timeout=0.1)
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        self.sockets.append(socket)
        self._transports[socket] = request.transport
        self.connection_count += 1
        try:
            async for frame in socket:
                if frame.type is WSMsgType.PING and socket in self.sockets:
                    await socket.pong(frame.data)
                    self.pong_count += 1
                elif frame.type is WSMsgType.TEXT:
                    _, ack = self._acks.get(frame.json()["envelope_id"], (None, None))
                    if ack and not ack.done():
                        ack.set_result(True)
        finally:
            self.sockets = [other for other in self.sockets if other is not socket]
            del self._transports[socket]
            for delivery_socket, ack in self._acks.values():
                if delivery_socket is socket and not ack.done():
                    ack.set_result(False)
        return socket

    def drop_sockets(self):
        self.sockets = []
        for transport in self._transports.values():
            transport.abort()

    def stall_sockets(self):
        """Leave the sockets open, but stop sending on them and answering their pings."""
        self.sockets = []

    async def refresh_sockets(self):
        for socket in list(self.sockets):
            await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})

    async def send_payload(self, kind, payload, *, retry=0):
        """Deliver once, and return whether it was acknowledged in time."""
        try:
            async with asyncio.timeout(self.ack_timeout_seconds):
                if self.request_url:
                    return await self._send_over_http(kind, payload, retry)
                return bool(self.sockets) and await self._send_over_socket(kind, payload, retry)
        except TimeoutError, ConnectionError, aiohttp.ClientError:
            return False

    async def _send_over_socket(self, kind, payload, retry):
        socket = self.sockets[next(self._round_robin_counter) % len(self.sockets)]
        envelope_id = generate_id("envelope")
        self._acks[envelope_id] = (socket, ack := asyncio.get_running_loop().create_future())
        try:
            await socket.send_json(
                {"type": kind, "envelope_id": envelope_id, "payload": payload, "retry_attempt": retry}
            )
            return await ack
        finally:
            del self._acks[envelope_id]

    async def _send_over_http(self, kind, payload, retry):
        if kind == "events_api":
            body, media_type = json.dumps(payload), "application/json"
        else:
            body = urlencode(payload if kind == "slash_commands" else {"payload": json.dumps(payload)})
            media_type = "application/x-www-form-urlencoded"
        headers = sign_request(body) | {"Content-Type": media_type}
        if retry:
            headers["X-Slack-Retry-Num"] = str(retry)
        async with aiohttp.request("POST", self.request_url, data=body, headers=headers) as response:
            return response.status == 200
