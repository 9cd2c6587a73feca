"""Schemas of the event fields that the adapter reads.

An invalid event would also be invalid when retried, so it is acknowledged and dropped.
"""

from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from adapters.slack.web_api import Json

MAX_PAYLOAD_DEPTH = 30
"""Slack's deepest blocks are nested about ten levels."""

_Id = Annotated[str, Field(pattern=r"^[^\s:{}]{1,100}$")]
_Timestamp = Annotated[str, Field(pattern=r"^[0-9]{1,10}(\.[0-9]{1,9})?$")]


class _File(BaseModel, strict=True):
    id: str = ""
    name: str = ""
    title: str = ""
    mimetype: str = ""
    url_private: str = ""
    size: int = 0


class _SharedMessage(BaseModel):
    author_name: str = ""
    text: str = ""


class _Edit(BaseModel):
    ts: _Timestamp = ""


class _MessageLocation(BaseModel):
    ts: _Timestamp = ""
    thread_ts: _Timestamp = ""
    edited: _Edit | None = None


class _PreviousMessage(_MessageLocation):
    files: list[dict[str, Any]] = []


class _Message(_MessageLocation):
    user: _Id = ""
    text: str = ""
    files: list[_File] = []
    attachments: list[_SharedMessage] = []


class _TimestampedMessage(_Message):
    ts: _Timestamp


class _MessageEvent(_Message):
    channel: _Id
    channel_type: str = ""
    deleted_ts: _Timestamp = ""
    message: _TimestampedMessage | None = None
    previous_message: _PreviousMessage | None = None


class _Profile(BaseModel):
    display_name: str = ""
    real_name: str = ""


class _EnterpriseMember(BaseModel):
    enterprise_id: str = ""


class _User(_EnterpriseMember):
    id: _Id
    team_id: str = ""
    name: str = ""
    tz: str = ""
    profile: _Profile | None = None
    enterprise_user: _EnterpriseMember | None = None


def is_valid_message_event(event: Json) -> bool:
    """Return whether `event` has the fields that `SlackMessageEventHandler` reads."""
    match event.get("subtype"):
        case "message_deleted":
            required_field = "deleted_ts"
        case "message_changed":
            required_field = "message"
        case _:
            required_field = "ts"
    return required_field in event and _matches_schema(_MessageEvent, event)


def is_valid_user(user: object) -> bool:
    return _matches_schema(_User, user)


def prune_payload(node: Any, depth: int = MAX_PAYLOAD_DEPTH) -> Any:
    """Return a copy of `node` without null fields and without anything nested deeper than `depth`.

    Slack sends null for some absent fields, and unbounded nesting would overflow the stack of recursive readers.
    """
    if isinstance(node, dict):
        return {name: prune_payload(value, depth - 1) for name, value in node.items() if value is not None and depth}
    if isinstance(node, list):
        return [prune_payload(value, depth - 1) for value in node if depth]
    return node


def _matches_schema(schema: type[BaseModel], value: object) -> bool:
    try:
        schema.model_validate(value)
    except ValidationError:
        return False
    return True
