"""Assembles a streamed message from its raw events.

The SDK's accumulator builds several pydantic objects per word, which roughly doubles the CPU time of a call.
"""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from bot.llm.responses import Json, ModelResponse, StopReason
from bot.spending.prices import Usage

STOP_REASONS = {
    "end_turn": StopReason.END_TURN,
    "stop_sequence": StopReason.END_TURN,
    "tool_use": StopReason.TOOL_USE,
    "pause_turn": StopReason.PAUSE_TURN,
    "compaction": StopReason.PAUSE_TURN,
    "max_tokens": StopReason.TRUNCATED,
    "server_timeout": StopReason.TRUNCATED,
    "model_context_window_exceeded": StopReason.CONTEXT_OVERFLOW,
    "refusal": StopReason.REFUSED,
    "schema_enforcement_failed": StopReason.MALFORMED,
}
MAX_OUTPUT_TOKENS_PER_SECOND = 400
"""Thinking is billed but not streamed, so only the elapsed time bounds the output of an interrupted call."""

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
"""The field to which each type of delta appends."""


class StreamAccumulator:
    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.has_emitted_text = False
        self.raw_stop_reason = ""
        self._on_text = on_text
        self._blocks: dict[int, Json] = {}
        self._fragments: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._started_at = time.monotonic()

    def add_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "message_delta":
                self.raw_stop_reason = event["delta"].get("stop_reason") or ""
                totals = event.get("usage") or {}
                self._usage |= {name: total for name, total in totals.items() if total is not None}

    def build_response(self) -> ModelResponse:
        # An unknown stop reason is treated as truncation, so that no tool call is executed after it.
        stop_reason = STOP_REASONS.get(self.raw_stop_reason, StopReason.TRUNCATED)
        for (index, field_name), fragments in self._fragments.items():
            block = self._blocks[index]
            value = "".join(fragments)
            if field_name != "partial_json":
                block[field_name] = value
            elif stop_reason in (StopReason.TOOL_USE, StopReason.PAUSE_TURN, StopReason.END_TURN):
                try:
                    block["input"] = json.loads(value or "{}")
                except ValueError:
                    stop_reason = StopReason.MALFORMED
        blocks = self._blocks.values()
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        content = [block for block in blocks if _can_be_resent(block, stop_reason)]
        if stop_reason is StopReason.TOOL_USE and not any(block["type"] == "tool_use" for block in content):
            stop_reason = StopReason.END_TURN
        return ModelResponse(content, text, stop_reason)

    def get_billed_usage(self, max_usage: Usage) -> Usage:
        """Return the billed usage. What an interrupted stream did not report is overestimated, up to `max_usage`."""
        usage = _parse_usage(self._usage) if self._usage else replace(max_usage, search_count=0)
        if self.raw_stop_reason:
            return usage
        received_bytes = sum(len(fragment.encode()) for fragments in self._fragments.values() for fragment in fragments)
        max_thinking_tokens = round((time.monotonic() - self._started_at) * MAX_OUTPUT_TOKENS_PER_SECOND)
        output_tokens = min(max_usage.output_tokens, received_bytes + max_thinking_tokens)
        search_count = sum(block["type"] == "server_tool_use" for block in self._blocks.values())
        # Search results are billed as input tokens, which the usage in `message_start` does not include.
        return replace(max_usage if search_count else usage, output_tokens=output_tokens, search_count=search_count)

    def _add_delta(self, index: int, delta: Json) -> None:
        if field_name := _DELTA_FIELDS.get(delta["type"]):
            fragment = delta[field_name]
            self._fragments[index, field_name].append(fragment)
            if field_name == "text" and self._on_text and fragment:
                self.has_emitted_text = True
                self._on_text(fragment)
        elif delta["type"] == "citations_delta":
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]


def _can_be_resent(block: Json, stop_reason: StopReason) -> bool:
    """Return False for blocks that the API produces but rejects as input: blank text, and tool calls with no result."""
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] != "tool_use" or stop_reason is StopReason.TOOL_USE


def _parse_usage(usage: Json) -> Usage:
    cache_write_1h_tokens = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", 0)
    return Usage(
        input_tokens=usage.get("input_tokens") or 0,
        output_tokens=usage.get("output_tokens") or 0,
        cache_read_tokens=usage.get("cache_read_input_tokens") or 0,
        cache_write_tokens=(usage.get("cache_creation_input_tokens") or 0) - cache_write_1h_tokens,
        cache_write_1h_tokens=cache_write_1h_tokens,
        search_count=(usage.get("server_tool_use") or {}).get("web_search_requests", 0),
        is_us_only=usage.get("inference_geo") == "us",
    )
