"""Receives payloads over Socket Mode.

The SDK's client is not used: after a failed connection attempt it retries the same single-use URL indefinitely, and it
does not report disconnections, which backfill needs.
"""

import asyncio
import itertools
import random
from contextlib import suppress

import aiohttp
import structlog
from slack_bolt.async_app import AsyncApp
from slack_bolt.request.async_request import AsyncBoltRequest

from adapters.contract.protocols import PlatformError
from adapters.slack.backfill import SlackBackfill
from adapters.slack.web_api import Json, RateLimitedError, SlackTransport, map_network_errors
from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

HEARTBEAT_SECONDS = 10.0
"""The idle time before a ping. The socket is replaced only if no pong arrives."""
INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0
_STABLE_CONNECTION_SECONDS = 5.0
"""A connection that lasted longer than this resets the backoff."""
_MAX_ENVELOPES_PER_ITERATION = 8
"""One read can return hundreds of envelopes. Yielding after this many lets other tasks run."""

_WebSocket = aiohttp.ClientWebSocketResponse


class SocketModeReceiver:
    def __init__(
        self, transport: SlackTransport, app_token: str, app: AsyncApp, background_tasks: BackgroundTasks
    ) -> None:
        self._transport = transport
        self._app_token = app_token
        self._app = app
        self._background_tasks = background_tasks
        self._socket: _WebSocket | None = None

    @property
    def is_connected(self) -> bool:
        return self._socket is not None and not self._socket.closed

    async def connect(self) -> None:
        url = (await self._transport.send_request("apps.connections.open", self._app_token))["url"]
        with map_network_errors():
            self._socket = await self._transport.http_session.ws_connect(
                url, heartbeat=HEARTBEAT_SECONDS, timeout=aiohttp.ClientWSTimeout(ws_close=1)
            )

    async def receive_payloads(self, backfill: SlackBackfill) -> None:
        """Dispatch payloads, reconnecting as needed, until cancelled."""
        clock = asyncio.get_running_loop().time
        backoff_seconds = 0.0
        while True:
            connected_at = clock()
            await self._read_until_closed()
            await backfill.record_gap()
            if clock() - connected_at > _STABLE_CONNECTION_SECONDS:
                backoff_seconds = 0.0
            while not self.is_connected:
                await asyncio.sleep(backoff_seconds * random.uniform(1, 1.5))
                backoff_seconds = min(max(2 * backoff_seconds, INITIAL_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS)
                try:
                    await self.connect()
                except PlatformError as error:
                    log.warning("slack_socket_reconnect_failed", reason=str(error))
                    if isinstance(error, RateLimitedError):
                        backoff_seconds = max(backoff_seconds, error.retry_after_seconds)
            backfill.start()

    async def _read_until_closed(self) -> None:
        assert self._socket
        envelope_counter = itertools.count(1)
        async with self._socket as socket:
            async for frame in socket:
                envelope = {}
                if frame.type is aiohttp.WSMsgType.TEXT:
                    with suppress(ValueError):
                        envelope = frame.json()
                if envelope.get("type") == "disconnect":
                    break
                if "envelope_id" in envelope:
                    self._background_tasks.start_task(self._dispatch_envelope(socket, envelope), drain_on_close=True)
                    if next(envelope_counter) % _MAX_ENVELOPES_PER_ITERATION == 0:
                        await asyncio.sleep(0)
        log.info("slack_socket_closed", code=socket.close_code)

    async def _dispatch_envelope(self, socket: _WebSocket, envelope: Json) -> None:
        response = await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=envelope["payload"]))
        if response.status < 500:
            ack_fields = {"payload": {"text": response.body}} if response.status == 200 and response.body else {}
            # If the socket has closed, Slack redelivers the payload and the core deduplicates it.
            with suppress(ConnectionError, aiohttp.ClientError):
                await socket.send_json({"envelope_id": envelope["envelope_id"], **ack_fields})
