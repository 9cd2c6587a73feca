"""Tells a member what an erasure removed, and lets them erase or keep what it left for them to decide."""

from adapters.contract.components import MAX_ROWS_PER_PANEL, Button, Panel, PanelRow
from bot.actions.panels import MAX_CHARS_PER_ROW
from bot.formatting import format_count, format_date, truncate_line
from memory.erasure.items import Item, ItemKind
from memory.erasure.result import ErasureResult

REVIEW_BUTTON = Button("Review all", "memory review")

_LABELS_BY_KIND = {
    ItemKind.MESSAGE: "Your message",
    ItemKind.ANSWER: "My reply",
    ItemKind.FACT: "Fact",
    ItemKind.EPISODE: "Past conversation",
    ItemKind.SUMMARY: "Summary of older conversations",
    ItemKind.REMINDER: "Reminder, which I will still send",
}


def format_erased_counts(result: ErasureResult) -> str:
    """Return what `result` removed, such as "1 fact, 2 messages", or "" if it removed nothing."""
    counts = {
        "fact": result.fact_count,
        "message": result.turn_count,
        "past conversation": result.episode_count,
        "reminder": result.reminder_count,
    }
    return ", ".join(format_count(count, noun) for noun, count in counts.items() if count)


def describe_remainder(result: ErasureResult) -> str:
    """Return what `result` leaves to decide, without any of its text, or "" if there is nothing."""
    withheld = format_count(len(result.withheld_items), "item")
    sentences = []
    if not result.is_reviewed:
        sentences.append("I could not check what else reveals it.")
    if result.withheld_items:
        sentences.append(f"I found {withheld} that may reveal it. I won't use those until you erase or keep them.")
    if result.sibling_facts:
        sentences.append(
            f"I still remember {format_count(len(result.sibling_facts), 'other fact')} from the same message."
        )
    return " ".join(sentences)


def build_receipt_panel(result: ErasureResult, heading: str) -> Panel:
    """Return `heading`, followed by what `result` leaves to decide."""
    # Few facts share a message, and only this panel offers them, so they come first.
    rows = [
        *(
            _build_item_row(fact, "From the same message", f"memory forget {fact.display_id}")
            for fact in result.sibling_facts
        ),
        *map(build_withheld_row, result.withheld_items),
    ]
    has_more = len(rows) > MAX_ROWS_PER_PANEL or len(result.withheld_items) > 1
    return Panel(
        "\n".join(filter(None, (heading, describe_remainder(result)))),
        tuple(rows[:MAX_ROWS_PER_PANEL]),
        (REVIEW_BUTTON,) if has_more else (),
    )


def build_withheld_row(item: Item) -> PanelRow:
    return _build_item_row(item, _LABELS_BY_KIND[item.kind], f"memory review erase {item.display_id}")


def _build_item_row(item: Item, label: str, erase_command: str) -> PanelRow:
    return PanelRow(
        truncate_line(item.text, MAX_CHARS_PER_ROW),
        f"{label} · {item.detail or format_date(item.at)} · ID {item.display_id}",
        (Button("Erase", erase_command, is_danger=True), Button("Keep", f"memory review keep {item.display_id}")),
    )
