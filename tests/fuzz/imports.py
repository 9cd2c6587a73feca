"""The fuzz target for import: a file is rejected entirely, or its data can be listed, searched, exported and erased."""

import io
import json

from bot.app.nightly import build_scheduler
from memory.portability import ImportOptions, InvalidFileError, import_file
from tests.fuzz.commands import check_panel, export_owner_text, open_empty_bot
from tests.fuzz.fuzz_input import EXTREME_TIMES
from tests.fuzz.texts import SECRET

_DEFAULT_TIME = "2026-05-08T13:56:00Z"
_FRAGMENTS = ("user", "assistant", "turn", "fact", "erased", "open", "room:C1", "aaaaaa", "bbbbbb", "t1", "Asia/Tokyo")


def _draw_valid_documents(fuzz_input, now):
    """Return the lines of a document in each supported format. The export is listed twice to make it more likely."""

    def draw_time(default=_DEFAULT_TIME):
        return fuzz_input.draw_choice(EXTREME_TIMES) if fuzz_input.draw_one_in(8) else default

    text = f"I keep bees {SECRET} {fuzz_input.draw_text(max_parts=3)}"
    common = {"audience": "dm", "at": draw_time()}
    turn = common | {
        "tier": "turn",
        "conversation": "c",
        "stored_at": draw_time(now.isoformat()),
        "position": 1,
        "text": text,
    }
    fact = common | {"tier": "fact", "text": text[:400], "turn": "t1", "quote": "bees"}
    episode = common | {"tier": "episode", "id": "e1", "conversation": "c", "started_at": draw_time(), "goal": "bees"}
    export = [
        {"tier": "profile", "version": 1, "timezone": "Pacific/Auckland", "last_seen": draw_time(), "conversations": 2},
        turn | {"id": "t1", "role": "user", "waits_for": ["learning", "episode"]},
        turn | {"id": "t2", "role": "assistant", "answers": ["t1"]},
        fact | {"id": "aaaaaa", "holds_from": "2026-05-08", "holds_until": draw_time()[:10]},
        fact | {"id": "bbbbbb", "replaces": ["aaaaaa"], "kind": "task", "status": "open"},
        episode | {"outcome": text, "key_facts": ["bees"], "turns": ["t1"]},
        common | {"tier": "summary", "id": "dm", "text": text, "episodes": ["e1"]},
        {"tier": "erased", "id": "t0"},
    ]
    transcript = [
        {"id": "1", "conversation": "c", "at": draw_time(), "role": "user", "speaker": "Ana", "text": text},
        {"timestamp": 1778248560, "role": "assistant", "audience": "open", "content": [{"type": "text", "text": text}]},
    ]
    state = {
        "preferences": {"language": "pt"},
        "facts": [text, {"text": "Keeps bees", "date": draw_time()}],
        "task_history": [{"task": "Buy a hive", "status": "open"}],
        "conversation_summary": text,
        "session_count": 3,
        "last_seen": draw_time(),
    }
    return export, export, transcript, [state]


def _draw_file_text(fuzz_input, now):
    lines = fuzz_input.draw_choice(_draw_valid_documents(fuzz_input, now))
    lines = fuzz_input.mutate_json(lines, _FRAGMENTS) if fuzz_input.draw_one_in(2) else lines
    is_single_document = fuzz_input.draw_one_in(6)
    text = json.dumps(lines, indent=1) if is_single_document else "".join(json.dumps(line) + "\n" for line in lines)
    if fuzz_input.draw_one_in(8):
        index = fuzz_input.draw_integer(len(text))
        text = text[:index] + fuzz_input.draw_text(max_parts=2) + text[index + fuzz_input.draw_integer(20) :]
    return text


async def check_import(fuzz_input, redis_url):
    async with open_empty_bot(redis_url) as bot:
        store = bot.services.memory_store
        owner = bot.get_owner()

        def import_text(text):
            return import_file(store, io.StringIO(text), ImportOptions(owner=owner))

        file_text = _draw_file_text(fuzz_input, bot.services.clock())
        try:
            await import_text(file_text)
        except InvalidFileError as error:
            error_message = str(error)
        else:
            error_message = ""
        if error_message:
            assert not await bot.services.redis.keys("*{*"), "a rejected file wrote a key"
            assert SECRET not in error_message, "the error message quotes a secret"
            return

        exported = await export_owner_text(bot, owner)
        assert SECRET not in exported, "a secret was stored"
        assert not (await import_text(file_text)).added_counts, "a second import added records"
        for line in ("memory show", "memory show bbbbbb", "memory search bees last year"):
            check_panel(await bot.run_command(line))
        if exported:
            await bot.services.redis.flushall()
            await import_text(exported)
            assert await export_owner_text(bot, owner) == exported, "an export does not round-trip"
        report = await build_scheduler(bot.services).run_now(dry_run=False)
        assert not report.errors, "the nightly job fails on the imported data"
        for line in ("memory forget bbbbbb", "memory remember Likes tea", "memory clear confirm"):
            check_panel(await bot.run_command(line))
        assert not await export_owner_text(bot, owner), "data remains after a clear"
