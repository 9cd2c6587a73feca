"""Receives the adapters' events and commands. An event is in Redis before the adapter may acknowledge it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, cast

import structlog

from adapters.contract.components import Command, Panel
from adapters.contract.events import (
    DM_WORKSPACE,
    ChannelDeleted,
    ChannelRef,
    Event,
    FileDeleted,
    MembershipChanged,
    Message,
    MessageDeleted,
    MessageEdited,
    MessagesDeleted,
    RoomChanged,
    RoomKind,
    StopRequested,
    StoredMessageRef,
)
from adapters.contract.protocols import Adapter
from bot.commands.definition import CommandDependencies
from bot.commands.registry import run_command
from bot.context.room import resolve_audiences
from bot.handlers.running_commands import RunningCommands
from bot.ids import build_owner, build_turn_id, build_workspace_id, get_turn_id
from bot.inbox import PartitionFullError
from bot.jobs.deletions import enqueue_deletions
from bot.jobs.payloads import MessageChangeJob, MessageJob
from bot.jobs.producer import JobProducer, build_conversation_partition, build_message_location
from bot.observability.metrics import time_stage
from bot.platform_state.heartbeats import HeartbeatStore
from bot.platform_state.threads import ThreadSubscriptionStore
from bot.workspaces.store import WorkspaceSettingsStore
from memory.clock import Clock
from memory.domain.ids import FILE_ID_PREFIX
from memory.domain.owner import Owner, WorkspaceId
from memory.domain.records import MAX_TURN_CHARS
from memory.recall.retriever import Retriever
from memory.store.message_index import MessageIndex
from memory.store.rooms import RoomAudienceStore

MAX_ANSWERABLE_EDIT_AGE = timedelta(hours=24)
"""The inbox no longer deduplicates an older message, so a typo fix could not be told from an added mention."""
COMMAND_FAILED_MESSAGE = "That failed on my side and may not have taken effect. Please try it again."

log = structlog.get_logger()


class EventHandler:
    """The `EventSink` that every adapter is started with."""

    def __init__(
        self,
        *,
        adapters: Mapping[str, Adapter],
        job_producer: JobProducer,
        message_index: MessageIndex,
        workspace_store: WorkspaceSettingsStore,
        room_audience_store: RoomAudienceStore,
        thread_store: ThreadSubscriptionStore,
        heartbeat_store: HeartbeatStore,
        retriever: Retriever,
        command_dependencies: CommandDependencies,
        redact_secrets: Callable[[str], str],
        offboarding_delay: timedelta,
        clock: Clock,
    ) -> None:
        self._adapters = adapters
        self._job_producer = job_producer
        self._message_index = message_index
        self._workspace_store = workspace_store
        self._room_audience_store = room_audience_store
        self._thread_store = thread_store
        self._heartbeat_store = heartbeat_store
        self._retriever = retriever
        self._command_dependencies = command_dependencies
        self._redact_secrets = redact_secrets
        self._offboarding_delay = offboarding_delay
        self._clock = clock
        self._running_commands = RunningCommands()

    async def enqueue_event(self, event: Event) -> None:
        with time_stage("accept"):
            match event := _replace_surrogates(event):
                case Message():
                    await self._handle_message(event)
                case MessageEdited():
                    await self._handle_edit(event)
                case MessageDeleted(channel_ref, message_id):
                    await self._handle_deletions(channel_ref, [message_id])
                case MessagesDeleted(channel_ref, message_ids):
                    await self._handle_deletions(channel_ref, message_ids)
                case ChannelDeleted():
                    await self._job_producer.enqueue_channel_deletion(event)
                case FileDeleted(platform, workspace, file_id):
                    workspace_id, turn_id = WorkspaceId(platform, workspace), FILE_ID_PREFIX + file_id
                    await enqueue_deletions(self._job_producer, self._message_index, workspace_id, [turn_id])
                case StopRequested(channel_ref, conversation_key, user_id):
                    partition = build_conversation_partition(channel_ref, conversation_key)
                    await self._job_producer.cancel_messages(partition, build_owner(channel_ref, user_id))
                case RoomChanged(channel_ref, room):
                    await resolve_audiences(self._room_audience_store, channel_ref, room, is_change_event=True)
                case MembershipChanged():
                    await self._handle_membership_change(event)

    async def is_subscribed(self, channel_ref: ChannelRef, user_id: str, *, is_group_dm: bool) -> bool:
        return await self._thread_store.is_subscribed(channel_ref, user_id, is_group_dm=is_group_dm)

    async def get_everyone_role(self, platform: str, workspace: str) -> str:
        return (await self._workspace_store.get(WorkspaceId(platform, workspace))).everyone_role

    async def list_recent_messages(self, platform: str, workspace: str) -> list[StoredMessageRef]:
        refs = []
        for entry in await self._message_index.channel_index.list_recent_entries(WorkspaceId(platform, workspace)):
            turn_id_prefix = build_turn_id(ChannelRef(platform, workspace, entry.channel), "")
            refs.append(StoredMessageRef(entry.channel, entry.thread, entry.turn_id.removeprefix(turn_id_prefix)))
        return refs

    async def run_command(self, command: Command) -> Panel:
        try:
            with time_stage("command"):
                run = partial(run_command, _replace_surrogates(command), self._command_dependencies)
                return await self._running_commands.run_command(run)
        except Exception:
            log.exception("command_failed", user=command.author.id)
            return Panel(COMMAND_FAILED_MESSAGE)

    async def drain_commands(self, deadline: float) -> None:
        """Let the running commands finish until `deadline`, in the event loop's time, and accept no more after that."""
        await self._running_commands.drain_commands(deadline)

    async def _handle_message(self, message: Message) -> None:
        job, channel_ref = self._build_message_job(message), message.channel_ref
        partition = build_conversation_partition(channel_ref, message.conversation_key)
        self._retriever.prefetch_embedding_if_idle(job.message.text)
        # Indexed before it is queued, so that no message is answered which a deletion could not find.
        ttl = (await self._workspace_store.get_retention(job.owner.workspace_id)).max_ttl
        turn_ids = [get_turn_id(message), *(FILE_ID_PREFIX + file.id for file in job.message.attachments)]
        await self._message_index.register_messages(
            dict.fromkeys(turn_ids, job.owner), build_message_location(message), ttl
        )
        try:
            is_new = await self._job_producer.enqueue_message(partition, job)
        except PartitionFullError as error:
            await self._adapters[channel_ref.platform].send_ephemeral(channel_ref, message.author.id, Panel(str(error)))
            return
        if not is_new:
            log.debug("message_ignored", reason="duplicate", message=message.id)
        elif message.room.kind is not RoomKind.DM:
            await self._thread_store.subscribe_thread(channel_ref, message.author.id)
        elif channel_ref.workspace == DM_WORKSPACE:
            await self._heartbeat_store.record_dm_channel(channel_ref)

    async def _handle_edit(self, edit: MessageEdited) -> None:
        message = edit.message
        indexed = await self._message_index.find_message(build_workspace_id(message.channel_ref), get_turn_id(message))
        # Applied before any answer: a message that now mentions the bot may already be stored as thread history.
        if indexed:
            await self._apply_edit(edit, *indexed)
        if edit.is_addressed and self._clock() - message.at < MAX_ANSWERABLE_EDIT_AGE:
            await self._handle_message(message)
        elif indexed is None:
            log.debug("edit_ignored", reason="message not stored", message=message.id)

    async def _apply_edit(self, edit: MessageEdited, owner: Owner, partition: str) -> None:
        """Change the message's job if it is still waiting, and otherwise queue the change to memory."""
        message, job = edit.message, self._build_message_job(edit.message)
        # An edit that was read from history, or that the platform retried, can arrive after a later one.
        if not await self._message_index.record_edit(owner.workspace_id, get_turn_id(message), edit.edited_at):
            return
        if await self._job_producer.replace_message(partition, job):
            return
        audiences = await resolve_audiences(self._room_audience_store, message.channel_ref, message.room)
        change = MessageChangeJob(
            owner=owner,
            turn_id=get_turn_id(message),
            text=job.message.text,
            audience=audiences.messages,
            file_ids=tuple(file.id for file in message.attachments),
        )
        await self._job_producer.enqueue_edit(partition, change, edit.edited_at)

    async def _handle_deletions(self, channel_ref: ChannelRef, message_ids: Sequence[str]) -> None:
        turn_ids = [build_turn_id(channel_ref, message_id) for message_id in message_ids]
        await enqueue_deletions(self._job_producer, self._message_index, build_workspace_id(channel_ref), turn_ids)

    async def _handle_membership_change(self, event: MembershipChanged) -> None:
        subject = f"{event.platform}:{event.workspace}:{event.user}"
        if event.is_active:
            if await self._job_producer.cancel_offboarding(event):
                log.info("offboarding_cancelled", subject=subject)
            return
        due_at = self._clock() + self._offboarding_delay
        if await self._job_producer.schedule_offboarding(event, due_at):
            log.info("offboarding_scheduled", subject=subject, due_at=due_at.isoformat())

    def _build_message_job(self, message: Message) -> MessageJob:
        """Return the job for `message`, with its secrets redacted. Raises `ValidationError` for a mistyped field."""
        is_too_long = len(message.text) > MAX_TURN_CHARS
        text = "" if is_too_long else self._redact_secrets(message.text).strip()
        job = MessageJob(message=replace(message, text=text), accepted_at=self._clock(), is_too_long=is_too_long)
        # The round trip validates nested dataclasses now, while the sender can be told, and not later in a worker.
        return MessageJob.model_validate_json(job.model_dump_json(warnings=False))


def _replace_surrogates[T](record: T) -> T:
    """Return `record` without lone surrogates, which JSON allows in any string and UTF-8 cannot encode."""
    value: Any = record
    if type(value) is str:
        value = value.encode(errors="replace").decode()
    elif isinstance(value, tuple | frozenset):
        value = type(value)(map(_replace_surrogates, value))
    elif is_dataclass(value) and not isinstance(value, type):
        value = type(value)(*(_replace_surrogates(getattr(value, field.name)) for field in fields(value)))
    return cast(T, value)
