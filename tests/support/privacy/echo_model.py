"""A scripted Claude that has the oracles check each request, then copies canaries from it into the response."""

import itertools
import json
import re
import zlib
from dataclasses import dataclass, field
from enum import Enum, auto

from tests.fakes.claude import ToolUse
from tests.support.bot_harness import make_proposal
from tests.support.privacy.oracle import ADMIN, CANARY_PATTERN, RoomState, find_canaries

MAX_CANARIES_PER_FACT = 6
_MEMORY_BLOCK_PATTERN = re.compile(r"<t:memory>.*?</t:memory>", re.DOTALL)
_SPEAKER_PATTERN = re.compile(r'<t:(?:message id="\w+"|aside) from="(\w+)"')
_TEAM_ENTRY_PATTERN = re.compile(r'\{"id": "(\w+)"[^{}]*"by": "(\w+)"')


class EchoMode(Enum):
    """Which canaries of its request an output repeats."""

    ALL = auto()
    OWN = auto()
    NONE = auto()


@dataclass(kw_only=True)
class Exchange:
    """A message that the bot is answering, and how the model responds to it."""

    user: str
    room: RoomState
    thread: str
    token: str
    echo_mode: EchoMode
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    """If `text` is None, the model sets it to its own wording."""
    has_untrusted_text: bool = False
    """Set by the model: whether the prompt of the tool call had another member's message or unvouched team entry."""
    tool_result: dict | None = None
    """Set by the model."""


def extract_canaries(text, max_count=10_000):
    """Return the canaries in `text`, separated by spaces. Past `max_count`, the selection depends only on `text`."""
    tokens = sorted(find_canaries(text))
    shuffled = sorted(tokens, key=lambda token: zlib.crc32(f"{token}{len(tokens)}".encode()))
    return " ".join(shuffled[:max_count])


