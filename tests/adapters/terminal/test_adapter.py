import asyncio
import io
import os
import pty
import re
import stat
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from adapters.contract.components import Button, File, Panel, Select, SelectKind
from adapters.contract.events import MemberType, Message, RoomKind, StopRequested
from adapters.contract.protocols import ReplyStoppedError
from adapters.terminal.adapter import TerminalAdapter
from adapters.terminal.rendering import ChatMarkdown
from tests.fakes.event_sink import COMMANDS, MessageIdRecorder, RecordingEventSink, run_adapter
from tests.support.waiting import wait_until


class EchoEventSink(RecordingEventSink):
    """Abandons its first attempt at each reply, and echoes the message in the second."""

    def __init__(self, adapter):
        super().__init__()
        self.adapter = adapter

    async def enqueue_event(self, event):
        await super().enqueue_event(event)
        self.answer_task = asyncio.create_task(self.answer_message(event))

    async def answer_message(self, message):
        async with self.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
            reply.append_text("abandoned")
        await asyncio.sleep(0)
        async with self.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
            await reply.send_final_text(f"echo {message.text}")


@pytest.fixture
def run_chat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def run_chat(input_bytes, panels=()):
        (tmp_path / "stdin").write_bytes(input_bytes)
        stdout = io.StringIO()
        with (tmp_path / "stdin").open() as stdin:
            adapter = TerminalAdapter(COMMANDS, data_dir=tmp_path, stdin=stdin, stdout=stdout)
            event_sink = EchoEventSink(adapter)
            event_sink.panels.update(panels)
            await adapter.start(event_sink)
            await adapter.listen()
        return event_sink, stdout

    return run_chat


async def test_piped_lines_are_answered_in_order_including_an_unterminated_last_line(run_chat):
    event_sink, stdout = await run_chat(b"one\r\n\n/memory show\ncaf\xe9")
    assert [message.text for message in event_sink.messages] == ["one", "", "caf\ufffd"]
    assert stdout.getvalue() == "echo one\necho\nran memory show\necho caf\ufffd\n"


async def test_in_and_as_change_the_room_and_the_user(run_chat):
    event_sink, _ = await run_chat(b"a\n/as Ana\nb\n/in #Ops\nc\n/as YOU\nd\n/in !ops\ne\n/quit\nf\n")
    messages = event_sink.messages
    assert [(event.author.id, event.author.member_type, event.room.id, event.room.kind) for event in messages] == [
        ("you", MemberType.ADMIN, "@you", RoomKind.DM),
        ("ana", MemberType.MEMBER, "@ana", RoomKind.DM),
        ("ana", MemberType.MEMBER, "#ops", RoomKind.OPEN),
        ("you", MemberType.ADMIN, "#ops", RoomKind.OPEN),
        ("you", MemberType.ADMIN, "!ops", RoomKind.CLOSED),
    ]
    assert len({message.conversation_key for message in event_sink.messages}) == 4


@pytest.mark.parametrize("line", ["/as", "/as a b", "/as a:b", "/as {a}", "/as \x1b[2J", "/in", "/in ops", "/in #"])
async def test_an_invalid_name_prints_the_usage_and_changes_nothing(run_chat, line):
    event_sink, stdout = await run_chat(f"{line}\nhi\n".encode())
    assert stdout.getvalue().startswith(f"Type {line[:3]} ")
    assert event_sink.messages[0].room.id == "@you"


async def test_a_new_run_is_a_new_conversation_and_still_prints_the_last_runs_reply(run_chat):
    [earlier_message] = (await run_chat(b"hi\n"))[0].messages
    event_sink, stdout = await run_chat(b"hi\n")
    await event_sink.answer_message(replace(earlier_message, text="late"))
    assert event_sink.messages[0].conversation_key != earlier_message.conversation_key
    assert event_sink.messages[0].id != earlier_message.id
    assert stdout.getvalue().endswith("In answer to an earlier message from you:\necho late\n")


