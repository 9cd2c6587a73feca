"""Writes format 1 data that the fixture in `tests/format1` lacks, as raw JSON, and dumps Redis for comparison."""

import json

from memory.domain.records import Fact
from memory.recall.index.entry import build_index_entry
from memory.store.keys import ConversationKeys

TEAM, ANA, BEN, CLEO, OVERHEARD = (f"slack:T1:{user}" for user in ("*team", "ana", "ben", "cleo", "*overheard"))
AT = "2026-05-08T13:56:00Z"
OPEN_DIGEST = "66931433"
"""The epoch that the fixture has for an open channel."""
EXPIRES_AT_MS = 4_102_444_800_000


def to_json(fields):
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def make_entry(entry_id="e1", audience="open", **fields):
    """Return a team entry that Ben stored."""
    defaults = {"text": "The standup is in the Kestrel room", "is_core": True, "author": "ben"}
    return {"id": entry_id, "audience": audience, "at": AT} | defaults | fields


def make_message(owner, role="user", shown=()):
    message = {"id": f"{owner}:{role}", "role": role, "owner": owner, "text": "Olá", "at": AT}
    return message | {"shown": sorted(shown)} if shown else message


def make_exchange(asker, *other_owners):
    """Return a question and its answer, whose provenance is `asker` and `other_owners`."""
    return [make_message(asker), make_message(asker, "assistant", shown=[asker, *other_owners])]


async def write_hash(redis, key, fields):
    await redis.hset(key, mapping=fields)
    await redis.pexpireat(key, EXPIRES_AT_MS)


async def write_list(redis, key, items):
    await redis.rpush(key, *map(to_json, items))
    await redis.pexpireat(key, EXPIRES_AT_MS)


async def write_facts(redis, owner, facts):
    """Store `facts` with their index entries, a change log and the owner's state."""
    prefix = f"tactful:{{{owner}}}:"
    records = [Fact(**{name: fact[name] for name in ("id", "audience", "at", "text")}) for fact in facts]
    await write_hash(redis, prefix + "fact", {fact["id"]: to_json(fact) for fact in facts})
    await write_hash(redis, prefix + "search", {str(record.ref): build_index_entry(record, None) for record in records})
    await write_hash(redis, prefix + "state", {"fact_revision": 1})
    await redis.xadd(prefix + "changes", {"refs": to_json([str(record.ref) for record in records])})
    await redis.pexpireat(prefix + "changes", EXPIRES_AT_MS)


async def write_conversation(redis, conversation_id, messages, **fields):
    """Store a conversation and register it under its workspace's team owner. Return its keys."""
    keys = ConversationKeys.for_conversation(conversation_id)
    await write_list(redis, keys.messages, messages)
    await write_hash(redis, keys.fields, {"revision": 1} | fields)
    registrations_key = f"tactful:{{{conversation_id.partition('|')[0]}:*team}}:windows"
    await redis.zadd(registrations_key, {conversation_id: EXPIRES_AT_MS / 1000})
    await redis.pexpireat(registrations_key, EXPIRES_AT_MS)
    return keys


async def write_checkpoint(redis, partition, asker, audience, shown):
    """Store a job of `asker` in `partition` with a checkpoint, and return the key that holds the checkpoint."""
    key = f"tactful:{{inbox}}:progress:{partition}"
    await write_list(redis, f"tactful:{{inbox}}:jobs:{partition}", [{"id": "asked", "number": 1, "owner": asker}])
    await write_hash(redis, key, {"draft": to_json({"audience": audience, "erasures": [0, 0], "shown": shown})})
    return key


async def write_installation(redis):
    """Store format 1 data that every step of the migration changes."""
    await redis.set("tactful:format", 1)
    await write_facts(redis, TEAM, [make_entry(), make_entry("e2", f"room:C1~{OPEN_DIGEST}")])
    for owner in (ANA, BEN, CLEO):
        fact = {"id": "f1", "audience": "dm", "at": AT, "text": "Lives in Łódź", "borrowed": ["łódź"]}
        await write_facts(redis, owner, [fact])
        await write_hash(redis, f"tactful:{{{owner}}}:reminders", {"r1": to_json({"turns": {"t1": ["rent"]}})})
    summary_owners = json.dumps([TEAM, ANA, BEN])
    await write_conversation(redis, "slack:T1|D1|dm", make_exchange(ANA, TEAM, BEN), summary_owners=summary_owners)
    await write_conversation(redis, "slack:T1|C1:1.0|open", make_exchange(ANA, TEAM, BEN))
    await write_checkpoint(redis, "slack:T1:D3", CLEO, "dm", [CLEO, TEAM, BEN])


async def dump_values(redis):
    """Return every key's value. A stream's entry ids are left out, because they are timestamps."""

    async def load_value(key):
        match await redis.type(key):
            case b"string":
                return await redis.get(key)
            case b"hash":
                return await redis.hgetall(key)
            case b"list":
                return await redis.lrange(key, 0, -1)
            case b"set":
                return await redis.smembers(key)
            case b"zset":
                return await redis.zrange(key, 0, -1, withscores=True)
        return [fields for _, fields in await redis.xrange(key)]

    return {key.decode(): await load_value(key) async for key in redis.scan_iter(count=1000)}


async def dump_expiry_times(redis):
    return {key.decode(): await redis.pexpiretime(key) async for key in redis.scan_iter(count=1000)}
