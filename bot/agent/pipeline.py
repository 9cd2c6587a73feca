"""The path of one message from admission to its delivered answer. Start reading at `ReplyPipeline.run`.

Before that, `bot.handlers.events` queues an adapter's message in the inbox, and `bot.handlers.messages` turns the
claimed job into an `AgentRequest`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from adapters.contract.protocols import Reply, ReplyStoppedError, SaveMessageIds
from bot.agent.admission import AdmissionController, Rejection
from bot.agent.generation import ReplyGenerator
from bot.agent.onboarding import PrivacyNoticeSender
from bot.agent.posts import PostTracker
from bot.agent.recording import ExchangeRecorder
from bot.context.builder import PromptContextBuilder
from bot.context.checkpoint import resume_checkpoint
from bot.context.conversation import ConversationLoader
from bot.context.request import AgentRequest, Cancellation, ReplyProgress
from bot.context.room import RoomContext
from bot.spending.caps import CapReachedError
from memory.domain.retention import RetentionGetter
from memory.store.message_index import MessageIndex

STOPPED_FOOTER = "Stopped."


class ReplyPipeline:
    def __init__(
        self,
        *,
        admission_controller: AdmissionController,
        conversation_loader: ConversationLoader,
        privacy_notice_sender: PrivacyNoticeSender,
        context_builder: PromptContextBuilder,
        generator: ReplyGenerator,
        recorder: ExchangeRecorder,
        message_index: MessageIndex,
        get_retention: RetentionGetter,
    ) -> None:
        self._admission_controller = admission_controller
        self._conversation_loader = conversation_loader
        self._privacy_notice_sender = privacy_notice_sender
        self._context_builder = context_builder
        self._generator = generator
        self._recorder = recorder
        self._message_index = message_index
        self._get_retention = get_retention

    async def run(self, request: AgentRequest) -> RoomContext | None:
        """Answer `request`, or tell its sender why not. Return its room, or None if it was not admitted.

        Running the same request again, as after a crash, continues from its saved progress. Raises
        `ClaudeUnavailableError` or `StaleContextError` if another attempt is worthwhile, and `PlatformError` if the
        reply cannot be delivered.
        """
        # Admit: access rules, the message rate and size limits.
        admission = await self._admission_controller.check_admission(request)
        if isinstance(admission, Rejection):
            async with _open_reply(request, request.progress.save_message_ids) as reply:
                await reply.send_final_text(admission.text)
            return None

        # Load: the room's audience, the conversation and the profile. From here on, `state.guard` detects erasures.
        state = await self._conversation_loader.load_conversation(request)

        # Onboard: send a new user the privacy notice. If that fails, the reply's footer carries it.
        privacy_footer = await self._privacy_notice_sender.send_on_first_use(request.adapter, state)

        posts = PostTracker(self._message_index, request)
        async with _open_reply(request, posts.save_message_ids) as reply:
            checkpoint = None
            try:
                async with _interrupt_on(request.cancelled):
                    # Build context: history, recalled memory and files.
                    context = await self._context_builder.build_prompt_context(request, state, admission.settings)

                    # Generate: stream Claude's answer to the reply, run its tool calls, and save each step.
                    # The answer accumulates in `checkpoint`. The new `context` may lack files or history.
                    saved = request.progress.load_checkpoint()
                    checkpoint = resume_checkpoint(saved, state.room_context.audience, state.guard)
                    context = await self._generator.generate_reply(request, context, checkpoint, reply)

                    # Record, before the final text is shown, so that the user's next message can build on it.
                    if answer := await self._recorder.record_exchange(context, checkpoint):
                        retention = await self._get_retention(request.owner.workspace_id)
                        await posts.attach_answer(answer, context.conversation.id, retention.turn)
            except ReplyStoppedError:
                await finish_cancelled_reply(reply, request.progress, checkpoint.text if checkpoint else "")
            except CapReachedError as error:
                rejection = await self._admission_controller.reject_over_cap(request, error)
                await reply.send_final_text(rejection.text, footer=checkpoint.footer if checkpoint else "")
            else:
                # Deliver.
                checkpoint.footer_lines = [*privacy_footer, *checkpoint.footer_lines]
                await reply.send_final_text(checkpoint.text, footer=checkpoint.footer)
        return state.room_context


async def finish_cancelled_reply(reply: Reply, progress: ReplyProgress, partial_text: str) -> None:
    """Leave `reply` as the reason for its cancellation requires."""
    match await progress.resolve_cancellation():
        case Cancellation.STOPPED:
            await reply.send_final_text(partial_text, footer=STOPPED_FOOTER)
        case Cancellation.DELETED:
            await reply.send_final_text("")
        case Cancellation.REQUEUED:
            pass


def _open_reply(request: AgentRequest, save_message_ids: SaveMessageIds) -> AbstractAsyncContextManager[Reply]:
    return request.adapter.open_reply(
        request.reply_to, message_ids=request.progress.message_ids, save_message_ids=save_message_ids
    )


@asynccontextmanager
async def _interrupt_on(cancelled: asyncio.Event) -> AsyncIterator[None]:
    """Cancel the block as soon as `cancelled` is set, which disconnects from Claude, and raise `ReplyStoppedError`."""
    # A timeout without a deadline is asyncio's cancellation scope: expiring it cancels only the enclosed block.
    scope = asyncio.timeout(None)

    async def expire_when_cancelled() -> None:
        await cancelled.wait()
        scope.reschedule(0)

    try:
        async with scope:
            watcher = asyncio.create_task(expire_when_cancelled())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if scope.expired():
            raise ReplyStoppedError from None
        raise
