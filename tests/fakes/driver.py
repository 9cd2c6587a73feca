"""The interface through which a test acts as a platform's users. Each fake platform implements `PlatformDriver`.

The users are "ana" and "ben" (members), "root" (an admin) and "guest" (an external user or, on Discord, a user in no
served server). The rooms are "dm", "general" and "random" (open), and "secret" (closed).
"""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class SentMessage:
    id: str
    user: str
    room: str
    thread: str = ""


class CommandResponse(Protocol):
    """The private response to a command."""

    text: str
    """All of its visible text, without markup escapes."""
    labels: list[str]

    async def click_control(self, label: str, *, user=None, input_text=None, selection=None) -> CommandResponse:
        """Use the first control with `label`. `input_text` fills in its modal, and `selection` is a select's value."""

    def is_replacement_of(self, panel: CommandResponse) -> bool:
        """Return whether this response to a click on `panel` is displayed in its place. The terminal lacks it."""


class PlatformDriver(Protocol):
    """Use it with `async with`. On exit, it fails the test if a platform limit was exceeded or anyone was notified."""

    platform: str
    env: dict[str, str]
    """The environment variables that connect a tactful process to the fake platform."""

    def create_adapter(self, commands): ...
    def get_owner(self, user: str, room: str = "general") -> str:
        """Return the `platform:workspace:user` id of `user` in `room`."""

    def resolve_id(self, name: str) -> str:
        """Return the platform's id for a user, room or role. Only platforms with pickers need it."""

    async def wait_until_connected(self, count: int = 1) -> None:
        """Wait until `count` bots are connected and can receive events."""

    async def send_message(
        self, text, *, user="ana", room="dm", parent: SentMessage | None = None, mention=True, files=()
    ) -> SentMessage:
        """Send `text` as `user`, in the thread of `parent` if given. `files` are (name, media type, bytes) tuples."""

    async def edit_message(self, sent: SentMessage, text: str, *, mention=True) -> None: ...
    async def delete_message(self, sent: SentMessage) -> None: ...
    async def delete_file(self, sent: SentMessage, name: str) -> None: ...
    async def delete_channel(self, room: str) -> None: ...
    def remove_bot(self, room: str) -> None: ...
    async def set_private(self, room: str, is_private: bool) -> None: ...

    def list_replies(self, sent: SentMessage) -> list[str]:
        """Return the current text, including any footer, of each bot message that replies to `sent`."""

    async def run_command(self, line: str, *, user="ana", room="dm") -> CommandResponse:
        """Run the slash command `line`, which is given without its slash. A progress notice is skipped."""

    def list_private_texts(self, user: str) -> list[str]:
        """Return the text of each ephemeral message and DM sent to `user`, excluding replies."""

    def list_sent_files(self, user: str) -> list[tuple[str, bytes]]: ...
