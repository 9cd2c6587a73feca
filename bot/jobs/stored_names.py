"""The stored JSON name of every field of a job and of the records inside it.

A field that is missing from the table fails at import, so renaming one in Python cannot change the stored format.
"""

from pydantic import ConfigDict

_STORED_NAMES = {
    # Jobs
    "kind": "kind",
    "message": "message",
    "accepted_at": "accepted_at",
    "is_too_long": "is_too_long",
    "owner": "owner",
    "turn_id": "turn",
    "turn_ids": "turns",
    "thread_ids": "threads",
    "kept_turn_id": "kept_turn",
    "audience": "audience",
    "file_ids": "files",
    "conversation_id": "window",
    "payer": "payer",
    "reminder_id": "reminder",
    # Owner and ChannelRef
    "platform": "platform",
    "workspace": "workspace",
    "user": "user",
    "channel": "channel",
    "thread": "thread",
    "installation": "installation",
    # Message
    "id": "id",
    "channel_ref": "place",
    "conversation_key": "conversation",
    "room": "room",
    "author": "author",
    "text": "text",
    "at": "at",
    "attachments": "attachments",
    "reply_to_id": "replies_to",
    # Room
    "reason": "why",
    "name": "name",
    "external_ids": "outsiders",
    "grid_team_id": "within",
    # Member
    "member_type": "standing",
    "timezone": "timezone",
    "roles": "roles",
    "servers": "servers",
    # Attachment
    "media_type": "media_type",
    "size": "size",
    "url": "url",
    "message_id": "message_id",
    # The only field of a pydantic RootModel, which is not serialized
    "root": "root",
}

STORED_JSON_CONFIG = ConfigDict(
    alias_generator=_STORED_NAMES.__getitem__, frozen=True, serialize_by_alias=True, validate_by_name=True
)
"""Applies the table to a model or `TypeAdapter`, and to the dataclasses nested in it."""
