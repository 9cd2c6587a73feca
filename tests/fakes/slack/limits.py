"""Slack's scopes, rate limits and size limits, and the markup that triggers a notification."""

import html
import json
import re

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View

MAX_STREAM_SECONDS = 300
MAX_POSTS_PER_BURST = 3
"""Slack allows about one post a second in a channel, and short bursts above it."""

MAX_CALLS_PER_MINUTE = {
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "reactions.remove": 20,
    "reactions.add": 50,
    "users.list": 20,
    "usergroups.list": 20,
    "chat.update": 50,
    "chat.delete": 50,
    "conversations.info": 50,
    "conversations.open": 50,
    "conversations.history": 50,
    "conversations.replies": 50,
    "users.conversations": 50,
}
"""The limit for every other method except `chat.postMessage` is 100."""

REQUIRED_SCOPES = {
    "chat.": "chat:write",
    "users.info": "users:read",
    "users.list": "users:read",
    "usergroups.": "usergroups:read",
    "conversations.open": "im:write",
    "files.info": "files:read",
    "files.getUploadURLExternal": "files:write",
    "files.completeUploadExternal": "files:write",
    "reactions.": "reactions:write",
    "agents.": "assistant:write",
    "assistant.": "assistant:write",
}
SCOPE_PREFIXES = {"channel": "channels", "group": "groups", "im": "im", "mpim": "mpim"}
ALL_SCOPES = {
    *REQUIRED_SCOPES.values(),
    *(f"{prefix}:{permission}" for prefix in SCOPE_PREFIXES.values() for permission in ("read", "history")),
    "app_mentions:read",
    "commands",
}

_MENTION_PATTERN = re.compile(r"<!(channel|here|everyone|group|subteam\^\w+)(\|[^>]*)?>|<@[UW]\w+(\|[^>]*)?>")
_BARE_MENTION_PATTERN = re.compile(r"(?<![\w@])@(channel|here|everyone)(?!\w|\.\w|\()")
_BLOCK_MARKUP_PATTERN = re.compile(r"^(#{1,6} |---+$)", re.MULTILINE)


class FakeSlackError(Exception):
    """An `ok: false` response. `is_violation` marks one that a correct client never causes."""

    def __init__(self, error, *, is_violation=False, **details):
        super().__init__(error)
        self.body = {"ok": False, "error": error, **details}
        self.is_violation = is_violation


def require_valid(condition, error):
    if not condition:
        raise FakeSlackError(error, is_violation=True)


def check_blocks(blocks, *, max_blocks=50):
    require_valid(len(blocks) <= max_blocks, "invalid_blocks")
    markdown = "".join(block["text"] for block in blocks if block["type"] == "markdown")
    require_valid(len(markdown) <= 12_000, "msg_too_long")
    require_valid(not markdown or max_blocks == 50, "invalid_blocks")
    # How Slack expands Markdown is undocumented, so a client can only learn this from the refusal.
    if len(blocks) + 2 * len(_BLOCK_MARKUP_PATTERN.findall(markdown)) > max_blocks:
        raise FakeSlackError("invalid_blocks")
    block_ids = [block["block_id"] for block in blocks if "block_id" in block]
    require_valid(len(set(block_ids)) == len(block_ids), "invalid_blocks")
    for block in blocks:
        action_ids = [node["action_id"] for node in walk_nodes(block) if "action_id" in node]
        require_valid(len(set(action_ids)) == len(action_ids), "invalid_blocks")
        require_valid(block.get("elements") != [], "invalid_blocks")
        for node in walk_nodes(block):
            if node.get("type") in ("plain_text", "mrkdwn", "markdown"):
                require_valid(node["text"].strip(), "invalid_blocks")
            if node.get("type") == "text":
                require_valid(node["text"], "invalid_blocks")
            if node.get("type") in ("plain_text", "mrkdwn"):
                require_valid(len(node["text"]) <= 3000, "invalid_blocks")
        _validate_sdk_model(lambda block=block: Block.parse(block), "invalid_blocks")


def check_view(view):
    check_blocks(view["blocks"], max_blocks=100)
    require_valid(len(json.dumps(view)) <= 250_000, "view_too_large")
    _validate_sdk_model(lambda: View(**view), "invalid_arguments")


def _validate_sdk_model(build_model, error):
    try:
        model = build_model()
        require_valid(model is not None, error)
        model.to_dict()
    except (SlackObjectFormationError, TypeError) as cause:
        raise FakeSlackError(error, is_violation=True, detail=str(cause)) from cause


def find_pings(message):
    pings = _MENTION_PATTERN.findall(message.get("text") or "")
    for node in walk_nodes(message.get("blocks") or []):
        kind = node.get("type")
        if kind in ("markdown", "mrkdwn"):
            pings += _MENTION_PATTERN.findall(node["text"])
            pings += [] if node.get("verbatim") else _BARE_MENTION_PATTERN.findall(node["text"])
        elif kind in ("broadcast", "user", "usergroup"):
            pings.append(kind)
    return pings


def extract_block_text(blocks):
    """Return the text that a user reads in `blocks`, excluding the controls."""
    lines = []
    for node in walk_nodes([block for block in blocks if block["type"] != "actions"]):
        if node.get("type") in ("markdown", "plain_text"):
            lines.append(node["text"])
        elif node.get("type") == "mrkdwn":
            lines.append(html.unescape(node["text"]))
        elif node.get("type") == "rich_text_section":
            lines.append("".join(map(_render_inline_element, node["elements"])))
    return "\n".join(lines)


def _render_inline_element(element):
    return f"[{element['text']}](<{element['url']}>)" if element["type"] == "link" else element["text"]


def walk_nodes(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from walk_nodes(child)
