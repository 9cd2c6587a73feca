import json
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, logging, warnings
import pydantic, structlog
from bot.observability.logging import configure_logging

configure_logging("debug", "{style}")
secret = "can" + "ary"

def parse(text):
    pydantic.TypeAdapter(int).validate_python(text)

try:
    parse(secret)
except ValueError:
    structlog.get_logger().exception("job_failed", partition="slack:C1")
    logging.getLogger("slack_bolt").exception(f"Failed on {{secret}}")
logging.getLogger("discord.http").warning("Rate limited on %s", secret)
logging.getLogger("anthropic").setLevel(logging.DEBUG)
logging.getLogger("anthropic").debug(secret)
warnings.warn(secret)

async def fail_unobserved():
    raise KeyError(secret)

async def main():
    asyncio.create_task(fail_unobserved())
    await asyncio.sleep(0)

asyncio.run(main())
raise ExceptionGroup(secret, [OSError(secret)]) from LookupError(secret)
"""


def run_program(style):
    return subprocess.run([sys.executable, "-c", PROGRAM.format(style=style)], capture_output=True, text=True)


@pytest.mark.parametrize("style", ["text", "json"])
def test_exceptions_and_library_records_do_not_leak_text_into_the_log(style):
    result = run_program(style)
    assert "job_failed" in result.stderr
    assert "canary" not in result.stderr
    assert (result.returncode, result.stdout) == (1, "")


def test_the_log_contains_exception_types_and_locations():
    entries = map(json.loads, run_program("auto").stderr.splitlines())
    job_entry, bolt_entry, discord_entry, _warning_entry, task_entry, crash_entry = entries
    assert job_entry["partition"] == "slack:C1"
    assert "ValidationError" in job_entry["exception_chain"][0]
    assert ":10 parse" in job_entry["exception_chain"][0]
    assert (bolt_entry["library"], discord_entry["template"]) == ("slack_bolt", "Rate limited on %s")
    assert task_entry["exception_chain"][0].startswith("builtins.KeyError")
    assert crash_entry["exception_chain"][1] == "builtins.OSError"
