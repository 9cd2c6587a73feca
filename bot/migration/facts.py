"""Migrates facts and team entries, together with the audience in their index entries."""

import json
import struct
from typing import Any

from bot.migration.store import (
    MigrationStore,
    Replacement,
    build_owner_key,
    build_replacements,
    parse_object,
    serialize_object,
)
from memory.domain.format1 import JsonObject, RoomAudience, convert_fact, convert_team_entry
from memory.domain.owner import Owner

_INDEX_ENTRY_HEADER = struct.Struct("<2I16s")
"""The model tag, the size of the label, and the sizes of the arrays that follow the label."""


async def migrate_facts(store: MigrationStore, owner_name: str) -> None:
    owner = Owner.parse(owner_name)
    async for page in store.scan_hash(build_owner_key(owner_name, "fact")):
        if owner.is_team:
            changes = [await _convert_entry(store, owner, entry_id, value) for entry_id, value in page.items()]
            await store.replace_facts(owner_name, [change for change in changes if change])
        else:
            replacements = build_replacements(page, convert_fact)
            await store.replace_facts(owner_name, [(replacement, b"") for replacement in replacements])


async def _convert_entry(
    store: MigrationStore, team_owner: Owner, entry_id: bytes, value: bytes
) -> tuple[Replacement, bytes] | None:
    """Return the replacement of the team entry `value` and its new index entry, or None if it is unchanged."""
    entry = parse_object(value)
    converted = convert_team_entry(entry, was_room_open=await _was_room_open(store, team_owner, entry))
    if converted == entry:
        return None
    replacement = Replacement(entry_id, value, serialize_object(converted))
    index_entry: Any = await store.redis.hget(build_owner_key(str(team_owner), "search"), b"fact:" + entry_id)
    return replacement, _relabel_index_entry(index_entry, converted["audience"]) if index_entry else b""


async def _was_room_open(store: MigrationStore, team_owner: Owner, entry: JsonObject) -> bool:
    """Return whether `entry` is for one channel, and was stored while the whole workspace could read that channel."""
    audience = RoomAudience.parse(entry.get("audience"))
    if audience is None:
        return False
    room_key = f"tactful:{{{team_owner.workspace_id}}}:room:{audience.room_id}"
    room_state: Any = await store.redis.hmget(room_key, ["era", "readers"])
    epoch, readers_json = room_state
    is_same_epoch = epoch == audience.epoch.encode()
    if is_same_epoch and json.loads(readers_json) == audience.open_readers:
        return True  # A room gains no reader within an epoch, so it has been open throughout.
    if not audience.has_open_digest:
        return False
    # A channel keeps its epoch when it is made private, so the digest can also be on an entry that was never public.
    author_turns_key = build_owner_key(f"{team_owner.workspace_id}:{entry.get('author')}", "turn")
    turn_json: Any = await store.redis.hget(author_turns_key, entry.get("turn", ""))
    turn = parse_object(turn_json)
    return bool(turn) and RoomAudience.parse(turn["audience"]) is None


def _relabel_index_entry(index_entry: bytes, audience: str) -> bytes:
    """Return a fact's `index_entry` with `audience`. Its label is the audience and an empty speaker."""
    model_tag, label_size, array_sizes = _INDEX_ENTRY_HEADER.unpack_from(index_entry)
    label = f"{audience} ".encode()
    arrays = index_entry[_INDEX_ENTRY_HEADER.size + label_size :]
    return _INDEX_ENTRY_HEADER.pack(model_tag, len(label), array_sizes) + label + arrays
