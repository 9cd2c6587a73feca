"""Factories and helpers for tests that call Claude and check the billed cost."""

from datetime import UTC, datetime, timedelta

from bot.llm.client import ClaudeClient
from bot.spending.caps import DailyCaps
from bot.spending.ledger import Ledger
from bot.spending.report import load_usage_report
from memory.domain.owner import Owner
from tests.fakes.claude import API_KEY

ANA = Owner("slack", "T1", "ana")
SONNET = "claude-sonnet-5-6"
NOON = datetime(2027, 3, 4, 12, tzinfo=UTC)
MIDNIGHT = datetime(2027, 3, 5, tzinfo=UTC)


def make_ledger(redis, *, clock=lambda: NOON, on_alert=None, **caps):
    async def get_caps(workspace_id):
        return DailyCaps(**caps)

    return Ledger(redis, get_caps, clock=clock, on_alert=on_alert)


def make_client(url, ledger, **options):
    return ClaudeClient(ledger, **{"api_key": API_KEY, "base_url": url, "backoff": timedelta(0), **options})


async def call_claude(claude, content="Hello", **options):
    defaults = {
        "model": SONNET,
        "system": [],
        "tools": [],
        "messages": [{"role": "user", "content": content}],
        "on_text": lambda text: None,
        "payer": ANA,
        "purpose": "chat",
    }
    return await claude.stream_message(**defaults | options)


async def load_todays_usage(redis, **options):
    return await load_usage_report(redis, **{"today": NOON.date(), "days": 1, **options})


def compute_sonnet_cost(requests):
    """Return the list price in dollars of the usage in `requests`, computed independently of `PriceTable`."""
    rates = {"input_tokens": 2, "output_tokens": 10, "cache_creation_input_tokens": 2.5, "cache_read_input_tokens": 0.1}
    return sum(request.usage.get(kind, 0) * rate for request in requests for kind, rate in rates.items()) / 1e6
