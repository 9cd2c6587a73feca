"""Serve until SIGTERM or SIGINT. The first output line is a JSON object of the environment variables for clients."""

import argparse
import asyncio
import json
import signal

from tests.fakes.claude import FakeClaude, Pause


async def run_server(port, word_count, duration_seconds):
    loop = asyncio.get_running_loop()

    def on_chat(request):
        if not duration_seconds:
            return "word " * word_count
        parts = []
        for index in range(word_count):
            resume = asyncio.Event()
            loop.call_later(duration_seconds * (index + 1) / word_count, resume.set)
            parts += ["word ", Pause(resume)]
        return parts

    stop_requested = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, stop_requested.set)
    async with FakeClaude(on_chat, port=port, record_requests=False) as claude:
        print(json.dumps(claude.env), flush=True)
        await stop_requested.wait()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--words", type=int, default=40, help="the word count of every response")
parser.add_argument("--seconds", type=float, default=0, help="how long each response takes to stream")
args = parser.parse_args()
asyncio.run(run_server(args.port, args.words, args.seconds))
