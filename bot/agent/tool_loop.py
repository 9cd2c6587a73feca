"""Calls Claude and runs its tool calls in turn until it gives a final answer.

The checkpoint is saved after each step and each finished call, so the next attempt repeats neither.
"""

import hashlib
from collections.abc import Awaitable, Callable, Sequence

from pydantic_core import to_json

from adapters.contract.protocols import Reply
from bot.agent.deadline import ReplyDeadline
from bot.agent.tool_executor import ToolExecutor
from bot.context import prompt
from bot.llm.responses import Json, ModelResponse, StopReason
from bot.observability.metrics import time_stage
from bot.tools.citations import append_sources
from bot.tools.definition import Tool, ToolContext
from bot.tools.egress import has_private_prompt_data

MAX_TOOL_ROUNDS_PER_REPLY = 10
MAX_TOOL_HISTORY_BYTES = 200_000
"""Once calls and results fill this much of the prompt, Claude must answer with what it has."""

_FOOTERS_BY_STOP_REASON = {
    StopReason.TRUNCATED: "This answer reached its length limit. Ask me to continue.",
    StopReason.CONTEXT_OVERFLOW: "This conversation is too long for me to finish. Start a new thread.",
    StopReason.MALFORMED: "I could not finish that. Please ask again.",
}
MODEL_REFUSAL_MESSAGE = "I can't help with that."
EMPTY_RESPONSE_MESSAGE = "I have nothing to add."
TOOL_LIMIT_NOTICE = "I reached my limit on tools for one answer. Ask me to continue."


