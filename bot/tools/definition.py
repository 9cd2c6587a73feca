"""The `@tool` decorator, the context that a tool is called with, and the errors that it may raise."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from bot.actions.panels import ActionRenderer
from bot.actions.store import ActionStore
from bot.context.builder import PromptContext
from bot.context.checkpoint import Checkpoint
from bot.context.request import AgentRequest
from bot.llm.responses import Json
from bot.platform_state.threads import ThreadSubscriptionStore
from bot.reminders.store import ReminderStore
from bot.workspaces.settings import OperatorDefaults, WorkspaceSettings
from memory.clock import Clock
from memory.conversation.model import ConversationMessage
from memory.domain.sources import Sources
from memory.erasure.eraser import Eraser
from memory.recall.retriever import Retriever
from memory.store.memory_store import MemoryStore
from memory.text.normalization import is_quote_in_text, normalize_text, strip_block_quotes

if TYPE_CHECKING:
    from bot.llm.client import ClaudeClient

DEFAULT_TOOL_TIMEOUT = timedelta(seconds=60)
STALE_PROMPT_MESSAGE = "Something was erased while you were answering, so nothing was stored. They can ask again."


class ToolError(Exception):
    """The call had no effect. The message is sent to Claude, and says why and what it may do instead."""


class ToolOutcomeUnknownError(Exception):
    """The call was interrupted, and may or may not have taken effect."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolDependencies:
    """The long-lived objects that tools may use. `bot/app/composition.py` constructs them."""

    claude: ClaudeClient
    operator_defaults: OperatorDefaults
    memory_store: MemoryStore
    retriever: Retriever
    eraser: Eraser
    reminder_store: ReminderStore
    action_store: ActionStore
    action_renderer: ActionRenderer
    thread_store: ThreadSubscriptionStore
    redact_secrets: Callable[[str], str]
    clock: Clock


@dataclass(frozen=True, slots=True)
class ToolContext:
    """What a tool is called with, besides its arguments. The owner and the audience come only from here."""

    deps: ToolDependencies
    request: AgentRequest
    prompt_context: PromptContext
    checkpoint: Checkpoint

    @property
    def model(self) -> str:
        """The name of the model that answers in this workspace."""
        return self.deps.operator_defaults.resolve_model(self.prompt_context.workspace_settings)

    @property
    def has_untrusted_input(self) -> bool:
        """Whether Claude has read text that could hold a prompt injection, or an answer that could repeat one."""
        return self.checkpoint.has_untrusted_text or self.prompt_context.has_untrusted_answer

    def find_quoted_message(self, text: str) -> ConversationMessage | None:
        """Return the new message in which the user wrote `text` verbatim, outside any quote or forward."""
        messages = reversed(self.prompt_context.user_messages)
        return next(
            (each for each in messages if is_quote_in_text(text, normalize_text(strip_block_quotes(each.text)))), None
        )

    async def track_sources(self, text: str) -> Sources | None:
        """Return the sources of a record with `text` that is about to be stored, or None if the user wrote `text`."""
        if self.find_quoted_message(text):
            return None
        if self.prompt_context.has_other_owners:
            await self.prompt_context.guard.track_derived_record()
        return self.prompt_context.build_sources(is_answer=False)

    async def has_missed_erasure(self) -> bool:
        """Return whether the prompt may hold text that was erased since, other than by this reply's `forget`."""
        guard = self.prompt_context.guard
        if not await guard.is_owner_current():
            return True
        return not (self.checkpoint.has_forgotten or await guard.is_conversation_current())


type ToolFunction[ArgsT] = Callable[[ToolContext, ArgsT], Awaitable[str]]
type ApprovalReasonGetter = Callable[[ToolContext, Json], str]
type SettingsPredicate = Callable[[WorkspaceSettings], bool]


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    definition: Json
    """The name, description and input schema, as sent to Claude."""
    activity: str
    """The status text that the room is shown while the tool runs."""
    run: ToolFunction[Json]
    """Takes Claude's unvalidated arguments and returns the result text. Raises `ToolError`."""
    is_enabled: SettingsPredicate = lambda _: True
    """Whether a workspace with these settings offers the tool."""
    get_approval_reason: ApprovalReasonGetter | None = None
    """Returns the reason to show the user if a call with these arguments needs their approval, and otherwise ""."""
    returns_untrusted_text: bool = False
    """The result may hold text that neither the bot nor the user wrote."""
    is_idempotent: bool = True
    """Repeating a call has no further effect, so the next attempt may rerun a call that was interrupted."""
    is_serial: bool = False
    """It changes the user's memory or reminders, so its calls run one at a time, in the order that Claude made them."""
    is_external: bool = False
    """A third party wrote `definition`, so the API may reject it."""
    timeout: timedelta = DEFAULT_TOOL_TIMEOUT

    @property
    def name(self) -> str:
        return str(self.definition["name"])


def tool[ArgsT: BaseModel](
    *,
    name: str,
    description: str,
    args_model: type[ArgsT],
    activity: str,
    is_enabled: SettingsPredicate = lambda _: True,
    get_approval_reason: ApprovalReasonGetter | None = None,
    returns_untrusted_text: bool = False,
    is_idempotent: bool = True,
    is_serial: bool = False,
    timeout: timedelta = DEFAULT_TOOL_TIMEOUT,
) -> Callable[[ToolFunction[ArgsT]], Tool]:
    """Return a decorator that turns a function into a `Tool` whose arguments are validated by `args_model`.

    Claude is sent `name`, `description` and the JSON schema of `args_model`, which includes that class's docstring
    and field descriptions. It is not sent the function's name or docstring. `Tool` documents the other parameters.
    """

    def build_tool(function: ToolFunction[ArgsT]) -> Tool:
        async def run(context: ToolContext, raw_args: Json) -> str:
            return await function(context, _parse_args(args_model, raw_args))

        return Tool(
            definition={"name": name, "description": description, "input_schema": _build_input_schema(args_model)},
            activity=activity,
            run=run,
            is_enabled=is_enabled,
            get_approval_reason=get_approval_reason,
            returns_untrusted_text=returns_untrusted_text,
            is_idempotent=is_idempotent,
            is_serial=is_serial,
            timeout=timeout,
        )

    return build_tool


def _parse_args[ArgsT: BaseModel](args_model: type[ArgsT], raw_args: Json) -> ArgsT:
    try:
        return args_model.model_validate(raw_args)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise ToolError("; ".join(problems)) from None


def _build_input_schema(args_model: type[BaseModel]) -> Json:
    """Return the JSON schema of `args_model` without the titles that pydantic derives from Python names."""
    schema = args_model.model_json_schema()
    schema.pop("title")
    for field_schema in schema["properties"].values():
        field_schema.pop("title", None)
    return schema
