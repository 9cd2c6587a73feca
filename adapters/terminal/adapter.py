"""The terminal as a platform: each line is a message, `/in` changes the room, and `/as` changes the user."""

import asyncio
import secrets
import sys
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

import tzlocal

from adapters.contract.components import Button, Command, CommandSpec, File, Panel
from adapters.contract.events import Attachment, ChannelRef, Member, Message, Room, StopRequested, ThreadHistory
from adapters.contract.protocols import EventSink, PlatformRefusedError, Reply, SaveMessageIds
from adapters.terminal.config import PLATFORM
from adapters.terminal.console import Console, Span
from adapters.terminal.identity import InvalidIdentityError, TerminalIdentity, parse_room
from adapters.terminal.panels import render_help_spans, render_panel_spans, save_file
from adapters.terminal.piped import PipedConsole
from adapters.terminal.reply import PendingMessage, TerminalReply

_MAX_SENT_DM_KEYS = 1000


class TerminalAdapter:
    """The `Adapter` for `tactful chat`. It saves files in the working directory or, failing that, in `data_dir`."""

    platform = PLATFORM
    is_backfill_complete = True
    _event_sink: EventSink

    def __init__(
        self,
        commands: tuple[CommandSpec, ...],
        *,
        data_dir: Path,
        stdin: TextIO | None = None,
        stdout: TextIO | None = None,
    ) -> None:
        self._commands = commands
        self._data_dir = data_dir
        self._console = _create_console(stdin or sys.stdin, stdout or sys.stdout)
        self._timezone = _get_local_timezone()
        self._session_id = secrets.token_hex(6)
        self._message_count = 0
        self._identity = TerminalIdentity()
        self._pending: PendingMessage | None = None
        self._typeahead_lines: deque[str | None] = deque()
        self._sent_dm_keys: deque[tuple[str, str]] = deque(maxlen=_MAX_SENT_DM_KEYS)
        self.is_ready = False

    async def start(self, event_sink: EventSink) -> None:
        self._event_sink = event_sink
        self.is_ready = True

    async def listen(self) -> None:
        """Process lines until the end of input, `/quit`, or a second Ctrl-C during one reply."""
        with suppress(BrokenPipeError):
            while self.is_ready and (line := await self._read_line(str(self._identity))) is not None:
                if line.startswith("/"):
                    await self._run_command(line[1:].strip())
                else:
                    await self._send_message(line)
        self.is_ready = False

    async def close(self) -> None:
        self.is_ready = False

    async def fetch_room(self, channel_ref: ChannelRef) -> Room:
        return parse_room(channel_ref)

    async def fetch_member(self, channel_ref: ChannelRef, member: Member) -> Member:
        return member

    @asynccontextmanager
    async def open_reply(
        self, message: Message, *, message_ids: tuple[str, ...], save_message_ids: SaveMessageIds
    ) -> AsyncIterator[Reply]:
        pending = self._pending if self._pending and self._pending.message.id == message.id else None
        reply = TerminalReply(self._console, message, pending)
        try:
            yield reply
        finally:
            reply.close()

    async def fetch_thread_history(self, message: Message, *, after: str) -> ThreadHistory:
        return ThreadHistory()

    async def fetch_permalink(self, channel_ref: ChannelRef, message_id: str) -> str:
        return ""

    async def download_attachment(self, channel_ref: ChannelRef, attachment: Attachment, *, max_bytes: int) -> bytes:
        raise PlatformRefusedError("The terminal chat has no attachments; paste the text instead.")

    async def send_ephemeral(self, channel_ref: ChannelRef, user_id: str, panel: Panel) -> None:
        await self._show_private_panel(user_id, panel)
        if panel.blocks_reply and self._pending and self._pending.message.author.id == user_id:
            self._pending.buttons = panel.buttons
            self._pending.changed.set()

    async def send_direct_message(self, workspace: str, user_id: str, panel: Panel, *, key: str) -> None:
        if (user_id, key) not in self._sent_dm_keys:
            await self._show_private_panel(user_id, panel)
            self._sent_dm_keys.append((user_id, key))

    async def list_admins(self, workspace: str) -> tuple[Member, ...]:
        return (TerminalIdentity().build_member(self._timezone),)

    async def _send_message(self, text: str) -> None:
        """Enqueue `text` as a message and wait for its answer, prompting for any approval that the answer needs."""
        self._message_count += 1
        channel_ref = self._identity.channel_ref
        message = Message(
            id=f"{self._session_id}-{self._message_count}",
            channel_ref=channel_ref,
            conversation_key=f"{channel_ref.channel}.{self._session_id}",
            room=parse_room(channel_ref),
            author=self._identity.build_member(self._timezone),
            text=text,
            at=datetime.now(UTC),
        )
        pending = self._pending = PendingMessage(message)
        try:
            with self._console.open_preview(pending.record_interrupt):
                await self._event_sink.enqueue_event(message)
                await self._wait_for_answer(pending)
            while pending.buttons and self.is_ready and not pending.is_answered:
                await self._prompt_for_button(pending)
                with self._console.open_preview(pending.record_interrupt):
                    await self._wait_for_answer(pending)
        finally:
            self._pending = None

    async def _read_line(self, prompt: str) -> str | None:
        return self._typeahead_lines.popleft() if self._typeahead_lines else await self._console.read_line(prompt)

    async def _prompt_for_button(self, pending: PendingMessage) -> None:
        """Read a line during a reply and run the button that it names, unless the reply changes state first.

        Any other line runs the last button, which declines, and is processed as normal input after the reply.
        """
        buttons, pending.buttons = pending.buttons, ()
        read_task = asyncio.create_task(self._read_line(" or ".join(button.label.lower() for button in buttons)))
        changed_task = asyncio.create_task(pending.changed.wait())
        try:
            await asyncio.wait((read_task, changed_task), return_when=asyncio.FIRST_COMPLETED)
        finally:
            changed_task.cancel()
            if read_task.cancel():
                await asyncio.wait((read_task,))
        if read_task.cancelled():
            return
        line = read_task.result()
        selected = _find_button(line or "", buttons)
        if selected is None and line != "":
            self._typeahead_lines.append(line)
        await self._run_command((selected or buttons[-1]).command_line)

    async def _wait_for_answer(self, pending: PendingMessage) -> None:
        """Wait until `pending` is answered or has buttons. The first Ctrl-C requests a stop, and the second quits."""
        message = pending.message
        is_stop_requested = False
        while True:
            await pending.changed.wait()
            pending.changed.clear()
            if pending.is_answered or (pending.buttons and not pending.interrupt_count):
                return
            if pending.interrupt_count and not is_stop_requested:
                is_stop_requested = True
                self._console.show_activity("Stopping (Ctrl-C again to leave)")
                await self._event_sink.enqueue_event(
                    StopRequested(message.channel_ref, message.conversation_key, message.author.id)
                )
            if pending.interrupt_count > 1:
                self.is_ready = False
                return

    async def _run_command(self, line: str) -> None:
        name, _, argument = line.partition(" ")
        try:
            match name.casefold():
                case "quit":
                    self.is_ready = False
                case "help" | "":
                    await self._console.show_spans(list(render_help_spans(self._commands)))
                case "in":
                    self._identity = self._identity.with_room(argument.strip())
                case "as":
                    self._identity = self._identity.with_user(argument.strip())
                case _:
                    channel_ref = self._identity.channel_ref
                    author = self._identity.build_member(self._timezone)
                    command = Command(channel_ref, parse_room(channel_ref), author, line)
                    await self._show_panel(await self._run_with_activity(command))
        except InvalidIdentityError as error:
            await self._console.show_spans([(str(error), "")])

    async def _run_with_activity(self, command: Command) -> Panel:
        """Return the result of `command`, and show an activity meanwhile. Ctrl-C does not interrupt an erasure."""
        with self._console.open_preview(lambda: self._console.show_activity("Still working")):
            self._console.show_activity("Working")
            return await self._event_sink.run_command(command)

    async def _show_private_panel(self, user_id: str, panel: Panel) -> None:
        try:
            await self._show_panel(panel, (f"To {user_id}, privately: ", "dim"))
        except OSError as error:
            raise PlatformRefusedError("Standard output is closed, so the private message was not printed.") from error

    async def _show_panel(self, panel: Panel, *heading: Span) -> None:
        spans = [*heading, *render_panel_spans(panel)]
        if panel.file:
            spans.append(("\n" + self._save_file(panel.file), ""))
        await self._console.show_spans(spans)

    def _save_file(self, file: File) -> str:
        """Save `file`, and return a sentence that reports its path or the failure."""
        for directory in (Path(), self._data_dir):
            with suppress(OSError):
                return f"Saved as {save_file(file, directory)}"
        return "The file could not be saved; start the chat from a directory that you can write to."


def _find_button(line: str, buttons: tuple[Button, ...]) -> Button | None:
    buttons_by_name = {
        name: button for button in buttons for name in (button.label.casefold(), f"/{button.command_line}")
    }
    buttons_by_name |= {"y": buttons[0], "yes": buttons[0], "n": buttons[-1], "no": buttons[-1]}
    return buttons_by_name.get(line.strip().casefold())


def _create_console(stdin: TextIO, stdout: TextIO) -> Console:
    if not (stdin.isatty() and stdout.isatty()):
        return PipedConsole(stdin, stdout)
    # Imported here, so that scripts and servers do not wait for prompt-toolkit and rich to load.
    from adapters.terminal.interactive import InteractiveConsole

    return InteractiveConsole(stdin, stdout)


def _get_local_timezone() -> str:
    try:
        return tzlocal.get_localzone_name() or ""
    except LookupError, ValueError:
        return ""
