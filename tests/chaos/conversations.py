"""Simulated conversations: one user's messages in a DM or a thread, and the bot's posts as that user sees them."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import override

from tests.chaos.claude_script import build_label, build_message_text
from tests.fakes.driver import SentMessage
from tests.fakes.slack.limits import extract_block_text
from tests.fakes.slack.state import BOT_ID

CHANNEL_COUNT = 10
BURST_PROBABILITY = 0.2
"""The probability that a message follows the previous one without a delay."""


@dataclass(frozen=True)
class TrackedMessage:
    label: str
    message: SentMessage
    started_at: float
    ended_at: float
    is_acknowledged: bool
    """Discord requires no acknowledgement, so every message there counts as acknowledged."""


@dataclass(frozen=True)
class ObservedPost:
    reply_to_id: str
    """The id of the message that it answers. Empty for a Slack stream that never ended."""
    text: str
    is_open: bool
    """Whether it is still streaming or still has its stop button."""


class Conversation(ABC):
    """One user's conversation. By `index`, half of them are DMs and half are threads in shared channels."""

    def __init__(self, driver, index):
        self.driver = driver
        self.index = index
        self.user = f"person{index}"
        self.room = "dm" if index // 2 % 2 else f"room{index // 4 % CHANNEL_COUNT}"
        self.messages = []
        self._create_user_and_room()

    @property
    def owner(self):
        return self.driver.get_owner(self.user, self.room)

    async def send_messages(self, count, duration_seconds, timeline, rng):
        """Send `count` messages at random times over `duration_seconds`."""
        started_at = timeline.now
        for index in range(count):
            if index == 0 or rng.random() > BURST_PROBABILITY:
                await timeline.sleep_until(started_at + (index + rng.random()) * duration_seconds / count)
            await self._send_message()

    def get_replies(self):
        """Return the bot's posts by the id of the message that they answer, in order of appearance."""
        replies = defaultdict(list)
        for post in self._iterate_posts():
            replies[post.reply_to_id].append(post)
        return replies

    async def _send_message(self):
        label = build_label(self.index, len(self.messages))
        started_at = time.monotonic()
        text = build_message_text(label)
        message = await self.driver.send_message(text, user=self.user, room=self.room, parent=self._get_parent())
        self.messages.append(
            TrackedMessage(label, message, started_at, time.monotonic(), self._is_acknowledged(message))
        )

    @abstractmethod
    def _create_user_and_room(self): ...

    @abstractmethod
    def _is_acknowledged(self, message): ...

    @abstractmethod
    def _get_parent(self): ...

    @abstractmethod
    def _iterate_posts(self): ...


class SlackConversation(Conversation):
    @override
    def _create_user_and_room(self):
        team = self.driver.team
        user_id = team.add_user(self.user)["id"]
        if self.room != "dm":
            channel = team.channels.get(self.driver.resolve_id(self.room)) or team.add_channel(self.room, [])
            channel.members.append(user_id)

    @override
    def _is_acknowledged(self, message):
        return message.id not in self.driver.unacknowledged_ids

    @override
    def _get_parent(self):
        return self.messages[0].message if self.messages and self.room != "dm" else None

    @override
    def _iterate_posts(self):
        message_ids = {tracked.message.id for tracked in self.messages}
        streams = self.driver.team.streams
        for ts, post in self.driver.get_channel(self.room, self.user).messages.items():
            if post.get("bot_id") == BOT_ID and post.get("thread_ts") in message_ids:
                reply_to_id = (post.get("metadata") or {}).get("event_payload", {}).get("answers", "")
                is_open = ts in streams and streams[ts].state == "open"
                yield ObservedPost(reply_to_id, extract_block_text(post["blocks"]), is_open)


class DiscordConversation(Conversation):
    @override
    def _create_user_and_room(self):
        driver = self.driver
        driver.user_ids[self.user] = driver.state.add_user(self.user)
        driver.server.members[driver.user_ids[self.user]] = []
        if self.room != "dm":
            if self.room not in driver.rooms:
                driver.add_room(self.room)
            driver.add_thread(self.user, self.room)
            self.room = self.user

    @override
    def _is_acknowledged(self, message):
        return True

    @override
    def _get_parent(self):
        return None  # On Discord, `room` is itself the thread.

    @override
    def _iterate_posts(self):
        channel_id = self.driver.get_channel(self.room, self.user)["id"]
        for post_id, post in self.driver.state.messages[channel_id].items():
            if reply_to_id := self.driver.rest.reply_targets.get(post_id):
                yield ObservedPost(reply_to_id, post["content"], is_open=bool(post["components"]))
