"""Sends a panel to one user, as an ephemeral message or a DM."""

from adapters.contract.components import Panel, SelectKind
from adapters.contract.events import ChannelRef
from adapters.contract.protocols import PlatformError
from adapters.slack.blocks import DISABLE_UNFURL_ARGS, build_notification_text, build_panel_blocks
from adapters.slack.files import upload_file
from adapters.slack.web_api import LOOKUP_TIMEOUT_SECONDS, Json, SlackRefusedError
from adapters.slack.workspace import SlackWorkspace
from adapters.transport.cache import await_or_none, compute_deadline

DM_METADATA_TYPE = "tactful_direct"
_DEDUPLICATION_WINDOW_SECONDS = 24 * 3600


async def render_panel(workspace: SlackWorkspace, user: str, panel: Panel) -> Json:
    """Return the `text` and `blocks` arguments that display `panel` to `user`."""
    has_role_select = any(select.kind is SelectKind.ROLE for select in panel.selects)
    user_groups = await list_team_user_groups(workspace, user) if has_role_select else []
    return {
        "text": build_notification_text(panel.text) or "tactful",
        "blocks": build_panel_blocks(panel, user, user_groups=user_groups),
    }


async def list_team_user_groups(workspace: SlackWorkspace, user: str) -> list[tuple[str, str]]:
    """Return the id and name of each user group in the team of `user`."""
    team = (await workspace.user_resolver.fetch_user(user)).team
    deadline = compute_deadline(LOOKUP_TIMEOUT_SECONDS)
    user_groups = await await_or_none(workspace.user_resolver.list_user_groups(team), deadline)
    return [(group.id, group.name) for group in user_groups or ()]


async def send_file(workspace: SlackWorkspace, user: str, panel: Panel) -> None:
    """Upload the file of `panel`, if it has one, to the DM with `user`."""
    if panel.file:
        await upload_file(workspace.api, await workspace.open_dm_channel(user), panel.file)


async def send_ephemeral(workspace: SlackWorkspace, channel_ref: ChannelRef, user: str, panel: Panel) -> None:
    await send_file(workspace, user, panel)
    content = await render_panel(workspace, user, panel)
    thread = (
        channel_ref.thread if workspace.threads_with_replies.peek((channel_ref.channel, channel_ref.thread)) else ""
    )
    try:
        await workspace.api.call_with_retry(
            "chat.postEphemeral", channel=channel_ref.channel, user=user, thread_ts=thread or None, **content
        )
    except SlackRefusedError:  # The bot or the user has left the channel, or it was deleted.
        await workspace.api.call_with_retry(
            "chat.postMessage", channel=await workspace.open_dm_channel(user), **content, **DISABLE_UNFURL_ARGS
        )


async def send_direct_message(workspace: SlackWorkspace, user: str, panel: Panel, *, key: str) -> None:
    """Send `panel` to `user`, unless a DM with the same `key` was sent recently."""
    metadata = {"event_type": DM_METADATA_TYPE, "event_payload": {"key": key}}

    async def send_unless_duplicate() -> None:
        channel = await workspace.open_dm_channel(user)
        if not await _is_dm_already_sent(workspace, channel, metadata):
            await send_file(workspace, user, panel)
            content = await render_panel(workspace, user, panel)
            await workspace.api.call_with_retry(
                "chat.postMessage", channel=channel, metadata=metadata, **content, **DISABLE_UNFURL_ARGS
            )

    await workspace.sent_dm_keys.get((user, key), send_unless_duplicate)


async def _is_dm_already_sent(workspace: SlackWorkspace, channel: str, metadata: Json) -> bool:
    """Return whether `channel` has a recent message with `metadata`. Slack has no idempotency keys."""
    oldest = f"{workspace.clock() - _DEDUPLICATION_WINDOW_SECONDS:.6f}"
    try:
        response = await workspace.api.call_without_waiting(
            "conversations.history", channel=channel, oldest=oldest, include_all_metadata=True
        )
    except PlatformError:
        return False  # A duplicate reminder is better than none.
    return any(message.get("metadata") == metadata for message in response["messages"])
