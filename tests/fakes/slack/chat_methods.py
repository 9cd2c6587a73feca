"""The Web API methods that write. Each handler is named after its method, with `_` in place of `.`."""

from slack_sdk.models.messages.chunk import TaskUpdateChunk

from tests.fakes.slack import limits
from tests.fakes.slack.limits import FakeSlackError, require_valid
from tests.fakes.slack.state import APP_ID, BOT_ID, BOT_USER_ID, PrivateView, StreamState, generate_id, generate_ts


class ChatMethods:
    def __init__(self, slack, team):
        self.slack = slack
        self.team = team

    def chat_postMessage(self, channel, text="", blocks=(), thread_ts=None, metadata=None, **options):
        require_valid(text or blocks, "no_text")
        require_valid(not options.get("link_names"), "pings_by_name")
        require_valid((options.get("unfurl_links"), options.get("unfurl_media")) == (False, False), "would_unfurl")
        limits.check_blocks(blocks)
        conversation = self._get_joined_channel(channel)
        message = self._add_bot_message(
            conversation, thread_ts, text=text[:40_000], blocks=list(blocks), metadata=metadata
        )
        return {"channel": conversation.id, "ts": message["ts"]}

    def chat_update(self, channel, ts, text="", blocks=None, metadata=None):
        conversation, message = self._get_bot_message(channel, ts)
        if self._get_stream_state(ts) == "open":
            raise FakeSlackError("streaming_state_conflict")
        require_valid(len(text.encode()) <= 4000, "msg_too_long")
        limits.check_blocks(blocks or [])
        previous = dict(message)
        if ts in self.team.streams:
            self.team.streams[ts].tasks.clear()  # Task cards are blocks, so the update replaces them too.
        message.update(text=text, blocks=blocks or [], metadata=metadata or message.get("metadata"))
        self.slack.record_pings(message)
        self._emit_message_event(
            conversation, {"subtype": "message_changed", "message": dict(message), "previous_message": previous}
        )
        return {"channel": channel, "ts": ts}

    def chat_delete(self, channel, ts):
        conversation, message = self._get_bot_message(channel, ts)
        del conversation.messages[ts]
        self.team.streams.pop(ts, None)
        self._emit_message_event(
            conversation, {"subtype": "message_deleted", "deleted_ts": ts, "previous_message": message}
        )
        return {}

    def chat_postEphemeral(self, channel, user, text="", blocks=(), thread_ts=""):
        conversation = self._get_joined_channel(channel)
        if user not in conversation.members:
            raise FakeSlackError("user_not_in_channel")
        limits.check_blocks(blocks)
        self.slack.record_pings({"text": text, "blocks": list(blocks)})
        # Slack accepts an ephemeral message for a thread without replies, but never displays it.
        if not thread_ts or len(conversation.list_thread(thread_ts)) > 1:
            self.team.private_views.append(PrivateView(user, list(blocks), "ephemeral", channel, thread_ts))
        return {"message_ts": generate_ts()}

    def chat_startStream(self, channel, thread_ts, recipient_user_id=None, recipient_team_id=None, **content):
        if not self.team.can_stream:
            raise FakeSlackError("feature_not_enabled")
        conversation = self._get_joined_channel(channel)
        if conversation.type != "im":
            require_valid(recipient_user_id, "missing_recipient_user_id")
            require_valid(
                recipient_team_id == self.team.get_user(recipient_user_id)["team_id"], "missing_recipient_team_id"
            )
        message = self._add_bot_message(conversation, thread_ts, text="", blocks=[])
        mode = "chunks" if "chunks" in content else "text"
        self.team.streams[message["ts"]] = StreamState(self.slack.get_time(), mode)
        self._append_to_stream(message, **content)
        return {"channel": channel, "ts": message["ts"]}

    def chat_appendStream(self, channel, ts, **content):
        require_valid(content, "no_text")
        self._append_to_stream(self._get_streaming_message(channel, ts), **content)
        return {"channel": channel, "ts": ts}

    def chat_stopStream(self, channel, ts, blocks=(), metadata=None, session_status=None, **content):
        message = self._get_streaming_message(channel, ts)
        limits.check_blocks(blocks)
        self._append_to_stream(message, **content)
        message.update(blocks=message["blocks"] + list(blocks), metadata=metadata)
        self.slack.record_pings(message)
        self.team.streams[ts].state = "ended"
        if session_status:
            self.team.statuses[channel, message["thread_ts"]] = session_status
        return {"channel": channel, "ts": ts}

    def agents_sessions_setStatus(self, channel_id, status, thread_ts, initiator_user_id=None):
        self._require_agent_feature(channel_id)
        require_valid(status in ("processing", "active"), "invalid_status")
        self.team.statuses[channel_id, thread_ts] = status
        return {}

    def assistant_threads_setSuggestedPrompts(self, channel_id, prompts, thread_ts=None, title=None):
        self._require_agent_feature(channel_id)
        require_valid(
            0 < len(prompts) <= 4 and all(set(prompt) == {"title", "message"} for prompt in prompts),
            "invalid_arguments",
        )
        self.team.prompts[channel_id] = prompts
        return {}

    def reactions_add(self, channel, timestamp, name):
        if timestamp not in self._get_joined_channel(channel).messages:
            raise FakeSlackError("message_not_found")
        self.team.reactions.add((timestamp, name))
        return {}

    def reactions_remove(self, channel, timestamp, name):
        self.team.reactions.discard((timestamp, name))
        return {}

    def views_publish(self, user_id, view):
        require_valid(view["type"] == "home", "invalid_arguments")
        return self._add_view(user_id, view)

    def views_open(self, trigger_id, view):
        user, issued_at = self.slack.triggers.pop(trigger_id, (None, 0))
        require_valid(user and view["type"] == "modal", "invalid_trigger_id")
        if self.slack.get_time() - issued_at > 3:
            raise FakeSlackError("expired_trigger_id")
        return self._add_view(user, view)

    def files_getUploadURLExternal(self, filename, length):
        require_valid(int(length) > 0, "invalid_arguments")
        file_id = generate_id("F")
        self.team.files[file_id] = {"id": file_id, "name": filename, "size": int(length)}
        return {"file_id": file_id, "upload_url": f"{self.slack.url}/upload/{file_id}"}

    def files_completeUploadExternal(self, files, channel_id):
        conversation = self.team.get_channel(channel_id)
        for file in (self.team.files[entry["id"]] for entry in files):
            content = self.slack.file_contents.get(file["id"], b"")
            require_valid(len(content) == file["size"], "file_not_found")
            self.team.uploads.append((conversation.id, file["name"], content))
        return {"files": files}

    def _add_view(self, user, view):
        limits.check_view(view)
        self.slack.record_pings(view)
        view = view | {"id": generate_id("V"), "team_id": self.team.id, "app_installed_team_id": self.team.id}
        self.team.private_views.append(PrivateView(user, view["blocks"], view["type"], view=view))
        return {"view": view}

    def _require_agent_feature(self, channel):
        self._get_joined_channel(channel)
        if not self.team.is_agent:
            raise FakeSlackError("not_authorized")

    def _get_joined_channel(self, channel):
        if channel.startswith("U"):
            conversation = self.team.get_dm_channel(self.team.get_user(channel)["id"])
        else:
            conversation = self.team.get_channel(channel)
        if BOT_USER_ID not in conversation.members:
            raise FakeSlackError("not_in_channel")
        return conversation

    def _get_bot_message(self, channel, ts):
        conversation = self.team.get_channel(channel)
        if ts not in conversation.messages:
            raise FakeSlackError("message_not_found")
        require_valid(conversation.messages[ts].get("bot_id") == BOT_ID, "cant_update_message")
        return conversation, conversation.messages[ts]

    def _add_bot_message(self, conversation, thread_ts, **content):
        message = {"type": "message", "ts": generate_ts(), "user": BOT_USER_ID, "bot_id": BOT_ID, "app_id": APP_ID}
        message |= content | ({"thread_ts": thread_ts} if thread_ts else {})
        conversation.messages[message["ts"]] = message
        self.slack.record_pings(message)
        self._emit_message_event(conversation, dict(message))
        return message

    def _emit_message_event(self, conversation, fields):
        self.slack.emit_in_background(self.team, {"type": "message", "ts": generate_ts(), **fields}, conversation)

    def _get_stream_state(self, ts):
        stream = self.team.streams.get(ts)
        if stream and stream.state == "open" and self.slack.get_time() - stream.started_at > limits.MAX_STREAM_SECONDS:
            stream.state = "ended"
        return stream.state if stream else "ended"

    def _get_streaming_message(self, channel, ts):
        _, message = self._get_bot_message(channel, ts)
        if (state := self._get_stream_state(ts)) != "open":
            raise FakeSlackError("stopped_by_user" if state == "stopped" else "message_not_in_streaming_state")
        return message

    def _append_to_stream(self, message, markdown_text=None, chunks=None):
        if markdown_text is None and chunks is None:
            return
        mode = "text" if chunks is None else "chunks"
        require_valid(mode == self.team.streams[message["ts"]].mode, "streaming_mode_mismatch")
        text = "".join(block["text"] for block in message["blocks"])
        text += markdown_text or ""
        for chunk in chunks or ():
            if chunk["type"] == "task_update":
                card = TaskUpdateChunk(**{name: value for name, value in chunk.items() if name != "type"})
                require_valid(card.status in ("pending", "in_progress", "complete", "error"), "invalid_chunks")
                self.team.streams[message["ts"]].tasks[card.id] = card
            else:
                text += chunk["text"]
        require_valid(len(text) <= 12_000, "msg_too_long")
        message["blocks"] = [{"type": "markdown", "text": text}] if text else []
        self.slack.record_pings(message)
