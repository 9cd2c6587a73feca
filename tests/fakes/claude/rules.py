"""Validation rules: the requests that the Messages API is documented to reject with status 400."""

import re
from typing import NamedTuple

from tests.fakes.claude.request import normalize_content
from tests.fakes.claude.schemas import find_schema_errors


class ModelLimits(NamedTuple):
    context_tokens: int = 1_000_000
    max_output_tokens: int = 128_000
    min_cacheable_tokens: int = 512
    supports_effort: bool = True
    supports_forced_tool_use: bool = False


MODEL_LIMITS = {
    "claude-sonnet-5-6": ModelLimits(),
    "claude-sonnet-5-5": ModelLimits(),
    "claude-opus-5-6": ModelLimits(),
    "claude-opus-5-5": ModelLimits(),
    "claude-fable-5-2": ModelLimits(),
    "claude-haiku-5-5": ModelLimits(supports_forced_tool_use=True),
    "claude-haiku-4-5": ModelLimits(200_000, 64_000, 4096, supports_effort=False, supports_forced_tool_use=True),
}
ALLOWED_PARAMETERS = {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "stream", "thinking", "output_config"),
    *("cache_control", "metadata", "stop_sequences", "service_tier", "inference_geo", "diagnostics"),
}
BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "thinking": {"thinking", "signature"},
    "image": {"source"},
    "document": {"source", "title", "context", "citations"},
    "search_result": {"source", "title", "content", "citations"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "server_tool_use": {"id", "name", "input", "caller"},
    "web_search_tool_result": {"tool_use_id", "content", "caller"},
}
USER_ONLY_BLOCK_TYPES = {"image", "document", "search_result", "tool_result"}
IMAGE_TYPES = {"image/jpeg", "image/png", "image/gif", "image/webp"}
MAX_BREAKPOINTS = 4
NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def find_request_errors(request):
    """Yield each reason to reject a request. Later checks rely on earlier ones, so take only the first."""
    limits = MODEL_LIMITS[request.model]
    yield from _check_parameters(request.body, limits)
    yield from _check_tools(request.body.get("tools", []))
    for block in normalize_content(request.body.get("system", [])):
        yield from _check_block(block, "system")
    yield from _check_messages(request.messages)
    yield from _check_cache_breakpoints(request)
    yield from _check_thinking_signatures(request)
    if request.schema is not None:
        yield from find_schema_errors(request.schema)


def build_signature(digest):
    return f"signed-{digest}"


def _check_parameters(body, limits):
    for name in body.keys() - ALLOWED_PARAMETERS:
        yield f"{name}: Extra inputs are not permitted"
    for name in (name for name, value in body.items() if value is None):
        yield f"{name}: Input should not be null"
    if not 1 <= body.get("max_tokens", 0) <= limits.max_output_tokens:
        yield f"max_tokens: must be between 1 and {limits.max_output_tokens}"
    if body.get("thinking", {}).get("type") in ("enabled", "disabled"):
        yield "thinking: this model takes neither a budget nor `disabled`"
    choice = body.get("tool_choice", {}).get("type")
    if choice in ("any", "tool") and not limits.supports_forced_tool_use:
        yield "tool_choice: this model cannot be forced to use a tool"
    if choice and not body.get("tools"):
        yield "tool_choice: may only be given with tools"
    if "effort" in body.get("output_config", {}) and not limits.supports_effort:
        yield "output_config.effort: this model does not support it"


def _check_tools(tools):
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tools: names must be unique"
    if sum(bool(tool.get("strict")) for tool in tools) > 20:
        yield "tools: at most 20 may be strict"
    for tool in tools:
        if not NAME_PATTERN.fullmatch(tool["name"]):
            yield f"tools: {tool['name']!r} is not a valid name"
        if tool.get("type", "custom") == "custom" and tool.get("input_schema", {}).get("type") != "object":
            yield f"tools: {tool['name']} needs an input_schema of type object"
        if tool.get("strict"):
            yield from find_schema_errors(tool["input_schema"])


def _check_messages(messages):
    if not messages or messages[0]["role"] != "user":
        yield "messages: the first message must use the user role"
    last_content = normalize_content(messages[-1]["content"])
    resumes_pause = any(block["type"] == "server_tool_use" for block in last_content)
    if messages[-1]["role"] == "assistant" and not resumes_pause:
        yield "messages: this model does not support prefill; end with a user message"
    pending_tool_use_ids = []
    seen_tool_use_ids = set()
    for index, message in enumerate(messages):
        content = normalize_content(message["content"])
        if message.keys() != {"role", "content"} or message["role"] not in ("user", "assistant") or not content:
            yield f"messages.{index}: needs exactly a role and non-empty content"
        for block in content:
            yield from _check_block(block, message["role"])
        result_ids = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        if sorted(result_ids) != sorted(pending_tool_use_ids):
            yield f"messages.{index}: each tool_use must have one tool_result in the next message"
        if any(block["type"] != "tool_result" for block in content[: len(result_ids)]):
            yield f"messages.{index}: tool_result blocks must come first"
        pending_tool_use_ids = [block["id"] for block in content if block["type"] == "tool_use"]
        if seen_tool_use_ids.intersection(pending_tool_use_ids) or not all(
            map(NAME_PATTERN.fullmatch, pending_tool_use_ids)
        ):
            yield f"messages.{index}: tool_use ids must be unique and match {NAME_PATTERN.pattern}"
        seen_tool_use_ids.update(pending_tool_use_ids)


def _check_block(block, role):
    block_type = block["type"]
    if block_type not in BLOCK_FIELDS:
        yield f"{block_type}: not a content block"
    for name in block.keys() - BLOCK_FIELDS[block_type] - {"type", "cache_control"}:
        yield f"{block_type}.{name}: Extra inputs are not permitted"
    if block_type != "text" and role != ("user" if block_type in USER_ONLY_BLOCK_TYPES else "assistant"):
        yield f"{block_type}: not allowed in a {role} turn"
    if block_type == "text" and not block["text"].strip():
        yield "text content blocks must contain non-whitespace text"
    if block_type == "text" and role == "user" and block.get("citations"):
        yield "text.citations: not allowed in a user turn"
    if block_type == "thinking" and "cache_control" in block:
        yield "thinking.cache_control: Extra inputs are not permitted"
    if block_type == "image" and block["source"]["media_type"] not in IMAGE_TYPES:
        yield "image.source.media_type: not supported"
    if block_type == "tool_result" and isinstance(block.get("content"), list):
        for nested_block in block["content"]:
            yield from _check_block(nested_block, role)


def _check_cache_breakpoints(request):
    markers = [prompt_block.block.get("cache_control") for prompt_block in request.prompt_blocks]
    ttls = [marker.get("ttl", "5m") for marker in [*markers, request.body.get("cache_control")] if marker]
    if len(ttls) > MAX_BREAKPOINTS:
        yield f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided"
    if ttls != sorted(ttls):
        yield "cache_control: a 1h marker may not follow a 5m one"


def _check_thinking_signatures(request):
    for prompt_block in request.prompt_blocks:
        block = prompt_block.block
        if block.get("type") == "thinking" and block["signature"] != build_signature(prompt_block.prefix_digest):
            yield "thinking: this block is bound to a different conversation"
