"""Handles slash commands, buttons, selects and modals. Only the invoking user sees the response."""

import asyncio
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import Any

import discord
import structlog

from adapters.contract.components import Command, File, Panel
from adapters.contract.events import ChannelRef, StopRequested
from adapters.contract.protocols import EventSink, PlatformError, PlatformRefusedError
from adapters.discord.client import DiscordClient
from adapters.discord.components import ControlAction, DiscordControl, build_layout_views, build_modal
from adapters.discord.display_names import fetch_display_names
from adapters.discord.errors import map_errors
from adapters.discord.event_queue import ChannelEventQueue
from adapters.discord.outgoing import build_upload
from adapters.discord.parsing import replace_mentions_with_ids
from adapters.discord.private_messages import send_file
from adapters.discord.rooms import DiscordRoomResolver
from adapters.discord.users import DiscordUserResolver
from adapters.streaming.paged_reply import PagedReply
from adapters.transport.progress import run_with_progress
from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

MODAL_TIMEOUT_SECONDS = 2.0
"""Discord requires the initial response within three seconds, and only the initial response can open a modal."""


class DiscordInteractionHandler:
    """Runs the command or control of each interaction, and shows the resulting panel.

    Every process may receive the same interaction. Discord accepts one acknowledgement, whose sender handles it.
    """

    def __init__(
        self,
        client: DiscordClient,
        event_sink: EventSink,
        *,
        background_tasks: BackgroundTasks,
        event_queue: ChannelEventQueue,
        room_resolver: DiscordRoomResolver,
        user_resolver: DiscordUserResolver,
        replies_by_conversation: Mapping[str, PagedReply],
    ) -> None:
        self._client = client
        self._event_sink = event_sink
        self._background_tasks = background_tasks
        self._event_queue = event_queue
        self._room_resolver = room_resolver
        self._user_resolver = user_resolver
        self._replies_by_conversation = replies_by_conversation
        client.add_event_handler("interaction", self._on_interaction)

    def _on_interaction(self, interaction: discord.Interaction) -> None:
        self._background_tasks.start_task(self._handle_interaction(interaction), drain_on_close=True)

    async def _handle_interaction(self, interaction: discord.Interaction) -> None:
        data: Any = interaction.data or {}
        if interaction.type is discord.InteractionType.application_command:
            await self._run_and_respond(interaction, _parse_command_line(data))
        elif not (control := DiscordControl.from_custom_id(data.get("custom_id", ""))):
            await _send_notice(interaction, "That button or menu no longer works. Run the command again.")
        elif control.user != str(interaction.user.id):
            await _send_notice(interaction, "Only the person who asked can use that button or menu.")
        elif control.action is ControlAction.STOP:
            if await _try_acknowledge(interaction, interaction.response.defer()):
                self._event_queue.submit(interaction.id, partial(self._stop_reply, interaction, control))
        elif control.action is ControlAction.OPEN_MODAL:
            await self._open_modal(interaction, control.command_line)
        else:
            await self._run_and_respond(interaction, " ".join([control.command_line, *_parse_input_values(data)]))

    async def _run_and_respond(self, interaction: discord.Interaction, command_line: str) -> None:
        if await _try_acknowledge(interaction, interaction.response.defer(ephemeral=True)):
            show_panel = partial(self._show_panel, interaction)
            await show_panel(await run_with_progress(self._run_command(interaction, command_line), show_panel))

    async def _open_modal(self, interaction: discord.Interaction, command_line: str) -> None:
        """Run `command_line` and open its modal. If it has none or is too slow, show its panel instead.

        The modal is the acknowledgement, so this is the only case in which a command runs first, in every process.
        """
        command_task = asyncio.create_task(self._run_command(interaction, command_line))
        try:
            await asyncio.wait([command_task], timeout=MODAL_TIMEOUT_SECONDS)
            if command_task.done() and (modal := command_task.result().modal):
                view = build_modal(modal, str(interaction.user.id))
                await _try_acknowledge(interaction, interaction.response.send_modal(view))
            elif await _try_acknowledge(interaction, interaction.response.defer(ephemeral=True)):
                await self._show_panel(interaction, await command_task)
        finally:
            command_task.cancel()

    async def _stop_reply(self, interaction: discord.Interaction, control: DiscordControl) -> None:
        conversation_key = control.command_line
        channel_ref = await self._resolve_channel_ref(interaction)
        if reply := self._replies_by_conversation.get(conversation_key):
            reply.request_stop()
        await self._event_sink.enqueue_event(StopRequested(channel_ref, conversation_key, control.user))

    async def _run_command(self, interaction: discord.Interaction, command_line: str) -> Panel:
        try:
            channel_ref = await self._resolve_channel_ref(interaction)
            author = await self._user_resolver.fetch_member(interaction.guild_id, interaction.user)
            room = await self._room_resolver.fetch_room(channel_ref)
            panel = await self._event_sink.run_command(Command(channel_ref, room, author, command_line))
        except Exception as error:  # noqa: BLE001 - without a response, Discord shows "thinking…" for 15 minutes
            log.error("discord_command_failed", interaction=str(interaction.id), error=type(error).__name__)
            return Panel("Something went wrong on my side. Please try again in a moment.")
        if panel.ids and interaction.guild:
            return panel.replace_ids_with_names(await fetch_display_names(interaction.guild, panel.ids))
        return panel

    async def _resolve_channel_ref(self, interaction: discord.Interaction) -> ChannelRef:
        return await self._room_resolver.resolve_channel_ref(interaction.guild_id, interaction.channel_id or 0)

    async def _show_panel(self, interaction: discord.Interaction, panel: Panel) -> None:
        user = str(interaction.user.id)
        first_view, *follow_up_views = build_layout_views(panel, user) or build_layout_views(Panel("Done."), user)
        with map_errors("answer a command"):
            await interaction.edit_original_response(content=None, view=first_view)
            for view in follow_up_views:
                await interaction.followup.send(view=view, ephemeral=True)
            if panel.file:
                await self._deliver_file(interaction, panel.file)

    async def _deliver_file(self, interaction: discord.Interaction, file: File) -> None:
        """Send `file` by DM or, if that fails, in an ephemeral follow-up."""
        try:
            await send_file(self._client, str(interaction.user.id), file, key=str(interaction.id))
        except PlatformError:
            try:
                with map_errors("send a file"):
                    upload = await asyncio.to_thread(build_upload, file)
                    await interaction.followup.send("I couldn't DM you, so here it is.", file=upload, ephemeral=True)
            except PlatformRefusedError:
                notice = "Discord refused the file. Ask whoever runs this bot to send it with `tactful memory export`."
                await interaction.followup.send(notice, ephemeral=True)


async def _send_notice(interaction: discord.Interaction, text: str) -> None:
    await _try_acknowledge(interaction, interaction.response.send_message(text, ephemeral=True))


async def _try_acknowledge(interaction: discord.Interaction, initial_response: Awaitable[object]) -> bool:
    """Await `initial_response`, and return whether Discord accepted it."""
    try:
        with map_errors("accept the acknowledgement"):
            await initial_response
    except PlatformError as error:
        reason = "another process acknowledged it, or it expired"
        log.debug("discord_event_ignored", reason=reason, interaction=str(interaction.id), error=str(error))
        return False
    return True


def _parse_command_line(node: Any) -> str:
    """Flatten `node`, a command with nested options, to a line such as "memory search tea"."""
    text = replace_mentions_with_ids(str(node["value"])) if "value" in node else node["name"]
    return " ".join([text, *map(_parse_command_line, node.get("options", []))])


def _parse_input_values(data: Any) -> list[str]:
    """Return the values that were chosen in a select or typed in a modal."""
    typed_values = [replace_mentions_with_ids(label["component"]["value"]) for label in data.get("components", [])]
    return [*data.get("values", []), *typed_values]
