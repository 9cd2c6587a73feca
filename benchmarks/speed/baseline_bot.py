"""A minimal bot on Bolt, the Anthropic SDK and mem0, to compare tactful with. It runs in mem0's environment.

For each DM it searches mem0, calls Claude once with the last 20 messages, posts the whole answer, and gives the
exchange to mem0 to learn from. It has no streaming, queue, caps or audiences. Its first line of input is a JSON object
that maps each user id to that user's stored messages.
"""

import asyncio
import json
import os
import sys
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import anthropic
from slack_bolt.adapter.socket_mode.async_handler import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from benchmarks.peers.mem0_memory import open_memory

MEM0_LLM_CONFIG = {
    "provider": "anthropic",
    "config": {"model": "claude-haiku-5-5", "enable_sampling_parameters": False},
}
MAX_HISTORY_MESSAGES = 20
TOP_K = 10

_mem0_executor = ThreadPoolExecutor(1)  # Local Qdrant is not thread-safe.


class BaselineBot:
    def __init__(self, memory):
        self._memory = memory
        self._claude = anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient())
        self._histories = defaultdict(lambda: deque(maxlen=MAX_HISTORY_MESSAGES))

    async def handle_message(self, event, client):
        if "user" not in event or "bot_id" in event:
            return
        user_id = event["user"]
        question = {"role": "user", "content": event["text"]}
        memories = await _run_on_mem0_thread(self._search_memory, user_id, event["text"])
        response = await self._claude.messages.create(
            model="claude-sonnet-5-6",
            max_tokens=8192,
            system="You are a helpful assistant. What you remember of this person:\n" + "\n".join(memories),
            messages=[*self._histories[user_id], question],
        )
        text = "".join(block.text for block in response.content if block.type == "text")
        exchange = [question, {"role": "assistant", "content": text}]
        self._histories[user_id] += exchange
        await client.chat_postMessage(
            channel=event["channel"],
            text=text,
            blocks=[{"type": "markdown", "text": text}],
            unfurl_links=False,
            unfurl_media=False,
        )
        added = await _run_on_mem0_thread(self._memory.add, exchange, user_id=user_id)
        print(json.dumps({"added_count": len(added["results"])}), flush=True)

    def _search_memory(self, user_id, text):
        start_time = time.perf_counter()
        results = self._memory.search(text, top_k=TOP_K, filters={"user_id": user_id})["results"]
        print(json.dumps({"search_seconds": time.perf_counter() - start_time}), flush=True)
        return [result["memory"] for result in results]


async def _run_on_mem0_thread(function, *args, **kwargs):
    return await asyncio.wrap_future(_mem0_executor.submit(function, *args, **kwargs))


async def main(histories):
    memory = await _run_on_mem0_thread(open_memory, Path.cwd() / "mem0", llm=MEM0_LLM_CONFIG)
    for user_id, messages in histories.items():
        await _run_on_mem0_thread(memory.add, messages, user_id=user_id, infer=False)
    async with aiohttp.ClientSession() as session:
        client = AsyncWebClient(os.environ.pop("SLACK_BOT_TOKEN"), os.environ["TACTFUL_SLACK_API_URL"], session=session)
        app = AsyncApp(client=client)
        app.event("message")(BaselineBot(memory).handle_message)
        await AsyncSocketModeHandler(app).start_async()


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.stdin.readline())))
