"""Validates what the bot sends against Discord's documented limits, and detects pings and link previews."""

import re

from tests.fakes.discord.state import COMPONENTS_V2, INVALID_FORM_BODY, SUPPRESS_EMBEDS, DiscordApiError

MAX_UPLOAD_BYTES = 10 * 1024 * 1024

# Component types.
ACTION_ROW = 1
BUTTON = 2
STRING_SELECT = 3
TEXT_INPUT = 4
TEXT_DISPLAY = 10
LABEL = 18

_COMMAND_NAME = re.compile(r"[-_a-z0-9]{1,32}")


def require_valid(condition, rule):
    if not condition:
        raise DiscordApiError(400, INVALID_FORM_BODY, f"Invalid Form Body: {rule}")


def walk_components(components):
    for component in components:
        yield component
        yield from walk_components(component.get("components", []))
        yield from walk_components([component[key] for key in ("component", "accessory") if key in component])


def check_message(message, files=()):
    """Raise `DiscordApiError` if `message`, in its state after the post or edit, breaks a limit."""
    content = message.get("content") or ""
    components = message.get("components") or []
    require_valid(len(content) <= 2000, "content is over 2,000 characters")
    require_valid(len(str(message.get("nonce", ""))) <= 25, "nonce is over 25 characters")
    if message.get("flags", 0) & COMPONENTS_V2:
        require_valid(not content, "a message with layout components has no content")
        require_valid(0 < len(list(walk_components(components))) <= 40, "a layout has 1 to 40 components")
        texts = [part["content"] for part in walk_components(components) if part["type"] == TEXT_DISPLAY]
        require_valid(all(text.strip() for text in texts), "a text display is empty")
        require_valid(sum(map(len, texts)) <= 4000, "a layout's text is over 4,000 characters")
    else:
        require_valid(content.strip() or files or message.get("attachments"), "the message is empty")
        require_valid(
            len(components) <= 5 and all(row["type"] == ACTION_ROW for row in components), "at most five rows"
        )
    _check_controls(components)
    if sum(len(data) for _, _, data in files) > MAX_UPLOAD_BYTES:
        raise DiscordApiError(413, 40005, "Request entity too large")


def _check_controls(components):
    ids = [part["custom_id"] for part in walk_components(components) if "custom_id" in part]
    require_valid(len(ids) == len(set(ids)), "custom ids repeat")
    require_valid(all(0 < len(custom_id) <= 100 for custom_id in ids), "a custom id has 1 to 100 characters")
    for part in walk_components(components):
        require_valid(len(part.get("placeholder") or "") <= 150, "a placeholder is over 150 characters")
        if part["type"] == ACTION_ROW:
            kinds = [child["type"] for child in part["components"]]
            require_valid(len(kinds) == 1 or (set(kinds) == {BUTTON} and len(kinds) <= 5), "five buttons or one select")
        elif part["type"] == BUTTON:
            require_valid(0 < len(part["label"]) <= 80, "a button's label has 1 to 80 characters")
        elif part["type"] == STRING_SELECT:
            require_valid(0 < len(part["options"]) <= 25, "a select has 1 to 25 options")
            texts = [option[key] for option in part["options"] for key in ("label", "value")]
            require_valid(all(0 < len(text) <= 100 for text in texts), "an option has 1 to 100 characters")
        elif part["type"] == LABEL:
            require_valid(0 < len(part["label"]) <= 45, "a label has 1 to 45 characters")
        elif part["type"] == TEXT_INPUT:
            require_valid(len(part.get("value") or "") <= 4000, "a text input is over 4,000 characters")


def check_modal(modal):
    require_valid(0 < len(modal["title"]) <= 45, "a modal's title has 1 to 45 characters")
    require_valid(len(modal["custom_id"]) <= 100, "a custom id is over 100 characters")
    _check_controls(modal["components"])


def check_command(command):
    require_valid(_COMMAND_NAME.fullmatch(command["name"]), f"{command['name']!r} is not a command name")
    require_valid(0 < len(command["description"]) <= 100, "a description has 1 to 100 characters")
    require_valid(len(command.get("options", [])) <= 25, "a command has at most 25 options")
    for option in command.get("options", []):
        check_command(option)


def find_pings_and_unfurls(message, body):
    """Describe each ping and link preview that `body`, from a post or an edit, would cause."""
    content = body.get("content") or ""
    text = content + "".join(part.get("content", "") for part in walk_components(body.get("components") or []))
    allowed = body.get("allowed_mentions") or {"parse": ["everyone"], "replied_user": True}
    if re.search(r"@everyone|@here|<@", text) and any(allowed.get(key) for key in ("parse", "users", "roles")):
        yield f"pinged somebody with {text[:80]!r}"
    if "message_reference" in body and allowed.get("replied_user"):
        yield "pinged the author of the message it replied to"
    if re.search(r"https?://", content) and not message["flags"] & SUPPRESS_EMBEDS:
        yield f"unfurled a link in {content[:80]!r}"
