"""Slash commands, and the private panels that answer them.

Each control in a panel carries the command line that it runs. An adapter encodes that line in the platform's control
id, so controls need no stored state and keep working after a restart.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from adapters.contract.events import ChannelRef, Member, Room

MAX_COMMAND_LINE_CHARS = 70
"""The limit for a control's command line. Discord's control id has 100 characters, and also holds the user's id."""
MAX_ROWS_PER_PANEL = 6
"""With three buttons in each row and a few below, this fits Discord's limit of 40 components."""
MAX_OPTIONS_PER_SELECT = 25
"""Discord's limit. Slack's is higher."""
ROW_LINK_LABEL = "Open the message"
_MAX_NAME_CHARS = 40


@dataclass(frozen=True, slots=True)
class Argument:
    """The free-text argument of a subcommand. Discord shows `name` and `description` while the member types."""

    name: str
    """One lowercase word. It can change between releases, because adapters read only the argument's value."""
    description: str
    """At most 100 characters, without markup."""
    syntax: str = ""
    """The accepted forms for help text, such as "ID | WORDS". The default is `name` in uppercase."""
    is_required: bool = False


@dataclass(frozen=True, slots=True)
class Subcommand:
    """One subcommand of a slash command. It takes at most one free-text argument."""

    name: str
    summary: str
    argument: Argument | None = None

    @property
    def usage(self) -> str:
        """The name and the argument's syntax, which is in brackets if optional, such as "search [WORDS]"."""
        if self.argument is None:
            return self.name
        syntax = self.argument.syntax or self.argument.name.upper()
        return f"{self.name} {syntax}" if self.argument.is_required else f"{self.name} [{syntax}]"


@dataclass(frozen=True, slots=True)
class CommandSpec:
    """The definition of one slash command, for registration with a platform."""

    name: str
    summary: str
    subcommands: tuple[Subcommand, ...]
    is_admin_only: bool = False


@dataclass(frozen=True, slots=True)
class Command:
    """One invocation of a slash command or a control, for `EventSink.run_command`."""

    channel_ref: ChannelRef
    room: Room
    author: Member
    command_line: str
    """The command without its slash, such as "memory forget k3m9qa". Mentions are replaced by bare ids."""


@dataclass(frozen=True, slots=True)
class Button:
    """Runs `command_line` when clicked, and the resulting panel replaces the current one.

    The adapter must reject a click by anyone but the user for whom the panel was created.
    """

    label: str
    command_line: str
    is_danger: bool = False
    """Whether to style the button as a destructive action."""
    opens_modal: bool = False
    """Whether the result may have a `Modal`, which platforms open only if no response was sent or deferred first."""


class SelectKind(StrEnum):
    """What a `Select` lists: the workspace's channels, roles or users, or its own `choices`."""

    CHANNEL = "channel"
    ROLE = "role"
    USER = "person"
    CHOICE = "choice"


@dataclass(frozen=True, slots=True)
class Select:
    """A menu that behaves like a `Button`, but appends a space and the selected id to `command_line`."""

    label: str
    command_line: str
    kind: SelectKind
    choices: tuple[tuple[str, str], ...] = ()
    """For `SelectKind.CHOICE`: up to `MAX_OPTIONS_PER_SELECT` (id, label) pairs."""


@dataclass(frozen=True, slots=True)
class Modal:
    """A dialog with one text input. Submitting it runs `command_line`, followed by a space and the entered text."""

    title: str
    label: str
    command_line: str
    initial_value: str = ""


@dataclass(frozen=True, slots=True)
class PanelRow:
    """One list item in a panel. Its `text` and `detail` may contain user input: show them literally, not as markup."""

    text: str
    detail: str = ""
    """Secondary text, shown in small type below `text`."""
    buttons: tuple[Button, ...] = ()
    heading: str = ""
    """The title of the group of rows that starts with this one. Show it in bold above `text`."""
    url: str = ""
    """A result of `Adapter.fetch_permalink`. Show it as a link labeled `ROW_LINK_LABEL`, without a preview."""


@dataclass(frozen=True, slots=True)
class File:
    """A file that the bot sends to a user."""

    name: str
    content: bytes


@dataclass(frozen=True, slots=True)
class Panel:
    """A private response to one user. Its total text stays under Discord's limit of 4,000 characters."""

    text: str
    """Text that the core wrote. Only **bold**, `code` and line breaks are markup, and it must not notify anyone."""
    rows: tuple[PanelRow, ...] = ()
    buttons: tuple[Button, ...] = ()
    selects: tuple[Select, ...] = ()
    modal: Modal | None = None
    """Open it in response to a button with `opens_modal`. Otherwise ignore it: `text` says what to type instead."""
    file: File | None = None
    """Send it to the user by DM. The terminal saves it to disk."""
    ids: tuple[str, ...] = ()
    """The user, channel and role ids in the panel. Look up their names and call `replace_ids_with_names`."""
    blocks_reply: bool = False
    """For `Adapter.send_ephemeral`: the reply in progress waits for one of `buttons`, the last of which declines."""

    def replace_ids_with_names(self, names: Mapping[str, str]) -> Self:
        """Return a copy in which each id that is a key of `names` is replaced by its name.

        An id is recognized as a whole code span in `text`, or before a colon at the start of a line in a row. Names
        are user input, so their line breaks and backticks are replaced to keep them from injecting markup.
        """

        def format_name(match: re.Match[str]) -> str:
            name = names.get(match[0], "").replace("`", "'")
            return " ".join(name.split())[:_MAX_NAME_CHARS] or match[0]

        rows = tuple(replace(row, text=re.sub(r"(?m)^\w+(?=:)", format_name, row.text)) for row in self.rows)
        return replace(self, text=re.sub(r"(?<=`)\w+(?=`)", format_name, self.text), rows=rows)
