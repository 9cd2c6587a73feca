"""The terminal chat as a new user runs it, with the private Redis."""

import asyncio
import os

import pytest

from tests.fakes.claude import Pause, Stall, respond_in_order


class PseudoTerminal:
    def __init__(self):
        self._controller_fd, self.device_fd = os.openpty()
        self.output = bytearray()
        asyncio.get_running_loop().add_reader(
            self._controller_fd, lambda: self.output.extend(os.read(self._controller_fd, 65_536))
        )

    async def send_keys(self, chat, keys, *, after):
        """Wait for `after` to appear in the output, discard the output up to there, and type `keys`."""
        await chat.wait_until(lambda: after in self.output)
        del self.output[: self.output.index(after) + len(after)]
        os.write(self._controller_fd, keys)

    def close(self):
        asyncio.get_running_loop().remove_reader(self._controller_fd)
        os.close(self._controller_fd)
        os.close(self.device_fd)


@pytest.fixture
async def terminal():
    terminal = PseudoTerminal()
    yield terminal
    terminal.close()


async def test_without_an_api_key_the_default_command_previews_recall_by_audience(tactful):
    first = await tactful.run(stdin="my cat is called Miso\n/in !board\nmy cat will be our mascot\n")
    assert first.exit_code == 0
    assert first.stderr.count("\n") == 1
    assert "ANTHROPIC_API_KEY is not set" in first.stderr
    assert not tactful.has_private_redis()

    second = await tactful.start("chat")

    async def list_recalled_words(commands):
        preview_count = second.stdout.count("Claude would be given")
        second.write_stdin(f"{commands}\nwhat about my cat?\n")
        await second.wait_until(lambda: second.stdout.count("Claude would be given") > preview_count)
        preview = second.stdout.rpartition("Claude would be given")[2]
        return [word for word in ("Miso", "mascot") if word in preview]

    assert await list_recalled_words("/in #general") == []
    assert await list_recalled_words("/in !board") == ["mascot"]
    assert await list_recalled_words("/in dm") == ["Miso", "mascot"]
    assert await list_recalled_words("/as ben") == []
    second.write_stdin(f"\n{'a' * 40_001}\n")
    await second.wait_for_exit()
    assert second.exit_code == 0
    assert "What would you like" in second.stdout
    assert "40,000 characters" in second.stdout


async def test_memory_survives_a_kill_and_a_nightly_run_until_it_is_cleared(tactful, claude, terminal):
    tactful.settings |= claude.env | {"TACTFUL_LEASE_SECONDS": 3}
    resume = asyncio.Event()
    claude.on_chat = respond_in_order(
        ["Lovely ", Pause(resume), "name."], ["Once ", Stall()], ["Half ", Stall()], "The whole answer.", "Noted."
    )
    chat = await tactful.start("chat", terminal=terminal.device_fd, TERM="xterm", PROMPT_TOOLKIT_NO_CPR=1)
    await terminal.send_keys(chat, b"my cat is called Miso\r", after=b">")
    await chat.wait_until(lambda: b"Lovely" in terminal.output)
    resume.set()
    await terminal.send_keys(chat, b"tell me a story\r", after=b"name.")
    await terminal.send_keys(chat, b"\x03", after=b"Once")
    await terminal.send_keys(chat, b"\x1b[A again\r", after=b"Stopped.")
    await chat.wait_until(lambda: b"Half" in terminal.output and claude.chat_requests[1].is_aborted)
    assert "tell me a story again" in claude.chat_requests[2].last_text
    await chat.kill()

    chat = await tactful.start("chat")
    await chat.wait_until(lambda: "The whole answer." in chat.stdout)
    chat.write_stdin("what is my cat called?\n/memory\n")
    await chat.wait_until(lambda: "What I remember about you" in chat.stdout)
    assert "Miso" in claude.chat_requests[-1].last_text
    assert "Miso" in chat.stdout

    # The scheduler connects to the chat's private Redis.
    nightly_run = await tactful.run("schedule", "--once")
    assert nightly_run.exit_code == 0
    assert "Failures: 0" in nightly_run.stdout
    chat.write_stdin("/memory\n/memory clear confirm\nwhat is my cat called?\n")
    await chat.wait_for_exit()
    assert chat.exit_code == 0
    assert "Has a cat called Miso" in chat.stdout
    assert "talk about a cat" in chat.stdout
    assert "Miso" not in claude.chat_requests[-1].text
    assert not tactful.has_private_redis()
    data_files = [path for path in (tactful.directory / "data").rglob("*") if path.is_file()]
    assert [path for path in data_files if b"Miso" in path.read_bytes()] == []
