"""Upper bounds on a request's billed usage, computed before it is sent."""

from collections.abc import Iterator

from bot.llm.responses import Json
from bot.spending.prices import MAX_TOKENS_PER_IMAGE, Usage

REQUEST_OVERHEAD_TOKENS = 1000
"""The API adds instructions of its own for tools and structured output."""
ESTIMATED_TOKENS_PER_SEARCH = 20_000
"""An estimate: the API documents no limit on the size of a search result."""
DEFAULT_SEARCH_COUNT_ESTIMATE = 10
"""For a search tool without `max_uses`."""
TOKEN_COUNT_SAFETY_FACTOR = 1.05
"""The API documents its token count as an estimate."""


def estimate_max_prompt_tokens(request: Json, encoded_bytes: int) -> int:
    """Return an upper bound on the prompt tokens of `request`, whose JSON encoding is `encoded_bytes` long.

    A token is at least one byte, so the bound holds for text in any language. It does not hold if `has_pdf` is true.
    """
    image_sources = [block["source"] for block in _iter_message_blocks(request) if block["type"] == "image"]
    return (
        encoded_bytes
        + REQUEST_OVERHEAD_TOKENS
        + sum(MAX_TOKENS_PER_IMAGE - len(source.get("data", "")) for source in image_sources)
    )


def add_token_margin(token_count: int) -> int:
    return round(token_count * TOKEN_COUNT_SAFETY_FACTOR) + REQUEST_OVERHEAD_TOKENS


def has_pdf(request: Json) -> bool:
    """Return whether `request` contains a PDF, whose tokens only the API can count.

    A page may compress to a few bytes and still cost thousands of tokens.
    """
    return any(
        block["type"] == "document" and block["source"]["type"] != "text" for block in _iter_message_blocks(request)
    )


def estimate_max_usage(request: Json, prompt_tokens: int) -> Usage:
    """Return the usage with no cache reads, a write of the whole prompt if it has a cache marker, and full output."""
    tools = request.get("tools", ())
    search_count = sum(
        tool.get("max_uses", DEFAULT_SEARCH_COUNT_ESTIMATE)
        for tool in tools
        if tool.get("type", "").startswith("web_search")
    )
    # After each search the model reads the prompt again, with every result so far.
    token_count = sum(
        prompt_tokens + completed_count * ESTIMATED_TOKENS_PER_SEARCH for completed_count in range(search_count + 1)
    )
    cacheable_blocks = (*tools, *request.get("system", ()), *_iter_message_blocks(request))
    cache_ttls = {block["cache_control"].get("ttl", "5m") for block in cacheable_blocks if block.get("cache_control")}
    return Usage(
        input_tokens=0 if cache_ttls else token_count,
        cache_write_tokens=token_count if cache_ttls == {"5m"} else 0,
        cache_write_1h_tokens=token_count if "1h" in cache_ttls else 0,
        output_tokens=request["max_tokens"],
        search_count=search_count,
        is_us_only=True,
    )


def _iter_message_blocks(request: Json) -> Iterator[Json]:
    for message in request["messages"]:
        for block in _get_content_blocks(message):
            yield block
            if block["type"] == "tool_result":
                yield from _get_content_blocks(block)


def _get_content_blocks(container: Json) -> list[Json]:
    content = container.get("content")
    return content if isinstance(content, list) else []
