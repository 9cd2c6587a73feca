"""A Messages API request, with accessors for handlers and assertions."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

CHARS_PER_TOKEN = 4
MEDIA_TOKENS = {"image": 1600, "document": 6000}


class PromptBlock(NamedTuple):
    """One tool or content block, in the order that the model reads them."""

    block: dict
    prefix_digest: str
    """A digest of all preceding blocks, excluding cache markers."""
    cumulative_digest: str
    cumulative_tokens: int
    """The token count of the prompt up to and including this block."""
    is_in_messages: bool


@dataclass
class MessagesRequest:
    body: dict
    usage: dict = field(default_factory=dict)
    """The usage that the fake reported for this request."""
    arrived_at: float = field(default_factory=time.perf_counter)
    """Recorded before validation, so that timings exclude the fake's own work."""
    is_aborted: bool = False
    """Whether the client disconnected before the response ended."""

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tool_names(self):
        return [tool["name"] for tool in self.body.get("tools", ())]

    @property
    def schema(self):
        return self.body.get("output_config", {}).get("format", {}).get("schema")

    @property
    def schema_title(self):
        """The class name of the output schema, or "" for a chat request."""
        return (self.schema or {}).get("title", "")

    @property
    def system_text(self):
        return _extract_text(self.body.get("system", []))

    @property
    def user_text(self):
        """The text of every user message, tool results included."""
        return "\n".join(_extract_text(message["content"]) for message in self.messages if message["role"] == "user")

    @property
    def last_text(self):
        """The text of the last message."""
        return _extract_text(self.messages[-1]["content"])

    @property
    def text(self):
        """All the text in the system prompt and the messages."""
        return "\n".join([self.system_text, *(_extract_text(message["content"]) for message in self.messages)])

    @property
    def tool_results(self):
        """The `tool_result` blocks of the last message."""
        return [block for block in normalize_content(self.messages[-1]["content"]) if block["type"] == "tool_result"]

    @cached_property
    def prompt_blocks(self):
        role_blocks = [("tools", tool) for tool in self.body.get("tools", ())]
        role_blocks += [("system", block) for block in normalize_content(self.body.get("system", []))]
        role_blocks += [
            (message["role"], block) for message in self.messages for block in normalize_content(message["content"])
        ]
        digest = hashlib.sha1()
        prefix_digest = ""
        cumulative_tokens = 0
        prompt_blocks = []
        for role, block in role_blocks:
            fields = sorted((name, value) for name, value in block.items() if name != "cache_control")
            digest.update(repr((role, fields)).encode())
            cumulative_tokens += estimate_tokens(block)
            cumulative_digest = digest.hexdigest()
            prompt_blocks.append(
                PromptBlock(block, prefix_digest, cumulative_digest, cumulative_tokens, role in ("user", "assistant"))
            )
            prefix_digest = cumulative_digest
        return prompt_blocks

    @property
    def prompt_tokens(self):
        return self.prompt_blocks[-1].cumulative_tokens


def normalize_content(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def estimate_tokens(block):
    text = block["text"] if block.get("type") == "text" else None
    return MEDIA_TOKENS.get(block.get("type")) or len(text or json.dumps(block)) // CHARS_PER_TOKEN + 1


def _extract_text(content):
    return "\n".join(filter(None, map(_extract_block_text, normalize_content(content))))


def _extract_block_text(block):
    match block:
        case {"type": "text", "text": text} | {"type": "document", "source": {"type": "text", "data": text}}:
            return text
        case {"type": "tool_result" | "search_result", "content": content}:
            return _extract_text(content)
        case {"type": "tool_use", "input": arguments}:
            return json.dumps(arguments, ensure_ascii=False)
    return ""
