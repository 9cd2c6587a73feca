"""Fetches the messages that precede a message in its thread or group DM."""

import asyncio
from contextlib import suppress

from adapters.contract.events import HistoryMessage, Message, ThreadHistory
from adapters.contract.protocols import PlatformError
from adapters.slack import markup
from adapters.slack.parsing import CONTENT_SUBTYPES, fetch_display_names, parse_timestamp, resolve_attachments
from adapters.slack.web_api import PAGE_SIZE, Json, get_next_cursor
from adapters.slack.workspace import SlackWorkspace, is_dm
from adapters.transport.cache import compute_deadline

MAX_HISTORY_MESSAGES = 50
HISTORY_TIMEOUT_SECONDS = 3.0
_NAME_LOOKUP_TIMEOUT_SECONDS = 1.5
_MAX_THREAD_PAGES = 5


async def fetch_thread_history(workspace: SlackWorkspace, message: Message, *, after: str) -> ThreadHistory:
    channel_ref = message.channel_ref
    if channel_ref.thread == message.id or (not channel_ref.thread and is_dm(channel_ref.channel)):
        return ThreadHistory()
    messages_by_ts, is_complete = await _fetch_messages(workspace, message, after)
    eligible = [
        messages_by_ts[ts]
        for ts in sorted(messages_by_ts, key=float)
        if float(after or 0) < float(ts) < float(message.id) and messages_by_ts[ts].get("subtype") in CONTENT_SUBTYPES
    ]
    selected = eligible
    if len(eligible) > MAX_HISTORY_MESSAGES:
        # Keep the thread root and the newest replies.
        root = eligible[:1] if eligible[0]["ts"] == channel_ref.thread else []
        selected = root + eligible[len(root) - MAX_HISTORY_MESSAGES :]
    is_truncated = not is_complete or len(selected) < len(eligible)
    return ThreadHistory(await _build_history_messages(workspace, selected), is_truncated=is_truncated)


async def _fetch_messages(workspace: SlackWorkspace, message: Message, after: str) -> tuple[dict[str, Json], bool]:
    """Return the messages between the id `after` and `message`, keyed by `ts`, and whether all were fetched."""
    channel = message.channel_ref.channel
    thread = message.channel_ref.thread
    # Slack paginates a thread oldest first. It paginates a channel newest first, so there one page is enough.
    if thread:
        method, max_pages, page_size = "conversations.replies", _MAX_THREAD_PAGES, PAGE_SIZE
    else:
        method, max_pages, page_size = "conversations.history", 1, MAX_HISTORY_MESSAGES
    arguments = {"channel": channel, "ts": thread or None, "oldest": after or None, "latest": message.id}
    messages_by_ts: dict[str, Json] = {}
    cursor = None
    with suppress(PlatformError, TimeoutError):
        async with asyncio.timeout(HISTORY_TIMEOUT_SECONDS):
            for _ in range(max_pages):
                page = await workspace.api.call_without_waiting(method, limit=page_size, cursor=cursor, **arguments)
                messages_by_ts |= {entry["ts"]: entry for entry in page["messages"]}
                if not (cursor := get_next_cursor(page)):
                    return messages_by_ts, True
    return messages_by_ts, False


async def _build_history_messages(workspace: SlackWorkspace, messages: list[Json]) -> tuple[HistoryMessage, ...]:
    deadline = compute_deadline(_NAME_LOOKUP_TIMEOUT_SECONDS)
    texts = [markup.extract_text_with_blocks(message) for message in messages]
    author_ids = [message["user"] for message in reversed(messages) if "user" in message and not _get_bot_name(message)]
    names, attachments = await asyncio.gather(
        fetch_display_names(workspace, author_ids + markup.find_mentioned_ids("\n".join(texts)), deadline),
        asyncio.gather(*(resolve_attachments(workspace, message, deadline) for message in messages)),
    )
    history_messages = []
    for message, text, files in zip(messages, texts, attachments, strict=True):
        user = message.get("user") or message.get("bot_id") or ""
        history_messages.append(
            HistoryMessage(
                id=message["ts"],
                user=user,
                name=_get_bot_name(message) or names.get(user, user),
                text=markup.to_markdown(markup.strip_mention(text, workspace.bot_user_id), names),
                at=parse_timestamp(message["ts"]),
                is_own_message=user == workspace.bot_user_id,
                attachments=files,
            )
        )
    return tuple(history_messages)


def _get_bot_name(message: Json) -> str:
    return str(message.get("username") or (message.get("bot_profile") or {}).get("name") or "")
