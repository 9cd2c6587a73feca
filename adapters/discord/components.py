"""Renders panels as Discord components, and encodes each control's action in its `custom_id`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import batched, count
from typing import Any, Self

import discord
from discord import ui

from adapters.contract.components import ROW_LINK_LABEL, Button, Modal, Panel, PanelRow, Select, SelectKind
from adapters.discord.markup import escape_except_bold_and_code, escape_markdown, render_footer, truncate_text
from adapters.discord.outgoing import MAX_MESSAGE_CHARS
from adapters.streaming.splitter import count_utf16_units, split_markdown

# Discord's limits.
MAX_COMPONENTS_PER_MESSAGE = 40
MAX_TEXT_CHARS = 4000
_MAX_BUTTONS_PER_ROW = 5
_MAX_BUTTON_LABEL_CHARS = 80
_MAX_MODAL_LABEL_CHARS = 45
_MAX_OPTION_LABEL_CHARS = 100
_MAX_PLACEHOLDER_CHARS = 150

_SELECTABLE_CHANNEL_TYPES = [
    discord.ChannelType.text,
    discord.ChannelType.news,
    discord.ChannelType.forum,
    discord.ChannelType.voice,
]


class ControlAction(StrEnum):
    RUN = "r"
    """Run `command_line`, with the selected or typed value appended."""
    OPEN_MODAL = "f"
    """Run `command_line`, and open the modal that it returns."""
    STOP = "s"
    """Stop a reply. `command_line` holds its conversation key."""


@dataclass(frozen=True, slots=True)
class DiscordControl:
    """What a control does and who may use it. The `custom_id` holds all of this, so it works after a restart."""

    action: ControlAction
    user: str
    command_line: str

    def to_custom_id(self, position: int = 0) -> str:
        """Encode the control. `position` distinguishes equal controls, as ids must be unique within a message."""
        return f"{self.action}:{position}:{self.user}:{self.command_line}"

    @classmethod
    def from_custom_id(cls, custom_id: str) -> Self | None:
        """Decode `custom_id`, or return None if it is malformed."""
        try:
            action, _, user, command_line = custom_id.split(":", 3)
            return cls(ControlAction(action), user, command_line)
        except ValueError:
            return None


def build_layout_views(panel: Panel, user: str) -> list[ui.LayoutView]:
    """Return one view per message for `panel`, with controls that only `user` may use.

    An empty panel has no view. It has several if its escaped text or its controls exceed the limits of one message.
    """
    views = [_make_stateless(ui.LayoutView(timeout=None))]
    view_chars = 0
    for item in _build_items(panel, user):
        item_chars = count_utf16_units(item.content) if isinstance(item, ui.TextDisplay) else 0
        component_count = 1 + len(item.children) if isinstance(item, ui.ActionRow) else 1
        if (
            view_chars + item_chars > MAX_TEXT_CHARS
            or views[-1].total_children_count + component_count > MAX_COMPONENTS_PER_MESSAGE
        ):
            views.append(_make_stateless(ui.LayoutView(timeout=None)))
            view_chars = 0
        views[-1].add_item(item)
        view_chars += item_chars
    return views if views[0].children else []


def build_plain_message(panel: Panel, user: str) -> tuple[str, ui.View] | None:
    """Return `panel` as the content and buttons of an ordinary message, or None if it needs layout components."""
    content = "\n".join([escape_except_bold_and_code(panel.text), *map(_render_row, panel.rows)]).strip()
    has_other_controls = panel.selects or any(row.buttons for row in panel.rows)
    if (
        has_other_controls
        or len(panel.buttons) > _MAX_BUTTONS_PER_ROW
        or not 0 < count_utf16_units(content) <= MAX_MESSAGE_CHARS
    ):
        return None
    view = ui.View(timeout=None)
    for position, button in enumerate(panel.buttons):
        view.add_item(_build_button(button, user, position))
    return content, _make_stateless(view)


def build_modal(modal: Modal, user: str) -> ui.Modal:
    control = DiscordControl(ControlAction.RUN, user, modal.command_line)
    view = ui.Modal(title=truncate_text(modal.title, _MAX_MODAL_LABEL_CHARS), custom_id=control.to_custom_id())
    text_input: ui.TextInput[ui.Modal] = ui.TextInput(
        custom_id="text",
        style=discord.TextStyle.paragraph,
        default=truncate_text(modal.initial_value, MAX_TEXT_CHARS) or None,
    )
    view.add_item(ui.Label(text=truncate_text(modal.label, _MAX_MODAL_LABEL_CHARS), component=text_input))
    return _make_stateless(view)


def build_stop_button(user: str, conversation_key: str) -> ui.View:
    control = DiscordControl(ControlAction.STOP, user, conversation_key)
    view = ui.View(timeout=None)
    view.add_item(ui.Button(label="Stop", custom_id=control.to_custom_id()))
    return _make_stateless(view)


def _make_stateless[View: ui.View | ui.LayoutView | ui.Modal](view: View) -> View:
    """Stop `view` and return it. discord.py retains every view that it sends, unless the view is stopped."""
    view.stop()
    return view


def _build_items(panel: Panel, user: str) -> Iterator[ui.Item[Any]]:
    positions = count()
    yield from _build_text_displays(escape_except_bold_and_code(panel.text))
    for row in panel.rows:
        yield from _build_text_displays(_render_row(row))
        yield from _build_button_rows(row.buttons, user, positions)
    for select in panel.selects:
        if select.choices or select.kind is not SelectKind.CHOICE:
            yield ui.ActionRow(_build_select(select, user, next(positions)))
    yield from _build_button_rows(panel.buttons, user, positions)


def _render_row(row: PanelRow) -> str:
    """Return the Markdown of `row`. It includes the heading, which would otherwise count as another component."""
    heading = f"### {escape_markdown(row.heading)}\n" if row.heading else ""
    link = f"[{ROW_LINK_LABEL}](<{row.url}>)" if row.url else ""  # The angle brackets suppress the preview.
    return "\n".join(
        filter(None, [heading + escape_markdown(row.text), render_footer(escape_markdown(row.detail)), link])
    )


def _build_text_displays(markup: str) -> Iterator[ui.Item[Any]]:
    for page in split_markdown(markup, MAX_TEXT_CHARS, count_utf16_units):
        yield ui.TextDisplay(page.text.strip())


def _build_button_rows(buttons: Sequence[Button], user: str, positions: Iterator[int]) -> Iterator[ui.Item[Any]]:
    for row in batched(buttons, _MAX_BUTTONS_PER_ROW, strict=False):
        yield ui.ActionRow(*(_build_button(button, user, next(positions)) for button in row))


def _build_button(button: Button, user: str, position: int) -> ui.Item[Any]:
    action = ControlAction.OPEN_MODAL if button.opens_modal else ControlAction.RUN
    return ui.Button(
        label=truncate_text(button.label, _MAX_BUTTON_LABEL_CHARS),
        style=discord.ButtonStyle.danger if button.is_danger else discord.ButtonStyle.secondary,
        custom_id=DiscordControl(action, user, button.command_line).to_custom_id(position),
    )


def _build_select(select: Select, user: str, position: int) -> ui.Item[Any]:
    custom_id = DiscordControl(ControlAction.RUN, user, select.command_line).to_custom_id(position)
    placeholder = truncate_text(select.label, _MAX_PLACEHOLDER_CHARS)
    match select.kind:
        case SelectKind.CHANNEL:
            return ui.ChannelSelect(
                custom_id=custom_id, placeholder=placeholder, channel_types=_SELECTABLE_CHANNEL_TYPES
            )
        case SelectKind.ROLE:
            return ui.RoleSelect(custom_id=custom_id, placeholder=placeholder)
        case SelectKind.USER:
            return ui.UserSelect(custom_id=custom_id, placeholder=placeholder)
        case SelectKind.CHOICE:
            options = [
                discord.SelectOption(value=value, label=truncate_text(label, _MAX_OPTION_LABEL_CHARS))
                for value, label in select.choices
            ]
            return ui.Select(custom_id=custom_id, placeholder=placeholder, options=options)
