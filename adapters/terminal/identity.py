"""The simulated user and room of the terminal chat."""

import re
from dataclasses import dataclass, replace
from typing import Self

from adapters.contract.events import ChannelRef, Member, MemberType, Room, RoomKind
from adapters.terminal.config import PLATFORM, WORKSPACE

OPERATOR_NAME = "you"

_MAX_NAME_CHARS = 40
# A leading asterisk is reserved for owners that are not people, such as `*team`.
_NAME_PATTERN = re.compile(rf"(?!\*)[^\s:{{}}]{{1,{_MAX_NAME_CHARS}}}")
_NAME_RULE = f"one word of up to {_MAX_NAME_CHARS} characters, without colons, braces or a leading star"
_ROOM_KINDS_BY_PREFIX = {
    "@": (RoomKind.DM, "this is a direct message"),
    "#": (RoomKind.OPEN, "a name with # stands for a public channel"),
    "!": (RoomKind.CLOSED, "a name with ! stands for a private channel"),
}


class InvalidIdentityError(ValueError):
    """The argument of `/as` or `/in` is invalid. The message tells the user what to type instead."""


@dataclass(frozen=True, slots=True)
class TerminalIdentity:
    user_name: str = OPERATOR_NAME
    room_name: str = "dm"

    def __str__(self) -> str:
        return f"{self.user_name} in {self.room_name}"

    def with_user(self, name: str) -> Self:
        if not _is_valid_name(name):
            raise InvalidIdentityError(f"Type /as NAME, where NAME is {_NAME_RULE}.")
        return replace(self, user_name=name)

    def with_room(self, room_name: str) -> Self:
        if room_name.casefold() != "dm" and not (room_name.startswith(("#", "!")) and _is_valid_name(room_name[1:])):
            raise InvalidIdentityError(
                f"Type /in dm, /in #NAME (public channel) or /in !NAME (private channel). NAME is {_NAME_RULE}."
            )
        return replace(self, room_name=room_name.casefold())

    @property
    def channel_ref(self) -> ChannelRef:
        channel = f"@{self.user_name.casefold()}" if self.room_name == "dm" else self.room_name
        return ChannelRef(PLATFORM, WORKSPACE, channel)

    def build_member(self, timezone: str) -> Member:
        user_id = self.user_name.casefold()
        member_type = MemberType.ADMIN if user_id == OPERATOR_NAME else MemberType.MEMBER
        return Member(user_id, self.user_name, member_type, timezone)


def parse_room(channel_ref: ChannelRef) -> Room:
    """Return the room at `channel_ref`. The channel's first character encodes the kind, so rooms are not stored."""
    kind, reason = _ROOM_KINDS_BY_PREFIX.get(channel_ref.channel[:1], (RoomKind.UNKNOWN, "there is no such channel"))
    return Room(channel_ref.channel, kind, reason, name="" if kind is RoomKind.DM else channel_ref.channel[1:])


def _is_valid_name(name: str) -> bool:
    return name.isprintable() and bool(_NAME_PATTERN.fullmatch(name.casefold()))
