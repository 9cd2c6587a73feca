"""The check of replies accepts correct conversations and reports each kind of violation."""

import pytest

from bot.agent.generation import CLAUDE_UNAVAILABLE_MESSAGE
from tests.chaos.checks import ReplyAudit, check_replies
from tests.chaos.claude_script import build_answer
from tests.chaos.conversations import ObservedPost, TrackedMessage
from tests.fakes.driver import SentMessage

FIRST = "parcel0x0"
SECOND = "parcel0x1"


class StubConversation:
    """Has two messages, whose ids equal their labels, and the given `posts`."""

    def __init__(self, posts):
        self.messages = [
            TrackedMessage(label, SentMessage(label, "ana", "dm"), 0, 0, is_acknowledged=True)
            for label in (FIRST, SECOND)
        ]
        self._posts = posts

    def get_replies(self):
        replies = {}
        for post in self._posts:
            replies.setdefault(post.reply_to_id, []).append(post)
        return replies


def make_answer(*labels):
    return ObservedPost(labels[-1], build_answer(labels), is_open=False)


def list_violations(posts):
    return list(check_replies(ReplyAudit(StubConversation(posts))))


@pytest.mark.parametrize(
    "posts",
    [
        [make_answer(FIRST), make_answer(SECOND)],
        [make_answer(FIRST, SECOND)],
        [ObservedPost(SECOND, CLAUDE_UNAVAILABLE_MESSAGE, is_open=False)],
    ],
)
def test_correct_replies_have_no_violations(posts):
    assert list_violations(posts) == []


@pytest.mark.parametrize(
    ("posts", "expected"),
    [
        ([make_answer(SECOND)], "has 0 answers"),
        ([make_answer(FIRST), make_answer(FIRST, SECOND)], "has 2 answers"),
        ([make_answer(FIRST), make_answer(FIRST), make_answer(SECOND)], "not one whole answer"),
        ([make_answer(SECOND), make_answer(FIRST)], "out of order"),
        (
            [make_answer(FIRST), ObservedPost(SECOND, build_answer([SECOND])[:-5], is_open=False)],
            "not one whole answer",
        ),
        ([make_answer(FIRST), ObservedPost(SECOND, build_answer([SECOND]), is_open=True)], "left open"),
    ],
)
def test_incorrect_replies_are_reported(posts, expected):
    assert expected in "\n".join(list_violations(posts))
