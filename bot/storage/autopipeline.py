"""A Redis client that combines concurrent calls into pipelines on one connection.

redis-py uses four times as much CPU for a separate call as for a pipelined one, and a server with `appendfsync always`
syncs only once per batch. With a plain client, the `streams` benchmark misses its target for event loop lag.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextvars import Context
from typing import Any, NamedTuple, override

import hiredis
from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.asyncio.connection import AbstractConnection

MAX_CALLS_PER_BATCH = 20
"""A batch's callers all resume in one event-loop iteration, so this bounds the length of that iteration."""
DEFAULT_TIMEOUT_SECONDS = 5
"""The timeout for the replies to one call, unless the URL sets `socket_timeout`."""

type _Command = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and keyword arguments of `execute_command`."""


class _Call(NamedTuple):
    commands: Sequence[_Command]
    replies: asyncio.Future[list[Any]]


class AutoPipelineRedis(Redis):
    """A Redis client that sends concurrent calls as one pipeline.

    Sends each call at most once. If the connection is lost, every pending call fails.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._pending_calls: deque[_Call] = deque()
        self._sender_task: asyncio.Task[None] | None = None
        self._shared_connection: AbstractConnection | None = None
        socket_timeout = self.connection_pool.connection_kwargs.get("socket_timeout")
        self._timeout_seconds: float = socket_timeout or DEFAULT_TIMEOUT_SECONDS

    @override
    async def execute_command(self, *args: Any, **options: Any) -> Any:
        if args[0] == "BLPOP":  # A blocking command would delay every call behind it on the connection.
            return await super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        [reply] = await self.submit_commands([(args, options)])
        return reply

    @override
    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return super().pipeline(transaction, shard_hint) if transaction else _BatchedPipeline(self)

    async def submit_commands(self, commands: Sequence[_Command]) -> list[Any]:
        """Return the replies to `commands`. If any fails, the rest still run, and the first error is raised."""
        call = _Call(commands, asyncio.get_running_loop().create_future())
        first_args, _ = commands[0]
        if first_args[0] == "GET":
            # Send GET first: many tasks may await one settings read, and a delay makes more of them resume in the same
            # event-loop iteration.
            self._pending_calls.appendleft(call)
        else:
            self._pending_calls.append(call)
        if self._sender_task is None or self._sender_task.done():
            self._sender_task = asyncio.create_task(self._send_pending_calls(), context=Context())
        return await call.replies

    async def _send_pending_calls(self) -> None:
        batch: list[_Call] = []
        try:
            async with asyncio.timeout(self._timeout_seconds) as timeout:
                connection = await self._get_connection()
                while batch := self._take_batch():
                    await self._send_batch(connection, batch, timeout)
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - it is re-raised in the callers
            if self._shared_connection:
                # Otherwise unread replies would be delivered to later callers.
                await self._shared_connection.disconnect(nowait=True)
            for call in (*batch, *self._pending_calls):
                _fail_call(call, _map_error(error))
            self._pending_calls.clear()

    async def _get_connection(self) -> AbstractConnection:
        if self._shared_connection is None:
            self._shared_connection = await self.connection_pool.get_connection()  # type: ignore[no-untyped-call]
            # A socket timeout would cost a task per write and a timer per reply.
            self._shared_connection.socket_timeout = None
        # The server may have closed the connection while it was idle.
        await self.connection_pool.ensure_connection(self._shared_connection)
        return self._shared_connection

    def _take_batch(self) -> list[_Call]:
        batch: list[_Call] = []
        while self._pending_calls and len(batch) < MAX_CALLS_PER_BATCH:
            if not (call := self._pending_calls.popleft()).replies.cancelled():
                batch.append(call)
        return batch

    async def _send_batch(self, connection: AbstractConnection, batch: list[_Call], timeout: asyncio.Timeout) -> None:
        sent_calls = []
        packed_commands = []
        for call in batch:
            try:
                # Call hiredis directly: redis-py would validate every argument in Python, and hiredis does it again.
                packed_commands += [hiredis.pack_command((*name.split(), *args)) for (name, *args), _ in call.commands]
                sent_calls.append(call)
            except Exception as error:  # noqa: BLE001 - one caller's invalid argument must not fail the others
                _fail_call(call, error)
        await connection.send_packed_command(b"".join(packed_commands))
        for call in sent_calls:
            timeout.reschedule(asyncio.get_running_loop().time() + self._timeout_seconds)
            replies = []
            for (name, *_), options in call.commands:
                try:
                    replies.append(await self.parse_response(connection, name, **options))  # type: ignore[arg-type]
                except exceptions.ResponseError as error:
                    _fail_call(call, error)
            if not call.replies.done():
                call.replies.set_result(replies)


class _BatchedPipeline(Pipeline):
    def __init__(self, client: AutoPipelineRedis) -> None:
        super().__init__(client.connection_pool, client.response_callbacks, transaction=False, shard_hint=None)
        self._client = client

    @override
    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        if self.scripts or not raise_on_error:
            return await super().execute(raise_on_error)
        commands, self.command_stack = self.command_stack, []
        return await self._client.submit_commands(commands) if commands else []  # type: ignore[arg-type]


def _map_error(error: BaseException) -> Exception:
    if isinstance(error, TimeoutError):
        return exceptions.TimeoutError("Timed out waiting for a reply from Redis.")
    return error if isinstance(error, Exception) else exceptions.ConnectionError("The process is shutting down.")


def _fail_call(call: _Call, error: Exception) -> None:
    if not call.replies.done():
        call.replies.set_exception(error)