async def test_help_lists_the_command_table(run_chat):
    _, stdout = await run_chat(b"/help\n")
    for usage in ("/as NAME", "/memory forget ID ", "/memory clear [CONFIRM]", "/tactful usage"):
        assert usage in stdout.getvalue()


async def test_selects_are_shown_as_commands(run_chat):
    selects = (Select("Zone", "zone", SelectKind.CHOICE, (("utc", "UTC"),)), Select("Ban", "ban", SelectKind.USER))
    _, stdout = await run_chat(b"/set\n", {"set": Panel("**Pick** `one`", selects=selects)})
    assert stdout.getvalue() == "Pick `one`\nZone\n  UTC: /zone utc\nBan: /ban PERSON\n"


async def test_a_file_is_saved_privately_in_the_working_directory_and_overwrites_nothing(run_chat, tmp_path):
    (tmp_path / "memory.jsonl").write_text("mine")
    _, stdout = await run_chat(b"/export\n", {"export": Panel("Here.", file=File("../memory.jsonl", b"{}"))})
    saved_path = tmp_path / "memory-2.jsonl"
    assert (saved_path.read_bytes(), stat.S_IMODE(saved_path.stat().st_mode)) == (b"{}", 0o600)
    assert (tmp_path / "memory.jsonl").read_text() == "mine"
    assert str(saved_path) in stdout.getvalue()


def render_markdown(markdown):
    screen = Console(file=io.StringIO(), width=40, force_terminal=True, color_system=None)
    screen.print(ChatMarkdown(markdown))
    return screen.file.getvalue()


CONTROL_SEQUENCES = [
    "\x1b[2J",
    "\x9b",
    "\r",
    "\x07",
    "&#27;",
    "&#13;",
    "<http://x/%1b%07>",
    "](http://x/\x1b)",
    "\ud800",
]


@given(st.lists(st.sampled_from([*CONTROL_SEQUENCES, "![", "[", "`", "\n```", "\n", "a"])).map("".join))
def test_rendered_markdown_contains_no_control_characters(markdown):
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800]", render_markdown(markdown))


def test_tags_line_breaks_and_wide_cells_are_not_lost():
    screen = render_markdown("Use <name>\nthen\n\n|a|b|\n|-|-|\n|1|" + "w" * 90 + "|")
    assert re.search(r"Use <name> *\nthen", screen)
    assert screen.count("w") == 90


def test_importing_the_adapter_loads_no_terminal_ui_library():
    code = "import sys, adapters.terminal; print({'rich', 'prompt_toolkit'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


class PseudoTerminal:
    def __init__(self, master, adapter):
        self.master = master
        self.adapter = adapter
        self.event_sink = RecordingEventSink()
        self.output = b""

    def read_output(self):
        self.output += os.read(self.master, 65_536)

    def send_keys(self, keys):
        self.output = b""
        os.write(self.master, keys.encode())

    async def wait_for_output(self, text):
        await wait_until(lambda: text.encode() in self.output)


