"""Finds the messages that one workspace received during a gap, and handles them as events."""

from typing import Any

from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.slack import markup
from adapters.slack.message_events import SlackMessageEventHandler
from adapters.slack.parsing import is_from_human
from adapters.slack.payloads import is_valid_message_event, prune_payload
from adapters.slack.rooms import ChannelHints, parse_channel_type
from adapters.slack.web_api import LOOKUP_TIMEOUT_SECONDS, PAGE_SIZE, Json, RateLimitedError
from adapters.slack.workspace import SlackWorkspace, is_dm
from adapters.transport.cache import compute_deadline

MAX_CHANNELS_PER_BACKFILL = 200
MAX_MESSAGES_PER_CHANNEL = 100
"""Also the limit per thread. A new reply to a message older than these is not found."""
MAX_THREADS_PER_CHANNEL = 20
_MAX_FETCH_ATTEMPTS = 3


async def backfill_workspace(
    workspace: SlackWorkspace, message_handler: SlackMessageEventHandler, since: float
) -> None:
    """Pass the messages sent after the timestamp `since` to `message_handler`. Safe to repeat.

    If one channel fails, the others are still read, and then the error is raised.
    """
    last_error = None
    for channel in await _list_recent_channels(workspace):
        hints = ChannelHints(parse_channel_type(channel), bool(channel.get("is_ext_shared")))
        try:
            events = await _fetch_events_since(workspace, channel["id"], since)
            is_group_dm = hints.channel_type == "mpim"
            for event in _filter_candidate_events(events, workspace.bot_user_id, is_group_dm=is_group_dm):
                await message_handler.handle_event(workspace, event, hints, compute_deadline(LOOKUP_TIMEOUT_SECONDS))
        except PlatformRefusedError:
            pass  # A retry would be refused too, as when an ephemeral notice about a message cannot be posted.
        except Exception as error:  # noqa: BLE001 - a Slack outage, or any error from the event sink
            last_error = error
    if last_error:
        raise last_error


async def _list_recent_channels(workspace: SlackWorkspace) -> list[Json]:
    """Return the bot's most recently updated channels, with DMs first."""
    channels: dict[str, Json] = {}
    for team_id in await workspace.user_resolver.list_team_ids():
        response = await workspace.api.call_with_retry(
            "users.conversations",
            types="im,mpim,private_channel,public_channel",
            exclude_archived=True,
            limit=PAGE_SIZE - 1,
            team_id=team_id,
        )
        channels |= {channel["id"]: channel for channel in response["channels"]}
    recent_channels = sorted(channels.values(), key=lambda channel: -channel.get("updated", 0))[
        :MAX_CHANNELS_PER_BACKFILL
    ]
    return sorted(recent_channels, key=lambda channel: not channel.get("is_im"))


async def _fetch_events_since(workspace: SlackWorkspace, channel: str, since: float) -> list[Json]:
    """Return the human messages sent in `channel` after `since`, as events, oldest first."""
    bot_user_id = workspace.bot_user_id
    messages = await _fetch_messages(workspace, "conversations.history", channel=channel)
    roots = [message for message in messages if _may_have_new_human_replies(message, bot_user_id, since)]
    for root in roots[:MAX_THREADS_PER_CHANNEL]:
        messages += await _fetch_messages(
            workspace, "conversations.replies", channel=channel, ts=root["ts"], oldest=f"{since:.6f}"
        )
    events = (_build_message_event(message, channel) for message in messages if is_from_human(message, bot_user_id))
    events_by_timestamp = {float(event["ts"]): event for event in events if is_valid_message_event(event)}
    return [events_by_timestamp[timestamp] for timestamp in sorted(events_by_timestamp) if timestamp > since]


async def _fetch_messages(workspace: SlackWorkspace, method: str, **arguments: Any) -> list[Json]:
    """Return one page of messages from `method`, fetched at low priority, or [] if Slack refuses the call."""
    failure_count = 0
    while True:
        await workspace.api.acquire_low_priority_permit(method)
        try:
            response = await workspace.api.send_request(method, limit=MAX_MESSAGES_PER_CHANNEL, **arguments)
        except PlatformRefusedError:
            return []
        except RateLimitedError:
            pass  # Acquiring the next permit waits for Retry-After.
        except PlatformUnavailableError:
            failure_count += 1
            if failure_count == _MAX_FETCH_ATTEMPTS:
                raise
        else:
            return list(prune_payload(response["messages"]))


def _may_have_new_human_replies(root: Json, bot_user_id: str, since: float) -> bool:
    """Return whether the thread under `root` is worth fetching.

    Every bot reply creates a thread, and fetching all of those would multiply the duration of a backfill.
    """
    return float(root.get("latest_reply", 0)) > since and not has_only_bot_replies(root, bot_user_id)


def has_only_bot_replies(root: Json, bot_user_id: str) -> bool:
    reply_user_ids = root.get("reply_users")
    return bool(reply_user_ids and all(user == bot_user_id or user.startswith("B") for user in reply_user_ids))


def _build_message_event(message: Json, channel: str) -> Json:
    """Return the event that Slack would have sent for the history entry `message`.

    In history, a thread root has a `thread_ts` equal to its `ts`. The original event had none.
    """
    event = message | {"type": "message", "channel": channel}
    return {name: value for name, value in event.items() if (name, value) != ("thread_ts", message.get("ts"))}


def _filter_candidate_events(events: list[Json], bot_user_id: str, *, is_group_dm: bool) -> list[Json]:
    """Return `events` without the unaddressed ones that precede the last addressed event of their thread.

    The core is subscribed to that thread by now, but may not have been when they were sent.
    """

    def is_addressed(event: Json) -> bool:
        needs_no_mention = is_dm(event["channel"]) or (is_group_dm and "thread_ts" not in event)
        return needs_no_mention or markup.mentions_user(event.get("text", ""), bot_user_id)

    last_addressed_at = {event.get("thread_ts"): float(event["ts"]) for event in events if is_addressed(event)}
    return [
        event
        for event in events
        if is_addressed(event) or float(event["ts"]) > last_addressed_at.get(event.get("thread_ts"), 0)
    ]
