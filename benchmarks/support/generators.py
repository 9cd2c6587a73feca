"""Generates message text, structured model output and spending records."""

import json
import re
from random import Random

from bot.spending.keys import build_entries_key, build_workspaces_key
from tests.support.bot_harness import make_proposal
from tests.support.labelled_chats import load_workplace_chat

TURNS_PER_CONVERSATION = 20
HISTORY_DAYS = 80
"""The period that generated turns span, which is within their default retention."""


class TextGenerator:
    """Draws words at random from the workplace chat, so that their frequencies and lengths are realistic."""

    def __init__(self, seed):
        self._rng = Random(seed)
        chat_text = " ".join(turn["text"] for turn in load_workplace_chat().turns)
        self._words = re.findall(r"\b[a-z]{2,}\b", chat_text)

    def generate_sentences(self, count):
        """Return `count` sentences of 12 words each."""
        return " ".join(f"I {' '.join(self._rng.choices(self._words, k=11))}." for _ in range(count))

    def generate_message(self):
        return self.generate_sentences(2)

    def generate_answer(self):
        return self.generate_sentences(7)


def generate_structured_output(request):
    """Return the fake Claude's output for `request`: a fact from one message in five, or a short episode or summary."""
    match request.schema_title:
        case "Proposals":
            messages = json.loads(request.user_text)["messages"]
            return {"changes": [make_proposal(message["text"].partition(".")[0]) for message in messages[::5]]}
        case "EpisodeDraft":
            return {"goal": "to talk over the work of the week", "outcome": "it was talked over", "key_facts": []}
        case "SummaryDraft":
            return {"text": "they talked over their work"}
    return None


async def seed_spending(redis, workspace_id, user_ids, days):
    """Write ledger entries for chat and learning, for each of `user_ids` on each of `days`."""
    totals = {"calls": 12, "cost": 43_000_000, "saved": 21_000_000}
    fields = {
        f"{user_id}:{purpose}:{name}": total
        for user_id in user_ids
        for purpose in ("chat", "learning")
        for name, total in totals.items()
    }
    for day in days:
        await redis.hset(build_entries_key(day, workspace_id), mapping=fields)
        await redis.sadd(build_workspaces_key(day), str(workspace_id))
