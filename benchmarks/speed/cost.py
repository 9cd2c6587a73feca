"""Measures the input cost of a long conversation, simulating Claude's prompt cache by its documented rules.

The baseline is a sliding window: the same tools, instructions and recalled memory, all in the system prompt, followed
by the last 20 messages.
"""

from redis.asyncio import Redis

from benchmarks.speed.bots import IMMEDIATE_LEARNING_SETTINGS
from benchmarks.speed.script import QUESTIONS, STATEMENTS, ClaudeScript, build_answer
from benchmarks.support.history import EMBEDDING_MODEL, build_history, store_histories
from benchmarks.support.report import print_target
from bot.spending.prices import PriceTable, Usage, nanos_to_dollars
from memory.domain.owner import Owner
from tests.fakes.claude import FakeClaude, MessagesRequest
from tests.fakes.claude.cache import PromptCache
from tests.fakes.redis_servers import RedisServer
from tests.support.factories import FakeClock
from tests.support.processes import UNCAPPED_SETTINGS, CliProcessManager

MESSAGE_COUNT = 100
STORED_TURN_COUNTS = (0, 600)
MAX_HISTORY_MESSAGES = 20
MESSAGE_INTERVAL_SECONDS = 60
OWNER = Owner("terminal", "local", "ana")


async def run_benchmark(options):
    texts = (STATEMENTS + QUESTIONS)[: 5 if options.is_quick else MESSAGE_COUNT]
    for turn_count in (20,) if options.is_quick else STORED_TURN_COUNTS:
        script = ClaudeScript()
        messages = dict(map(script.tag_message, texts))
        claude = await _run_chat(options.directory / str(turn_count), script, messages, turn_count)
        chats = claude.chat_requests
        compressions = [request for request in claude.structured_requests if request.schema_title == "RollingSummary"]
        cost = _compute_dollars(chats) + _compute_dollars(compressions)
        uncached_cost = _compute_dollars(_build_baseline_requests(chats, messages, is_cached=False))
        cached_cost = _compute_dollars(_build_baseline_requests(chats, messages, is_cached=True))
        print(
            f"With {turn_count} stored turns: tactful ${cost:.3f}; the sliding window ${uncached_cost:.3f}, "
            f"or ${cached_cost:.3f} if it caches its tools and instructions"
        )
        print_target("cost relative to the sliding window", cost / uncached_cost, maximum=0.5)
        print_target("cost relative to the sliding window with caching", cost / cached_cost, maximum=0.5)


async def _run_chat(directory, script, messages, stored_turn_count):
    """Pipe `messages` to `tactful chat`, and return the fake Claude that recorded the requests."""
    lines = [f"/as {OWNER.user}", *(" ".join(text.split()) for text in messages.values())]
    settings = UNCAPPED_SETTINGS | IMMEDIATE_LEARNING_SETTINGS | {"TACTFUL_EMBEDDING_MODEL": EMBEDDING_MODEL}
    with RedisServer(directory) as server:
        async with (
            Redis.from_url(server.url) as redis,
            FakeClaude(script.respond_to_chat, script.respond_to_structured) as claude,
            CliProcessManager(directory, REDIS_URL=server.url, **claude.env, **settings) as manager,
        ):
            await store_histories(redis, {OWNER: build_history(stored_turn_count)})
            process = await manager.run("chat", stdin="".join(f"{line}\n" for line in lines))
    assert len(claude.chat_requests) == len(messages), process.stderr
    return claude


def _build_baseline_requests(chat_requests, messages, *, is_cached):
    """Yield the sliding window's request for each of tactful's `chat_requests`."""
    history = []
    for request, (number, text) in zip(chat_requests, messages.items(), strict=True):
        instructions = {"type": "text", "text": request.system_text}
        if is_cached:
            instructions["cache_control"] = {"type": "ephemeral"}
        memory_blocks = request.messages[-1]["content"][:-1]
        history.append({"role": "user", "content": text})
        changes = {"system": [instructions, *memory_blocks], "messages": history[-MAX_HISTORY_MESSAGES - 1 :]}
        yield MessagesRequest(request.body | changes)
        history.append({"role": "assistant", "content": build_answer(number)})


def _compute_dollars(requests):
    """Return the input cost of `requests`, sent `MESSAGE_INTERVAL_SECONDS` apart to an empty prompt cache."""
    clock = FakeClock()
    cache = PromptCache(lambda: clock().timestamp())
    prices = PriceTable()
    total_nanos = 0
    for request in requests:
        clock.advance(seconds=MESSAGE_INTERVAL_SECONDS)
        tokens = cache.compute_usage(request)
        usage = Usage(
            tokens["input_tokens"],
            cache_read_tokens=tokens["cache_read_input_tokens"],
            cache_write_tokens=tokens["cache_creation_input_tokens"],
        )
        total_nanos += prices.get_price(request.model).compute_cost(usage)
    return nanos_to_dollars(total_nanos)
