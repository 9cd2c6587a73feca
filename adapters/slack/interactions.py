"""Handles slash commands, buttons, selects, modals and the Home tab.

The handlers return immediately, so that the payload is acknowledged in time, and respond from a background task.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import structlog

from adapters.contract.components import Button, Command, CommandSpec, Panel
from adapters.contract.protocols import EventSink, PlatformError
from adapters.slack import markup
from adapters.slack.blocks import DISABLE_UNFURL_ARGS, MODAL_FIELD_ID, SlackControl, build_modal_view
from adapters.slack.home import build_introduction_blocks
from adapters.slack.manifest import SUGGESTED_PROMPTS
from adapters.slack.parsing import fetch_display_names
from adapters.slack.private_messages import list_team_user_groups, render_panel, send_ephemeral, send_file
from adapters.slack.rooms import ChannelHints
from adapters.slack.web_api import LOOKUP_TIMEOUT_SECONDS, Json, map_network_errors
from adapters.slack.workspace import SlackWorkspace
from adapters.transport.cache import compute_deadline
from adapters.transport.progress import run_with_progress

log = structlog.get_logger()

APP_HOME_COMMAND_LINE = "memory show"
_MODAL_LOOKUP_TIMEOUT_SECONDS = 1.5
"""A modal must open within three seconds of the click."""
_NAME_LOOKUP_TIMEOUT_SECONDS = 1.5
_COMMAND_FAILED_PANEL = Panel("Something went wrong on my side. Please try again.")
_WRONG_USER_PANEL = Panel("That button or menu is for someone else. Type `/memory` to get your own.")


@dataclass(frozen=True, slots=True)
class _Origin:
    """Where the response to an interaction goes. A modal carries it to its submission in `private_metadata`."""

    user: str
    channel: str
    response_url: str = ""
    """Empty for the Home tab."""
    replaces_original: bool = False

    @classmethod
    def from_dict(cls, fields: Json) -> _Origin:
        return cls(fields["user"], fields["channel"], fields["response_url"], fields["replaces"])

    def to_dict(self) -> Json:
        """Return the stored form. Its keys must not change, because a modal can stay open across an upgrade."""
        return {
            "user": self.user,
            "channel": self.channel,
            "response_url": self.response_url,
            "replaces": self.replaces_original,
        }


class SlackInteractionHandler:
    def __init__(self, event_sink: EventSink, commands: tuple[CommandSpec, ...]) -> None:
        self._event_sink = event_sink
        self._command_names = [command.name for command in commands]

    def handle_slash_command(self, workspace: SlackWorkspace, body: Json) -> None:
        # Another app may own /memory, so a command may be registered with a prefix, as in /tactful-memory.
        registered_name = body["command"].lstrip("/")
        name = next((name for name in self._command_names if registered_name.endswith(f"-{name}")), registered_name)
        command_line = f"{name} {markup.to_command_line(body.get('text') or '')}".strip()
        self._start_command(workspace, _Origin(body["user_id"], body["channel_id"], body["response_url"]), command_line)

    def handle_block_action(self, workspace: SlackWorkspace, body: Json) -> None:
        action = body["actions"][0]
        user = body["user"]["id"]
        control = SlackControl.from_action_id(action["action_id"])
        if control is None:
            log.debug("slack_action_ignored", reason="the action_id has an unknown format")
            return
        if view := body.get("view"):
            origin = _Origin(user, view["private_metadata"])
        else:
            channel = body["container"]["channel_id"]
            origin = _Origin(user, channel, body["response_url"], replaces_original=control.user == user)
        if control.user != user:
            workspace.background_tasks.start_task(
                self._send_panel(workspace, origin, _WRONG_USER_PANEL, ""), drain_on_close=True
            )
            return
        option_value = (action.get("selected_option") or {}).get("value")
        selection = option_value or action.get("selected_conversation") or action.get("selected_user")
        command_line = f"{control.command_line} {selection}" if selection else control.command_line
        self._start_command(
            workspace, origin, command_line, trigger_id=body["trigger_id"] if control.opens_modal else ""
        )

    def handle_view_submission(self, workspace: SlackWorkspace, body: Json) -> None:
        private_metadata = json.loads(body["view"]["private_metadata"])
        origin = _Origin.from_dict(private_metadata["origin"])
        input_text = body["view"]["state"]["values"][MODAL_FIELD_ID][MODAL_FIELD_ID]["value"] or ""
        if origin.user == body["user"]["id"]:
            self._start_command(workspace, origin, f"{private_metadata['line']} {input_text}")

    def publish_app_home(self, workspace: SlackWorkspace, user: str, channel: str | None) -> None:
        async def publish_view() -> None:
            dm_channel = channel or await workspace.open_dm_channel(user)
            workspace.room_resolver.cache_dm_channel(dm_channel, user)
            await self._run_command(workspace, _Origin(user, dm_channel), APP_HOME_COMMAND_LINE)

        workspace.background_tasks.start_task(publish_view())

    def suggest_prompts(self, workspace: SlackWorkspace, channel: str) -> None:
        method = "assistant.threads.setSuggestedPrompts"
        workspace.background_tasks.start_task(
            workspace.api.call_without_waiting(method, channel_id=channel, prompts=SUGGESTED_PROMPTS)
        )

    def _start_command(
        self, workspace: SlackWorkspace, origin: _Origin, command_line: str, *, trigger_id: str = ""
    ) -> None:
        workspace.background_tasks.start_task(
            self._run_command(workspace, origin, command_line, trigger_id), drain_on_close=True
        )

    async def _run_command(
        self, workspace: SlackWorkspace, origin: _Origin, command_line: str, trigger_id: str = ""
    ) -> None:
        """Run `command_line` and send its panel to `origin`. With `trigger_id`, open the panel's modal instead."""
        deadline = compute_deadline(_MODAL_LOOKUP_TIMEOUT_SECONDS if trigger_id else LOOKUP_TIMEOUT_SECONDS)
        room, author = await asyncio.gather(
            workspace.room_resolver.fetch_room(origin.channel, deadline, ChannelHints(None)),
            workspace.user_resolver.fetch_member(origin.user, deadline),
        )
        try:
            command = Command(workspace.build_channel_ref(origin.channel), room, author, command_line)
            show_panel = partial(self._send_panel, workspace, origin, command_line=command_line)
            panel = await run_with_progress(self._event_sink.run_command(command), show_panel)
        except Exception:
            await self._send_panel(workspace, origin, _COMMAND_FAILED_PANEL, command_line)
            raise
        if trigger_id and panel.modal:
            private_metadata = json.dumps({"origin": origin.to_dict(), "line": panel.modal.command_line})
            # If the trigger has expired, fall back to the panel, whose text says what to type.
            with suppress(PlatformError):
                await workspace.api.call_without_waiting(
                    "views.open", trigger_id=trigger_id, view=build_modal_view(panel.modal, private_metadata)
                )
                return
        try:
            await send_file(workspace, origin.user, panel)
        except PlatformError as error:
            panel = Panel(f"I could not send you the file. {error}")
        if panel.ids:
            panel = panel.replace_ids_with_names(await _fetch_mention_labels(workspace, origin.user, panel.ids))
        await self._send_panel(workspace, origin, replace(panel, file=None), command_line)

    async def _send_panel(self, workspace: SlackWorkspace, origin: _Origin, panel: Panel, command_line: str) -> None:
        if origin.response_url:
            await _post_to_response_url(workspace, origin, panel)
        else:
            await _publish_home_view(workspace, origin, panel, command_line)


