"""Sends response parts as stream events, or as one message if the request is not streamed."""

import asyncio
import json
import re
import uuid

from aiohttp import web

from tests.fakes.claude.parts import ContentBlock, Disconnect, Pause, SetStopReason, Stall, StreamError, ToolUse
from tests.fakes.claude.request import estimate_tokens
from tests.fakes.claude.rules import build_signature
from tests.fakes.claude.schemas import build_minimal_value

_WORD_PATTERN = re.compile(r"\s*\S{1,40}|\s+")


class ResponseWriter:
    def __init__(self, request, http_request):
        self._request = request
        self._http_request = http_request
        self._response = web.StreamResponse(headers={"content-type": "text/event-stream", "request-id": "req_fake"})
        self._content = []
        self._pending_events = []
        self._stop_reason = "end_turn"

    async def send_parts(self, parts):
        usage = self._request.usage
        usage["output_tokens"] = 1
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": []}
        message |= {"model": self._request.model, "stop_reason": None, "stop_sequence": None, "usage": usage}
        self._queue_event("message_start", message=message)
        self._queue_event("ping")
        signature = build_signature(self._request.prompt_blocks[-1].cumulative_digest)
        self._add_block({"type": "thinking", "thinking": "", "signature": signature})
        for part in parts:
            if not await self._send_part(part):
                return self._response
        self._close_block()

        usage["output_tokens"] = min(sum(map(estimate_tokens, self._content)), self._request.body["max_tokens"])
        search_count = sum(block["type"] == "server_tool_use" for block in self._content)
        usage["server_tool_use"] = {"web_search_requests": search_count, "web_fetch_requests": 0}
        if not self._request.body.get("stream"):
            return web.json_response(message | {"content": self._content, "stop_reason": self._stop_reason})
        totals = {"input_tokens": None, **{name: usage[name] for name in ("output_tokens", "server_tool_use")}}
        self._queue_event(
            "message_delta", delta={"stop_reason": self._stop_reason, "stop_sequence": None}, usage=totals
        )
        self._queue_event("message_stop")
        await self._flush_events()
        return self._response

    async def _send_part(self, part):
        """Send `part`, and return whether the response continues."""
        match part:
            case str():
                self._add_text(part)
            case dict():
                value = build_minimal_value(self._request.schema) | part
                self._add_text(json.dumps(value, ensure_ascii=False, default=str))
            case ToolUse(name, arguments):
                self._add_block(
                    {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}
                )
                self._stop_reason = "tool_use"
            case ContentBlock(content):
                self._add_block(content)
            case SetStopReason(reason):
                self._stop_reason = reason
            case Pause(until):
                await self._flush_events()
                await until.wait()
            case Stall():
                await self._flush_events()
                await asyncio.Future()
            case StreamError(error_type):
                self._queue_event("error", error={"type": error_type, "message": "Simulated error."})
                await self._flush_events()
                return False
            case Disconnect(is_graceful):
                await self._flush_events()
                if not is_graceful:
                    self._http_request.transport.close()
                return False
            case _:
                raise TypeError(f"Unsupported response part: {part!r}")
        return True

    def _add_text(self, text):
        if text and self._content[-1]["type"] != "text":
            self._add_block({"type": "text", "text": ""})
        for word in _WORD_PATTERN.findall(text):
            self._queue_delta("text_delta", text=word)
        if text:
            self._content[-1]["text"] += text

    def _add_block(self, block):
        self._close_block()
        self._content.append(dict(block))
        empty_values = {"signature": "", "input": {}, "text": "", "citations": []}
        initial_block = block | {name: empty_value for name, empty_value in empty_values.items() if name in block}
        self._queue_event("content_block_start", index=len(self._content) - 1, content_block=initial_block)
        if "signature" in block:
            self._queue_delta("signature_delta", signature=block["signature"])
        if "input" in block:
            encoded = json.dumps(block["input"]) if block["input"] else ""
            for fragment in (encoded[:5], encoded[5:]):
                self._queue_delta("input_json_delta", partial_json=fragment)
        for citation in block.get("citations", ()):
            self._queue_delta("citations_delta", citation=citation)
        if block.get("text"):
            self._queue_delta("text_delta", text=block["text"])

    def _close_block(self):
        if self._content:
            self._queue_event("content_block_stop", index=len(self._content) - 1)

    def _queue_delta(self, delta_type, **fields):
        self._queue_event("content_block_delta", index=len(self._content) - 1, delta={"type": delta_type, **fields})

    def _queue_event(self, event_type, **fields):
        data = json.dumps({"type": event_type, **fields}, ensure_ascii=False)
        self._pending_events.append(f"event: {event_type}\ndata: {data}\n\n")

    async def _flush_events(self):
        if self._request.body.get("stream"):
            await self._response.prepare(self._http_request)
            await self._response.write("".join(self._pending_events).encode())
        self._pending_events.clear()
