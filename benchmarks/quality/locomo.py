"""Reads LoCoMo (Maharana et al., ACL 2024; github.com/snap-research/locomo), which human annotators labelled."""

import json
import re
from datetime import UTC, datetime

from tests.support.labelled_chats import Chat, Question

TUNING_CHAT_NAMES = {"conv-26", "conv-30", "conv-41"}
"""The chats that recall's weights were tuned on."""
UNANSWERABLE_CATEGORY = 5


def read_locomo(path, *, with_captions=True):
    """Return the chats in `path`. The first speaker is the user, and each turn has the start time of its session."""
    chats = []
    for sample in json.loads(path.read_text(encoding="utf-8")):
        turns = list(_parse_turns(sample["conversation"], with_captions))
        questions = list(_parse_questions(sample["qa"], {turn["id"] for turn in turns}))
        chats.append(Chat(sample["sample_id"], turns, questions))
    return chats


def _parse_turns(conversation, with_captions):
    sessions = {name: value for name, value in conversation.items() if isinstance(value, list)}
    for name, messages in sessions.items():
        start_time = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for message in messages:
            text = message["text"]
            if with_captions and message.get("blip_caption"):
                text += f" [photo: {message['blip_caption']}]"
            yield {
                "id": message["dia_id"],
                "conversation": name,
                "at": start_time.isoformat(),
                "role": "user" if message["speaker"] == conversation["speaker_a"] else "assistant",
                "speaker": message["speaker"],
                "text": text,
            }


def _parse_questions(entries, turn_ids):
    for entry in entries:
        if entry["category"] == UNANSWERABLE_CATEGORY:
            continue
        if evidence_ids := turn_ids & set(re.findall(r"D\d+:\d+", " ".join(entry["evidence"]))):
            yield Question(entry["question"], evidence_ids)
