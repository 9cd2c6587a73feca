"""Access rules: whether the bot serves a member in a room. They never apply to viewing or erasing one's own memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from adapters.contract.events import DM_WORKSPACE, ChannelRef, Member, MemberType, Room, RoomKind
from bot.workspaces.settings import WorkspaceSettings


class DenialReason(Enum):
    """The values are part of Redis keys, so they must not change."""

    UNSERVED_SERVER = "unserved_server"
    NO_SHARED_SERVER = "no_shared_server"
    UNKNOWN_MEMBER = "unknown_member"
    BLOCKED = "blocked"
    PAUSED = "paused"
    EXTERNAL_MEMBER = "outsider"
    NOT_LISTED = "not_listed"
    WRONG_CHANNEL = "wrong_channel"

    @property
    def code(self) -> str:
        """The identifier for logs, metrics and notice deduplication."""
        return self.value

    @property
    def text(self) -> str:
        """The notice that the member is shown."""
        return _DENIAL_TEXTS[self]


_DENIAL_TEXTS = {
    DenialReason.UNSERVED_SERVER: (
        "I am not set up for this server. Whoever runs this bot can add it to `TACTFUL_DISCORD_SERVERS`, "
        "or you can run your own copy of tactful."
    ),
    DenialReason.NO_SHARED_SERVER: (
        "I only answer DMs from members of a server that I am set up for. Join one, then write to me again."
    ),
    DenialReason.UNKNOWN_MEMBER: "I could not check who you are just now. Please try again in a minute.",
    DenialReason.BLOCKED: "An admin has turned me off for you. `/memory` still lets you see and erase what I remember.",
    DenialReason.PAUSED: "An admin has paused me here, and can undo it with `/tactful resume`. `/memory` still works.",
    DenialReason.EXTERNAL_MEMBER: (
        "I only answer full members here, not guests. An admin can change that with `/tactful guests on`."
    ),
    DenialReason.NOT_LISTED: "I only answer certain people here. An admin can add you with `/tactful people`.",
    DenialReason.WRONG_CHANNEL: (
        "I do not answer in this channel. Send me a DM, or ask an admin to add it with `/tactful channels`."
    ),
}


@dataclass(frozen=True, slots=True)
class Admission:
    billing_workspace: str
    """The workspace that is billed and whose settings apply. For a Discord DM, it is one of the member's servers."""
    settings: WorkspaceSettings


def list_candidate_workspaces(channel_ref: ChannelRef, member: Member) -> list[str]:
    """Return the workspaces that could admit `member`, sorted so that the same one is billed every time."""
    if channel_ref.workspace == DM_WORKSPACE:
        return sorted(server for server, _ in member.servers)
    return [channel_ref.workspace]


def decide_admission(
    settings_by_workspace: Mapping[str, WorkspaceSettings], channel_ref: ChannelRef, room: Room, member: Member
) -> Admission | DenialReason:
    """Return an admission by the first candidate workspace that serves `member`, or else the first denial reason."""
    denial_reasons = []
    for workspace in list_candidate_workspaces(channel_ref, member):
        settings = settings_by_workspace[workspace]
        denial_reason = get_denial_reason(settings, channel_ref, room, member)
        if denial_reason is None:
            return Admission(workspace, settings)
        denial_reasons.append(denial_reason)
    if denial_reasons:
        return denial_reasons[0]
    return DenialReason.UNKNOWN_MEMBER if member.member_type is MemberType.UNKNOWN else DenialReason.NO_SHARED_SERVER


def get_denial_reason(
    settings: WorkspaceSettings, channel_ref: ChannelRef, room: Room, member: Member
) -> DenialReason | None:
    """Return why a workspace with `settings` does not serve `member` in `room`, or None if it does."""
    if member.member_type is MemberType.UNSERVED:
        return DenialReason.UNSERVED_SERVER
    if member.id in settings.blocked:
        return DenialReason.BLOCKED
    if settings.is_paused:
        return DenialReason.PAUSED
    if member.member_type is MemberType.UNKNOWN:
        return DenialReason.UNKNOWN_MEMBER
    if member.member_type is MemberType.EXTERNAL and not settings.serves_guests:
        return DenialReason.EXTERNAL_MEMBER
    is_listed = member.id in settings.people or member.roles & settings.roles or member.member_type is MemberType.ADMIN
    if (settings.people or settings.roles) and not is_listed:
        return DenialReason.NOT_LISTED
    if settings.channels and room.kind is not RoomKind.DM and channel_ref.channel not in settings.channels:
        return DenialReason.WRONG_CHANNEL
    return None
