"""The invariants that must hold after a run. Each `check_` function yields a description of every violation."""

from collections import Counter
from fnmatch import fnmatch

from bot.agent.admission import REPLY_FAILED_MESSAGE
from bot.agent.generation import CLAUDE_UNAVAILABLE_MESSAGE
from bot.workspaces.access import DenialReason
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, Turn
from tests.chaos.claude_script import ANSWER_PREFIX, LABEL_PATTERN, build_answer, is_stored_by_tool

APOLOGIES = (CLAUDE_UNAVAILABLE_MESSAGE, REPLY_FAILED_MESSAGE, DenialReason.UNKNOWN_MEMBER.text)
PERSISTENT_KEY_PATTERNS = ("tactful:format", "tactful:*:settings")


class ReplyAudit:
    """Counts the answers and apologies that each message of `conversation` received, by its label.

    `batches` are the sets of labels that Claude received in one request.
    """

    def __init__(self, conversation, batches=()):
        self.messages = conversation.messages
        self.replies = conversation.get_replies()
        self.answer_counts = Counter()
        self.apology_counts = Counter()
        self.reply_order = []
        self.malformed_replies = []
        labels_by_id = {tracked.message.id: tracked.label for tracked in self.messages}
        for message_id, posts in self.replies.items():
            self._classify_reply(labels_by_id.get(message_id), posts)
        self._apply_apologies_to_bursts()
        self._apply_apologies_to_backfilled_messages(batches)

    @property
    def is_complete(self):
        return not self.malformed_replies and all(self.count_outcomes(tracked) for tracked in self.messages)

    def count_outcomes(self, tracked):
        return self.answer_counts[tracked.label] + self.apology_counts[tracked.label]

    def _classify_reply(self, label, posts):
        text = " ".join(word for post in posts for word in post.text.split())
        answered_labels = LABEL_PATTERN.findall(text.partition(":")[0])
        if label is None or any(post.is_open for post in posts):
            self.malformed_replies.append(f"the reply to {label} was left open: {text[:60]!r}")
        elif text.startswith(APOLOGIES) and ANSWER_PREFIX not in text:
            self.apology_counts[label] += 1
            self.reply_order.append(label)
        # A footer may follow the answer.
        elif answered_labels and text.startswith(build_answer(answered_labels)) and text.count(ANSWER_PREFIX) == 1:
            self.answer_counts.update(answered_labels)
            self.reply_order += answered_labels
        else:
            self.malformed_replies.append(f"the reply to {label} is not one whole answer: {text[:60]!r}…{text[-60:]!r}")

    def _apply_apologies_to_bursts(self):
        """Count an apology for the unanswered messages directly before it: a burst gets one, under its last message.

        An answered message ends the burst, unless it was backfilled and so may have been answered separately.
        """
        is_in_burst = False
        for tracked in reversed(self.messages):
            if is_in_burst and not self.count_outcomes(tracked):
                self.apology_counts[tracked.label] = 1
            if tracked.is_acknowledged or self.apology_counts[tracked.label]:
                is_in_burst = bool(self.apology_counts[tracked.label])

    def _apply_apologies_to_backfilled_messages(self, batches):
        """Count an apology for its whole batch, which a backfilled message can join after later ones were answered."""
        for index, tracked in enumerate(self.messages):
            if self.count_outcomes(tracked):
                continue
            apology_labels = {later.label for later in self.messages[index + 1 :] if self.apology_counts[later.label]}
            if any(tracked.label in batch and apology_labels & batch for batch in batches):
                self.apology_counts[tracked.label] = 1


def check_replies(audit):
    """Check that each message has exactly one answer or apology, and that they are in order."""
    yield from audit.malformed_replies
    for tracked in audit.messages:
        if (outcome_count := audit.count_outcomes(tracked)) != 1:
            yield f"{tracked.label} has {outcome_count} answers or apologies"
    # A message that Slack could not deliver is backfilled later, so its reply may be out of order.
    acknowledged_labels = [tracked.label for tracked in audit.messages if tracked.is_acknowledged]
    order = [label for label in audit.reply_order if label in acknowledged_labels]
    if order != sorted(order, key=acknowledged_labels.index):
        yield f"answered out of order: {' '.join(order)}"


async def check_memory(services, conversation, audit):
    """Check that no turn, answer or fact was lost or duplicated, and that each turn is in exactly one episode."""
    store = services.memory_store
    owner = Owner(*conversation.owner.split(":"))
    turns, facts, episodes = [(await store.load_all_records(owner, tier)).values() for tier in (Turn, Fact, Episode)]
    turn_counts = _count_labels(turn for turn in turns if turn.role == "user")
    answer_counts = _count_labels(turn for turn in turns if turn.role != "user")
    fact_counts = _count_labels(facts)
    if conversation.room != "dm":
        # An answer whose prompt had thread history from outside the conversation is stored only in the conversation.
        for conversation_id in {turn.conversation for turn in turns}:
            stored = await services.conversation_store.load_conversation(ConversationId.parse(conversation_id))
            answer_counts |= _count_labels(message for message in stored.messages if message.role == "assistant")

    for tracked in audit.messages:
        label = tracked.label
        # An apology may be sent before anything is stored, or before the tool is called.
        is_answered = audit.answer_counts[label] > 0
        requires_fact = is_answered if is_stored_by_tool(label) else turn_counts[label] > 0
        for name, count, is_required in (
            ("turns", turn_counts[label], is_answered),
            ("stored answers", answer_counts[label], is_answered),
            ("facts", fact_counts[label], requires_fact),
        ):
            if count > 1 or (is_required and count == 0):
                yield f"{label} has {count} {name}"

    episode_counts = Counter(turn_id for episode in episodes for turn_id in episode.turns)
    for turn in turns:
        if episode_counts[turn.id] != 1:
            yield f"a turn of {owner} is in {episode_counts[turn.id]} episodes"


def _count_labels(records):
    return Counter(label for record in records for label in LABEL_PATTERN.findall(record.text))


async def check_key_ttls(redis):
    async for key in redis.scan_iter(count=1000):
        if await redis.ttl(key) == -1 and not any(
            fnmatch(key.decode(), pattern) for pattern in PERSISTENT_KEY_PATTERNS
        ):
            yield f"{key.decode()} has no TTL"


def check_acknowledgements(slack_messages, outages):
    for tracked in list_sent_during(slack_messages, outages):
        if tracked.is_acknowledged:
            yield f"{tracked.label} was acknowledged while Redis could store nothing"


def list_sent_during(messages, outages):
    """Return the `messages` whose delivery started and ended within one of `outages`."""
    return [
        tracked
        for tracked in messages
        if any(start < tracked.started_at and tracked.ended_at < end for start, end in outages)
    ]


def check_processes(processes):
    """Check that no process crashed or logged the text of a message."""
    for process in processes:
        if LABEL_PATTERN.search(process.stderr + process.stdout):
            yield f"process {process.pid} logged the text of a message"
        unstructured_lines = [line for line in process.stderr.splitlines() if not line.startswith(("{", "Error: "))]
        if crash_lines := process.list_logs("crashed") or unstructured_lines:
            yield f"process {process.pid} crashed: {crash_lines[-1]}"
