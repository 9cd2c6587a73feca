"""Platform-neutral events, and the records that they contain.

Messages are stored as JSON in queued jobs. Each field of `Message` and of the records in it therefore needs an entry
in bot/jobs/stored_names.py, and the values of the enums are part of the storage format.
Every `datetime` has a time zone.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

DM_WORKSPACE = "dm"
"""The workspace id of a DM on a platform whose DMs belong to no workspace, such as Discord."""


@dataclass(frozen=True, slots=True)
class ChannelRef:
    """The location of a message, which is also where its reply is sent."""

    platform: str
    """The same as `Adapter.platform`."""
    workspace: str
    """The id of a Slack team (of the organization, on Enterprise Grid) or a Discord server, or `DM_WORKSPACE`."""
    channel: str
    thread: str = ""
    """The id of a thread within `channel`, or "" outside a thread."""
    installation: str = ""
    """A value that only the adapter interprets, to select the credentials for this channel."""


class RoomKind(StrEnum):
    """Who can read a room. It determines which memories may be recalled there."""

    DM = "dm"
    """One user and the bot."""
    OPEN = "open"
    """Any member of the workspace, and possibly external users too."""
    CLOSED = "closed"
    """Only some members, as in a private channel or a group DM."""
    UNKNOWN = "unknown"
    """The lookup failed."""


@dataclass(frozen=True, slots=True)
class Room:
    """A channel or DM, described by who can read it. The room of a public thread is its parent channel."""

    id: str
    kind: RoomKind
    reason: str
    """Explains `kind` to a member by completing "because …", such as "this is a private channel"."""
    name: str = ""
    external_ids: frozenset[str] = frozenset()
    """The ids of the guests and other organizations that can read the room."""
    grid_team_id: str = ""
    """On Enterprise Grid, the single workspace that the room is open to or, for a DM, the user's workspace."""


class MemberType(StrEnum):
    """A user's relationship to the workspace, which the access rules check."""

    ADMIN = "admin"
    MEMBER = "member"
    EXTERNAL = "outsider"
    """A guest, or a user from another organization."""
    UNSERVED = "unserved"
    """A user in a server that this installation does not serve or, in a DM, a user who is in no served server."""
    UNKNOWN = "unknown"
    """The lookup failed."""


@dataclass(frozen=True, slots=True)
class Member:
    """The author of a message or command."""

    id: str
    name: str
    """The display name."""
    member_type: MemberType = MemberType.MEMBER
    timezone: str = ""
    """An IANA time zone name, or "" if the platform provides none."""
    roles: frozenset[str] = frozenset()
    """The ids of the user's Discord roles or Slack user groups. In a Discord DM, their roles in all of `servers`."""
    servers: tuple[tuple[str, str], ...] = ()
    """In `DM_WORKSPACE` only: the (id, name) of each served server that the user shares with the bot."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """A reference to an uploaded file. The core gets its content from `Adapter.download_attachment`."""

    id: str
    name: str
    media_type: str
    size: int
    """In bytes, as reported by the platform."""
    url: str
    message_id: str


@dataclass(frozen=True, slots=True)
class Message:
    """A user's message that the bot should answer: a DM, a mention, or one that `EventSink.is_subscribed` accepts."""

    id: str
    """Unique within the channel."""
    channel_ref: ChannelRef
    conversation_key: str
    """Identifies the conversation within the workspace: a thread, a DM, or one user in an unthreaded Discord channel.

    Messages with the same key share their history and are answered in order.
    """
    room: Room
    author: Member
    text: str
    """Markdown, with mentioned ids replaced by names and the mention of the bot removed."""
    at: datetime
    """When the message was sent."""
    attachments: tuple[Attachment, ...] = ()
    reply_to_id: str = ""
    """The id of the message that this one replies to, on platforms with reply chains."""


@dataclass(frozen=True, slots=True)
class MessageEdited:
    """A user changed a message's text or removed a file. Report it even if the bot never received the original."""

    message: Message
    """The message with its new text and its remaining files. Its `at` is still the time when it was first sent."""
    edited_at: datetime
    is_addressed: bool
    """Whether the message now mentions the bot or is a DM. If so, and it has not been answered, it is answered now."""


@dataclass(frozen=True, slots=True)
class MessageDeleted:
    """Anyone's message was deleted, even the bot's. The core erases what came from it, and ignores an unknown id."""

    channel_ref: ChannelRef
    message_id: str


@dataclass(frozen=True, slots=True)
class MessagesDeleted:
    """Several messages in one channel were deleted. It costs less than one `MessageDeleted` for each."""

    channel_ref: ChannelRef
    message_ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ChannelDeleted:
    """The thread of `channel_ref` was deleted or, if it has none, the channel with all its threads.

    The core erases everything that it stored from there, so never report a channel that is merely inaccessible.
    """

    channel_ref: ChannelRef
    thread_ids: tuple[str, ...] = ()
    """For a channel, those of its threads that the adapter knows. They locate messages stored in format 1."""
    is_root_kept: bool = False
    """For a thread, whether the message that has the thread's id remains in the channel."""


@dataclass(frozen=True, slots=True)
class FileDeleted:
    """An uploaded file was deleted. The core ignores a `file_id` that is not the id of a known `Attachment`."""

    platform: str
    workspace: str
    file_id: str


@dataclass(frozen=True, slots=True)
class StopRequested:
    """A user asked to stop the reply in progress. Only replies to that user's messages are cancelled."""

    channel_ref: ChannelRef
    conversation_key: str
    user: str
    """The id of the user who asked."""


@dataclass(frozen=True, slots=True)
class RoomChanged:
    """The `kind` or `external_ids` of a room may have changed."""

    channel_ref: ChannelRef
    room: Room
    """The room's new state."""


@dataclass(frozen=True, slots=True)
class MembershipChanged:
    """The app was installed in or removed from a workspace, or one user was deactivated or reactivated."""

    platform: str
    workspace: str
    is_active: bool
    """False schedules the erasure of the affected memory after a grace period, and True cancels it."""
    user: str = ""
    """The user's id, or "" if the change applies to the whole workspace."""


Event = (
    Message
    | MessageEdited
    | MessageDeleted
    | MessagesDeleted
    | ChannelDeleted
    | FileDeleted
    | StopRequested
    | RoomChanged
    | MembershipChanged
)


@dataclass(frozen=True, slots=True)
class StoredMessageRef:
    """A platform message from which the core has stored something."""

    channel: str
    thread: str
    """The thread of the message or, for the bot's reply, of the message that it answers."""
    id: str
    """A `Message.id`, a `HistoryMessage.id`, or a value that was passed to `SaveMessageIds`."""


@dataclass(frozen=True, slots=True)
class HistoryMessage:
    """An earlier message in a thread. It is used as context, and no facts are learned from it."""

    id: str
    user: str
    """The author's id."""
    name: str
    """The author's display name."""
    text: str
    """Includes the text of the message's attachments, blocks and embeds."""
    at: datetime
    is_own_message: bool = False
    """Whether this bot sent the message."""
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class ThreadHistory:
    """The result of `Adapter.fetch_thread_history`."""

    messages: tuple[HistoryMessage, ...] = ()
    """Oldest first. If `is_truncated`, these are the thread's root and its newest messages."""
    is_truncated: bool = False
