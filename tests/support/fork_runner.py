"""A script that runs the `tactful` command many times but imports it once, by forking for each run.

The script's arguments are passed to the command. Standard input is a JSON list with the environment variables of each
run. Standard output is a JSON list with the exit code and the output of each run.
"""

import gc
import json
import os
import signal
import sys
import tempfile
from importlib import import_module

from bot.cli import main

SLOW_IMPORTS = (
    "bot.cli.serve",
    "bot.llm.client",
    "bot.app.http_server",
    "adapters.slack.adapter",
    "adapters.discord.adapter",
)
RUN_TIMEOUT_SECONDS = 60


def run_in_fork(settings):
    """Run the command in a child process with `settings` in its environment. Return its exit code and output."""
    # Opened without `with`, so that the child exits exactly as the command does.
    output = tempfile.TemporaryFile("w+")  # noqa: SIM115
    child_pid = os.fork()
    if child_pid == 0:
        os.environ.update({name: str(value) for name, value in settings.items() if value is not None})
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        signal.alarm(RUN_TIMEOUT_SECONDS)  # A server that starts unexpectedly must not outlive the test.
        main()  # Never returns.
    _, wait_status = os.waitpid(child_pid, 0)
    with output:
        output.seek(0)
        return os.waitstatus_to_exitcode(wait_status), output.read()


if __name__ == "__main__":
    for name in SLOW_IMPORTS:
        import_module(name)
    gc.freeze()  # Otherwise each child would garbage-collect the imported modules at exit, which is slow.
    json.dump([run_in_fork(settings) for settings in json.load(sys.stdin)], sys.stdout)
