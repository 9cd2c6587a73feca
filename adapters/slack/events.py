"""Routes each Events API payload to the handler for its type."""

import structlog

from adapters.contract.events import ChannelDeleted, FileDeleted, MembershipChanged, RoomChanged, StopRequested
from adapters.contract.protocols import EventSink
from adapters.slack.config import PLATFORM
from adapters.slack.installation import InstallationKey
from adapters.slack.installation_registry import InstallationRegistry, NotInstalledError
from adapters.slack.interactions import SlackInteractionHandler
from adapters.slack.message_events import SlackMessageEventHandler
from adapters.slack.payloads import is_valid_message_event, is_valid_user, prune_payload
from adapters.slack.rooms import ChannelHints
from adapters.slack.status import clear_status
from adapters.slack.web_api import LOOKUP_TIMEOUT_SECONDS, Json, SlackRefusedError
from adapters.slack.workspace import SlackWorkspace, build_conversation_key
from adapters.transport.cache import compute_deadline

log = structlog.get_logger()

EVENT_LOOKUP_TIMEOUT_SECONDS = 2.0
"""Slack requires an acknowledgement within three seconds. The remainder is for storing the event."""
_VISIBILITY_CHANGE_SUBTYPES = ("channel_convert_to_private", "channel_convert_to_public")


