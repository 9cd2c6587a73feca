"""Steps that store something in the bot's memory, or show what it can still recall.

Each `**options` parameter takes the user, room, thread and workspace, as in `BotHarness.create_message`.
"""

import json
from dataclasses import replace
from unittest.mock import patch

from adapters.contract.events import HistoryMessage
from bot.ids import build_owner
from memory.conversation.model import COMPRESSION_THRESHOLD_CHARS
from tests.fakes.adapter import get_post_id
from tests.fakes.claude import ToolUse, respond_in_order
from tests.support.bot_harness import make_learning_script

THREAD = {"room": "general", "thread": "1"}
HALF_CONVERSATION_TEXT = "-" * (COMPRESSION_THRESHOLD_CHARS // 2)
"""Two messages with this text trigger the compression of a conversation."""
SEARCH_ALL_ARGS = {"query": "anything", "first_day": "2000-01-01"}


async def seed_fact(bot, text, fact=None, **options):
    """Send `text`, have it learned as the core fact `fact` (by default `text`), and return the message."""
    message = await bot.send_message(text, **options)
    script = make_learning_script({text: {"text": fact or text, "is_core": True}})
    with patch.object(bot.claude, "on_structured", script):
        await bot.services.learner.learn_pending_turns(build_owner(message.channel_ref, message.author.id))
    return message


async def recall_all(bot, **options):
    """Return the text that Claude receives when it searches for everything. Its answer repeats none of it."""
    with patch.object(bot.claude, "on_chat", respond_in_order(ToolUse("search_memory", SEARCH_ALL_ARGS), "Fine.")):
        return await bot.capture_prompt("What do you recall?", **options)


async def forget_fact(bot, fact, **options):
    """Run `/memory forget` for the fact whose text is `fact`, and return the resulting panel."""
    fact_ids = await bot.list_facts(**options)
    return await bot.run_command(f"memory forget {fact_ids[fact]}", **options)


async def send_with_reply(bot, text, answer, **options):
    """Send `text`, have Claude respond with `answer`, add that to the platform's history, and return the message."""
    with patch.object(bot.claude, "on_chat", lambda _: answer):
        message = await bot.send_message(text, **options)
    add_reply_to_history(bot, message, answer)
    return message


def add_reply_to_history(bot, message, answer):
    """Add the bot's `answer` to `message` to the platform's history, from which the bot can read it back."""
    post = HistoryMessage(get_post_id(message), "", "tactful", answer, bot.services.clock(), is_own_message=True)
    bot.adapter.threads[message.channel_ref.channel, message.channel_ref.thread].append(post)


async def edit_in_current_room(bot, message, text):
    """Edit `message` with an event that carries the room's current state."""
    await bot.edit_message(replace(message, room=await bot.adapter.fetch_room(message.channel_ref)), text)


def echo_structured_input(request):
    """Respond to a structured request with an episode or a summary that repeats its input."""
    data = json.loads(request.user_text)
    if request.schema_title == "EpisodeDraft":
        return {"goal": "Talk.", "outcome": " ".join(turn["text"] for turn in data["turns"])[:600]}
    if request.schema_title == "SummaryDraft":
        return {"text": " ".join([data["summary"], *(episode["text"] for episode in data["episodes"])])}
    if request.schema_title == "RollingSummary":
        return {"summary": " ".join([data["summary"], *(line["text"][:40] for line in data["lines"])])}
    return None


async def learn_facts(bot, facts_by_quote):
    """Have every queued message learned from, with a core fact for each quote in `facts_by_quote` that it contains."""
    script = make_learning_script({quote: {"text": text, "is_core": True} for quote, text in facts_by_quote.items()})
    with patch.object(bot.claude, "on_structured", script):
        await bot.run_learning()


async def send_with_reminder(bot, text, reminder_text, **options):
    """Send `text`, have Claude set a reminder with `reminder_text` for it, and return the message."""
    script = respond_in_order(ToolUse("set_reminder", {"text": reminder_text, "at": "PT9H"}), "Done")
    with patch.object(bot.claude, "on_chat", script):
        return await bot.send_message(text, **options)


async def list_reminder_texts(bot, user="ana"):
    return [reminder.text for reminder in await bot.services.reminder_store.list_pending(bot.get_owner(user))]
