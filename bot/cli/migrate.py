"""`tactful migrate`: migrates the stored data without starting anything else."""

import click

from bot.cli.entrypoint import pass_settings
from bot.settings import Settings
from bot.storage.connection import MigrationMode, connect_redis
from memory.store.keys import STORAGE_FORMAT_VERSION


@click.command("migrate")
@click.option(
    "--ignore-connections",
    is_flag=True,
    help="Do not wait for other Redis connections to close. Stop every old tactful process first.",
)
@pass_settings
async def run_migration(settings: Settings, ignore_connections: bool) -> None:
    """Migrate the data in Redis to this version's format, once no process of the previous version is running.

    Every other command except `doctor` also does this when it connects. It is safe to interrupt and to repeat.
    """
    mode = MigrationMode.IGNORE_CONNECTIONS if ignore_connections else MigrationMode.AUTOMATIC
    async with connect_redis(settings.redis_config, migration_mode=mode):
        click.echo(f"The data is in format {STORAGE_FORMAT_VERSION}.")
