"""Caches platform lookups, so that an adapter stays within rate limits and acknowledgment deadlines."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from cachetools import FIFOCache

from adapters.contract.protocols import PlatformError
from adapters.transport.tasks import BackgroundTasks

type Clock = Callable[[], float]

_REFRESH_AFTER_TTL_FRACTION = 0.75
"""An entry that is read after this much of its TTL is reloaded in the background, so that no caller waits for it."""


@dataclass(frozen=True, slots=True)
class _Entry[Value]:
    value: Value
    requested_at: float
    ttl_seconds: float

    def is_expired(self, now: float) -> bool:
        return now - self.requested_at >= self.ttl_seconds


class TtlCache[Value]:
    """An asynchronous read-through cache. `ttl_seconds` is a number, or a function of the cached value.

    Concurrent callers share one load for each key. The load continues if a caller is cancelled, and a failure is not
    cached. The TTL counts from the start of the load.
    """

    def __init__(
        self,
        ttl_seconds: float | Callable[[Value], float],
        clock: Clock,
        background_tasks: BackgroundTasks,
        *,
        max_entries: int = 20_000,
    ) -> None:
        self._ttl_seconds = ttl_seconds
        self._clock = clock
        self._background_tasks = background_tasks
        # Not a TLRUCache: its `pop` skips an expired entry, which would return if the wall clock stepped back.
        self._entries: FIFOCache[Hashable, _Entry[Value]] = FIFOCache(max_entries)
        self._load_tasks: dict[Hashable, asyncio.Task[Value]] = {}

    async def get(self, key: Hashable, load: Callable[[], Awaitable[Value]]) -> Value:
        """Return the cached value for `key`, or await `load` and cache its result."""
        entry = self._entries.get(key)
        if entry is None or entry.is_expired(self._clock()):
            return await asyncio.shield(self.refresh_entry(key, load))
        if self._clock() - entry.requested_at > entry.ttl_seconds * _REFRESH_AFTER_TTL_FRACTION:
            self.refresh_entry(key, load)
        return entry.value

    def refresh_entry(self, key: Hashable, load: Callable[[], Awaitable[Value]]) -> asyncio.Task[Value]:
        """Return the task that is loading `key`, starting `load` in the background if there is none."""
        if key not in self._load_tasks:
            self._load_tasks[key] = self._background_tasks.start_task(self._load_entry(key, load))
        return self._load_tasks[key]

    def peek(self, key: Hashable) -> Value | None:
        """Return the cached value for `key`, or None, without loading it."""
        entry = self._entries.get(key)
        return entry.value if entry and not entry.is_expired(self._clock()) else None

    def list_values(self) -> list[Value]:
        now = self._clock()
        return [entry.value for entry in self._entries.values() if not entry.is_expired(now)]

    def put(self, key: Hashable, value: Value) -> None:
        self._store_entry(key, value, self._clock())

    def invalidate(self, key: Hashable) -> None:
        """Remove `key`, and discard the result of any load in progress, which may predate the change."""
        self._entries.pop(key, None)
        self._load_tasks.pop(key, None)

    def _store_entry(self, key: Hashable, value: Value, requested_at: float) -> None:
        self.invalidate(key)
        ttl_seconds = self._ttl_seconds(value) if callable(self._ttl_seconds) else self._ttl_seconds
        self._entries[key] = _Entry(value, requested_at, ttl_seconds)

    async def _load_entry(self, key: Hashable, load: Callable[[], Awaitable[Value]]) -> Value:
        requested_at = self._clock()
        try:
            value = await load()
        finally:
            is_current = self._load_tasks.get(key) is asyncio.current_task()
            if is_current:
                del self._load_tasks[key]
        if is_current:
            self._store_entry(key, value, requested_at)
        return value


def compute_deadline(seconds: float) -> float:
    """Return the event loop's time `seconds` from now."""
    return asyncio.get_running_loop().time() + seconds


async def await_or_none[Value](lookup: Awaitable[Value], deadline: float) -> Value | None:
    """Return the result of `lookup`, or None if it raises `PlatformError` or has not finished by `deadline`."""
    try:
        async with asyncio.timeout_at(deadline):
            return await lookup
    except PlatformError, TimeoutError:
        return None