async def _post_to_response_url(workspace: SlackWorkspace, origin: _Origin, panel: Panel) -> None:
    body = await render_panel(workspace, origin.user, panel) | DISABLE_UNFURL_ARGS
    body |= {"response_type": "ephemeral", "replace_original": origin.replaces_original}
    try:
        with map_network_errors():
            async with workspace.api.transport.http_session.post(origin.response_url, json=body, raise_for_status=True):
                pass
    except PlatformError:  # A modal can stay open until after its `response_url` expires.
        await send_ephemeral(workspace, workspace.build_channel_ref(origin.channel), origin.user, panel)


async def _publish_home_view(workspace: SlackWorkspace, origin: _Origin, panel: Panel, command_line: str) -> None:
    """Display `panel`, the result of `command_line`, in the Home tab, with a button that leads back to the start."""
    has_home_button = any(button.command_line == APP_HOME_COMMAND_LINE for button in panel.buttons)
    if command_line != APP_HOME_COMMAND_LINE and not has_home_button:
        panel = replace(panel, buttons=(*panel.buttons, Button("Home", APP_HOME_COMMAND_LINE)))
    blocks = (await render_panel(workspace, origin.user, panel))["blocks"]
    if command_line == APP_HOME_COMMAND_LINE:
        blocks = [*build_introduction_blocks(), *blocks]
    view = {"type": "home", "blocks": blocks, "private_metadata": origin.channel}
    await workspace.api.call_with_retry("views.publish", user_id=origin.user, view=view)


async def _fetch_mention_labels(workspace: SlackWorkspace, viewer: str, ids: tuple[str, ...]) -> dict[str, str]:
    """Map user, user group and channel `ids` to "@name" or "#name". Unresolved ids are omitted."""
    deadline = compute_deadline(_NAME_LOOKUP_TIMEOUT_SECONDS)
    user_and_channel_ids = [entity_id for entity_id in ids if not entity_id.startswith("S")]
    names = await fetch_display_names(workspace, user_and_channel_ids, deadline)
    has_user_group_ids = len(user_and_channel_ids) < len(ids)
    if has_user_group_ids:
        names |= dict(await list_team_user_groups(workspace, viewer))
    return {
        entity_id: ("#" if entity_id[0] in "CG" else "@") + name
        for entity_id, name in names.items()
        if name != entity_id
    }
