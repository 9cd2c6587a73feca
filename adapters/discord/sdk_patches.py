"""Every patch to discord.py and every use of its private attributes. Review this module when upgrading the SDK."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import aiohttp
import discord
from discord.gateway import DiscordWebSocket
from discord.http import HTTPClient, Route
from yarl import URL

from adapters.discord.config import DiscordConfig
from adapters.transport.write_guard import check_write_guard

type GatewayParser = Callable[[Any], None]
"""Applies the payload of one gateway event to discord.py's cache, and dispatches the resulting events."""

MAX_CALLS_PER_SECOND = 48
"""Discord's global rate limit for a bot is 50."""
HTTP_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=15)


def configure_sdk(config: DiscordConfig) -> None:
    """Set discord.py's URLs from `config`, and reduce its logging. These settings are global to the process."""
    Route.BASE = (config.api_url or "https://discord.com/api/v10").rstrip("/")
    DiscordWebSocket.DEFAULT_GATEWAY = URL(config.gateway_url or "wss://gateway.discord.gg/")
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    # discord.py's debug log contains message text.
    logging.getLogger("discord").setLevel(logging.WARNING)


def build_trace_config() -> aiohttp.TraceConfig:
    """Return hooks that apply the global rate limit and the write guard to every request, including SDK retries.

    A permit is released one second after its response, so network delay cannot compress requests into a burst.
    """
    permits = asyncio.Semaphore(MAX_CALLS_PER_SECOND)

    async def acquire_permit(session: object, context: Any, params: aiohttp.TraceRequestStartParams) -> None:
        # An interaction response has no bot token. It is exempt from the limit, and is due within three seconds.
        if "Authorization" in params.headers:
            await permits.acquire()
            context.has_permit = True

    async def guard_write(session: object, context: Any, params: aiohttp.TraceRequestHeadersSentParams) -> None:
        if params.method != "GET":
            check_write_guard()

    async def release_permit(session: object, context: Any, params: object) -> None:
        if vars(context).pop("has_permit", False):
            asyncio.get_running_loop().call_later(1, permits.release)

    trace_config = aiohttp.TraceConfig()
    trace_config.on_request_start.append(acquire_permit)
    trace_config.on_request_headers_sent.append(guard_write)
    trace_config.on_request_end.append(release_permit)
    trace_config.on_request_exception.append(release_permit)
    return trace_config


def patch_http_client(http: HTTPClient) -> None:
    """Give every request of `http` a timeout, and serialize the writes to each route of each channel.

    discord.py tracks each route's rate limit from the response headers, but miscounts when many requests wait on it.
    """
    sdk_request = http.request
    write_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def send_request(route: Route, **options: Any) -> Any:
        lock = asyncio.Lock()
        if route.method != "GET" and route.channel_id:
            lock = write_locks.setdefault(f"{route.key}:{route.channel_id}", lock)
        async with lock:
            try:
                return await sdk_request(route, timeout=HTTP_TIMEOUT, **options)
            except asyncio.CancelledError:
                _clear_global_rate_limit(http)
                raise

    http.request = send_request  # type: ignore[method-assign]


def _clear_global_rate_limit(http: HTTPClient) -> None:
    """Unblock all requests. If the one that sleeps through a global 429 is cancelled, discord.py never does so."""
    http._global_over.set()


def get_bot_id(client: discord.Client) -> int:
    """Return the bot's user id, or 0 before login."""
    return client._connection.self_id or 0


def cancel_ready_tasks(client: discord.AutoShardedClient) -> None:
    """Cancel the tasks in which discord.py waits for servers to load. `Client.close` leaves them running."""
    state = client._connection
    for task in (state._ready_task, *state._ready_tasks.values()):
        if task:
            task.cancel()


def list_gateway_event_types(client: discord.Client) -> list[str]:
    return list(client._connection.parsers)


def wrap_gateway_parser(client: discord.Client, event_type: str, wrapper: Callable[[GatewayParser, Any], None]) -> None:
    """Replace the parser for `event_type` with `wrapper`, which receives the replaced parser and the payload."""
    parsers = client._connection.parsers
    parsers[event_type] = partial(wrapper, parsers[event_type])


def simulate_guild_delete(client: discord.Client, server_id: int) -> None:
    """Remove `server_id` from the cache and dispatch `guild_remove`, as if Discord had sent GUILD_DELETE."""
    client._connection.parsers["GUILD_DELETE"]({"id": server_id})
