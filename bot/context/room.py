"""Maps a platform's member and room to memory's owner, audience and recall scopes."""

from dataclasses import dataclass
from urllib.parse import quote

from adapters.contract.events import ChannelRef, Member, Room, RoomKind
from bot.ids import build_owner, build_workspace_id
from memory.domain.audience import DM, Audience, build_open_audience, build_room_audience
from memory.domain.owner import Owner
from memory.recall.query import RecallScope
from memory.store.rooms import RoomAudiences, RoomAudienceStore, RoomReaders

_EMPTY_AUDIENCE = build_room_audience("none", has_outsiders=True)
"""An audience for which no team memory may be recalled."""


@dataclass(frozen=True, slots=True)
class RoomContext:
    """The speaker and the room of one message or command."""

    channel_ref: ChannelRef
    room: Room
    member: Member
    audiences: RoomAudiences

    @property
    def owner(self) -> Owner:
        return build_owner(self.channel_ref, self.member.id)

    @property
    def audience(self) -> Audience:
        return self.audiences.messages

    @property
    def is_dm(self) -> bool:
        return self.room.kind is RoomKind.DM

    @property
    def recallable_owners(self) -> tuple[Owner, ...]:
        """The speaker's owners: `owner`, then in a Discord DM one for each server that they share with the bot.

        Unlike `MemoryStore.list_linked_owners`, this omits the servers that the speaker has left.
        """
        server_owners = (Owner(self.channel_ref.platform, server, self.member.id) for server, _ in self.member.servers)
        return (self.owner, *server_owners) if self.is_dm else (self.owner,)

    @property
    def team_scope(self) -> RecallScope:
        return RecallScope(self.owner.team_owner, self.audiences.team_memory)

    @property
    def scopes(self) -> tuple[RecallScope, ...]:
        return (*(RecallScope(owner, self.audience) for owner in self.recallable_owners), self.team_scope)

    @property
    def label(self) -> str:
        """The room's name for display, such as "#general" or "a DM". Records store it as their `source`."""
        if self.is_dm:
            return "a DM"
        return f"#{self.room.name.lstrip('#!')}" if self.room.name else "a group conversation"


async def resolve_room_context(
    audience_store: RoomAudienceStore, channel_ref: ChannelRef, room: Room, member: Member
) -> RoomContext:
    return RoomContext(channel_ref, room, member, await resolve_audiences(audience_store, channel_ref, room))


async def resolve_audiences(
    audience_store: RoomAudienceStore, channel_ref: ChannelRef, room: Room, *, is_change_event: bool = False
) -> RoomAudiences:
    """Return the audiences of `room`, and record its readers. Set `is_change_event` for a `RoomChanged` event."""
    if room.kind is RoomKind.DM:
        # A DM may recall all of its owner's memory, but only the team memory that is open to the whole workspace.
        return RoomAudiences(DM, _EMPTY_AUDIENCE if room.external_ids else build_open_audience(room.grid_team_id))
    is_known = room.kind is not RoomKind.UNKNOWN
    readers = RoomReaders(room.kind is RoomKind.OPEN, room.external_ids, room.grid_team_id) if is_known else None
    return await audience_store.observe_room(
        build_workspace_id(channel_ref), quote(room.id, safe=""), readers, is_change_event=is_change_event
    )


def has_same_readers(first: Room, second: Room) -> bool:
    return all(getattr(first, name) == getattr(second, name) for name in ("id", "kind", "external_ids", "grid_team_id"))
