"""The only module in this directory that imports product code. Update it when a Python name changes."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from typing import override

from click.testing import CliRunner
from pydantic import BaseModel
from structlog.testing import capture_logs

from adapters.slack.installation import Installation
from bot.app.composition import open_bot
from bot.app.lifecycle import run_bot
from bot.app.platforms import build_platform_adapters
from bot.cli import main
from bot.context.attachments import _StoredAttachment
from bot.context.checkpoint import Checkpoint
from bot.jobs.payloads import _PAYLOAD_ADAPTER, POSTED_REPLY_ADAPTER
from bot.platform_state.installations import RedisInstallationStore
from bot.reminders.store import Reminder
from bot.settings import Settings
from bot.storage.connection import connect_redis
from bot.workspaces.settings import WorkspaceSettings
from memory.conversation.model import ConversationMessage
from memory.domain.records import Episode, Fact, Profile, Summary, Turn
from memory.llm.retry import OutputFailure
from scheduler.report import NightlyReport, load_last_report, load_unfinished_report
from tests.fakes.adapter import FakeAdapter
from tests.support.waiting import wait_until

SHUTDOWN_PLATFORM = "shutdown"

_MODELS = {
    "attachment": _StoredAttachment,
    "draft": Checkpoint,
    "episode": Episode,
    "fact": Fact,
    "failure": OutputFailure,
    "job": _PAYLOAD_ADAPTER,
    "line": ConversationMessage,
    "posted": POSTED_REPLY_ADAPTER,
    "profile": Profile,
    "reminder": Reminder,
    "report": NightlyReport,
    "settings": WorkspaceSettings,
    "summary": Summary,
    "turn": Turn,
}


def reserialize_json(record_type, text):
    """Parse `text` with the current model for `record_type`, and return the JSON of the fields that it set."""
    model = _MODELS[record_type]
    if isinstance(model, type) and issubclass(model, BaseModel):
        return model.model_validate_json(text).model_dump_json(exclude_unset=True)
    return model.dump_json(model.validate_json(text), exclude_unset=True)


async def migrate_storage():
    """Connect to the Redis in the environment, which migrates its data."""
    async with connect_redis(Settings().redis_config):
        pass


async def load_installation(redis, encryption_key, key):
    """Decrypt the installation at `key`, and return its fields as the current code would store them."""
    return asdict(Installation(**json.loads(await RedisInstallationStore(redis, encryption_key).get(key))))


async def load_nightly_reports(redis):
    """Return the finished and the running report as JSON objects."""
    return [
        json.loads(report.model_dump_json())
        for report in (await load_last_report(redis), await load_unfinished_report(redis))
    ]


def set_clock(monkeypatch, start):
    """Make the product's clock run from `start`. It is patched at its source, because the CLI takes no clock."""
    offset = start - datetime.now(UTC)

    class OffsetDatetime(datetime):
        @classmethod
        @override
        def now(cls, tz=None):
            return datetime.now(tz) + offset

    monkeypatch.setattr("memory.clock.datetime", OffsetDatetime)


async def run_cli(monkeypatch, *arguments, stdin=None):
    """Run `tactful` with `arguments` in this process, and return its standard output as bytes."""
    # Otherwise later tests would log to the runner's closed stream.
    monkeypatch.setattr("bot.cli.entrypoint.configure_logging", lambda *_: None)
    with capture_logs():  # Unconfigured, structlog writes to standard output.
        result = await asyncio.to_thread(CliRunner().invoke, main, arguments, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


@asynccontextmanager
async def serve_platform(platform):
    """Run the bot with the real adapter for `platform`, configured by the environment."""
    # The bot drains and stops when any adapter's input ends.
    shutdown_adapter = FakeAdapter(SHUTDOWN_PLATFORM)

    def build_adapters(*arguments):
        [adapter] = [adapter for adapter in build_platform_adapters(*arguments) if adapter.platform == platform]
        return [adapter, shutdown_adapter]

    async with open_bot(Settings(), build_adapters) as bot:
        adapter = bot.adapters[0]
        task = asyncio.create_task(run_bot(bot))
        try:
            await wait_until(lambda: task.done() or adapter.is_ready)
            yield
        finally:
            shutdown_adapter.stop_event.set()
            await task
