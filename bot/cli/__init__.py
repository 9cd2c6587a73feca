"""The `tactful` command. A subcommand's module is imported only when it runs, which keeps `--help` fast."""

import os
from importlib import import_module
from typing import NamedTuple, cast, override

import click


class LazyCommand(NamedTuple):
    """Where to import a click command from in this package, and its line in `tactful --help`."""

    module_name: str
    function_name: str
    summary: str


COMMANDS = {
    "chat": LazyCommand("serve", "start_chat", "Chat with the bot in this terminal."),
    "serve": LazyCommand("serve", "start_server", "Run the bot on each platform that has a token."),
    "schedule": LazyCommand("schedule", "run_scheduler", "Run the nightly job."),
    "memory": LazyCommand("memory", "manage_memory", "Inspect, export, import or erase stored memory."),
    "usage": LazyCommand("usage", "report_usage", "Report spending on Claude."),
    "migrate": LazyCommand("migrate", "run_migration", "Migrate the stored data to this version's format."),
    "doctor": LazyCommand("doctor", "run_doctor", "Check the configuration and suggest fixes."),
    "manifest": LazyCommand("manifest", "print_manifest", "Print the Slack app manifest and the Discord invite link."),
}


def _import_command(module_name: str, function_name: str) -> click.Command:
    # numpy reads this on import. Recall's matrices are small, and extra threads would busy-wait for most of a core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return cast(click.Command, getattr(import_module(f"{__name__}.{module_name}"), function_name))


class _LazyGroup(click.Group):
    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = COMMANDS.get(cmd_name)
        return _import_command(command.module_name, command.function_name) if command else None

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.summary) for name, command in COMMANDS.items()])


@click.group(
    "tactful", cls=_LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="tactful")
@click.pass_context
def main(context: click.Context) -> None:
    """A Slack and Discord assistant, built on Claude, that remembers each user and keeps private conversations private.

    Without a command, tactful runs the bot and the nightly job in one process. If no platform token is set, it starts
    the terminal chat.
    """
    if context.invoked_subcommand is None:
        context.invoke(_import_command("serve", "run_default_command"))
