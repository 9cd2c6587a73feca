"""Constructs the stores and clients that every `tactful` command shares. `composition.py` builds the bot on them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from redis.asyncio import Redis

from adapters.capabilities import get_capabilities
from bot.actions.store import ActionStore
from bot.handlers.erasure_hooks import BotErasureHooks
from bot.inbox import Inbox
from bot.jobs.producer import JobProducer
from bot.platform_state.threads import ThreadSubscriptionStore
from bot.reminders.store import ReminderStore
from bot.settings import Settings
from bot.spending.caps import DailyCaps, SpendingAlert
from bot.spending.ledger import Ledger
from bot.spending.prices import PriceTable
from bot.storage.connection import connect_redis
from bot.storage.local_server import rewrite_aof
from bot.workspaces.settings import OperatorDefaults
from bot.workspaces.store import WorkspaceSettingsStore
from memory.clock import Clock, utc_now
from memory.conversation.store import ConversationStore
from memory.erasure.clearing import Clearer
from memory.erasure.eraser import Eraser
from memory.erasure.executor import PlanExecutor
from memory.erasure.procedure import ErasureProcedure
from memory.erasure.readers import ReaderReviewer
from memory.erasure.scope import ScopeLoader
from memory.erasure.withheld import WithheldItemFinder
from memory.learning.learner import Learner
from memory.recall.embedding.loader import EncoderLoader
from memory.recall.index.indexer import Indexer
from memory.recall.retriever import Retriever
from memory.store.conversation_readers import ConversationReaderStore
from memory.store.entry_readers import EntryReaderStore
from memory.store.memory_store import MemoryStore
from memory.store.message_index import MessageIndex
from memory.store.queued_marks import QueuedMarkStore
from memory.store.rooms import RoomAudienceStore
from memory.text.redaction import redact_secrets

if TYPE_CHECKING:
    from bot.llm.client import ClaudeClient


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    """The stores and clients of one process.

    Only `bot.app`, `bot.doctor` and `bot.cli` may import this. Other classes take what they use as arguments.
    """

    settings: Settings
    clock: Clock
    redis: Redis
    inbox: Inbox
    job_producer: JobProducer
    reminder_store: ReminderStore
    action_store: ActionStore
    thread_store: ThreadSubscriptionStore
    workspace_store: WorkspaceSettingsStore
    ledger: Ledger
    memory_store: MemoryStore
    conversation_store: ConversationStore
    room_audience_store: RoomAudienceStore
    message_index: MessageIndex
    encoder_loader: EncoderLoader | None
    """None if recall uses no embedding model."""
    retriever: Retriever
    entry_readers: EntryReaderStore
    conversation_readers: ConversationReaderStore
    queued_marks: QueuedMarkStore
    eraser: Eraser
    clearer: Clearer
    withheld_item_finder: WithheldItemFinder
    redact_secrets: Callable[[str], str]
    claude: ClaudeClient | None
    """None without an API key, as is `learner`."""
    learner: Learner | None


@asynccontextmanager
async def open_services(
    settings: Settings, *, with_claude: bool = True, clock: Clock = utc_now
) -> AsyncIterator[Services]:
    """Connect to Redis and yield the services. Raises `SetupError` if Redis cannot be used.

    A command that calls no model passes `with_claude=False`, which avoids importing the Anthropic SDK.
    """
    async with (
        connect_redis(settings.redis_config) as redis,
        open_services_on(redis, settings, with_claude=with_claude, clock=clock) as services,
    ):
        yield services


@asynccontextmanager
async def open_services_on(
    redis: Redis,
    settings: Settings,
    *,
    with_claude: bool = True,
    clock: Clock = utc_now,
    mcp_server_names: tuple[str, ...] = (),
    on_spending_alert: Callable[[SpendingAlert], Awaitable[None]] | None = None,
) -> AsyncIterator[Services]:
    """Yield the services on a connected `redis`. Only a running bot has MCP servers, and adapters to send alerts."""
    caps = DailyCaps(settings.user_daily_usd, settings.workspace_daily_usd, settings.installation_daily_usd)
    defaults = OperatorDefaults(settings.chat_model, caps, settings.retention, settings.other_models, mcp_server_names)
    workspace_store = WorkspaceSettingsStore(redis, defaults)
    prices = PriceTable(settings.prices)
    ledger = Ledger(redis, workspace_store.get_caps, prices=prices, on_alert=on_spending_alert, clock=clock)

    encoder_loader = EncoderLoader(settings.embedding_model) if settings.embedding_model.lower() != "none" else None
    indexer = Indexer(encoder_loader)
    memory_store = MemoryStore(
        redis,
        indexer,
        workspace_store.get_retention,
        clock,
        has_global_user_ids=lambda platform: get_capabilities(platform).has_global_user_ids,
    )
    conversation_store = ConversationStore(redis, workspace_store.get_retention, clock)
    message_index = MessageIndex(redis)
    retriever = Retriever(memory_store, indexer)

    inbox = Inbox(redis, clock)
    job_producer = JobProducer(inbox, learn_debounce=timedelta(seconds=settings.learn_debounce_seconds), clock=clock)
    reminder_store = ReminderStore(redis, inbox, memory_store)
    action_store = ActionStore(redis, clock)
    thread_store = ThreadSubscriptionStore(redis, settings.retention)
    queued_marks = QueuedMarkStore(redis)
    erasure_hooks = BotErasureHooks(
        inbox=inbox,
        job_producer=job_producer,
        reminder_store=reminder_store,
        action_store=action_store,
        queued_marks=queued_marks,
        thread_store=thread_store,
        rewrite_aof=partial(rewrite_aof, redis, settings.redis_config),
        has_private_server=not settings.redis_config.url,
    )
    entry_readers = EntryReaderStore(redis)
    conversation_readers = ConversationReaderStore(redis)
    scope_loader = ScopeLoader(memory_store, conversation_store, erasure_hooks)
    executor = PlanExecutor(memory_store, conversation_store, scope_loader, erasure_hooks)

    async with AsyncExitStack() as stack:
        claude = await stack.enter_async_context(_build_claude_client(settings, ledger)) if with_claude else None
        stack.push_async_callback(retriever.close)
        procedure = ErasureProcedure(executor, retriever, claude)
        reader_reviewer = ReaderReviewer(procedure, entry_readers, conversation_readers)
        yield Services(
            settings=settings,
            clock=clock,
            redis=redis,
            inbox=inbox,
            job_producer=job_producer,
            reminder_store=reminder_store,
            action_store=action_store,
            thread_store=thread_store,
            workspace_store=workspace_store,
            ledger=ledger,
            memory_store=memory_store,
            conversation_store=conversation_store,
            room_audience_store=RoomAudienceStore(redis, settings.retention),
            message_index=message_index,
            encoder_loader=encoder_loader,
            retriever=retriever,
            entry_readers=entry_readers,
            conversation_readers=conversation_readers,
            queued_marks=queued_marks,
            eraser=Eraser(executor, procedure, reader_reviewer, message_index),
            clearer=Clearer(executor, reader_reviewer, message_index, retriever),
            withheld_item_finder=WithheldItemFinder(memory_store, conversation_store, erasure_hooks),
            redact_secrets=redact_secrets if settings.redact_secrets else str,
            claude=claude,
            learner=Learner(memory_store, retriever, claude) if claude else None,
        )


def _build_claude_client(settings: Settings, ledger: Ledger) -> AbstractAsyncContextManager[ClaudeClient | None]:
    if settings.anthropic_api_key is None:
        return nullcontext()
    from bot.llm.client import ClaudeClient  # The SDK is slow to import.

    return ClaudeClient(
        ledger,
        api_key=settings.anthropic_api_key.get_secret_value(),
        base_url=settings.anthropic_base_url,
        memory_model=settings.memory_model,
        effort=settings.effort,
        timeout=timedelta(seconds=settings.reply_deadline_seconds),
    )
