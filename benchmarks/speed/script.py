"""The messages that users send in the speed benchmarks, and the fake Claude's responses to them."""

import json
import re
from itertools import count

from tests.support.bot_harness import make_proposal
from tests.support.labelled_chats import load_workplace_chat

_CHAT = load_workplace_chat()
QUESTIONS = [question.text for question in _CHAT.questions]
STATEMENTS = [turn["text"] for turn in _CHAT.turns if turn["role"] == "user"]
ANSWERS = [turn["text"] for turn in _CHAT.turns if turn["role"] == "assistant"]

ANSWER_TAG_PATTERN = re.compile(r"\(answer (\d+)\)")
_MESSAGE_TAG_PATTERN = re.compile(r"\(message (\d+)\)")
_MEM0_LEARNING_MARKER = "## New Messages"


class ClaudeScript:
    """Each message and its answer end in a sequence number, which makes them unique and lets a run trace them."""

    def __init__(self):
        self.arrival_times = {}
        """When each message's request reached Claude, by sequence number."""
        self.learned_numbers = set()
        self.learning_call_count = 0
        self._texts = {}
        self._numbers = count()

    def tag_message(self, text):
        """Return a new sequence number, and `text` with that number appended."""
        number = next(self._numbers)
        self._texts[number] = text
        return number, f"{text} (message {number})"

    def respond_to_chat(self, request):
        # mem0 requests JSON in its prompt and sends no schema, so its learning calls arrive here.
        if _MEM0_LEARNING_MARKER in request.last_text:
            facts = self._extract_facts(request.last_text.rpartition(_MEM0_LEARNING_MARKER)[2])
            return json.dumps({"memory": [{"text": fact, "attributed_to": "user"} for fact in facts.values()]})
        number = parse_message_number(request)
        self.arrival_times[number] = request.arrived_at
        return build_answer(number)

    def respond_to_structured(self, request):
        if request.schema_title == "RollingSummary":
            return {"summary": " ".join(STATEMENTS)[:2000]}
        facts = self._extract_facts(json.dumps(json.loads(request.last_text)["messages"]))
        return {"changes": [make_proposal(f"(message {number})", fact) for number, fact in facts.items()]}

    def _extract_facts(self, text):
        """Return one fact for each message tagged in `text`, by sequence number. Both bots get the same facts."""
        numbers = [int(number) for number in _MESSAGE_TAG_PATTERN.findall(text)]
        self.learning_call_count += 1
        self.learned_numbers.update(numbers)
        return {number: f"Note {number}: {self._texts[number][:80]}" for number in numbers}


def build_answer(number):
    return f"{ANSWERS[number % len(ANSWERS)]}\n\n(answer {number})"


def parse_message_number(request):
    return int(_MESSAGE_TAG_PATTERN.findall(request.last_text)[-1])