class EventRouter:
    def __init__(
        self,
        event_sink: EventSink,
        registry: InstallationRegistry,
        message_handler: SlackMessageEventHandler,
        interaction_handler: SlackInteractionHandler,
    ) -> None:
        self._event_sink = event_sink
        self._registry = registry
        self._message_handler = message_handler
        self._interaction_handler = interaction_handler

    async def handle_payload(self, installation_key: InstallationKey, payload: Json) -> None:
        """Store or ignore the event in `payload`. When this returns, the event may be acknowledged."""
        payload = prune_payload(payload)
        event = payload["event"]
        try:
            ignore_reason = await self._route_event(
                installation_key, payload, compute_deadline(EVENT_LOOKUP_TIMEOUT_SECONDS)
            )
        except NotInstalledError:
            ignore_reason = "the app is not installed in its workspace"
        if ignore_reason:
            event_id = payload.get("event_id")
            log.debug("slack_event_ignored", reason=ignore_reason, type=event.get("type"), event_id=event_id)

    async def _route_event(self, installation_key: InstallationKey, payload: Json, deadline: float) -> str:
        """Handle the event. Return the reason why it was ignored, or "" if it was not."""
        event = payload["event"]
        match event:
            case {"type": "app_uninstalled"} | {"type": "tokens_revoked", "tokens": {"bot": [_, *_]}}:
                return await self._handle_uninstall(installation_key, payload.get("event_time") or float("inf"))

        workspace = await self._registry.get_workspace(installation_key)
        match event:
            case {"type": "message", "subtype": subtype, "channel": str(channel)} if (
                subtype in _VISIBILITY_CHANGE_SUBTYPES
            ):
                workspace.room_resolver.invalidate_channel(channel)
                await self._enqueue_room_change(workspace, channel, deadline)
            case {"type": "message" | "app_mention", "channel": str()} if is_valid_message_event(event):
                hints = ChannelHints(event.get("channel_type"), bool(payload.get("is_ext_shared_channel")))
                return await self._message_handler.handle_event(workspace, event, hints, deadline)
            case {"type": "channel_shared" | "channel_unshared", "channel": str(channel)}:
                workspace.room_resolver.invalidate_channel(channel)
                await self._enqueue_room_change(workspace, channel, deadline)
            case {
                "type": "member_joined_channel" | "member_left_channel" as event_type,
                "channel": str(channel),
                "user": str(user),
            }:
                is_member = event_type == "member_joined_channel"
                workspace.room_resolver.update_membership(channel, user, is_member=is_member)
                await self._enqueue_room_change(workspace, channel, deadline)
            case {"type": "channel_deleted" | "group_deleted", "channel": str(channel)}:
                return await self._handle_channel_deletion(workspace, channel)
            case {"type": "file_deleted", "file_id": str(file_id)}:
                await self._event_sink.enqueue_event(
                    FileDeleted(PLATFORM, workspace.installation_key.workspace, file_id)
                )
            case {"type": "user_change" | "team_join", "user": user} if is_valid_user(user):
                return await self._handle_user_change(workspace, user)
            case {"type": "subteam_created" | "subteam_updated" | "subteam_members_changed"}:
                workspace.user_resolver.invalidate_user_groups(payload.get("team_id", ""))
            case {"type": "agent_session_stopped", "channel": str(channel), "thread_ts": str(ts), "user": str(user)}:
                await self._handle_stop_request(workspace, channel, ts, user)
            case {"type": "app_home_opened", "user": str(user), "tab": "home"}:
                self._interaction_handler.publish_app_home(workspace, user, event.get("channel"))
            case {"type": "app_home_opened", "channel": str(channel), "tab": "messages"}:
                self._interaction_handler.suggest_prompts(workspace, channel)
            case _:
                return "it is of an unknown type, or lacks a field"
        return ""

    async def _handle_uninstall(self, installation_key: InstallationKey, uninstalled_at: float) -> str:
        if not await self._registry.remove_installation(installation_key, uninstalled_at=uninstalled_at):
            return "the workspace still has an installation"
        await self._event_sink.enqueue_event(MembershipChanged(PLATFORM, installation_key.workspace, is_active=False))
        return ""

    async def _handle_channel_deletion(self, workspace: SlackWorkspace, channel: str) -> str:
        """Report the deletion of `channel`, unless Slack still describes it.

        The event tells clients to drop the channel from their lists, and acting on it cannot be undone.
        """
        workspace.room_resolver.invalidate_channel(channel)
        try:
            await workspace.api.call_with_timeout("conversations.info", channel=channel)
        except SlackRefusedError:
            await self._event_sink.enqueue_event(ChannelDeleted(workspace.build_channel_ref(channel)))
            return ""
        return "the channel still exists"

    async def _enqueue_room_change(self, workspace: SlackWorkspace, channel: str, deadline: float) -> None:
        room = await workspace.room_resolver.fetch_room(channel, deadline)
        await self._event_sink.enqueue_event(RoomChanged(workspace.build_channel_ref(channel), room))

    async def _handle_user_change(self, workspace: SlackWorkspace, user_payload: Json) -> str:
        user, previous_user = workspace.user_resolver.update_user(user_payload)
        if user.is_bot or user.is_other_organization:
            return "the user is a bot or belongs to another organization"
        if user.is_guest and not (previous_user and previous_user.is_guest):
            workspace.background_tasks.start_task(self._enqueue_guest_room_changes(workspace, user.id, user.team))
        # Enqueue even if nothing seems to have changed: another process may have received the deactivation.
        await self._event_sink.enqueue_event(
            MembershipChanged(PLATFORM, workspace.installation_key.workspace, not user.is_deactivated, user.id)
        )
        return ""

    async def _enqueue_guest_room_changes(self, workspace: SlackWorkspace, user: str, team: str) -> None:
        """Enqueue a `RoomChanged` for each channel of `user`, who has just become a guest."""
        types = "public_channel,private_channel,mpim"
        async for page in workspace.api.iterate_pages(
            "users.conversations", "channels", user=user, types=types, team_id=team
        ):
            for channel in page:
                await self._enqueue_room_change(workspace, channel["id"], compute_deadline(LOOKUP_TIMEOUT_SECONDS))

    async def _handle_stop_request(self, workspace: SlackWorkspace, channel: str, thread: str, user: str) -> None:
        if request_stop := workspace.stop_callbacks.get((channel, thread)):
            request_stop()
        channel_ref = workspace.build_channel_ref(channel, thread)
        await self._event_sink.enqueue_event(StopRequested(channel_ref, build_conversation_key(channel_ref), user))
        # Slack does not clear the status, and the process that set it may have exited.
        workspace.background_tasks.start_task(clear_status(workspace, channel, thread), drain_on_close=True)
