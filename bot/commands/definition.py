"""The `@subcommand` decorator, and what a handler receives and may raise."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from adapters.capabilities import get_capabilities
from adapters.contract.capabilities import PlatformCapabilities, PlatformTerms
from adapters.contract.components import Argument, Command, Panel, Subcommand
from adapters.contract.protocols import Adapter
from bot.actions.panels import ActionRenderer
from bot.actions.store import ActionStore
from bot.ids import build_owner
from bot.reminders.store import ReminderStore
from bot.spending.ledger import Ledger
from bot.tools.approvals import ApprovalStore
from bot.workspaces.store import WorkspaceSettingsStore
from memory.clock import Clock
from memory.conversation.store import ConversationStore
from memory.domain.owner import Owner
from memory.erasure.clearing import Clearer
from memory.erasure.eraser import Eraser
from memory.erasure.withheld import WithheldItemFinder
from memory.learning.learner import Learner
from memory.recall.retriever import Retriever
from memory.store.memory_store import MemoryStore
from memory.store.rooms import RoomAudienceStore


class UsageError(Exception):
    """The command cannot run as typed. The message is shown to the member, and says what to do instead."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandDependencies:
    """The long-lived objects that subcommands may use. `bot/app/composition.py` constructs them."""

    memory_store: MemoryStore
    retriever: Retriever
    learner: Learner | None
    conversation_store: ConversationStore
    eraser: Eraser
    clearer: Clearer
    withheld_item_finder: WithheldItemFinder
    room_audience_store: RoomAudienceStore
    reminder_store: ReminderStore
    workspace_store: WorkspaceSettingsStore
    approval_store: ApprovalStore
    action_store: ActionStore
    action_renderer: ActionRenderer
    adapters: Mapping[str, Adapter]
    ledger: Ledger
    redact_secrets: Callable[[str], str]
    clock: Clock


@dataclass(frozen=True, slots=True)
class CommandContext:
    """One invocation of a subcommand."""

    command: Command
    argument: str
    """The text after the subcommand's name, trimmed and with secrets redacted."""
    deps: CommandDependencies

    @property
    def owner(self) -> Owner:
        return build_owner(self.command.channel_ref, self.command.author.id)

    @property
    def capabilities(self) -> PlatformCapabilities:
        return get_capabilities(self.command.channel_ref.platform)

    @property
    def terms(self) -> PlatformTerms:
        return self.capabilities.terms


type HandlerFunction = Callable[[CommandContext], Awaitable[Panel]]


@dataclass(frozen=True, slots=True)
class SubcommandHandler:
    spec: Subcommand
    callback: HandlerFunction
    requires_admission: bool


def subcommand(
    name: str, summary: str, argument: Argument | None = None, *, requires_admission: bool = False
) -> Callable[[HandlerFunction], SubcommandHandler]:
    """Declare the decorated function as the handler of the subcommand `name`.

    `summary` and `argument` are registered with every platform, so they must not use one platform's terms.
    `requires_admission` restricts it to members whom the access rules admit. Never set it on a subcommand that shows
    or erases memory: a blocked member keeps those rights.
    """

    def create_handler(callback: HandlerFunction) -> SubcommandHandler:
        return SubcommandHandler(Subcommand(name, summary, argument), callback, requires_admission)

    return create_handler
