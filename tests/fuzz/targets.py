"""The registry of fuzz targets."""

from contextlib import asynccontextmanager
from functools import partial
from random import Random

from tests.fuzz import commands, events, imports, texts

CASE_BYTES = 256


@asynccontextmanager
async def _open_text_target(check, _redis_url):
    async def check_case(fuzz_input):
        check(fuzz_input)

    yield check_case


@asynccontextmanager
async def _open_redis_target(check, redis_url):
    yield partial(check, redis_url=redis_url)


TARGETS = {
    "slack": events.open_slack_target,
    "discord": events.open_discord_target,
    "commands": partial(_open_redis_target, commands.check_commands),
    "import": partial(_open_redis_target, imports.check_import),
    "splitting": partial(_open_text_target, texts.check_splitting),
    "redaction": partial(_open_text_target, texts.check_redaction),
    "terms": partial(_open_text_target, texts.check_terms),
    "dates": partial(_open_text_target, texts.check_dates),
}
"""Each value takes the URL of a Redis that it may empty, and returns an async context manager.

That yields an async function which takes a `FuzzInput` and raises if an invariant is violated.
"""


def generate_cases(seed, count):
    rng = Random(seed)
    return [rng.randbytes(CASE_BYTES) for _ in range(count)]
