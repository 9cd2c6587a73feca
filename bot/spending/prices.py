"""Model prices and the cost of a call. Costs are integer nanodollars, which Redis adds exactly."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from memory.resources import read_resource

NANOS_PER_DOLLAR = 10**9
LONG_PROMPT_TOKENS = 100_000
US_ONLY_FACTOR = 1.1
MAX_TOKENS_PER_IMAGE = 4784
"""The API scales every image down to at most this."""

PriceRate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens and searches of one call."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    search_count: int = 0
    is_us_only: bool = False

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens + self.cache_write_1h_tokens


class Price(BaseModel, frozen=True, extra="forbid"):
    """Dollars per million tokens. Omitted cache rates are derived from `input`."""

    input: PriceRate
    output: PriceRate
    cache_read: PriceRate = Field(default_factory=lambda rates: rates.get("input", 0) * 0.1)
    cache_write: PriceRate = Field(default_factory=lambda rates: rates.get("input", 0) * 1.25)
    cache_write_1h: PriceRate = Field(default_factory=lambda rates: rates.get("input", 0) * 2)
    search: PriceRate = 0.01
    """Dollars per web search."""
    long_prompt_factor: Annotated[PriceRate, Field(ge=1)] = 1
    """Multiplies every token rate if a prompt exceeds `LONG_PROMPT_TOKENS`."""

    def compute_cost(self, usage: Usage) -> int:
        microdollars = (
            usage.input_tokens * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
            + usage.cache_write_1h_tokens * self.cache_write_1h
        )
        if usage.prompt_tokens > LONG_PROMPT_TOKENS:
            microdollars *= self.long_prompt_factor
        if usage.is_us_only:
            microdollars *= US_ONLY_FACTOR
        return dollars_to_nanos(microdollars / 1e6 + usage.search_count * self.search)

    def compute_max_cost(self, usage: Usage) -> int:
        """Return the highest cost of `usage` with its prompt billed as stated, as uncached input, or as cache reads.

        An operator's price overrides can make any of the three the most expensive.
        """
        without_prompt = replace(
            usage, input_tokens=0, cache_read_tokens=0, cache_write_tokens=0, cache_write_1h_tokens=0
        )
        candidates = (
            usage,
            replace(without_prompt, input_tokens=usage.prompt_tokens),
            replace(without_prompt, cache_read_tokens=usage.prompt_tokens),
        )
        return max(map(self.compute_cost, candidates))

    def compute_cache_savings(self, usage: Usage) -> int:
        """Return the nanodollars that caching saved, which is negative if writes cost more than reads saved."""
        uncached = replace(
            usage, input_tokens=usage.prompt_tokens, cache_read_tokens=0, cache_write_tokens=0, cache_write_1h_tokens=0
        )
        return self.compute_cost(uncached) - self.compute_cost(usage)


UNKNOWN_MODEL_PRICE = Price(input=15, output=75)
"""Higher than every listed price, so that the caps overestimate the cost of an unlisted model."""


class PriceTable:
    def __init__(self, overrides: Mapping[str, Price] | None = None) -> None:
        list_prices = TypeAdapter(dict[str, Price]).validate_json(read_resource(__file__, "prices.json"))
        self._prices = {**list_prices, **(overrides or {})}

    def get_price(self, model: str) -> Price:
        """Return the price of `model`. An unlisted dated snapshot has the price of its base model."""
        return self._prices.get(model) or self._prices.get(re.sub(r"-\d{8}$", "", model), UNKNOWN_MODEL_PRICE)


def dollars_to_nanos(amount: float) -> int:
    return math.floor(amount * NANOS_PER_DOLLAR + 0.5)


def nanos_to_dollars(amount: int) -> float:
    return amount / NANOS_PER_DOLLAR
