"""Which attached files are in the prompt."""

import io
import json

from PIL import Image

from bot.agent.generation import ATTACHMENTS_REJECTED_NOTICE
from tests.fakes.claude import HttpError


def make_png(width, height):
    buffer = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(buffer, "PNG")
    return buffer.getvalue()


def list_block_types(request):
    return [block["type"] for message in request.messages for block in message["content"]]


async def test_attachment_is_sent_again_while_recent_or_named(bot, claude):
    await bot.send_message("what is this?", thread="t", files=[("notes.txt", "text/plain", b"the gate code is 9921")])
    await bot.send_message("and the code?", thread="t")
    assert "9921" in json.dumps(claude.chat_requests[-1].messages[0])
    for number in range(7):
        await bot.send_message(f"something else {number}", thread="t")
    assert "document" not in list_block_types(claude.chat_requests[-1])
    await bot.send_message("look at Notes.txt again", thread="t")
    assert "document" in list_block_types(claude.chat_requests[-1])


async def test_attachment_that_is_corrupt_gives_notice_only_once(bot, claude):
    files = [("bad.png", "image/png", b"not a picture"), ("big.png", "image/png", make_png(4000, 3000))]
    assert "bad.png" in (await bot.get_reply("", thread="t", files=files)).footer
    assert list_block_types(claude.chat_requests[-1]).count("image") == 1
    assert not (await bot.get_reply("hi", thread="t")).footer


async def test_attachment_rejected_by_claude_is_dropped_permanently(bot, claude):
    claude.on_chat = lambda request: HttpError(400) if "image" in list_block_types(request) else "Fine"
    reply = await bot.get_reply("look", thread="t", files=[("odd.png", "image/png", make_png(10, 10))])
    assert (reply.text, reply.footer) == ("Fine", ATTACHMENTS_REJECTED_NOTICE)
    assert not (await bot.get_reply("hi", thread="t")).footer
