"""Runs the tool calls of one step. Every call gets a result, even if it is denied, fails or times out."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext

import structlog

from adapters.contract.protocols import Reply
from bot.agent.deadline import ReplyDeadline
from bot.context import prompt
from bot.context.room import has_same_readers
from bot.llm.responses import Json
from bot.observability.metrics import time_stage
from bot.tools.approvals import ApprovalRequester
from bot.tools.definition import Tool, ToolContext, ToolError, ToolOutcomeUnknownError
from bot.tools.paging import MAX_CHARS_PER_RESULT_PAGE, format_result_page
from memory.concurrency import gather_or_cancel

MAX_TOOL_CALLS_PER_STEP = 12
MAX_STORED_CHARS_PER_RESULT = 400_000
MAX_STORED_RESULT_CHARS_PER_REPLY = 1_000_000
AWAITING_APPROVAL_ACTIVITY = "Waiting for approval"

log = structlog.get_logger()


class StaleContextError(Exception):
    """The room's readers changed, or the user erased data, during a wait for approval. The prompt must be rebuilt."""


class ToolExecutor:
    def __init__(
        self,
        context: ToolContext,
        tools: Sequence[Tool],
        approval_requester: ApprovalRequester,
        reply: Reply,
        deadline: ReplyDeadline,
        save_checkpoint: Callable[[], Awaitable[None]],
    ) -> None:
        self._context = context
        self._checkpoint = context.checkpoint
        self._tools = {tool.name: tool for tool in tools}
        self._approval_requester = approval_requester
        self._reply = reply
        self._deadline = deadline
        self._save_checkpoint = save_checkpoint
        self._serial_lock = asyncio.Lock()

    async def execute_calls(self, calls: Sequence[Json]) -> None:
        """Add a result to the checkpoint for each of `calls` that lacks one. Calls that need no approval run first.

        Raises `StaleContextError`.
        """
        ready_calls = []
        calls_needing_approval = []
        for index, call in enumerate(calls):
            if call["id"] in self._checkpoint.tool_results:
                continue
            if call["id"] in self._checkpoint.started_call_ids:
                self._record_outcome(call, self._report_unknown_outcome(call), is_error=True)
            elif index >= MAX_TOOL_CALLS_PER_STEP:
                self._set_result(call, f"At most {MAX_TOOL_CALLS_PER_STEP} calls run at a time.", is_error=True)
            elif call["name"] not in self._tools:
                self._set_result(call, "There is no such tool.", is_error=True)
            elif reason := self._get_approval_reason(call):
                calls_needing_approval.append((call, reason))
            else:
                ready_calls.append(call)
        await self._run_concurrently(ready_calls)
        if calls_needing_approval:
            await self._run_concurrently(await self._request_approvals(calls_needing_approval))

    def _get_approval_reason(self, call: Json) -> str:
        tool = self._tools[call["name"]]
        return tool.get_approval_reason(self._context, call["input"]) if tool.get_approval_reason else ""

    async def _request_approvals(self, calls_needing_approval: Sequence[tuple[Json, str]]) -> list[Json]:
        """Ask the user about each call, with its reason, and return the approved ones. Raises `StaleContextError`."""
        approved_calls = []
        self._reply.show_activity(AWAITING_APPROVAL_ACTIVITY)
        with self._deadline.pause_timer():
            for call, reason in calls_needing_approval:
                try:
                    await self._approval_requester.request_approval(self._context, call, reason)
                    approved_calls.append(call)
                except ToolError as error:
                    self._set_result(call, str(error), is_error=True)
        prompt_context = self._context.prompt_context
        room = await self._context.request.adapter.fetch_room(prompt_context.room_context.channel_ref)
        is_room_unchanged = has_same_readers(room, prompt_context.room_context.room)
        if not is_room_unchanged or not await prompt_context.guard.is_owner_current():
            raise StaleContextError
        return approved_calls

    async def _run_concurrently(self, calls: Sequence[Json]) -> None:
        if not calls:
            return
        self._reply.show_activity(", ".join(dict.fromkeys(self._tools[call["name"]].activity for call in calls)))
        await gather_or_cancel(map(self._run_in_order, calls))

    async def _run_in_order(self, call: Json) -> None:
        async with self._serial_lock if self._tools[call["name"]].is_serial else nullcontext():
            await self._run_call(call)

    async def _run_call(self, call: Json) -> None:
        tool = self._tools[call["name"]]
        if not tool.is_idempotent:
            # Saved before the call starts, so that the next attempt does not run it again after a crash.
            self._checkpoint.started_call_ids.add(call["id"])
            self._checkpoint.call_summaries.append(_summarize_call(call, None))
            await self._save_checkpoint()
        is_error = True
        try:
            with time_stage("tool"):
                async with asyncio.timeout(min(tool.timeout.total_seconds(), self._deadline.remaining_tool_seconds)):
                    text = await tool.run(self._context, call["input"])
            is_error = False
        except ToolError as error:
            text = str(error)
        except TimeoutError, ToolOutcomeUnknownError:
            text = "The tool did not finish in time." if tool.is_idempotent else self._report_unknown_outcome(call)
        except Exception:
            log.exception("tool_failed", tool=call["name"])
            text = "The tool failed." if tool.is_idempotent else self._report_unknown_outcome(call)
        self._checkpoint.has_untrusted_text |= tool.returns_untrusted_text
        self._record_outcome(call, self._paginate_result(call, text), is_error=is_error)
        await self._save_checkpoint()

    def _report_unknown_outcome(self, call: Json) -> str:
        """Add a footer line saying that `call` was interrupted, and return the result text for Claude."""
        self._checkpoint.footer_lines.append(
            f"The {call['name']} tool was interrupted and may or may not have taken effect. Check before you ask again."
        )
        return "It was cut off, and may or may not have taken effect. Tell them, and do not call it again unasked."

    def _paginate_result(self, call: Json, text: str) -> str:
        """Return `text` if it fits one page. Otherwise store it for `read_result` and return its first page."""
        if len(text) <= MAX_CHARS_PER_RESULT_PAGE:
            return text
        long_results = self._checkpoint.long_results
        remaining_chars = MAX_STORED_RESULT_CHARS_PER_REPLY - sum(map(len, long_results.values()))
        max_chars = max(MAX_CHARS_PER_RESULT_PAGE, min(MAX_STORED_CHARS_PER_RESULT, remaining_chars))
        if len(text) > max_chars:
            text = f"{text[:max_chars]}\n[The last {len(text) - max_chars} characters were too many to keep.]"
        long_results[call["id"]] = text
        return format_result_page(text, call["id"])

    def _record_outcome(self, call: Json, text: str, *, is_error: bool) -> None:
        """Set the result of a call that was started, and replace its summary with one that has the outcome."""
        if (started_summary := _summarize_call(call, None)) in self._checkpoint.call_summaries:
            self._checkpoint.call_summaries.remove(started_summary)
        self._checkpoint.call_summaries.append(_summarize_call(call, text))
        self._set_result(call, text, is_error=is_error)

    def _set_result(self, call: Json, text: str, *, is_error: bool) -> None:
        if not text.strip():
            text = "It failed." if is_error else "Done."
        self._checkpoint.tool_results[call["id"]] = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": prompt.escape_prompt_tags(text),
            "is_error": is_error,
        }


def _summarize_call(call: Json, result: str | None) -> tuple[str, str]:
    """Return the entry of `Checkpoint.call_summaries` for `call`. `result` is None if it has not finished."""
    outcome = "was started, and may have taken effect" if result is None else f"gave {result[:1000]}"
    return call["name"], f"{call['name']}({json.dumps(call['input'], ensure_ascii=False)[:500]}) {outcome}"
