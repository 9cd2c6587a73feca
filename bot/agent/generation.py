"""Gets an answer from Claude, falling back to a smaller prompt or to an error message."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

import structlog

from adapters.capabilities import get_capabilities
from adapters.contract.protocols import Reply
from bot.agent.deadline import ReplyDeadline
from bot.agent.tool_executor import ToolExecutor
from bot.agent.tool_loop import ToolLoop
from bot.context.attachments import PromptAttachments
from bot.context.builder import PromptContext
from bot.context.checkpoint import Checkpoint
from bot.context.request import AgentRequest, ReplyProgress
from bot.llm.errors import (
    ClaudeError,
    ClaudeUnavailableError,
    MisconfiguredError,
    PromptTooLongError,
    RejectedRequestError,
)
from bot.spending.caps import CapReachedError
from bot.tools.approvals import ApprovalRequester
from bot.tools.definition import ToolContext, ToolDependencies
from bot.tools.offers import send_offered_buttons
from bot.tools.registry import ToolRegistry
from memory.erasure.guard import ErasureGuard

CLAUDE_UNAVAILABLE_MESSAGE = "Claude is not answering right now. Please try again in a few minutes."
MISCONFIGURED_MESSAGE = (
    "I can't reach Claude because of how I am set up. Please tell whoever runs this bot: the cause is in my log."
)
REQUEST_REJECTED_MESSAGE = "Claude could not process that message. Please shorten or reword it, and send it again."
ATTACHMENTS_REJECTED_NOTICE = "Claude could not read the attached files, so I answered without them."
MCP_TOOLS_REJECTED_NOTICE = (
    "Claude rejected the MCP tools that are set up here, so I answered without them. Please tell an admin."
)

log = structlog.get_logger()


class ReplyGenerator(Protocol):
    async def generate_reply(
        self, request: AgentRequest, context: PromptContext, checkpoint: Checkpoint, reply: Reply
    ) -> PromptContext:
        """Continue from `checkpoint` until its text is what to deliver, streaming a preview to `reply`.

        Return `context` as it was finally used, which may be without its files or its history. Raises
        `CapReachedError`, `StaleContextError`, and `ClaudeUnavailableError` if another attempt is worthwhile.
        """


class ClaudeReplyGenerator:
    def __init__(
        self,
        *,
        tool_registry: ToolRegistry,
        tool_dependencies: ToolDependencies,
        approval_requester: ApprovalRequester,
        reply_timeout: timedelta,
    ) -> None:
        self._tool_registry = tool_registry
        self._tool_dependencies = tool_dependencies
        self._approval_requester = approval_requester
        self._reply_timeout = reply_timeout

    async def generate_reply(
        self, request: AgentRequest, context: PromptContext, checkpoint: Checkpoint, reply: Reply
    ) -> PromptContext:
        """Run the tool loop as `ReplyGenerator` specifies, and save the answer so that no later attempt pays for it."""
        if checkpoint.is_final:
            return context
        writer = _CheckpointWriter(checkpoint, context.guard, request.progress)
        try:
            context, error = await self._run_with_fallbacks(request, context, writer, reply)
        except CapReachedError:
            await self._send_buttons(request, context, writer)
            raise
        await self._send_buttons(request, context, writer)
        if error:
            _handle_claude_error(error, request, checkpoint)
            return context
        checkpoint.footer_lines = [*context.attachments.notices, *checkpoint.footer_lines]
        checkpoint.mark_final()
        await writer.save_checkpoint()
        return context

    async def _send_buttons(self, request: AgentRequest, context: PromptContext, writer: _CheckpointWriter) -> None:
        if writer.checkpoint.action_codes:
            await send_offered_buttons(ToolContext(self._tool_dependencies, request, context, writer.checkpoint))

    async def _run_with_fallbacks(
        self, request: AgentRequest, context: PromptContext, writer: _CheckpointWriter, reply: Reply
    ) -> tuple[PromptContext, ClaudeError | None]:
        """Run the tool loop, and return the last context that was tried with the error that ended it, if any.

        A prompt that Claude rejects is tried again without its files, then its history, then its MCP tools.
        """
        checkpoint, save_checkpoint = writer.checkpoint, writer.save_checkpoint
        tools = await self._tool_registry.select_tools(context.room_context, context.workspace_settings)
        try:
            async with asyncio.timeout(self._reply_timeout.total_seconds()) as timeout:
                while True:
                    deadline = ReplyDeadline(timeout)
                    tool_context = ToolContext(self._tool_dependencies, request, context, checkpoint)
                    executor = ToolExecutor(
                        tool_context, tools, self._approval_requester, reply, deadline, save_checkpoint
                    )
                    try:
                        await ToolLoop(tool_context, tools, executor, reply, deadline, save_checkpoint).run()
                        return context, None
                    except (PromptTooLongError, RejectedRequestError) as error:
                        if context.attachments.blocks_by_message_id:
                            no_attachments = PromptAttachments(notices=[ATTACHMENTS_REJECTED_NOTICE])
                            context = replace(context, attachments=no_attachments)
                        elif context.messages and isinstance(error, PromptTooLongError):
                            context = replace(context, messages=())
                        elif any(tool.is_external for tool in tools):
                            tools = [tool for tool in tools if not tool.is_external]
                            checkpoint.footer_lines.append(MCP_TOOLS_REJECTED_NOTICE)
                        else:
                            raise
        except ClaudeError as error:
            return context, error
        except TimeoutError:
            checkpoint.text = ""  # With partial text, the request would be retried and could time out again.
            seconds = self._reply_timeout.total_seconds()
            return context, ClaudeUnavailableError(f"The reply exceeded its deadline of {seconds:g} seconds.")


class _CheckpointWriter:
    """Saves one attempt's checkpoint, without its content if an erasure has reached the conversation."""

    def __init__(self, checkpoint: Checkpoint, guard: ErasureGuard, progress: ReplyProgress) -> None:
        self.checkpoint = checkpoint
        self._guard = guard
        self._progress = progress
        self._lock = asyncio.Lock()

    async def save_checkpoint(self) -> None:
        # Parallel tool calls finish in any order, and an older state must not be written last.
        async with self._lock:
            is_current = await self._guard.is_conversation_current()
            self.checkpoint.provenance |= self._guard.provenance.owners
            self.checkpoint.source_ids |= self._guard.provenance.source_ids
            await self._progress.save_checkpoint(self.checkpoint if is_current else self.checkpoint.clear_content())


def _handle_claude_error(error: ClaudeError, request: AgentRequest, checkpoint: Checkpoint) -> None:
    """Replace the checkpoint's text with a message for the user, or raise `error` to have the request retried."""
    log.error("claude_reply_failed", reason=str(error), owner=str(request.owner), attempt=request.attempt)
    match error:
        case ClaudeUnavailableError() if checkpoint.text and request.attempt == 1:
            # The client does not retry a stream that has produced text, since it cannot take that text back.
            raise error
        case ClaudeUnavailableError():
            checkpoint.text = CLAUDE_UNAVAILABLE_MESSAGE
        case MisconfiguredError():
            is_console = get_capabilities(request.owner.platform).is_operator_console
            checkpoint.text = str(error) if is_console else MISCONFIGURED_MESSAGE
        case _:
            checkpoint.text = REQUEST_REJECTED_MESSAGE
