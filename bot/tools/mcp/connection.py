"""A client for one MCP server, which reconnects for as long as the bot runs."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress

import anyio
import httpx2
import structlog
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from bot.llm.responses import Json
from bot.tools.mcp.config import McpServerConfig

MAX_TOOLS_PER_SERVER = 128
LIST_TOOLS_TIMEOUT_SECONDS = 90
"""Allows for a command that first downloads the server, and for a server that is busy with a slow call."""
TOOL_REFRESH_INTERVAL_SECONDS = 60
"""Listing the tools again detects new tools, and a server that has exited or hung."""
MAX_BACKOFF_SECONDS = 60
CONNECT_WAIT_TIMEOUT_SECONDS = 10
"""How long a reply waits for a server that is starting."""

_HTTP_TIMEOUT = httpx2.Timeout(300, connect=5)
_DISCONNECT_ERRORS = (ConnectionClosedError, SessionNotFoundError)

log = structlog.get_logger()


class McpServerUnavailableError(Exception):
    """The server is unreachable. The call had no effect, because it was not sent or was read-only."""


class McpConnectionLostError(Exception):
    """The connection was lost after the call was sent, so it may have taken effect."""


class McpConnection:
    def __init__(self, name: str, config: McpServerConfig) -> None:
        self.name = name
        self.tools: Sequence[types.Tool] = ()
        """Sorted by name. Kept during an outage, which would otherwise invalidate the prompt cache and checkpoints."""
        self.config = config
        # Reused across reconnections, because constructing a client loads every root certificate.
        self._http_client = httpx2.AsyncClient(headers=config.headers, timeout=_HTTP_TIMEOUT) if config.url else None
        self._client: Client | None = None
        self._reconnect_requested = asyncio.Event()
        self._attempt_ended = asyncio.Event()
        self._has_started = asyncio.Event()

    async def maintain_connection(self) -> None:
        """Keep the server connected until cancelled. Cancellation terminates a stdio server's process."""
        asyncio.get_running_loop().call_later(CONNECT_WAIT_TIMEOUT_SECONDS, self._has_started.set)
        # The SDK uses anyio, whose cancel scopes can swallow asyncio's single cancellation but not anyio's own.
        async with self._http_client or nullcontext(), anyio.create_task_group() as group:
            group.start_soon(self._run_reconnect_loop)

    async def wait_for_startup(self) -> None:
        """Wait until the first connection attempt ends, or `CONNECT_WAIT_TIMEOUT_SECONDS` after it began."""
        await self._has_started.wait()

    async def call_tool(self, tool_name: str, arguments: Json, *, is_read_only: bool) -> types.CallToolResult:
        """Call `tool_name`, reconnecting once if necessary. Only a read-only call is ever sent twice.

        Raises `McpServerUnavailableError`, `McpConnectionLostError`, or `MCPError` for an error response.
        """
        for _ in range(2):
            client = await self._wait_for_client()
            is_sent = False
            try:
                if not is_read_only:
                    # Probe first: after sending, a server that exited while idle looks like one that exited mid-call.
                    await client.list_tools(cache_mode="bypass")
                is_sent = True
                return await client.call_tool(tool_name, arguments)
            except _DISCONNECT_ERRORS:
                if self._client is client:
                    self._client = None
                    self._reconnect_requested.set()
                if is_sent and not is_read_only:
                    raise McpConnectionLostError from None
        raise McpServerUnavailableError

    async def _run_reconnect_loop(self) -> None:
        failure_count = 0
        while True:
            failure_count += 1
            try:
                with anyio.fail_after(LIST_TOOLS_TIMEOUT_SECONDS) as timeout_scope:
                    async with self._open_client() as client:
                        self.tools = await _fetch_tools(client)
                        self._client = client
                        failure_count = 0
                        timeout_scope.deadline = math.inf  # The timeout covers only connecting and the first listing.
                        log.info("mcp_server_connected", server=self.name, tool_count=len(self.tools))
                        self._notify_attempt_ended()
                        await self._refresh_tools_while_connected(client)
            except Exception as error:  # noqa: BLE001 - no failure of a server may stop the bot
                self._client = None
                log.warning(
                    "mcp_server_unavailable",
                    server=self.name,
                    failure_count=failure_count,
                    cause=_get_cause_name(error),
                )
                if failure_count:
                    self._notify_attempt_ended()
                await self._sleep_until_requested(min(2**failure_count, MAX_BACKOFF_SECONDS))

    async def _wait_for_client(self) -> Client:
        """Return the connected client, after one connection attempt if needed. Raises `McpServerUnavailableError`."""
        if self._client is None:
            self._reconnect_requested.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(CONNECT_WAIT_TIMEOUT_SECONDS):
                    await self._attempt_ended.wait()
        if self._client is None:
            raise McpServerUnavailableError
        return self._client

    async def _refresh_tools_while_connected(self, client: Client) -> None:
        """Refresh `tools` periodically. Return when a call has found that `client` is disconnected."""
        while True:
            await self._sleep_until_requested(TOOL_REFRESH_INTERVAL_SECONDS)
            if self._client is not client:
                return
            with anyio.fail_after(LIST_TOOLS_TIMEOUT_SECONDS):
                self.tools = await _fetch_tools(client)

    async def _sleep_until_requested(self, seconds: float) -> None:
        """Sleep for `seconds`, or until a call requests a reconnection."""
        with anyio.move_on_after(seconds):
            await self._reconnect_requested.wait()
        self._reconnect_requested.clear()

    def _notify_attempt_ended(self) -> None:
        """Wake every task that is waiting for the current connection attempt."""
        self._reconnect_requested.clear()
        self._has_started.set()
        self._attempt_ended.set()
        self._attempt_ended.clear()

    @asynccontextmanager
    async def _open_client(self) -> AsyncIterator[Client]:
        config = self.config
        async with AsyncExitStack() as stack:
            if config.url:
                transport = streamable_http_client(
                    config.url, http_client=self._http_client, keep_open_on_network_error=True
                )
            else:
                # The server's stderr is discarded, because it may quote the arguments of a call.
                null_device = stack.enter_context(open(os.devnull, "w"))  # noqa: ASYNC230, PTH123, SIM115
                # Of this process's environment, the SDK adds only basic variables such as PATH and HOME to `env`.
                parameters = StdioServerParameters(**config.model_dump(include={"command", "args", "env", "cwd"}))
                transport = stdio_client(parameters, errlog=null_device)
            yield await stack.enter_async_context(Client(transport, validate_tool_results=False))


def _get_cause_name(error: BaseException) -> str:
    """Return the class name of the cause of `error`. Its message is omitted, since it may quote a URL or a token."""
    if isinstance(error, BaseExceptionGroup):
        return _get_cause_name(error.exceptions[0])
    return type(error.__cause__ or error).__name__


async def _fetch_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_TOOLS_PER_SERVER):
        page = await client.list_tools(cursor=cursor, cache_mode="bypass")
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
    return [tools[name] for name in sorted(tools)[:MAX_TOOLS_PER_SERVER]]
