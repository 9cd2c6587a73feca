"""Small writes that an erasure needs, and that Redis would otherwise reject at `maxmemory`."""

from redis.asyncio import Redis

_SCRIPT = "#!lua flags=allow-oom\nreturn redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))"


async def force_write(redis: Redis, command: str, key: str, *arguments: str | float) -> None:
    await redis.register_script(_SCRIPT)(keys=[key], args=[command, *arguments])
