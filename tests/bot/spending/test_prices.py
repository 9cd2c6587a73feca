import json
from importlib import resources

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.errors import SetupError
from bot.llm import cost_estimate
from bot.settings import load_settings
from bot.spending.prices import PriceTable, Usage, nanos_to_dollars

PRICES = PriceTable()
LISTED_MODELS = tuple(json.loads(resources.read_text("bot.spending", "prices.json", encoding="utf-8")))


@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        ("claude-sonnet-5-6", Usage(input_tokens=1000, output_tokens=100), 0.003),
        (
            "claude-sonnet-5-6",
            Usage(cache_read_tokens=10_000, cache_write_tokens=1000, cache_write_1h_tokens=1000),
            0.0075,
        ),
        ("claude-sonnet-5-6", Usage(input_tokens=1000, search_count=2, is_us_only=True), 0.0222),
        ("claude-haiku-5-5", Usage(input_tokens=100_000), 0.01),
        ("claude-haiku-5-5", Usage(input_tokens=100_000, cache_read_tokens=100_000), 0.055),
        ("claude-haiku-4-5-20251001", Usage(output_tokens=1000), 0.005),
    ],
)
def test_a_call_is_priced_from_its_usage(model, usage, expected):
    assert nanos_to_dollars(PRICES.get_price(model).compute_cost(usage)) == expected


def test_an_unknown_model_costs_more_than_every_listed_model():
    usage = Usage(input_tokens=10, output_tokens=10)
    max_listed_cost = max(PRICES.get_price(model).compute_cost(usage) for model in LISTED_MODELS)
    assert PRICES.get_price("claude-next").compute_cost(usage) > max_listed_cost


def test_a_setting_overrides_or_adds_a_price(monkeypatch, tmp_path):
    monkeypatch.setenv("TACTFUL_PRICES", '{"local": {"input": 1, "output": 0}}')
    prices = PriceTable(load_settings(tmp_path / ".env").prices)
    usage = Usage(cache_write_tokens=10**6, output_tokens=99)
    assert nanos_to_dollars(prices.get_price("local").compute_cost(usage)) == 1.25
    assert prices.get_price("claude-opus-5-5") == PRICES.get_price("claude-opus-5-5")


@pytest.mark.parametrize("text", ["cheap", '{"m": {"input": -1, "output": 1}}', '{"m": {"inptu": 1, "output": 1}}'])
def test_an_invalid_price_error_names_its_setting(monkeypatch, tmp_path, text):
    monkeypatch.setenv("TACTFUL_PRICES", text)
    with pytest.raises(SetupError, match="TACTFUL_PRICES"):
        load_settings(tmp_path / ".env")


@given(st.sampled_from(LISTED_MODELS), st.lists(st.integers(0, 70_000), min_size=4, max_size=4), st.booleans())
def test_the_cost_never_exceeds_the_reservation_for_any_cache_usage(model, token_counts, is_us_only):
    input_tokens, read_tokens, write_tokens, write_1h_tokens = token_counts
    marker = {"type": "ephemeral", "ttl": "1h" if write_1h_tokens else "5m"}
    request = {"max_tokens": 500, "system": [{"type": "text", "cache_control": marker}], "messages": []}
    usage = Usage(input_tokens, 500, read_tokens, write_tokens, write_1h_tokens, is_us_only=is_us_only)
    price = PRICES.get_price(model)
    max_usage = cost_estimate.estimate_max_usage(request, usage.prompt_tokens)
    assert price.compute_cost(usage) <= price.compute_max_cost(max_usage)
