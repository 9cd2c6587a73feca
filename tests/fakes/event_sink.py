"""A fake core that records the events and commands that an adapter sends to it."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

from adapters.contract.components import Argument, CommandSpec, Panel, Subcommand
from adapters.contract.events import Message
from tests.support.waiting import wait_until

COMMANDS = (
    CommandSpec(
        "memory",
        "See and change what I remember about you",
        (
            Subcommand("show", "List it"),
            Subcommand("search", "Search it", Argument("words", "What to look for", is_required=True)),
            Subcommand("forget", "Forget one thing", Argument("id", "Its ID", is_required=True)),
            Subcommand("clear", "Forget everything", Argument("confirm", "Skips the question")),
            Subcommand("export", "Get a copy"),
        ),
    ),
    CommandSpec("tactful", "Settings and usage", (Subcommand("usage", "Show spending"),), is_admin_only=True),
)


class RecordingEventSink:
    def __init__(self):
        self.events = []
        self.commands = []
        self.panels = {}
        """The response to each command line. Any other line gets "ran LINE"."""
        self.command_gate = None
        """An `asyncio.Event` that `run_command` waits for."""
        self.subscribed = False
        """The result of `is_subscribed`, whose arguments are appended to `subscription_queries`."""
        self.subscription_queries = []
        self.everyone_role_id = ""
        self.stored_messages = defaultdict(list)
        """The result of `list_recent_messages`, by workspace."""
        self.enqueue_error = None
        """An exception for `enqueue_event` to raise."""

    @property
    def messages(self):
        return self.list_events(Message)

    def list_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    async def wait_for_event(self, event_type=Message, count=1):
        """Wait for the `count`th event of `event_type`, and return it."""
        await wait_until(lambda: len(self.list_events(event_type)) >= count)
        return self.list_events(event_type)[count - 1]

    async def enqueue_event(self, event):
        if self.enqueue_error:
            raise self.enqueue_error
        self.events.append(event)

    async def is_subscribed(self, channel_ref, user_id, *, is_group_dm):
        self.subscription_queries.append((channel_ref, user_id, is_group_dm))
        return self.subscribed

    async def list_recent_messages(self, platform, workspace):
        return self.stored_messages[workspace]

    async def run_command(self, command):
        self.commands.append(command)
        if self.command_gate:
            await self.command_gate.wait()
        return self.panels.get(command.command_line) or Panel(f"ran {command.command_line}")

    async def get_everyone_role(self, platform, workspace):
        return self.everyone_role_id


class MessageIdRecorder:
    """A `SaveMessageIds` callback that stores the latest ids."""

    def __init__(self):
        self.message_ids = ()

    async def __call__(self, message_ids):
        self.message_ids = message_ids


@asynccontextmanager
async def run_adapter(adapter, event_sink):
    """Start `adapter`, run its `listen` in a task, and close it on exit."""
    await adapter.start(event_sink)
    listen_task = asyncio.create_task(adapter.listen())
    try:
        yield adapter
    finally:
        listen_task.cancel()
        with suppress(asyncio.CancelledError):
            await listen_task
        await adapter.close()
