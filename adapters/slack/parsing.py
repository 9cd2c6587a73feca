"""Extracts the author type, timestamp, text and attachments of one Slack message."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime

from adapters.contract.events import Attachment
from adapters.slack import markup
from adapters.slack.users import SYSTEM_USER_IDS
from adapters.slack.web_api import Json
from adapters.slack.workspace import SlackWorkspace
from adapters.transport.cache import await_or_none

MAX_NAME_LOOKUPS = 30
"""The limit for one message or thread. Further ids are left unresolved."""
CONTENT_SUBTYPES = (None, "bot_message", "file_share", "me_message", "thread_broadcast")
"""Every other subtype is a system message, such as `channel_join`."""


def is_from_human(message: Json, bot_user_id: str) -> bool:
    is_bot = message.get("bot_id") or message.get("subtype") == "bot_message"
    return not is_bot and message.get("user") not in (None, bot_user_id, *SYSTEM_USER_IDS)


def parse_timestamp(ts: str) -> datetime:
    return datetime.fromtimestamp(float(ts), UTC)


async def fetch_display_names(workspace: SlackWorkspace, ids: Iterable[str], deadline: float) -> dict[str, str]:
    """Map user and channel `ids` to their names. An id that is not resolved by `deadline` maps to itself."""

    async def fetch_name(entity_id: str) -> str:
        if not entity_id.startswith(("U", "W")):
            return await await_or_none(workspace.room_resolver.fetch_channel_name(entity_id), deadline) or entity_id
        user = await workspace.user_resolver.find_user(entity_id, deadline)
        return user.name if user else entity_id

    unique_ids = list(dict.fromkeys(ids))[:MAX_NAME_LOOKUPS]
    return dict(zip(unique_ids, await asyncio.gather(*map(fetch_name, unique_ids)), strict=True))


async def resolve_message_text(workspace: SlackWorkspace, message: Json, deadline: float) -> str:
    """Return the text of `message` as Markdown, with forwarded messages and without the mention of the bot."""
    text = markup.strip_mention(message.get("text") or "", workspace.bot_user_id)
    text += markup.extract_forwarded_text(message)
    names = await fetch_display_names(workspace, markup.find_mentioned_ids(text), deadline)
    return markup.to_markdown(text.strip(), names)


async def resolve_attachments(workspace: SlackWorkspace, message: Json, deadline: float) -> tuple[Attachment, ...]:
    async def resolve_attachment(file: Json) -> Attachment:
        if file.get("file_access") == "check_file_info":  # In a Slack Connect channel, the event has only the id.
            response = await await_or_none(workspace.api.call_with_timeout("files.info", file=file["id"]), deadline)
            file = response["file"] if response else file
        return Attachment(
            id=file["id"],
            name=file.get("name") or file.get("title") or "file",
            media_type=file.get("mimetype") or "application/octet-stream",
            size=file.get("size") or 0,
            url=file.get("url_private") or "",
            message_id=message["ts"],
        )

    return tuple(await asyncio.gather(*map(resolve_attachment, list_existing_files(message))))


def list_existing_files(message: Json) -> list[Json]:
    """Return the files of `message`, without the placeholders of deleted ones."""
    return [file for file in message.get("files") or () if "id" in file and file.get("mode") != "tombstone"]
