"""Other tests rely on the fake to validate requests and cache prompts as the real API does."""

import anthropic
import pytest

from tests.fakes.claude import API_KEY, FakeClaude
from tests.support.claude_calls import SONNET

CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
USER_MESSAGE = {"role": "user", "content": "Hello"}
TOOL_USE_MESSAGE = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {}}]}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}
TEXT_BEFORE_RESULT_MESSAGE = {"role": "user", "content": [{"type": "text", "text": "Hi"}, TOOL_RESULT]}
TOOL = {"name": "look", "input_schema": {"type": "object"}}


def make_text_block(text, **fields):
    return {"type": "text", "text": text, **fields}


def make_output_config(**property_schema):
    root = {"type": "object", "properties": {"a": property_schema}, "additionalProperties": False}
    return {"output_config": {"format": {"type": "json_schema", "schema": root}}}


async def create_message(claude, **body):
    async with anthropic.AsyncAnthropic(api_key=API_KEY, base_url=claude.url) as sdk:
        return await sdk.messages.create(model=SONNET, max_tokens=100, messages=[USER_MESSAGE], extra_body=body)


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        ({"temperature": 0}, "temperature"),
        ({"thinking": {"type": "disabled"}}, "thinking"),
        ({"tools": [TOOL], "tool_choice": {"type": "any"}}, "forced"),
        ({"system": " "}, "non-whitespace"),
        ({"messages": [USER_MESSAGE, {"role": "assistant", "content": "I"}]}, "prefill"),
        ({"messages": [USER_MESSAGE, TOOL_USE_MESSAGE, USER_MESSAGE]}, "one tool_result"),
        ({"messages": [USER_MESSAGE, TOOL_USE_MESSAGE, TEXT_BEFORE_RESULT_MESSAGE]}, "come first"),
        ({"system": [make_text_block("a", **CACHE_MARKER)] * 5}, "maximum of 4"),
        (make_output_config(type="string", maxLength=3), "maxLength"),
        (make_output_config(type="object"), "additionalProperties"),
    ],
)
async def test_an_invalid_request_is_rejected_and_fails_the_test(body, expected_error):
    async def send_invalid_request():
        async with FakeClaude() as claude:
            with pytest.raises(anthropic.BadRequestError):
                await create_message(claude, **body)

    with pytest.raises(AssertionError, match=expected_error):
        await send_invalid_request()


async def test_a_thinking_signature_depends_on_the_prefix_but_not_on_cache_markers(claude):
    assistant_message = {
        "role": "assistant",
        "content": (await create_message(claude, system="A")).to_dict()["content"],
    }
    await create_message(
        claude, system=[make_text_block("A", **CACHE_MARKER)], messages=[USER_MESSAGE, assistant_message, USER_MESSAGE]
    )
    with pytest.raises(anthropic.BadRequestError):
        await create_message(claude, system="B", messages=[USER_MESSAGE, assistant_message, USER_MESSAGE])
    assert "bound to a different conversation" in claude.violations.pop()


async def test_the_sdk_can_parse_the_stream(claude):
    sdk = anthropic.AsyncAnthropic(api_key=API_KEY, base_url=claude.url)
    async with sdk, sdk.messages.stream(model=SONNET, max_tokens=100, messages=[USER_MESSAGE]) as stream:
        thinking, text_block = (await stream.get_final_message()).content
    assert (bool(thinking.signature), text_block.text) == (True, "Noted.")


async def test_the_cache_has_a_minimum_size_a_lookback_limit_and_a_ttl():
    now = 0

    async def get_cache_read_tokens(first_text, extra_block_count=0):
        *content, last_block = [make_text_block(first_text), *[make_text_block("more")] * extra_block_count]
        message = await create_message(
            claude, messages=[{"role": "user", "content": [*content, last_block | CACHE_MARKER]}]
        )
        return message.usage.cache_read_input_tokens

    long_text = "word " * 800
    async with FakeClaude(clock=lambda: now) as claude:
        assert [await get_cache_read_tokens("short"), await get_cache_read_tokens("short")] == [0, 0]
        assert [
            await get_cache_read_tokens(long_text),
            await get_cache_read_tokens(long_text, extra_block_count=25),
            await get_cache_read_tokens(long_text, extra_block_count=5),
        ] == [0, 0, 1001]
        now = 299
        assert await get_cache_read_tokens(long_text) == 1001
        now = 600
        assert await get_cache_read_tokens(long_text) == 0
