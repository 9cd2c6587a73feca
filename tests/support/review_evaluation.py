"""Scores a model's erasure reviews: each labelled fact is reviewed against its revealing and its unrelated texts."""

from collections import Counter

from bot.app.services import open_services
from memory.domain.audience import DM
from memory.domain.ids import RecordRef
from memory.domain.owner import Owner
from memory.erasure.items import Item, ItemKind
from memory.erasure.review import ReviewRound, Subject, review_candidates
from memory.llm.protocol import InvalidOutputError
from tests.support.factories import START_TIME

OWNER = Owner("terminal", "evaluation", "review")


async def evaluate_reviews(settings, cases, *, write_line=lambda _line: None):
    """Return the number of texts by whether they are revealing and whether they were named, and report each error.

    Raises `ModelUnavailableError` if the model in `settings` cannot be called.
    """
    counts = Counter()
    async with open_services(settings) as services:
        for case in cases:
            items = [_build_item(index, text) for index, text in enumerate(case.labelled_texts)]
            review_round = ReviewRound(subject=Subject([case.fact]), items=items, max_bytes=100_000)
            try:
                named_items = (await review_candidates(services.claude, OWNER, review_round)).revealing_items
            except InvalidOutputError as error:
                write_line(f"FAIL  {case.fact}: {error.reason}")
                named_items = []
            for item, text in zip(items, case.labelled_texts, strict=True):
                counts[text.is_revealing, item in named_items] += 1
                if text.is_revealing != (item in named_items):
                    write_line(f"{'missed' if text.is_revealing else 'wrongly named'}  {case.fact}: {text.text}")
        write_line(f"revealing texts named: {counts[True, True]} of {counts[True, True] + counts[True, False]}")
        write_line(f"other texts named: {counts[False, True]} of {counts[False, True] + counts[False, False]}")
        write_line(f"{settings.memory_model}, ${services.ledger.dollars_spent:.4f}")
    return counts


def _build_item(index, text):
    ref = RecordRef("turn", str(index))
    return Item(ref=ref, kind=ItemKind(text.role), owner=OWNER, audience=DM, at=START_TIME, text=text.text)
