"""Read the fixture files and restore them into Redis. This module imports no product code."""

import base64
import json
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parent / "fixture"
_SNAPSHOT = json.loads((FIXTURE_DIRECTORY / "redis.json").read_bytes())
ENTRIES = _SNAPSHOT["keys"]
PLATFORMS = json.loads((FIXTURE_DIRECTORY / "platforms.json").read_bytes())
MEMORY_EXPORT = (FIXTURE_DIRECTORY / "memory-export.jsonl").read_bytes()
REMINDER_EXPORT = (FIXTURE_DIRECTORY / "reminder-export.jsonl").read_bytes()
ENCRYPTION_KEY = "format-1-fixture-encryption-key"

RESTART_AT_MS = _SNAPSHOT["captured_at_ms"] + 180_000
"""The simulated start time of each test. By then every lease, debounce and imminent reminder is due."""
RESTART_AT = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=RESTART_AT_MS)

SLACK_ANA = "slack:T0TEAM:U0ANA"
SLACK_BEN = "slack:T0TEAM:U0BEN"
DISCORD_ANA = "discord:800000000020971521:800000000000000001"
DISCORD_DM_ANA = "discord:dm:800000000000000001"


def get_value(key):
    """Return the fixture's value for `key`, given without the `tactful:` prefix."""
    return ENTRIES[f"tactful:{key}"]["value"]


def find_values(pattern, entries=ENTRIES):
    """Return the values of `entries` by key, for the keys that match the glob `tactful:{pattern}`."""
    return {key: entry["value"] for key, entry in entries.items() if fnmatchcase(key, f"tactful:{pattern}")}


def decode_value(value):
    return base64.b64decode(value["base64"]) if isinstance(value, dict) else value.encode()


def replace_origins(data, origins):
    """Return JSON `data` with each fake server's recorded origin replaced by `origins[platform]`."""
    text = json.dumps(data)
    for platform, origin in origins.items():
        text = text.replace(f"{PLATFORMS[platform]['origin']}/", f"{origin}/")
    return json.loads(text)


async def restore_redis(redis, origins, excluded_keys=""):
    """Write each key outside the glob `excluded_keys` with its recorded TTL, as if Redis's TIME were `RESTART_AT`."""
    seconds, microseconds = await redis.time()
    offset_ms = seconds * 1000 + microseconds // 1000 - RESTART_AT_MS
    async with redis.pipeline(transaction=False) as pipeline:
        for key, entry in replace_origins(ENTRIES, origins).items():
            if fnmatchcase(key, excluded_keys):
                continue
            _write_value(pipeline, key, entry["type"], _shift_timestamps(key, entry["value"], offset_ms))
            if entry["ttl_ms"] is not None:
                pipeline.pexpire(key, entry["ttl_ms"])
        await pipeline.execute()


async def list_unfinished_jobs(redis, queues):
    """Return the ids of the fixture's jobs in `queues` that are due at `RESTART_AT` and still in Redis."""
    unfinished = []
    for queue in queues:
        for key, headers in find_values(f"{{inbox}}:jobs:{queue}:*").items():
            remaining = await redis.lrange(key, 0, -1)
            for header in map(json.loads, headers):
                if header["due"] <= RESTART_AT_MS and any(_is_restored(text, header) for text in remaining):
                    unfinished.append(f"{key} {header['id']}")
    return unfinished


def _is_restored(text, header):
    """Return whether `text` is the restored `header`. A job that is queued again has the same id but another delay."""
    stored = json.loads(text)
    return stored["id"] == header["id"] and stored["due"] - stored["queued"] == header["due"] - header["queued"]


def _shift_timestamps(key, value, offset_ms):
    """Add `offset_ms` to the timestamps that are compared with Redis's TIME or `time.time`, which no test injects."""
    if key.startswith("tactful:{inbox}:due:"):
        return {partition: due + offset_ms for partition, due in value.items()}
    if key.startswith("tactful:{inbox}:jobs:"):
        return [
            json.dumps(header | {"queued": header["queued"] + offset_ms, "due": header["due"] + offset_ms})
            for header in map(json.loads, value)
        ]
    if key.endswith("}:threads"):
        return {thread: joined_at + offset_ms / 1000 for thread, joined_at in value.items()}
    if key in ("tactful:heard:slack", "tactful:heard:discord"):
        # To the restart time, so that backfill never reads the fixture's messages, whatever the date.
        return str((RESTART_AT_MS + offset_ms) / 1000)
    return value


def _write_value(pipeline, key, redis_type, value):
    match redis_type:
        case "string":
            pipeline.set(key, value)
        case "hash":
            pipeline.hset(key, mapping={field: decode_value(item) for field, item in value.items()})
        case "list":
            pipeline.rpush(key, *value)
        case "set":
            pipeline.sadd(key, *value)
        case "zset":
            pipeline.zadd(key, value)
        case "stream":
            for entry_id, fields in value.items():
                pipeline.xadd(key, fields, id=entry_id)
        case _:
            raise ValueError(f"Fixture key {key} has the unknown type {redis_type!r}.")
