"""Converts the JSON of a fact from format 1 to format 2, for the migration of Redis and for imports."""

import hashlib
import json
import re
from typing import Any, NamedTuple, Self

from memory.domain.audience import OPEN_EPOCH, build_room_audience

type JsonObject = dict[str, Any]

_ROOM_AUDIENCE_PATTERN = re.compile(r"(?:room|mixed):([^\s@~]+)(?:~([^\s@]+))?(?:@(\S+))?")
_EPOCH_BYTES = 4


class RoomAudience(NamedTuple):
    """The parts of an audience of the kind `room` or `mixed`."""

    room_id: str
    epoch: str
    grid_team_id: str

    @classmethod
    def parse(cls, audience: object) -> Self | None:
        """Return the parts of `audience`, or None if it is of another kind or malformed."""
        match = _ROOM_AUDIENCE_PATTERN.fullmatch(str(audience))
        return cls(*match.groups(default="")) if match else None

    @property
    def open_readers(self) -> list[str]:
        """The readers that format 1 stored for the room while it was open and had no outsiders."""
        return [f"@{self.grid_team_id}"]

    @property
    def has_open_digest(self) -> bool:
        """Whether `epoch` is that of a room which was open and had no outsiders when it was first observed."""
        readers_json = json.dumps(self.open_readers)
        return self.epoch == hashlib.blake2b(readers_json.encode(), digest_size=_EPOCH_BYTES).hexdigest()


def convert_fact(fact: JsonObject) -> JsonObject:
    """Return `fact` without `borrowed`, which listed the terms that came from an unrecorded part of its prompt."""
    converted = dict(fact)
    if converted.pop("borrowed", None):
        converted["sources"] = {"is_unknown": True}
    return converted


def convert_team_entry(entry: JsonObject, *, was_room_open: bool) -> JsonObject:
    """Return the team entry `entry` in format 2. `was_room_open` says that it was stored in an open channel."""
    converted = convert_fact(entry)
    converted.pop("is_core", None)
    audience = entry.get("audience")
    if str(audience).partition("@")[0] == "open":  # Only an admin could store an entry for the whole workspace.
        converted["is_by_admin"] = True
    elif was_room_open and (room := RoomAudience.parse(audience)):
        converted["audience"] = build_room_audience(room.room_id, epoch=OPEN_EPOCH, grid_team_id=room.grid_team_id)
    return converted
