"""Simulates prompt caching according to the API's documented rules."""

from tests.fakes.claude.rules import MODEL_LIMITS

LOOKBACK_BLOCKS = 20
TTL_SECONDS = {"5m": 300, "1h": 3600}


class PromptCache:
    def __init__(self, clock):
        self._clock = clock
        self._entries = {}

    def compute_usage(self, request):
        """Apply the cache reads and writes of `request`, and return the input token fields of its usage."""
        now = self._clock()
        blocks = request.prompt_blocks
        markers = {index: marker for index, entry in enumerate(blocks) if (marker := entry.block.get("cache_control"))}
        if "cache_control" in request.body:
            markers.setdefault(len(blocks) - 1, request.body["cache_control"])

        lookback_indexes = {
            index
            for marker_index in markers
            for index in range(max(0, marker_index - LOOKBACK_BLOCKS + 1), marker_index + 1)
        }
        read_tokens = 0
        for index in sorted(lookback_indexes):
            key = _build_cache_key(request, blocks[index])
            last_used_at, ttl_seconds = self._entries.get(key, (now, 0))
            if now < last_used_at + ttl_seconds:
                self._entries[key] = (now, ttl_seconds)
                read_tokens = blocks[index].cumulative_tokens

        cached_tokens = read_tokens
        written_tokens = dict.fromkeys(TTL_SECONDS, 0)
        for index, marker in markers.items():
            prefix_tokens = blocks[index].cumulative_tokens
            ttl = marker.get("ttl", "5m")
            if prefix_tokens >= MODEL_LIMITS[request.model].min_cacheable_tokens:
                self._entries[_build_cache_key(request, blocks[index])] = (now, TTL_SECONDS[ttl])
                written_tokens[ttl] += max(0, prefix_tokens - cached_tokens)
                cached_tokens = max(cached_tokens, prefix_tokens)
        return {
            "input_tokens": request.prompt_tokens - cached_tokens,
            "cache_read_input_tokens": read_tokens,
            "cache_creation_input_tokens": cached_tokens - read_tokens,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": tokens for ttl, tokens in written_tokens.items()},
        }


def _build_cache_key(request, prompt_block):
    body = request.body
    settings = (body.get("tool_choice"), body.get("thinking"), body.get("output_config", {}).get("effort"))
    return request.model, prompt_block.cumulative_digest, repr(settings) if prompt_block.is_in_messages else ""
