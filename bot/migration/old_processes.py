"""Detects running processes of format 1, which check the format only at their start and register nowhere."""

import asyncio
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import structlog
from redis.asyncio import Redis, RedisCluster
from redis.exceptions import ResponseError

from memory.resources import read_resource
from memory.store.keys import DUE_OWNERS_KEY

CONNECTION_NAME = "tactful-migration"
ACTIVITY_WINDOW_SECONDS = 3
"""Longer than one BLPOP of a worker, and than the interval between two writes of an import."""
MAX_STARTUP_SECONDS = 120

_WAKEUP_KEY = "tactful:{inbox}:bell:upkeep"
"""The list on which every `serve` and `chat` process blocks."""
_NIGHTLY_LEASE_KEY = "tactful:night:lease"
_COMPARED_FIELDS = ("db", "resp", "lib-name")
_MONITORING_COMMANDS = {"NULL", "client", "cluster", "config", "hello", "latency", "monitor", "slowlog"}
"""An old process that has passed its format check has a connection whose last command is none of these."""
_STARTUP_COMMANDS = {"info", "ping"}
"""Monitoring agents send these, but so does an old `serve` between its format check and its first job poll."""
_MAX_LISTED_ADDRESSES = 5
_STOP_ADVICE = "Stop every process of the previous version (serve, schedule, chat, memory import)."

type _Connection = Mapping[str, str]

log = structlog.get_logger()


class OldProcessDetector:
    """Looks for the connections of old processes or, if those cannot be listed or are ignored, for their activity."""

    def __init__(self, redis: Redis, *, ignores_connections: bool) -> None:
        self._redis = redis
        self._uses_connections = not ignores_connections
        connection_options = redis.get_connection_kwargs()  # type: ignore[no-untyped-call]
        self._original_name: str = connection_options.get("client_name") or ""
        self._wakeup_script = redis.register_script(read_resource(__file__, "send_wakeup.lua"))

    async def describe_old_process(self) -> str | None:
        """Return the evidence of an old process and what the operator must do, or None if there is none."""
        if self._uses_connections:
            addresses = await self._list_old_addresses()
            if addresses is not None:
                return _describe_connections(addresses) if addresses else None
            self._uses_connections = False
            log.warning(
                "migration_cannot_list_connections",
                reason=f"Redis does not allow CLIENT LIST, so an idle scheduler cannot be detected. {_STOP_ADVICE}",
            )
        activity = await self._describe_activity()
        return f"{activity} {_STOP_ADVICE}" if activity else None

    async def restore_connection_name(self) -> None:
        """Undo the naming of this process's connections, so that a later migration detects the process."""
        with suppress(ResponseError):
            for node_options in self._list_node_options():
                await self._redis.client_setname(self._original_name, **node_options)

    async def _list_old_addresses(self) -> list[str] | None:
        """Return the addresses of the connections that may be an old process's, or None if Redis does not list them."""
        addresses: set[str] = set()
        for node_options in self._list_node_options():
            try:
                # Named on every call, because a connection that was reopened has lost its name.
                await self._redis.client_setname(CONNECTION_NAME, **node_options)
                connections: Any = await self._redis.client_list(**node_options)
            except ResponseError:
                return None
            own_connection = next((item for item in connections if item.get("name") == CONNECTION_NAME), None)
            if own_connection is None:  # A proxy lists its own connections instead.
                return None
            addresses.update(item["addr"] for item in connections if self._is_similar(item, own_connection))
        return sorted(addresses)

    def _is_similar(self, connection: _Connection, own_connection: _Connection) -> bool:
        """Return whether `connection` may be from an old process, which has the same client library and REDIS_URL."""
        last_command = connection.get("cmd", "").partition("|")[0]
        if last_command in _STARTUP_COMMANDS and int(connection.get("age", 0)) >= MAX_STARTUP_SECONDS:
            return False
        return (
            connection.get("name", "") == self._original_name
            and all(connection.get(name) == own_connection.get(name) for name in _COMPARED_FIELDS)
            and set(connection.get("flags", "")).isdisjoint("MSP")  # A primary, a replica or a subscriber.
            and last_command not in _MONITORING_COMMANDS
        )

    def _list_node_options(self) -> Iterator[dict[str, Any]]:
        """Yield the options that send a command to each primary."""
        if isinstance(self._redis, RedisCluster):
            yield from ({"target_nodes": node} for node in self._redis.get_primaries())
        else:
            yield {}

    async def _describe_activity(self) -> str | None:
        """Observe Redis for `ACTIVITY_WINDOW_SECONDS`, and return what an old process did meanwhile, if anything."""
        token = secrets.token_hex(8)
        await self._wakeup_script(keys=[_WAKEUP_KEY], args=[token])
        await asyncio.sleep(ACTIVITY_WINDOW_SECONDS)
        if not await self._redis.lrem(_WAKEUP_KEY, 1, token):
            return "An old `tactful serve` or `tactful chat` is waiting for jobs."
        if await self._redis.exists(_NIGHTLY_LEASE_KEY):
            return "An old scheduler holds the nightly job's lease."
        with suppress(ResponseError):  # OBJECT may be blocked too.
            # Every write to an owner's memory also writes this key.
            idle_seconds = await self._redis.object("idletime", DUE_OWNERS_KEY)
            if idle_seconds is not None and idle_seconds < ACTIVITY_WINDOW_SECONDS:
                return "An old process, such as an import, is writing memory."
        return None


def _describe_connections(addresses: Sequence[str]) -> str:
    return (
        f"Redis has connections that may be from an old tactful: {', '.join(addresses[:_MAX_LISTED_ADDRESSES])} "
        f"({len(addresses)} in total). {_STOP_ADVICE} "
        "If the connections are another application's, run `tactful migrate --ignore-connections`."
    )
