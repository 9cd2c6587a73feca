"""Loads the labelled chats that measure recall: transcript turns, and questions with the turns that answer them."""

import tomllib
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@dataclass(frozen=True)
class Question:
    text: str
    evidence_ids: set[str]
    """The ids of the turns that answer the question."""
    quote: str = ""
    """If set, a recalled turn counts only when its recalled passage contains this text."""

    def compute_recall(self, items):
        """Return the fraction of `evidence_ids` among `items`, each of which has an `id` and a `text`."""
        recalled_ids = {item["id"] for item in items if self.quote in item["text"]}
        return len(self.evidence_ids & recalled_ids) / len(self.evidence_ids)


@dataclass(frozen=True)
class Chat:
    name: str
    turns: list[dict]
    """Lines in the transcript import format, without the `owner` field."""
    questions: list[Question]


def load_workplace_chat():
    """Return a chat between one user and the assistant, which a model wrote and labelled."""
    document = tomllib.loads((DATA_DIRECTORY / "workplace_chat.toml").read_text(encoding="utf-8"))
    turns = [
        {
            "id": f"{name}.{number}",
            "conversation": name,
            "at": (conversation["at"] + timedelta(minutes=number)).isoformat(),
            "role": "user" if number % 2 else "assistant",
            "text": text,
        }
        for name, conversation in document["conversations"].items()
        for number, text in enumerate(conversation["turns"], 1)
    ]
    questions = [Question(text, set(ids.split()), *quote) for text, ids, *quote in document["questions"]]
    return Chat("workplace", turns, questions)


def load_unrelated_messages():
    """Return model-written greetings and questions for which no labelled chat has relevant turns."""
    return (DATA_DIRECTORY / "unrelated_messages.txt").read_text(encoding="utf-8").splitlines()
