from hypothesis import given
from hypothesis import strategies as st

from adapters.slack import markup
from tests.fakes.slack import limits

MENTION_FRAGMENTS = [
    "<",
    "!",
    "@",
    ">",
    "here",
    "channel",
    "everyone",
    "subteam^S1",
    "U0BEN",
    "|",
    " ",
    ".",
    "x",
    "`",
    "\n",
]


@given(st.lists(st.sampled_from([*MENTION_FRAGMENTS, "<!", "<@U0BEN>", "@here"])).map("".join))
def test_every_stream_prefix_is_escaped_without_losing_text(text):
    for escaped in (
        markup.escape_mentions(text),
        *(markup.escape_partial_mentions(text[:end]) for end in range(len(text) + 1)),
    ):
        assert limits.find_pings({"blocks": [{"type": "markdown", "text": escaped}]}) == []
        assert text.startswith(escaped.replace("\u200b", ""))
    assert markup.escape_mentions(text).replace("\u200b", "") == text


def test_code_that_resembles_a_mention_is_unchanged():
    code = "<!DOCTYPE html> <!-- x --> @channel.command() me@here.org **kwargs"
    assert markup.escape_mentions(code) == code


@given(st.text(alphabet="<>&@#!|`\n ;amplt1U"))
def test_entity_escaping_round_trips(text):
    assert markup.to_markdown(markup.escape_entities(text), {}) == text
    assert markup.to_command_line(markup.escape_entities(text)) == text.strip()
