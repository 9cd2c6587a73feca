"""Searching all of Redis for text that must not be stored."""

from contextlib import suppress


async def find_keys_containing(redis, word):
    """Return the sorted keys, of any type, whose name or value contains `word`, ignoring case."""
    readers = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"set": redis.smembers,
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"stream": redis.xrange,
    }
    matching_keys = []
    async for key in redis.scan_iter(count=1000):
        redis_type = await redis.type(key)
        if redis_type != b"none" and word.lower() in repr((key, await readers[redis_type](key))).lower():
            matching_keys.append(key.decode())
    return sorted(matching_keys)


def find_files_containing(directory, word):
    """Return the names of the files in `directory`, the private server's, that contain `word`."""
    names = []
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):  # A rewrite in progress removes the old files.
            if path.is_file() and word.encode() in path.read_bytes():
                names.append(path.name)
    return names