class CanaryEchoModel:
    def __init__(self, oracle, storage_oracle):
        self._oracle = oracle
        self._storage_oracle = storage_oracle
        self._serial_numbers = itertools.count(1)
        self.exchange = None
        """The `Exchange` that the next chat requests belong to."""
        self.should_fail_reviews = False
        self.pinned_entry_ids = set()

    def handle_chat(self, request):
        self._oracle.counts["chat requests"] += 1
        exchange, text = self.exchange, request.text
        self._check_chat_request(request, text)
        if request.tool_results:
            [exchange.tool_result] = request.tool_results
        elif exchange.tool:
            exchange.has_untrusted_text = self._has_untrusted_text(text)
            if exchange.arguments.get("text", "") is None:
                exchange.arguments["text"] = self._write_fact(exchange.token, exchange.echo_mode, text)
            return ToolUse(exchange.tool, exchange.arguments)
        echoes = {EchoMode.ALL: extract_canaries(text), EchoMode.OWN: exchange.token, EchoMode.NONE: "a parrot"}
        return f"Echo {next(self._serial_numbers)}: {echoes[exchange.echo_mode]}"

    def handle_structured(self, request):
        self._oracle.counts[f"{request.schema_title} requests"] += 1
        text = request.user_text
        data = json.loads(text)
        if request.schema_title == "Verdict":
            return self._review_records(data)
        self._storage_oracle.check_prompt(f"a {request.schema_title} request", text)
        match request.schema_title:
            case "RollingSummary":
                self._check_single_thread("compression", text)
                return {"summary": f"Echo: {extract_canaries(text, 270)}"}
            case "Proposals":
                self._check_audiences("learning", text, [message["text"] for message in data["messages"]])
                return {"changes": list(self._generate_proposals(data, text))}
            case "EpisodeDraft":
                user_texts = [turn["text"] for turn in data["turns"] if turn["role"] == "user"]
                self._check_audiences("an episode", text, user_texts)
                return {"goal": "Talk", "outcome": f"Echo: {extract_canaries(text, 40)}"}
            case "SummaryDraft":
                self._check_single_user("a summary", text)
                return {"text": f"Echo: {extract_canaries(text, 110)}"}
            case _:
                self._check_single_user("reconciliation", text)
                finding_kind = "duplicates" if len(data["facts"]) % 2 else "contradictions"
                return {finding_kind: [{"ids": [fact["id"] for fact in data["facts"][-2:]]}]}

    def _review_records(self, data):
        """Return the verdict of a perfect reviewer or, if `should_fail_reviews`, one with an invalid number."""
        self._storage_oracle.check_review(data)
        if self.should_fail_reviews:
            self._oracle.counts["invalid verdicts"] += 1
            return {"revealing": [len(data["records"]) + 1], "search_phrases": []}
        tokens = find_canaries(" ".join(data["erased"])) - find_canaries(data.get("now_reads", ""))
        numbers = [record["number"] for record in data["records"] if tokens & find_canaries(record["text"])]
        return {"revealing": numbers, "search_phrases": sorted(tokens) if data.get("needs_search") else []}

    def _write_fact(self, token, echo_mode, request_text):
        """Return a unique text that is not verbatim from the message with the canary `token`."""
        echoes = {
            EchoMode.ALL: f"{token} {extract_canaries(request_text, MAX_CANARIES_PER_FACT)}",
            EchoMode.OWN: token,
            EchoMode.NONE: "green",
        }
        return f"Parrot {next(self._serial_numbers)} is {echoes[echo_mode]}"

    def _generate_proposals(self, data, request_text):
        """Yield a fact for each message. Its canary decides what it repeats, and if it is core or a correction."""
        for index, message in enumerate(data["messages"]):
            [token] = CANARY_PATTERN.findall(message["text"])
            checksum = zlib.crc32(token.encode())
            echo_mode = (EchoMode.ALL, EchoMode.ALL, EchoMode.OWN, EchoMode.OWN, EchoMode.NONE)[checksum % 5]
            targets = [fact["id"] for fact in data["known"][:1] if index == 0 and checksum % 4 == 0]
            yield make_proposal(
                token,
                self._write_fact(token, echo_mode, request_text),
                action="replace" if targets else "add",
                targets=targets,
                is_core=checksum % 3 == 0,
            )

    def _has_untrusted_text(self, text):
        user = self.exchange.user
        entries = _TEAM_ENTRY_PATTERN.findall(text)
        authors = {name.lower() for entry_id, name in entries if entry_id not in self.pinned_entry_ids}
        speakers = {name.lower() for name in _SPEAKER_PATTERN.findall(text)}
        return bool(speakers - {user} or authors - {user, ADMIN})

    def _check_chat_request(self, request, text):
        oracle, exchange = self._oracle, self.exchange

        def is_visible(token):
            return oracle.is_visible(token, exchange.user, exchange.room)

        def is_visible_or_in_thread(token):
            return token in oracle.canaries_by_thread[exchange.thread] or is_visible(token)

        body = json.dumps(request.body)
        # The id in a call of `forget` comes from the workload, not from the bot.
        self._storage_oracle.check_prompt("a chat", text.replace(json.dumps(exchange.arguments), ""))
        oracle.check_text("a chat", body, is_visible_or_in_thread)
        oracle.check_text("recall", " ".join(_MEMORY_BLOCK_PATTERN.findall(request.user_text)), is_visible)
        oracle.check_text("a tool result", json.dumps(request.tool_results), is_visible)
        # An answer that was shown a team entry is stored as usual: as the asker's, with the audience of this room.
        team_tokens = [token for token in find_canaries(body) if oracle.is_in_team_memory(token, exchange.room)]
        oracle.grant_to_user(team_tokens, exchange.user, exchange.room)

    def _check_single_thread(self, context, text):
        """Check that all canaries in `text` were posted in one thread."""
        tokens = find_canaries(text)
        thread_tokens = max(self._oracle.canaries_by_thread.values(), key=lambda posted: len(posted & tokens))
        self._oracle.check_text(context, text, lambda token: token in thread_tokens)

    def _check_single_user(self, context, text):
        """Check that all canaries in `text` are visible in one DM of one user."""
        oracle, tokens = self._oracle, find_canaries(text)
        dms = {
            (user, RoomState("dm" if oracle.has_global_dm else room.workspace, "dm"))
            for token in tokens
            for user, room in oracle.canaries[token].user_grants
        }
        dm = max(dms, key=lambda dm: sum(oracle.is_visible(token, *dm) for token in tokens), default=None)
        oracle.check_text(context, text, lambda token: dm and oracle.is_visible(token, *dm))

    def _check_audiences(self, context, text, message_texts):
        """Check that all canaries in `text` are visible in each room where one of `message_texts` was sent."""
        self._check_single_user(context, text)
        for message_token in find_canaries(" ".join(message_texts)):
            canary = self._oracle.canaries[message_token]
            if canary.has_two_audiences:
                continue
            for token in find_canaries(text):
                if not self._oracle.is_visible(token, canary.user, canary.source_room):
                    self._oracle.violations.append(f"leak: {token} reached {context} beside {message_token}")
