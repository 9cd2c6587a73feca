"""Runs every diagnostic check, in the order in which an operator sets up tactful."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from bot.app.services import open_services_on
from bot.doctor.configuration import check_environment, check_mcp_config
from bot.doctor.models import check_claude, check_embedding
from bot.doctor.platforms import check_platforms
from bot.doctor.results import DiagnosticResult
from bot.doctor.storage import check_background_jobs, check_redis
from bot.errors import SetupError
from bot.settings import Settings
from bot.storage.connection import MigrationMode, connect_redis

_CHECKS_BY_SECTION = {
    "Redis": check_redis,
    "Claude": check_claude,
    "Recall": check_embedding,
    "Jobs": check_background_jobs,
}


async def run_checks(settings: Settings) -> AsyncIterator[tuple[str, DiagnosticResult]]:
    """Yield each result with its section title, as soon as it is available."""
    for result in check_environment():
        yield "Settings", result
    for result in check_mcp_config(settings):
        yield "Tools", result
    async with AsyncExitStack() as stack:
        workspace_store = None
        try:
            connection = connect_redis(settings.redis_config, migration_mode=MigrationMode.REPORT_ONLY)
            redis = await stack.enter_async_context(connection)
            services = await stack.enter_async_context(open_services_on(redis, settings))
        except SetupError as error:
            yield "Redis", DiagnosticResult("FAIL", str(error))
            message = "The models and the nightly job were not checked; fix Redis and run `tactful doctor` again."
            yield "Redis", DiagnosticResult("warn", message)
        else:
            workspace_store = services.workspace_store
            for section, check in _CHECKS_BY_SECTION.items():
                async for result in check(services):
                    yield section, result
        async for result in check_platforms(settings, workspace_store):
            yield "Platforms", result
