"""The users' messages and the fake Claude's responses. A unique label in each message makes it traceable."""

import asyncio
import json
import re
import time
import zlib
from collections import deque
from dataclasses import dataclass

from tests.fakes.claude import HttpError, Pause, ToolUse
from tests.support.bot_harness import make_proposal

LABEL_PATTERN = re.compile(r"parcel\d+x\d+")
ANSWER_PREFIX = "About"
TOOL_CALL_PROBABILITY = 0.15
LONG_ANSWER_PROBABILITY = 0.05
SCHEDULER_ACTIVITY_SECONDS = 0.2


def build_label(conversation_index, message_index):
    return f"parcel{conversation_index}x{message_index}"


def build_message_text(label):
    return f"I own {label}"


def is_stored_by_tool(label):
    """Return whether Claude stores this message's fact with `remember`. Learning stores the other facts."""
    return _hash_to_fraction(label, "tool") < TOOL_CALL_PROBABILITY


def build_answer(labels):
    """Return the answer to a batch of messages. A long answer takes two Discord messages."""
    word_count = 500 if _hash_to_fraction(labels[-1], "length") < LONG_ANSWER_PROBABILITY else 20
    return f"{ANSWER_PREFIX} {' '.join(labels)}: {'word ' * word_count}end."


def _hash_to_fraction(label, salt):
    return zlib.crc32(f"{label} {salt}".encode()) / 2**32


@dataclass(frozen=True)
class _Delay:
    """Replaces the event that a `Pause` waits for, so that the pause ends after `seconds`."""

    seconds: float

    async def wait(self):
        await asyncio.sleep(self.seconds)


class ClaudeScript:
    """Streams each answer in three parts over `answer_seconds`, so that faults interrupt partly shown replies."""

    def __init__(self, answer_seconds):
        self._pause = Pause(_Delay(answer_seconds / 2))
        self._last_nightly_call_at = -1.0
        self.pending_faults = deque()
        """One fault for each of the next calls. An `HttpError` replaces the response, and any other truncates it."""
        self.batches = set()
        """The sets of labels whose messages Claude received in one request."""

    def is_scheduler_active(self):
        return time.monotonic() - self._last_nightly_call_at < SCHEDULER_ACTIVITY_SECONDS

    def handle_chat(self, request):
        new_messages = request.user_text.rpartition("</t:now>")[2].rpartition("</t:message>")[0]
        labels = LABEL_PATTERN.findall(new_messages)
        self.batches.add(frozenset(labels))
        has_called_tools = request.tool_results or "Already done, do not repeat: remember" in request.last_text
        tool_labels = [label for label in labels if is_stored_by_tool(label)]
        if tool_labels and not has_called_tools:
            return self._apply_fault(
                [ToolUse("remember", {"text": build_message_text(label)}) for label in tool_labels]
            )
        text = build_answer(labels)
        third = len(text) // 3
        return self._apply_fault([text[:third], self._pause, text[third:-third], self._pause, text[-third:]])

    def handle_structured(self, request):
        if request.schema_title != "Proposals":
            self._last_nightly_call_at = time.monotonic()
            fields = request.schema["properties"].items()
            return self._apply_fault([{name: "talked" for name, field in fields if field.get("type") == "string"}])
        messages = json.loads(request.user_text)["messages"]
        labels = LABEL_PATTERN.findall(" ".join(message["text"] for message in messages))
        proposals = [make_proposal(build_message_text(label)) for label in labels if not is_stored_by_tool(label)]
        return self._apply_fault([{"changes": proposals}])

    def _apply_fault(self, parts):
        if not self.pending_faults:
            return parts
        fault = self.pending_faults.popleft()
        return fault if isinstance(fault, HttpError) else [*parts[:2], fault]
