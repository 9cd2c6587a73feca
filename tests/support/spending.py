"""Helpers that reserve and settle exact dollar amounts in a `Ledger`."""

from datetime import timedelta

from bot.spending.prices import Usage
from memory.domain.owner import Owner
from tests.support.claude_calls import SONNET

CARL = Owner("slack", "T2", "carl")
MINUTE = timedelta(minutes=1)


async def record_spending(ledger, payer, dollars, purpose="chat"):
    async with reserve_dollars(ledger, payer, dollars, purpose) as reservation:
        reservation.usage = make_usage(dollars)


def make_usage(dollars):
    """Return a `Usage` that costs `dollars` at the price of `SONNET`."""
    return Usage(output_tokens=round(dollars * 100_000))


def reserve_dollars(ledger, payer, dollars, purpose="chat"):
    max_usage = make_usage(dollars)
    return ledger.reserve_budget(payer, purpose=purpose, model=SONNET, max_usage=max_usage, max_duration=MINUTE)