@pytest.fixture
async def tty(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    master, slave = pty.openpty()
    loop = asyncio.get_running_loop()
    with os.fdopen(slave) as stdin, os.fdopen(os.dup(slave), "w") as stdout:
        tty = PseudoTerminal(master, TerminalAdapter(COMMANDS, data_dir=tmp_path, stdin=stdin, stdout=stdout))
        loop.add_reader(master, tty.read_output)
        async with run_adapter(tty.adapter, tty.event_sink):
            await tty.wait_for_output("you in dm>")
            yield tty
        loop.remove_reader(master)
    os.close(master)


async def test_markdown_is_rendered_as_it_streams_and_the_up_key_recalls_the_line(tty):
    tty.send_keys("ello\x01h\r")
    message = await tty.event_sink.wait_for_event()
    async with tty.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        reply.append_text("**Draft** words")
        await tty.wait_for_output("\x1b[1mDraft\x1b[0m words")
        tty.output = b""
        await reply.send_final_text("Final words")
    await tty.wait_for_output("you in dm>")
    assert b"Final words" in tty.output
    assert b"Draft" not in tty.output
    tty.send_keys("\x1b[A")
    await tty.wait_for_output("hello")


async def test_ctrl_c_stops_the_reply_and_keys_typed_meanwhile_are_kept(tty):
    tty.send_keys("hi\r")
    message = await tty.event_sink.wait_for_event()
    async with tty.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        tty.send_keys("next\r\x03")
        assert await tty.event_sink.wait_for_event(StopRequested) == StopRequested(
            message.channel_ref, message.conversation_key, "you"
        )
        with pytest.raises(ReplyStoppedError):
            reply.append_text("more")
        await reply.send_final_text("", footer="Stopped.")
    assert (await tty.event_sink.wait_for_event(Message, 2)).text == "next"


async def test_a_second_ctrl_c_quits_during_a_reply_that_never_ends(tty):
    tty.send_keys("hi\r")
    await tty.event_sink.wait_for_event()
    tty.send_keys("\x03")
    await tty.wait_for_output("Ctrl-C again")
    assert tty.adapter.is_ready
    tty.send_keys("\x03")
    await wait_until(lambda: not tty.adapter.is_ready)


APPROVAL_PANEL = Panel(
    "May I?", buttons=(Button("Approve", "memory approve 1"), Button("Deny", "memory deny 1")), blocks_reply=True
)


@pytest.mark.parametrize(
    ("user_input", "subcommand"),
    [("Approve", "approve"), ("/memory approve 1", "approve"), ("", "deny"), ("what?", "deny")],
)
async def test_an_ephemeral_message_with_buttons_reads_one_line_during_the_reply(tty, user_input, subcommand):
    tty.send_keys("hi\r")
    message = await tty.event_sink.wait_for_event()
    async with tty.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        await tty.adapter.send_ephemeral(message.channel_ref, "you", APPROVAL_PANEL)
        await tty.wait_for_output("approve or deny>")
        tty.send_keys(f"{user_input}\r")
        assert (await wait_until(lambda: tty.event_sink.commands))[0].command_line == f"memory {subcommand} 1"
        await reply.send_final_text("Done.")
    if user_input == "what?":
        assert (await tty.event_sink.wait_for_event(Message, 2)).text == user_input


async def test_a_panel_that_does_not_block_the_reply_is_printed_while_the_preview_continues(tty):
    tty.send_keys("hi\r")
    message = await tty.event_sink.wait_for_event()
    async with tty.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        reply.append_text("First half")
        await tty.wait_for_output("First half")
        tty.send_keys("next\r")
        await tty.adapter.send_ephemeral(message.channel_ref, "you", replace(APPROVAL_PANEL, blocks_reply=False))
        reply.append_text(", second half")
        await tty.wait_for_output("First half, second half")
        # The preview's line is erased before the panel, and drawn again after it.
        assert re.search(rb"\x1b\[2K[^\n]*To you, privately.*/memory approve 1.*First half", tty.output, re.DOTALL)
        await reply.send_final_text("Done.")
    assert ((await tty.event_sink.wait_for_event(Message, 2)).text, tty.event_sink.commands) == ("next", [])


async def test_a_slow_command_shows_an_activity_until_it_is_answered(tty):
    tty.event_sink.command_gate = asyncio.Event()
    tty.send_keys("/memory forget k3\r")
    await tty.wait_for_output("Working")
    tty.event_sink.command_gate.set()
    await tty.wait_for_output("ran memory forget k3")


async def test_an_unanswered_button_prompt_ends_with_its_reply(tty):
    tty.send_keys("hi\r")
    message = await tty.event_sink.wait_for_event()
    async with tty.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
        await tty.adapter.send_ephemeral(message.channel_ref, "you", APPROVAL_PANEL)
        await tty.wait_for_output("approve or deny>")
        tty.output = b""
        await reply.send_final_text("Too late.")
    await tty.wait_for_output("you in dm>")
    tty.send_keys("next\r")
    assert ((await tty.event_sink.wait_for_event(Message, 2)).text, tty.event_sink.commands) == ("next", [])
