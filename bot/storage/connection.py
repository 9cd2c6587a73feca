"""Connects to a private, standalone, TLS or Cluster Redis, and describes Redis errors for the operator."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from enum import Enum, auto
from typing import Any, cast

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from bot.errors import SetupError
from bot.storage.autopipeline import AutoPipelineRedis
from bot.storage.cluster import ConcurrencyLimitedCluster
from bot.storage.config import RedisConfig
from bot.storage.local_server import open_local_server
from memory.store.keys import NewerFormatError, is_migration_pending

MIN_REDIS_VERSION = 7
REDIS_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
"""The exception types that a failed Redis call raises."""


class MigrationMode(Enum):
    """What `connect_redis` does if the data is in an older format."""

    AUTOMATIC = auto()
    """Wait until no old process is running, and migrate."""
    IGNORE_CONNECTIONS = auto()
    """The same, but without taking an idle connection for an old process."""
    REPORT_ONLY = auto()
    """Raise `SetupError`."""


@asynccontextmanager
async def connect_redis(
    config: RedisConfig, *, migration_mode: MigrationMode = MigrationMode.AUTOMATIC
) -> AsyncIterator[Redis]:
    """Yield a client whose data is in the current format. Raises `SetupError` if Redis is unreachable or incompatible.

    Replies are bytes. Calls queue for a connection, and are never retried, because a retry can apply a write twice.
    """
    async with AsyncExitStack() as stack:
        if config.url:
            url = config.url
        else:
            url = await stack.enter_async_context(open_local_server(config.data_dir))
        try:
            redis = await _open_client(url, config, stack)
            is_pending = await is_migration_pending(redis)
        except NewerFormatError as error:
            raise SetupError(str(error)) from None
        except (*REDIS_ERRORS, OSError) as error:
            raise SetupError(describe_redis_error(error)) from None
        except ValueError, TypeError:
            raise SetupError(
                "REDIS_URL is invalid; use redis://:password@host:6379, with special characters percent-encoded."
            ) from None
        if is_pending:
            await _migrate_storage(redis, migration_mode)
        yield redis


async def _migrate_storage(redis: Redis, mode: MigrationMode) -> None:
    if mode is MigrationMode.REPORT_ONLY:
        raise SetupError(
            "The data's migration to this version's format is pending; "
            "stop every process of the previous version, and then start tactful or run `tactful migrate`."
        )
    from bot.migration import migrate_storage

    try:
        await migrate_storage(redis, ignores_connections=mode is MigrationMode.IGNORE_CONNECTIONS)
    except NewerFormatError as error:
        raise SetupError(str(error)) from None
    except (*REDIS_ERRORS, OSError) as error:
        raise SetupError(f"{describe_redis_error(error)} The migration resumes at the next start.") from None


async def _open_client(url: str, config: RedisConfig, stack: AsyncExitStack) -> Redis:
    options: dict[str, Any] = {}
    if url.startswith("rediss:") and not config.verify_tls:
        options |= {"ssl_cert_reqs": "none", "ssl_check_hostname": False}
    pool = BlockingConnectionPool.from_url(url, max_connections=config.max_connections, **options)
    redis = await stack.enter_async_context(AutoPipelineRedis.from_pool(pool))
    server_info = await redis.info()
    if int(str(server_info["redis_version"]).partition(".")[0]) < MIN_REDIS_VERSION:
        raise SetupError(
            f"Redis {server_info['redis_version']} is too old; use Redis {MIN_REDIS_VERSION} or later, or Valkey."
        )
    if not server_info.get("cluster_enabled"):
        return redis
    await redis.aclose()
    cluster = ConcurrencyLimitedCluster.from_url(
        url, max_concurrent_calls=config.max_connections, retry=Retry(NoBackoff(), 0), **options
    )
    # Both clients support every command that tactful uses, but redis-py has no common type for them.
    return cast(Redis, await stack.enter_async_context(cluster))


async def load_server_info(redis: Redis) -> list[dict[str, Any]]:
    """Return the INFO of the server, or of each Cluster primary. Hosted servers often block CONFIG, but allow INFO."""
    if isinstance(redis, RedisCluster):
        return [await redis.info(target_nodes=node) for node in redis.get_primaries()]
    return [await redis.info()]


async def require_noeviction_policy(redis: Redis) -> None:
    """Raise `SetupError` if Redis would evict keys when full. Every key has a TTL, so a volatile policy would too."""
    for server_info in await load_server_info(redis):
        if (policy := server_info.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise SetupError(
                f"Redis would silently drop people's memory when it is full (its maxmemory-policy is {policy}); "
                "set maxmemory-policy to noeviction."
            )


def describe_redis_error(error: Exception) -> str:
    """Return one sentence about `error` and its fix. It never quotes `error`, which can contain a password or data."""
    match error:
        case exceptions.AuthenticationError():
            return "Redis rejected the username or password; correct them in REDIS_URL."
        case exceptions.NoPermissionError():
            return "The Redis user lacks a permission; grant it all commands on the key pattern tactful:*."
        case exceptions.OutOfMemoryError():
            return "Redis is full (out of memory); increase maxmemory or use a larger instance."
        case exceptions.ReadOnlyError():
            return "This Redis is a read-only replica; point REDIS_URL at the primary."
        case exceptions.BusyLoadingError():
            return "Redis is still loading its data; try again in a moment."
        case exceptions.ClusterDownError() | exceptions.RedisClusterException():
            return "The Redis Cluster is unavailable; check that every node is up and REDIS_URL has no database number."
        case exceptions.ConnectionError() if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return (
                "Redis's TLS certificate is not trusted; add ?ssl_ca_certs=FILE to REDIS_URL "
                "or, if it is self-signed as on Heroku, set TACTFUL_REDIS_VERIFY_TLS=false."
            )
        case exceptions.ConnectionError() | exceptions.TimeoutError() | OSError():
            return "Redis cannot be reached; check that it is running and REDIS_URL is correct (rediss:// for TLS)."
    return f"Redis rejected a command ({type(error).__name__}); check its log and its free disk space."
