"""The audience rule, which decides where a record may be recalled."""

import re
from functools import lru_cache
from typing import NamedTuple, NewType

Audience = NewType("Audience", str)
"""Who could read a message: `dm`, `open`, `room:ID` for a closed room, or `mixed:ID` for a room with outsiders.

`~EPOCH` follows the id once the room has opened or gained outsiders, so that its earlier records no longer match.
`@TEAM` names the workspace on Enterprise Grid.
"""

OPEN_EPOCH = "open"
"""The epoch of team memory that was stored while its channel was open. It matches every other epoch of that room."""

DM = Audience("dm")
OPEN = Audience("open")

_AUDIENCE_PATTERN = re.compile(r"(dm)|(open)(?:@(\S+))?|(room|mixed):([^\s@]+)(?:@(\S+))?")


class _ParsedAudience(NamedTuple):
    kind: str
    room: str
    """The room id together with its epoch."""
    grid_team_id: str


def may_recall(record_audience: Audience, *, reply_audience: Audience) -> bool:
    """Return whether a record of `record_audience` may be in the prompt of a reply to `reply_audience`.

    This function is the only implementation of the rule.
    """
    record, reply = _parse_audience(record_audience), _parse_audience(reply_audience)
    if record_audience == reply_audience or reply.kind == "dm":
        return True
    if reply.kind != "room":
        return False
    # A closed room may recall its workspace's open channels, and its own records, even from when it had more readers.
    if record.kind == "open":
        return record.grid_team_id == reply.grid_team_id
    if record.room == f"{reply.room.partition('~')[0]}~{OPEN_EPOCH}":
        return record.grid_team_id == reply.grid_team_id
    return record.room == reply.room


def intersect_audiences(first: Audience, second: Audience) -> Audience:
    """Return the audience of a record that is derived from records of both `first` and `second`."""
    if may_recall(first, reply_audience=second):
        return second
    return first if may_recall(second, reply_audience=first) else DM


def build_open_audience(grid_team_id: str = "") -> Audience:
    return Audience(f"open@{grid_team_id}" if grid_team_id else "open")


def build_room_audience(
    room_id: str, *, epoch: str = "", has_outsiders: bool = False, grid_team_id: str = ""
) -> Audience:
    kind = "mixed" if has_outsiders else "room"
    epoch_suffix = f"~{epoch}" if epoch else ""
    team_suffix = f"@{grid_team_id}" if grid_team_id else ""
    return Audience(f"{kind}:{room_id}{epoch_suffix}{team_suffix}")


def is_open(audience: Audience) -> bool:
    return _parse_audience(audience).kind == "open"


def validate_audience(audience: Audience) -> Audience:
    """Return `audience`. Raises `ValueError` if it is malformed."""
    _parse_audience(audience)
    return audience


@lru_cache(maxsize=4096)
def _parse_audience(audience: str) -> _ParsedAudience:
    match = _AUDIENCE_PATTERN.fullmatch(audience)
    if match is None:
        raise ValueError(f"{audience[:60]!r} is not an audience; write dm, open or room:ID")
    dm_kind, open_kind, open_team_id, room_kind, room, room_team_id = match.groups(default="")
    return _ParsedAudience(dm_kind or open_kind or room_kind, room, open_team_id or room_team_id)
