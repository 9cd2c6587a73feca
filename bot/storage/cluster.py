"""A Redis Cluster client that behaves like the standalone one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, override

from redis.asyncio.cluster import ClusterPipeline, RedisCluster

_has_permit = ContextVar("has_permit", default=False)


class ConcurrencyLimitedCluster(RedisCluster):
    """Queues calls above a concurrency limit, where redis-py would raise. A pipeline is a transaction by default."""

    def __init__(self, *, max_concurrent_calls: int, **options: Any) -> None:
        super().__init__(**options)
        self._permits = asyncio.Semaphore(max_concurrent_calls)

    @asynccontextmanager
    async def acquire_permit(self) -> AsyncIterator[None]:
        # Reentrant: after a redirect, a call makes nested calls, which would deadlock waiting for its permit.
        if _has_permit.get():
            yield
            return
        async with self._permits:
            token = _has_permit.set(True)
            try:
                yield
            finally:
                _has_permit.reset(token)

    @override
    async def execute_command(self, *args: Any, **kwargs: Any) -> Any:
        async with self.acquire_permit():
            return await super().execute_command(*args, **kwargs)

    @override
    def pipeline(self, transaction: Any = True, shard_hint: Any = None) -> ClusterPipeline:
        return _ConcurrencyLimitedPipeline(self, transaction)


class _ConcurrencyLimitedPipeline(ClusterPipeline):
    cluster_client: ConcurrencyLimitedCluster
    _event_dispatcher: Any  # redis-py declares it but never sets it on a pipeline, so mypy treats it as abstract.

    @override
    async def execute(self, raise_on_error: bool = True, allow_redirections: bool = True) -> list[Any]:
        async with self.cluster_client.acquire_permit():
            return await super().execute(raise_on_error, allow_redirections)
