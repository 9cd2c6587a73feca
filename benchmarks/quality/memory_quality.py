"""Scores a real model's learning, consolidation and erasure reviews, and prints the cost.

It requires `ANTHROPIC_API_KEY`. It starts a temporary Redis and never uses `REDIS_URL`.
`TACTFUL_MEMORY_MODEL` selects the model.
"""

import sys

from pydantic import SecretStr

from bot.observability.logging import configure_logging
from bot.settings import load_settings
from memory.llm.protocol import ModelUnavailableError
from tests.fakes.redis_servers import RedisServer
from tests.support.erasure_cases import load_erasure_cases
from tests.support.memory_evaluation import CASES, evaluate_cases
from tests.support.review_evaluation import evaluate_reviews


async def run_benchmark(options):
    settings = load_settings()
    if settings.anthropic_api_key is None:
        sys.exit("ANTHROPIC_API_KEY is not set. This benchmark calls a real model.")
    configure_logging("error", "text")  # The report already lists invalid model output.
    with RedisServer(options.directory) as server:
        settings = settings.model_copy(update={"redis_url": SecretStr(server.url)})
        try:
            await evaluate_cases(settings, CASES[:1] if options.is_quick else CASES, write_line=print)
            erasure_cases = load_erasure_cases()
            await evaluate_reviews(settings, erasure_cases[:1] if options.is_quick else erasure_cases, write_line=print)
        except ModelUnavailableError as error:
            sys.exit(str(error))
