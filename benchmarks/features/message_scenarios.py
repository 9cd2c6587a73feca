"""The scenarios of the `messages` benchmark. Each checks its result, so that no failure is timed."""

import io
import re
from collections import defaultdict
from random import Random

from PIL import Image

from benchmarks.features.owners import format_fact_id
from benchmarks.support.generators import TextGenerator
from benchmarks.support.meters import get_cpu_ms, is_cpu_idle
from memory.domain.owner import Owner
from memory.domain.records import Turn
from tests.fakes.claude import ContentBlock, Stall, ToolUse, respond_in_order

END_MARKER = "That is done."
_PAGE = {"url": "https://tides.example/Faro", "title": "Tides"}
WEB_SEARCH_RESPONSE = [
    "Searching.",
    ContentBlock({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}),
    ContentBlock(
        {
            "type": "web_search_tool_result",
            "tool_use_id": "srvtoolu_1",
            "content": [{"type": "web_search_result", "encrypted_content": "opaque", **_PAGE}],
        }
    ),
    ContentBlock(
        {
            "type": "text",
            "text": "High at noon.",
            "citations": [{"type": "web_search_result_location", "cited_text": "noon", **_PAGE}],
        }
    ),
]


class ScenarioRunner:
    """Talks to a scripted Claude as an admin, and records the CPU milliseconds of each scenario in `costs`."""

    def __init__(self, *, driver, process, claude, store, redis_pid, input_scale):
        self._driver = driver
        self._process = process
        self._claude = claude
        self._store = store
        self._pids = (process.pid, redis_pid)
        self._scale = input_scale
        self._generator = TextGenerator("talk")
        self._owner = Owner.parse(driver.get_owner("root", "dm"))
        self.costs = defaultdict(list)

    @property
    def _last_request(self):
        return self._claude.chat_requests[-1]

    async def run_round(self, round_index):
        is_terminal = self._driver.platform == "terminal"
        await self._measure_messages()
        if not is_terminal:
            await self._measure_controls()
            await self._measure_files(round_index)
        await self._measure_tools(round_index)
        await self._measure_approvals(round_index)
        if not is_terminal:
            await self._measure_message_changes()
        await self._exchange_message(self._generator.generate_message())
        # The conversation holds tool results and files by now, so the call waits for approval.
        await self._measure_tool("Please forget that", "forget", "pending", id=format_fact_id(round_index))
        await self._driver.run_command(f"memory forget {format_fact_id(round_index)}", user="root", room="dm")

    async def _measure_messages(self):
        texts = {
            "A message, the first after an erasure": self._generator.generate_message(),
            "A message": self._generator.generate_message(),
            "A message of 120 or 1,200 words": self._generator.generate_sentences(10 * self._scale),
        }
        for title, text in texts.items():
            await self._measure_cpu(title, self._exchange_message(text))

    async def _measure_controls(self):
        await self._measure_cpu("A reply that is stopped with its button", self._stop_reply())
        if self._driver.platform == "slack":
            home = await self._measure_cpu("Opening the App Home", self._driver.open_home("root"))
            assert "What I remember" in home.text

    async def _measure_files(self, round_index):
        """Send each file in a new conversation, because later messages in a conversation read its files again."""
        room = ("general", "random", "secret")[round_index]
        text = self._generator.generate_sentences(250 * self._scale)
        exchange = self._exchange_message("Read", user="ana", room=room, files=[("a.txt", "text/plain", text.encode())])
        await self._measure_cpu("A text file of 3,000 or 30,000 words", exchange)
        assert text[-200:] in self._last_request.last_text
        photo = ("photo.jpg", "image/jpeg", _generate_jpeg(300_000 * self._scale))
        exchange = self._exchange_message("Look", user="ben", room=room, files=[photo])
        await self._measure_cpu("A photo of 0.3 or 3 megapixels", exchange)
        assert any(block["type"] == "image" for block in self._last_request.messages[-1]["content"])

    async def _measure_tools(self, round_index):
        fact = f"I keep {round_index + 2} hives"
        await self._measure_tool(f"Remember that {fact}", "remember", "Stored as", text=fact)
        await self._measure_tool("What did we say of billing?", "search_memory", '"id": "f00', query="billing deadline")
        await self._measure_tool("Search the web for Faro tides", "web_search", "High at noon", query="Faro tides")
        await self._measure_tool("That will do for today", "leave_thread", "stay quiet", room="general")
        reminder_text = f"water {round_index + 2} plants"
        await self._measure_cpu("`set_reminder`, with the reminder's delivery", self._deliver_reminder(reminder_text))
        await self._measure_cpu("An MCP tool with 1,000 or 10,000 lines, and `read_result`", self._read_long_result())

    async def _measure_approvals(self, round_index):
        for label, expected in (("Approve", "filed"), ("Deny", "they denied it")):
            ticket = f"{label} {round_index} {self._generator.generate_sentences(2 * self._scale)}"
            self._script_claude(ToolUse("desk__write", {"text": ticket}))
            message, panel = await self._measure_cpu("Requesting approval of 24 or 240 words", self._trigger_approval())
            await self._measure_cpu(f"{label}, with the rest of the reply", self._click_button(panel, label, message))
            assert expected in self._last_request.last_text

    async def _measure_message_changes(self):
        text = "My locker is number 4417"
        message = await self._exchange_message(text)
        turn = await self._process.wait_until(lambda: self._find_pending_turn(text))
        edit = self._driver.edit_message(message, "I lost it")
        await self._measure_cpu("Editing a message", self._apply_change(edit, turn.id, "I lost it"))
        deletion = self._driver.delete_message(message)
        await self._measure_cpu("Deleting a message", self._apply_change(deletion, turn.id, None))

    async def _measure_tool(self, message_text, tool_name, expected, room="dm", **arguments):
        exchange = self._exchange_message(message_text, ToolUse(tool_name, arguments), room=room)
        await self._measure_cpu(f"`{tool_name}`", exchange)
        result = self._last_request.last_text
        assert expected in result, f"The result of {tool_name} lacks {expected!r}: {result[:500]}"

    async def _measure_cpu(self, title, coroutine):
        """Return the result of `coroutine`, and record the CPU time used until the process is idle again."""
        await self._wait_until_idle()
        start_ms = get_cpu_ms(*self._pids)
        result = await coroutine
        await self._wait_until_idle()
        self.costs[title].append(get_cpu_ms(*self._pids) - start_ms)
        return result

    async def _wait_until_idle(self):
        await self._process.wait_until(lambda: is_cpu_idle(self._process.pid, seconds=0.1))

    def _script_claude(self, *responses):
        """Make Claude give `responses` in order, and then a final answer that ends in `END_MARKER`."""
        respond_to_chat = respond_in_order(*responses, f"{self._generator.generate_answer()} {END_MARKER}")

        def respond_to_request(request):
            return WEB_SEARCH_RESPONSE if request.tool_names == ["web_search"] else respond_to_chat(request)

        self._claude.on_chat = respond_to_request

    async def _send_message(self, text, *, room="dm", user="root", **message_options):
        return await self._driver.send_message(text, user=user, room=room, **message_options)

    async def _wait_for_reply(self, message, expected=END_MARKER):
        await self._process.wait_until(lambda: expected in "".join(self._driver.list_replies(message)))

    async def _exchange_message(self, text, *responses, **message_options):
        """Send `text`, wait for the whole reply, and return the sent message."""
        self._script_claude(*responses)
        message = await self._send_message(text, **message_options)
        await self._wait_for_reply(message)
        return message

    async def _stop_reply(self):
        self._script_claude(["Let me think about that. ", Stall()])
        message = await self._send_message("Take your time")
        await self._wait_for_reply(message, "Let me think")
        await self._driver.click_stop(message)
        await self._process.wait_until(lambda: self._last_request.is_aborted)

    async def _deliver_reminder(self, text):
        await self._exchange_message(f"Remind me to {text}", ToolUse("set_reminder", {"text": text, "at": "PT1S"}))
        await self._process.wait_until(lambda: text in "".join(self._driver.list_private_texts("root")))

    async def _read_long_result(self):
        line_count = 1000 * self._scale
        last_line = f"#{line_count - 1}"

        def respond_to_request(request):
            if not request.tool_results:
                return ToolUse("desk__read", {"text": "it", "times": line_count})
            if last_line in request.last_text:
                return END_MARKER
            result_id = re.search(r"read_result\(id='(.+?)'", request.last_text)[1]
            return ToolUse("read_result", {"id": result_id, "find": last_line})

        self._claude.on_chat = respond_to_request
        await self._wait_for_reply(await self._send_message("Look it up", room="general"))

    async def _trigger_approval(self):
        """Send a message whose tool call requires approval, and return the message and the approval panel."""
        previous_count = len(self._list_approval_panels())
        message = await self._send_message("File a ticket", room="general")
        new_panels = await self._process.wait_until(lambda: self._list_approval_panels()[previous_count:])
        return message, new_panels[0]

    def _list_approval_panels(self):
        return [panel for panel in self._driver.list_private_panels("root") if "May I run" in panel.text]

    async def _click_button(self, panel, label, message):
        await panel.click_control(label)
        await self._wait_for_reply(message)

    async def _find_pending_turn(self, text):
        turns = await self._store.load_unlearned_turns(self._owner, limit=1)
        return next((turn for turn in turns if turn.text == text), None)

    async def _apply_change(self, coroutine, turn_id, expected_text):
        """Await `coroutine`, then wait until the stored turn has `expected_text`, or is absent if that is None."""

        async def is_applied():
            turn = (await self._store.load_records(self._owner, Turn, [turn_id])).get(turn_id)
            return (turn and turn.text) == expected_text

        await coroutine
        await self._process.wait_until(is_applied)


def _generate_jpeg(pixel_count):
    side = round(pixel_count**0.5)
    buffer = io.BytesIO()
    Image.frombytes("RGB", (100, 100), Random(0).randbytes(30_000)).resize((side, side)).save(buffer, "JPEG")
    return buffer.getvalue()
