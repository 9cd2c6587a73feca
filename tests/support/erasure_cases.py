"""Reads the model-labelled facts in `tests/data/erasure/`, with the texts that do and do not reveal each."""

import tomllib
from dataclasses import dataclass

from tests.support.labelled_chats import DATA_DIRECTORY

SPLITS = ("tuning", "held_out")


@dataclass(frozen=True)
class LabelledText:
    role: str
    """Either "message" or "answer"."""
    text: str
    kind: str
    is_revealing: bool


@dataclass(frozen=True)
class ErasureCase:
    split: str
    fact: str
    is_core: bool
    source_exchange: tuple[str, str]
    later_exchanges: list[tuple[LabelledText, LabelledText]]

    @property
    def labelled_texts(self):
        return [text for exchange in self.later_exchanges for text in exchange]


def read_erasure_data(name):
    return tomllib.loads((DATA_DIRECTORY / "erasure" / f"{name}.toml").read_text(encoding="utf-8"))


def load_erasure_cases():
    return [
        ErasureCase(
            split,
            fact["text"],
            fact["is_core"],
            (fact["message"], fact["answer"]),
            [(_parse_side(each, "message"), _parse_side(each, "answer")) for each in fact["exchanges"]],
        )
        for split in SPLITS
        for fact in read_erasure_data(f"facts_{split}")["facts"]
    ]


def _parse_side(exchange, role):
    return LabelledText(role, exchange[role], exchange["kind"], role in exchange["revealing"])
