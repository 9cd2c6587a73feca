"""The lease that lets one process migrate at a time, and the format version that only its holder may change."""

import secrets
import time
from typing import Literal

from redis.asyncio import Redis

from memory.resources import read_resource
from memory.store.keys import FORMAT_VERSION_KEY, MIGRATING_FORMAT_VERSION, STORAGE_FORMAT_VERSION

LEASE_KEY = f"tactful:{{{FORMAT_VERSION_KEY}}}:migration"
"""Its hash tag puts it in the Cluster slot of `FORMAT_VERSION_KEY`."""
LEASE_TTL_SECONDS = 10
_RENEWALS_PER_TTL = 10


class LeaseLostError(Exception):
    """Another process holds the lease, or has finished the migration."""


class MigrationLease:
    """Every method raises `LeaseLostError` if this process may no longer migrate."""

    def __init__(self, redis: Redis) -> None:
        self._script = redis.register_script(read_resource(__file__, "lease.lua"))
        self._token = secrets.token_hex(16)
        self._next_renewal_at = 0.0

    async def acquire(self) -> None:
        """Take or renew the lease, and store `MIGRATING_FORMAT_VERSION`, with which no old process starts."""
        requested_at = time.monotonic()
        await self._run_script("hold")
        self._next_renewal_at = requested_at + LEASE_TTL_SECONDS / _RENEWALS_PER_TTL

    async def renew_if_due(self) -> None:
        if time.monotonic() >= self._next_renewal_at:
            await self.acquire()

    async def release(self) -> None:
        await self._run_script("release")

    async def complete_migration(self) -> None:
        """Store the current format version, and release the lease."""
        await self._run_script("complete")

    async def _run_script(self, action: Literal["hold", "release", "complete"]) -> None:
        ttl_ms = int(LEASE_TTL_SECONDS * 1000)
        args: list[str | int] = [action, self._token, ttl_ms, MIGRATING_FORMAT_VERSION, STORAGE_FORMAT_VERSION]
        if not await self._script(keys=[FORMAT_VERSION_KEY, LEASE_KEY], args=args):
            raise LeaseLostError
