"""Renders panels as Block Kit. User-supplied text goes only into fields in which Slack interprets no markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, count

from adapters.contract.components import ROW_LINK_LABEL, Button, Modal, Panel, Select, SelectKind
from adapters.slack import markup
from adapters.slack.web_api import Json

DISABLE_UNFURL_ARGS = {"unfurl_links": False, "unfurl_media": False}
MODAL_FIELD_ID = "text"

_MAX_TEXT_CHARS = 3000
_MAX_HEADER_CHARS = 150
_MAX_LABEL_CHARS = 75
_MAX_MODAL_TITLE_CHARS = 24
_MAX_INPUT_LABEL_CHARS = 2000
_MAX_OPTIONS_PER_SELECT = 100
_MAX_ELEMENTS_PER_ACTIONS_BLOCK = 25
_MAX_NOTIFICATION_CHARS = 300
_INLINE_STYLE_PATTERN = re.compile(r"\*\*(?P<bold>[^\n]+?)\*\*|`(?P<code>[^`\n]+)`")


@dataclass(frozen=True, slots=True)
class SlackControl:
    """The state of one button or select, encoded in its `action_id` so that it survives a restart."""

    user: str
    command_line: str
    opens_modal: bool = False

    def to_action_id(self, serial: int) -> str:
        """Encode this control. `serial` keeps the ids within a block unique, as Slack requires."""
        return f"{serial}|{self.user}|{self.opens_modal:d}|{self.command_line}"

    @classmethod
    def from_action_id(cls, action_id: str) -> SlackControl | None:
        match action_id.split("|", 3):
            case [_, user, opens_modal, command_line]:
                return cls(user, command_line, opens_modal == "1")
        return None


def build_panel_blocks(panel: Panel, user: str, *, user_groups: Sequence[tuple[str, str]] = ()) -> list[Json]:
    """Return the blocks of `panel`, with controls that only `user` may operate.

    Slack has no select for user groups, so a role select lists `user_groups`, which holds (id, name) pairs.
    """
    serials = count()

    def build_button(button: Button) -> Json:
        action_id = SlackControl(user, button.command_line, button.opens_modal).to_action_id(next(serials))
        style = {"style": "danger"} if button.is_danger else {}
        return {
            "type": "button",
            "text": _build_plain_text(button.label, _MAX_LABEL_CHARS),
            "action_id": action_id,
            **style,
        }

    blocks = [build_text_block(panel.text)] if panel.text.strip() else []
    for row in panel.rows:
        if row.heading:
            blocks.append(build_header_block(row.heading))
        if row.text.strip():
            blocks.append(build_literal_block(row.text))
        blocks += _build_context_blocks(row.detail)
        if row.url:
            blocks.append(_build_rich_text_block([{"type": "link", "url": row.url, "text": ROW_LINK_LABEL}]))
        blocks += _build_actions_blocks([build_button(button) for button in row.buttons])
    blocks += _build_actions_blocks([build_button(button) for button in panel.buttons])
    for select in panel.selects:
        if element := _build_select_element(select, user_groups):
            action_id = SlackControl(user, select.command_line).to_action_id(next(serials))
            placeholder = _build_plain_text(select.label, _MAX_LABEL_CHARS)
            blocks += _build_actions_blocks([{**element, "action_id": action_id, "placeholder": placeholder}])
        else:
            blocks += _build_context_blocks(f"{select.label}: there is nothing to pick from.")
    return blocks


def build_modal_view(modal: Modal, private_metadata: str) -> Json:
    text_input: Json = {"type": "plain_text_input", "action_id": MODAL_FIELD_ID, "multiline": True}
    if modal.initial_value:
        text_input["initial_value"] = modal.initial_value[:_MAX_TEXT_CHARS]
    label = _build_plain_text(modal.label, _MAX_INPUT_LABEL_CHARS)
    return {
        "type": "modal",
        "callback_id": "form",
        "title": _build_plain_text(modal.title, _MAX_MODAL_TITLE_CHARS),
        "submit": _build_plain_text("Save"),
        "private_metadata": private_metadata,
        "blocks": [{"type": "input", "block_id": MODAL_FIELD_ID, "label": label, "element": text_input}],
    }


def build_header_block(text: str) -> Json:
    return {"type": "header", "text": _build_plain_text(text, _MAX_HEADER_CHARS)}


def build_text_block(text: str) -> Json:
    """Return a block that displays `text` with its Markdown bold and inline code, and interprets nothing else."""
    return _build_rich_text_block(_parse_inline_styles(text))


def build_literal_block(text: str) -> Json:
    """Return a block that displays `text` verbatim."""
    return _build_rich_text_block([{"type": "text", "text": text}])


def build_footer_blocks(markdown: str) -> list[Json]:
    if not markdown.strip():
        return []
    text = _truncate_text(markup.to_mrkdwn(markdown), _MAX_TEXT_CHARS)
    return [{"type": "context", "elements": [{"type": "mrkdwn", "text": text, "verbatim": True}]}]


def build_notification_text(text: str) -> str:
    """Return the `text` field that accompanies blocks, which Slack displays in notifications."""
    return markup.escape_entities(markup.escape_mentions(_truncate_text(text.strip(), _MAX_NOTIFICATION_CHARS)))


def _parse_inline_styles(text: str) -> list[Json]:
    """Convert `text` to rich text elements, interpreting only Markdown bold and inline code."""
    elements: list[Json] = []
    start = 0
    for match in _INLINE_STYLE_PATTERN.finditer(text):
        style = "bold" if match["bold"] else "code"
        elements += [{"text": text[start : match.start()]}, {"text": match[style], "style": {style: True}}]
        start = match.end()
    return [{"type": "text", **element} for element in (*elements, {"text": text[start:]}) if element["text"]]


def _build_select_element(select: Select, user_groups: Sequence[tuple[str, str]]) -> Json | None:
    """Return the Block Kit element for `select`, or None if it has no options."""
    if select.kind is SelectKind.CHANNEL:
        return {"type": "conversations_select", "filter": {"include": ["public", "private"]}}
    if select.kind is SelectKind.USER:
        return {"type": "users_select"}
    choices = user_groups if select.kind is SelectKind.ROLE else select.choices
    options = [
        {"value": value, "text": _build_plain_text(label, _MAX_LABEL_CHARS)}
        for value, label in choices[:_MAX_OPTIONS_PER_SELECT]
    ]
    return {"type": "static_select", "options": options} if options else None


def _build_rich_text_block(elements: list[Json]) -> Json:
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}


def _build_context_blocks(text: str) -> list[Json]:
    return [{"type": "context", "elements": [_build_plain_text(text)]}] if text.strip() else []


def _build_actions_blocks(elements: list[Json]) -> list[Json]:
    rows = batched(elements, _MAX_ELEMENTS_PER_ACTIONS_BLOCK, strict=False)
    return [{"type": "actions", "elements": list(row)} for row in rows]


def _build_plain_text(text: str, max_chars: int = _MAX_TEXT_CHARS) -> Json:
    return {"type": "plain_text", "text": _truncate_text(text, max_chars), "emoji": False}


def _truncate_text(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"
