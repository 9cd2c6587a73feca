"""Converts between Slack's mrkdwn and Markdown: resolves inbound mentions to names, and escapes outbound ones."""

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any

from adapters.slack.web_api import Json

_TOKEN_PATTERN = re.compile(r"<([^<>|\s]+)(?:\|([^<>]*))?>")
_CODE_PATTERN = re.compile(r"(```.*?```|`[^`\n]+`)", re.DOTALL)
_EMPHASIS_PATTERN = re.compile(r"(?<![^\s(])([*~])(?![\s*~])([^*~\n]+)(?<!\s)\1(?![^\s.,;:!?)])")
_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">"}
_ENTITY_PATTERN = re.compile("|".join(_ENTITIES))
_INBOUND_MENTION_PATTERN = re.compile(r"<(@[UW]|!(?:subteam|here|channel|everyone))")

# Matches only what triggers a notification, so that code such as <!DOCTYPE html> or @channel.command() is unchanged.
_OUTBOUND_MENTION_PATTERN = re.compile(
    r"<(?=@[UW]|!(?:channel|everyone|group|here|subteam))|(?<![\w@])@(?=(?:channel|everyone|here)(?!\w|\.\w|\())"
)
_PARTIAL_MENTION_PATTERN = re.compile(r"[<@][^\s>]{0,10}\Z")
_ZERO_WIDTH_SPACE = "\u200b"
_MARKDOWN_LINK_PATTERN = re.compile(r"\[([^\[\]|\n]+)\]\((https?://[^\s()|]+)\)")

_TEXT_FIELDS = ("pretext", "author_name", "title", "text", "value", "footer")
_NESTED_FIELDS = ("blocks", "elements", "fields", "rows")
_INLINE_CONTAINERS = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")


def find_mentioned_ids(text: str) -> list[str]:
    """Return the user and channel ids whose names `to_markdown` needs, in order of appearance."""
    return list(
        dict.fromkeys(target[1:] for target, label in _TOKEN_PATTERN.findall(text) if target[0] in "@#" and not label)
    )


def mentions_user(text: str, user: str) -> bool:
    return f"<@{user}>" in text or f"<@{user}|" in text


def has_any_mention(text: str) -> bool:
    return bool(_INBOUND_MENTION_PATTERN.search(text))


def strip_mention(text: str, user: str) -> str:
    return re.sub(rf"<@{re.escape(user)}(\|[^<>]*)?>[,:]? ?", "", text).strip()


def to_markdown(text: str, names: Mapping[str, str]) -> str:
    """Convert the mrkdwn `text` to Markdown. `names` maps user and channel ids to display names."""

    def render_token(token: re.Match[str], *, is_code: bool) -> str:
        target, label = token[1], token[2]
        if target[0] in "@#":
            return target[0] + escape_entities(label or names.get(target[1:]) or target[1:])
        if target[0] == "!":
            return label or "@" + target[1:].split("^")[-1]
        # Slack converts a bare URL to a link, with the typed text as its label.
        if not label or is_code or target.endswith(label):
            return label or target
        return f"[{label}]({target})"

    def convert_part(part: str, *, is_code: bool) -> str:
        part = part if is_code else _EMPHASIS_PATTERN.sub(r"\1\1\2\1\1", part)
        return _unescape_entities(_TOKEN_PATTERN.sub(lambda token: render_token(token, is_code=is_code), part))

    return "".join(convert_part(part, is_code=bool(index % 2)) for index, part in enumerate(_CODE_PATTERN.split(text)))


def to_command_line(text: str) -> str:
    """Return `text` as the user typed it, except that mentions become bare ids."""

    def simplify_token(token: re.Match[str]) -> str:
        target, label = token[1], token[2]
        if target[0] in "@#!":
            return target.lstrip("@#!").split("^")[-1]
        return label or target

    return _unescape_entities(_TOKEN_PATTERN.sub(simplify_token, text)).strip()


def extract_text_with_blocks(message: Json) -> str:
    """Return the mrkdwn of `message`, including its blocks and attachments, which hold the content of alerts."""
    text = message.get("text") or ""
    # The rich text blocks of a user's message only duplicate its `text`.
    blocks = [block for block in message.get("blocks") or () if not (text and block.get("type") == "rich_text")]
    parts = [part for part in _iterate_block_texts([blocks, message.get("attachments") or []]) if part.strip()]
    is_summary = bool(blocks) and any(part.startswith(text.removesuffix("…")) for part in parts)
    return "\n".join(dict.fromkeys(parts if is_summary else [text, *parts])).strip()


def extract_forwarded_text(message: Json) -> str:
    """Return the messages forwarded with `message`, as mrkdwn block quotes."""
    shares = (share for share in message.get("attachments") or () if share.get("is_share"))
    quotes = (
        f"{escape_entities(share.get('author_name') or 'Someone')}: {share.get('text') or ''}" for share in shares
    )
    return "".join("\n\n&gt; " + quote.replace("\n", "\n&gt; ") for quote in quotes)


def escape_mentions(markdown: str) -> str:
    """Insert a zero-width space into each mention in `markdown`, so that it notifies nobody."""
    return _OUTBOUND_MENTION_PATTERN.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", markdown)


def escape_partial_mentions(markdown: str) -> str:
    """Escape mentions and drop a suffix that could still become one, because streamed text cannot be retracted."""
    return escape_mentions(_PARTIAL_MENTION_PATTERN.sub("", markdown)).rstrip()


def escape_entities(text: str) -> str:
    return html.escape(text, quote=False)


def to_mrkdwn(markdown: str) -> str:
    """Convert links and bold text to mrkdwn, for context blocks, which do not accept Markdown."""
    return _MARKDOWN_LINK_PATTERN.sub(r"<\2|\1>", escape_entities(markdown)).replace("**", "*")


def _unescape_entities(text: str) -> str:
    return _ENTITY_PATTERN.sub(lambda entity: _ENTITIES[entity[0]], text)


def _iterate_block_texts(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for child in node:
            yield from _iterate_block_texts(child)
    elif isinstance(node, dict) and node.get("type") not in ("actions", "button"):
        if node.get("type") in _INLINE_CONTAINERS:
            yield "".join(map(_render_inline_element, node.get("elements") or ()))
        elif node.get("type") == "markdown":
            yield escape_entities(node.get("text", "").replace(_ZERO_WIDTH_SPACE, ""))
        else:
            texts = list(_iterate_block_texts([node.get(field) for field in (*_TEXT_FIELDS, *_NESTED_FIELDS)]))
            yield from texts or _iterate_block_texts([node.get("fallback"), node.get("alt_text")])


def _render_inline_element(element: Json) -> str:
    match element.get("type"):
        case "user":
            return f"<@{element.get('user_id')}>"
        case "channel":
            return f"<#{element.get('channel_id')}>"
        case "emoji":
            return f":{element.get('name')}:"
        case "link":
            return f"<{element.get('url')}|{escape_entities(element.get('text') or '')}>"
    return escape_entities(element.get("text") or "")
