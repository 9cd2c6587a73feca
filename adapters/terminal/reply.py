"""The terminal's `Reply`, and the state that it shares with the input loop."""

import asyncio
from dataclasses import dataclass, field

from adapters.contract.components import Button
from adapters.contract.events import Message
from adapters.contract.protocols import PlatformRefusedError, ReplyStoppedError
from adapters.terminal.console import Console


@dataclass(slots=True)
class PendingMessage:
    """The message that is being answered. The adapter reads no further input until it is."""

    message: Message
    interrupt_count: int = 0
    is_answered: bool = False
    buttons: tuple[Button, ...] = ()
    """The buttons of an ephemeral message that the reply is waiting on. The last one declines."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def record_interrupt(self) -> None:
        self.interrupt_count += 1
        self.changed.set()


class TerminalReply:
    """The `Reply` that previews and prints the answer to `message` on `console`.

    If `pending` is None, `message` is from an earlier run, so its reply has a heading and no preview.
    """

    def __init__(self, console: Console, message: Message, pending: PendingMessage | None) -> None:
        self._console = console
        self._message = message
        self._pending = pending

    def show_activity(self, activity: str) -> None:
        if self._pending:
            self._console.show_activity(activity)

    def append_text(self, text: str) -> None:
        if not self._pending:
            return
        if self._pending.interrupt_count:
            raise ReplyStoppedError("The user stopped the reply with Ctrl-C.")
        self._console.append_preview(text)

    async def send_final_text(self, text: str, *, footer: str = "") -> None:
        self.clear_preview()
        heading = "" if self._pending else f"In answer to an earlier message from {self._message.author.name}:"
        try:
            if text or footer:
                await self._console.show_reply(text, heading=heading, footer=footer)
        except OSError as error:
            raise PlatformRefusedError("Standard output is closed, so the reply was not printed.") from error
        finally:
            if self._pending:
                self._pending.is_answered = True

    def clear_preview(self) -> None:
        if self._pending:
            self._console.clear_preview()

    def close(self) -> None:
        self.clear_preview()
        if self._pending:
            self._pending.changed.set()