class ToolLoop:
    def __init__(
        self,
        context: ToolContext,
        tools: Sequence[Tool],
        executor: ToolExecutor,
        reply: Reply,
        deadline: ReplyDeadline,
        save_checkpoint: Callable[[], Awaitable[None]],
    ) -> None:
        self._context = context
        self._checkpoint = context.checkpoint
        self._deadline = deadline
        self._executor = executor
        self._reply = reply
        self._save_checkpoint = save_checkpoint
        prompt_context = context.prompt_context
        persona = prompt_context.workspace_settings.get_persona(prompt_context.room_context.channel_ref.channel)
        file_blocks = prompt_context.attachments.blocks_by_message_id
        self._model = context.model
        self._system_blocks = prompt.build_system_blocks(persona)
        self._tool_definitions = [tool.definition for tool in tools]
        self._history_messages = prompt.build_history_messages(
            prompt_context.conversation.summary, prompt_context.messages, file_blocks
        )
        self._new_file_blocks = [
            block for message in prompt_context.user_messages for block in file_blocks.get(message.id, ())
        ]

    async def run(self) -> None:
        """Continue from the checkpoint until its text is the complete answer. Raises `ClaudeError`."""
        checkpoint = self._checkpoint
        if not checkpoint.steps or checkpoint.prefix_hash != self._hash_prefix():
            self._reset_checkpoint()
        self._reply.append_text(checkpoint.text)
        while True:
            await self._run_pending_calls()
            is_limit_reached = self._is_tool_limit_reached()
            response = await self._stream_response(may_call_tools=not is_limit_reached)
            is_unfinished = response.stop_reason in (StopReason.TOOL_USE, StopReason.PAUSE_TURN)
            if not is_unfinished or is_limit_reached or not response.content:
                self._finalize_text(response.stop_reason, is_limit_reached=is_limit_reached)
                return
            checkpoint.prefix_hash = checkpoint.prefix_hash or self._hash_prefix()
            checkpoint.steps.append({"role": "assistant", "content": response.content})
            await self._save_checkpoint()

    def _reset_checkpoint(self) -> None:
        """Start from the first step. Claude is told of the calls that have already run, so as not to repeat them."""
        checkpoint, prompt_context = self._checkpoint, self._context.prompt_context
        notices = [
            *prompt_context.attachments.notices,
            *(f"Already done, do not repeat: {summary or name}" for name, summary in checkpoint.call_summaries),
        ]
        checkpoint.user_blocks = prompt.build_user_blocks(prompt_context, self._context.deps.clock(), notices)
        checkpoint.prefix_hash = ""
        checkpoint.steps = []
        checkpoint.tool_results = {}
        checkpoint.started_call_ids = set()
        checkpoint.text = ""
        checkpoint.has_private_data |= has_private_prompt_data(prompt_context)
        checkpoint.has_untrusted_text |= prompt_context.has_untrusted_text

    def _hash_prefix(self) -> str:
        """Return the value of `Checkpoint.prefix_hash` for this prompt."""
        parts = (
            self._model,
            self._system_blocks,
            self._tool_definitions,
            self._history_messages,
            self._new_file_blocks,
        )
        return hashlib.blake2b(to_json(parts), digest_size=16).hexdigest()

    async def _stream_response(self, *, may_call_tools: bool) -> ModelResponse:
        """Call Claude once, and append its text to the reply and, even if the call fails, to the checkpoint."""
        checkpoint, deps = self._checkpoint, self._context.deps
        chunks = [checkpoint.text]

        def on_text(text: str) -> None:
            if checkpoint.text and len(chunks) == 1:
                text = "\n\n" + text  # Separates this step's text from that of earlier steps.
            chunks.append(text)
            self._reply.append_text(text)

        try:
            with time_stage("claude"):
                return await deps.claude.stream_message(
                    model=self._model,
                    system=self._system_blocks,
                    tools=self._tool_definitions,
                    messages=[
                        *self._history_messages,
                        {"role": "user", "content": [*self._new_file_blocks, *checkpoint.user_blocks]},
                        *_add_cache_breakpoints(checkpoint.steps),
                    ],
                    on_text=on_text,
                    payer=self._context.prompt_context.owner,
                    purpose="chat",
                    tool_choice=None if may_call_tools else {"type": "none"},
                )
        finally:
            checkpoint.text = "".join(chunks)

    def _finalize_text(self, stop_reason: StopReason, *, is_limit_reached: bool) -> None:
        checkpoint = self._checkpoint
        if stop_reason is StopReason.REFUSED:
            checkpoint.text = MODEL_REFUSAL_MESSAGE
            return
        if is_limit_reached:
            checkpoint.footer_lines.append(TOOL_LIMIT_NOTICE)
        elif stop_reason is not StopReason.END_TURN:
            checkpoint.footer_lines.append(
                _FOOTERS_BY_STOP_REASON.get(stop_reason, _FOOTERS_BY_STOP_REASON[StopReason.MALFORMED])
            )
        checkpoint.text = append_sources(checkpoint.text, checkpoint.citations)
        if not checkpoint.text.strip() and not checkpoint.footer_lines:
            checkpoint.text = EMPTY_RESPONSE_MESSAGE

    async def _run_pending_calls(self) -> None:
        """Run the tool calls of the last step, if it has any, and append their results as the next step."""
        checkpoint = self._checkpoint
        if not checkpoint.steps or checkpoint.steps[-1]["role"] != "assistant":
            return
        calls = [block for block in checkpoint.steps[-1]["content"] if block["type"] == "tool_use"]
        if not calls:
            return
        await self._executor.execute_calls(calls)
        # No save is needed until the next step, because the saved `tool_results` hold the same data.
        checkpoint.steps.append({"role": "user", "content": [checkpoint.tool_results[call["id"]] for call in calls]})
        checkpoint.tool_results = {}
        checkpoint.started_call_ids = set()

    def _is_tool_limit_reached(self) -> bool:
        steps = self._checkpoint.steps
        return bool(steps) and (
            len(steps) >= 2 * MAX_TOOL_ROUNDS_PER_REPLY
            or len(to_json(steps)) >= MAX_TOOL_HISTORY_BYTES
            or not self._deadline.remaining_tool_seconds
        )


def _add_cache_breakpoints(steps: Sequence[Json]) -> list[Json]:
    """Return `steps` with a cache breakpoint after the results of each of the last two rounds, except round one.

    Most replies end after one round, and would pay for a cache write that is never read. The previous round keeps its
    breakpoint because a cache lookup searches back through fewer blocks than one round may have.
    """
    marked_steps = list(steps)
    result_indexes = [index for index, step in enumerate(steps) if step["role"] == "user"]
    for index in result_indexes[1:][-2:]:
        *results, last_result = steps[index]["content"]
        marked_steps[index] = {"role": "user", "content": [*results, last_result | prompt.CACHE_BREAKPOINT]}
    return marked_steps
