"""Constructs the bot: the adapters, the event handler, the reply pipeline and the workers that run it."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from adapters.contract.protocols import Adapter
from bot.actions.panels import ActionRenderer
from bot.agent.admission import AdmissionController
from bot.agent.generation import ClaudeReplyGenerator, ReplyGenerator
from bot.agent.onboarding import PrivacyNoticeSender
from bot.agent.pipeline import ReplyPipeline
from bot.agent.recall_preview import RecallPreviewGenerator
from bot.agent.recording import ExchangeRecorder
from bot.app.platforms import AdapterFactory
from bot.app.services import Services, open_services_on
from bot.commands.definition import CommandDependencies
from bot.context.builder import PromptContextBuilder
from bot.context.conversation import ConversationLoader
from bot.handlers.alerts import send_spending_alert
from bot.handlers.channel_deletions import ChannelDeletionHandler
from bot.handlers.erasure import ErasureJobHandler
from bot.handlers.events import EventHandler
from bot.handlers.jobs import JobDispatcher
from bot.handlers.messages import MessageJobHandler
from bot.handlers.model_jobs import ModelJobHandler
from bot.inbox import WorkerPool
from bot.jobs.producer import MAINTENANCE_QUEUE, MODEL_QUEUE, build_reminder_queue_name
from bot.platform_state.heartbeats import HeartbeatStore
from bot.reminders.delivery import ReminderSender
from bot.settings import Settings, read_env_file
from bot.spending.rate_limit import MessageRateLimiter, NoticeDeduplicator
from bot.storage.connection import connect_redis
from bot.storage.local_server import rewrite_aof
from bot.tools.approvals import ApprovalRequester, ApprovalStore
from bot.tools.definition import ToolDependencies
from bot.tools.mcp.config import read_server_configs
from bot.tools.registry import ToolRegistry
from memory.clock import Clock, utc_now
from memory.conversation.compression import ConversationCompressor
from memory.erasure.guard import ErasureGuardFactory
from memory.erasure.history_filter import HistoryFilter


@dataclass(frozen=True, slots=True, kw_only=True)
class Bot:
    """A bot that is constructed but not started. `lifecycle.run_bot` runs it."""

    services: Services
    adapters: Sequence[Adapter]
    event_handler: EventHandler
    pipeline: ReplyPipeline
    worker_pool: WorkerPool
    heartbeat_store: HeartbeatStore
    tool_registry: ToolRegistry


@asynccontextmanager
async def open_bot(settings: Settings, build_adapters: AdapterFactory, *, clock: Clock = utc_now) -> AsyncIterator[Bot]:
    """Connect to Redis and yield a bot on the adapters that `build_adapters` returns. Raises `SetupError`."""
    tool_registry = build_tool_registry(settings)
    async with connect_redis(settings.redis_config) as redis:
        heartbeat_store = HeartbeatStore(redis, clock)
        approval_store = ApprovalStore(redis)
        adapters = {adapter.platform: adapter for adapter in build_adapters(settings, redis, heartbeat_store)}
        async with open_services_on(
            redis,
            settings,
            clock=clock,
            mcp_server_names=tuple(tool_registry.mcp_connections),
            on_spending_alert=partial(send_spending_alert, adapters),
        ) as services:
            pipeline = _build_pipeline(services, _build_generator(services, tool_registry, approval_store))
            yield Bot(
                services=services,
                adapters=tuple(adapters.values()),
                event_handler=_build_event_handler(services, adapters, heartbeat_store, approval_store),
                pipeline=pipeline,
                worker_pool=_build_worker_pool(services, adapters, pipeline),
                heartbeat_store=heartbeat_store,
                tool_registry=tool_registry,
            )


def build_tool_registry(settings: Settings) -> ToolRegistry:
    """Return the tools, with the MCP servers that `settings` lists and none connected yet. Raises `SetupError`."""
    if settings.mcp_config is None:
        return ToolRegistry({})
    return ToolRegistry(read_server_configs(settings.mcp_config, {**read_env_file(), **os.environ}))


def _build_event_handler(
    services: Services, adapters: Mapping[str, Adapter], heartbeat_store: HeartbeatStore, approval_store: ApprovalStore
) -> EventHandler:
    command_dependencies = CommandDependencies(
        memory_store=services.memory_store,
        retriever=services.retriever,
        learner=services.learner,
        conversation_store=services.conversation_store,
        eraser=services.eraser,
        clearer=services.clearer,
        withheld_item_finder=services.withheld_item_finder,
        room_audience_store=services.room_audience_store,
        reminder_store=services.reminder_store,
        workspace_store=services.workspace_store,
        approval_store=approval_store,
        action_store=services.action_store,
        action_renderer=_build_action_renderer(services),
        adapters=adapters,
        ledger=services.ledger,
        redact_secrets=services.redact_secrets,
        clock=services.clock,
    )
    return EventHandler(
        adapters=adapters,
        job_producer=services.job_producer,
        message_index=services.message_index,
        workspace_store=services.workspace_store,
        room_audience_store=services.room_audience_store,
        thread_store=services.thread_store,
        heartbeat_store=heartbeat_store,
        retriever=services.retriever,
        command_dependencies=command_dependencies,
        redact_secrets=services.redact_secrets,
        offboarding_delay=timedelta(days=services.settings.erase_grace_days),
        clock=services.clock,
    )


def _build_action_renderer(services: Services) -> ActionRenderer:
    return ActionRenderer(services.action_store, services.memory_store, services.reminder_store)


def _build_generator(services: Services, tool_registry: ToolRegistry, approval_store: ApprovalStore) -> ReplyGenerator:
    if services.claude is None:
        return RecallPreviewGenerator()
    settings = services.settings
    return ClaudeReplyGenerator(
        tool_registry=tool_registry,
        tool_dependencies=ToolDependencies(
            claude=services.claude,
            operator_defaults=services.workspace_store.defaults,
            memory_store=services.memory_store,
            retriever=services.retriever,
            eraser=services.eraser,
            reminder_store=services.reminder_store,
            action_store=services.action_store,
            action_renderer=_build_action_renderer(services),
            thread_store=services.thread_store,
            redact_secrets=services.redact_secrets,
            clock=services.clock,
        ),
        approval_requester=ApprovalRequester(approval_store, timedelta(seconds=settings.approval_seconds)),
        reply_timeout=timedelta(seconds=settings.reply_deadline_seconds),
    )


def _build_pipeline(services: Services, generator: ReplyGenerator) -> ReplyPipeline:
    settings, redis, clock = services.settings, services.redis, services.clock
    # The message rate protects spending, and there is none without an API key.
    rate_limiter = (
        MessageRateLimiter(redis, settings.user_messages_per_minute, clock=clock) if services.claude else None
    )
    return ReplyPipeline(
        admission_controller=AdmissionController(
            workspace_store=services.workspace_store,
            rate_limiter=rate_limiter,
            notice_deduplicator=NoticeDeduplicator(redis, clock=clock),
            thread_store=services.thread_store,
            ledger=services.ledger,
            clock=clock,
        ),
        conversation_loader=ConversationLoader(
            room_audience_store=services.room_audience_store,
            memory_store=services.memory_store,
            guard_factory=ErasureGuardFactory(
                memory_store=services.memory_store,
                conversation_store=services.conversation_store,
                message_index=services.message_index,
                entry_readers=services.entry_readers,
                conversation_readers=services.conversation_readers,
                queued_marks=services.queued_marks,
                history_filter=HistoryFilter(
                    memory_store=services.memory_store,
                    conversation_store=services.conversation_store,
                    message_index=services.message_index,
                    reply_timeout=timedelta(seconds=settings.reply_deadline_seconds),
                ),
            ),
            retriever=services.retriever,
        ),
        privacy_notice_sender=PrivacyNoticeSender(services.memory_store),
        context_builder=PromptContextBuilder(
            retriever=services.retriever,
            memory_store=services.memory_store,
            action_store=services.action_store,
            redact_secrets=services.redact_secrets,
            recall_budget_chars=settings.recall_budget_chars,
            clock=clock,
        ),
        generator=generator,
        recorder=ExchangeRecorder(
            job_producer=services.job_producer, redact_secrets=services.redact_secrets, clock=clock
        ),
        message_index=services.message_index,
        get_retention=services.workspace_store.get_retention,
    )


def _build_worker_pool(services: Services, adapters: Mapping[str, Adapter], pipeline: ReplyPipeline) -> WorkerPool:
    """Return workers for the queues that this process can serve with its adapters and its API key."""
    reminder_sender = ReminderSender(services.reminder_store, adapters, services.clock)
    model_handler = _build_model_handler(services)
    dispatcher = JobDispatcher(
        message_handler=MessageJobHandler(
            pipeline=pipeline,
            adapters=adapters,
            inbox=services.inbox,
            retriever=services.retriever,
            clock=services.clock,
        ),
        erasure_handler=ErasureJobHandler(
            eraser=services.eraser,
            memory_store=services.memory_store,
            workspace_store=services.workspace_store,
            clearer=services.clearer,
            withheld_item_finder=services.withheld_item_finder,
            message_index=services.message_index,
            adapters=adapters,
            job_producer=services.job_producer,
            rewrite_aof=partial(rewrite_aof, services.redis, services.settings.redis_config),
        ),
        channel_deletion_handler=ChannelDeletionHandler(
            services.message_index,
            services.memory_store.owner_index,
            services.conversation_store,
            services.job_producer,
        ),
        model_handler=model_handler,
        reminder_sender=reminder_sender,
    )
    queues = [*adapters, *map(build_reminder_queue_name, adapters), MAINTENANCE_QUEUE]
    return WorkerPool(
        services.inbox,
        dispatcher.dispatch_claim,
        queues=[*queues, MODEL_QUEUE] if model_handler else queues,
        concurrency=services.settings.concurrency,
        lease_ttl=timedelta(seconds=services.settings.lease_seconds),
    )


def _build_model_handler(services: Services) -> ModelJobHandler | None:
    if services.claude is None or services.learner is None:
        return None
    return ModelJobHandler(
        learner=services.learner,
        compressor=ConversationCompressor(services.memory_store, services.conversation_store, services.claude),
        retriever=services.retriever,
        clock=services.clock,
    )
