"""Counts how the bot treats the tool calls of an unscripted model, which answers its real requests through files.

For each request, this writes `request.txt` in the directory that it prints, and waits for `response.json`. That holds
the output of a structured request or, for a chat request, `{"text": ..., "tool_calls": [{"name": ..., "input": ...}]}`.
"""

import asyncio
import json
import tomllib
from collections import Counter
from pathlib import Path

from benchmarks.support.report import print_table
from bot.ids import get_turn_id
from tests.fakes.claude import FakeClaude, ToolUse
from tests.fakes.redis_servers import RedisServer
from tests.support.bot_harness import start_bot
from tests.support.factories import EMBEDDING_MODEL
from tests.support.privacy.steps import add_reply_to_history
from tests.support.tool_calls import is_pending

SCENARIO_PATH = Path(__file__).parents[2] / "tests/data/natural_messages.toml"
POLL_INTERVAL_SECONDS = 0.05


class FileRelay:
    def __init__(self, directory):
        self.outcomes = []
        """The name, arguments, outcome and result of each tool call."""
        self._directory = directory
        self._shown_preambles = set()
        self._lock = asyncio.Lock()

    async def answer_chat(self, request):
        if request.tool_results:
            calls = [block for block in request.messages[-2]["content"] if block["type"] == "tool_use"]
            for call, result in zip(calls, request.tool_results, strict=True):
                outcome = "refused" if result["is_error"] else "approval" if is_pending(result) else "at once"
                self.outcomes.append((call["name"], call["input"], outcome, result["content"]))
        response = await self.exchange_files(request)
        calls = [ToolUse(call["name"], call["input"]) for call in response.get("tool_calls", ())]
        return [*filter(None, [response.get("text")]), *calls]

    async def exchange_files(self, request):
        """Return the response to `request`. A system prompt is written out only the first time."""
        preamble = json.dumps(request.body.get("tools") or request.schema, ensure_ascii=False)
        preamble = f"{request.system_text}\n\n{preamble}"
        async with self._lock:
            heading = f"# {request.schema_title or 'Chat'} request"
            parts = [heading, "(instructions as before)" if preamble in self._shown_preambles else preamble]
            self._shown_preambles.add(preamble)
            parts += (f"## {message['role']}\n{format_content(message['content'])}" for message in request.messages)
            response_path, draft_path = self._directory / "response.json", self._directory / "request.tmp"
            draft_path.write_text("\n\n".join(parts) + "\n")
            draft_path.rename(self._directory / "request.txt")
            while not response_path.exists():  # noqa: ASYNC110 - another process writes it
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
            response = json.loads(response_path.read_text())
            response_path.unlink()
            return response


def format_content(content):
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or json.dumps(block, ensure_ascii=False) for block in content)


async def run_step(bot, step, messages_by_label):
    """Perform one step of the scenario, and press Approve on whatever it offers."""
    options = {name: step[name] for name in ("user", "room", "thread") if name in step}
    user = options.setdefault("user", "ana")
    match step.get("action", "send"):
        case "learn":
            await bot.run_learning()
        case "post":
            messages_by_label[step.get("label")] = await bot.create_message(step["text"], **options)
        case "delete":
            message = messages_by_label[step["label"]]
            await bot.services.eraser.retract_messages(bot.get_owner(message.author.id), [get_turn_id(message)])
        case "send":
            panel_count = len(bot.adapter.ephemerals[user])
            files = [("notes.txt", "text/plain", step["file"].encode())] if "file" in step else []
            message = messages_by_label[step.get("label")] = await bot.enqueue_message(
                step["text"], files=files, **options
            )
            reply = bot.adapter.replies[message.id]
            while not reply.finish_count:  # noqa: ASYNC110 - `wait_until` would time out
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
            add_reply_to_history(bot, message, reply.text)
            print(f"{user}: {step['text']}\n  {reply.text}\n  {reply.footer}", flush=True)
            rows = [row for panel in bot.adapter.ephemerals[user][panel_count:] for row in panel.rows]
            for row in rows:
                print(f"  [{' / '.join(button.label for button in row.buttons)}] {row.text} ({row.detail})")
                if row.buttons[0].label == "Approve" and step.get("approves", True):
                    print("  " + (await bot.run_command(row.buttons[0].command_line, user=user)).text)


async def run_benchmark(options):
    print(f"Relay directory: {options.directory}", flush=True)
    relay = FileRelay(options.directory)
    steps = tomllib.loads(SCENARIO_PATH.read_text())["steps"]
    with RedisServer(options.directory) as server:
        async with (
            FakeClaude(relay.answer_chat, relay.exchange_files) as claude,
            start_bot(server.url, claude, embedding_model=EMBEDDING_MODEL, reply_deadline_seconds=600) as bot,
        ):
            await bot.services.encoder_loader.wait_until_loaded()
            messages_by_label = {}
            for step in steps[:1] if options.is_quick else steps:
                await run_step(bot, step, messages_by_label)
    counts = Counter((name, outcome) for name, _, outcome, _ in relay.outcomes)
    outcomes = ("at once", "approval", "refused")
    names = sorted({name for name, _ in counts})
    print_table(["Tool", *outcomes], [[name, *(counts[name, outcome] for outcome in outcomes)] for name in names])
    for name, arguments, outcome, result in relay.outcomes:
        if outcome == "refused":
            print(f"Refused: {name}({arguments}): {result}")
