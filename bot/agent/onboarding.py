"""Sends each user one private notice, on first use, about what is remembered."""

import asyncio
from datetime import timedelta

from adapters.capabilities import get_capabilities
from adapters.contract.capabilities import PlatformTerms
from adapters.contract.components import Panel
from adapters.contract.protocols import Adapter, PlatformError
from bot.context.conversation import ConversationState
from bot.formatting import format_count
from memory.domain.retention import RetentionPolicy
from memory.store.identity import update_profile
from memory.store.memory_store import MemoryStore

PRIVACY_NOTICE_FOOTER = "I remember what you tell me. Type /memory to see it privately, or to erase it."
PRIVACY_NOTICE_TIMEOUT_SECONDS = 3
"""Platforms rate-limit ephemeral messages, and on the first day every user needs one. The reply must not wait."""


class PrivacyNoticeSender:
    def __init__(self, memory_store: MemoryStore) -> None:
        self._memory_store = memory_store

    async def send_on_first_use(self, adapter: Adapter, state: ConversationState) -> list[str]:
        """Send the notice unless the speaker has had it. Return footer lines that replace it if it cannot be sent."""
        if state.profile.is_greeted:
            return []
        room_context, footer_lines = state.room_context, []
        retention = await self._memory_store.get_retention(room_context.owner.workspace_id)
        notice = _render_notice(retention, get_capabilities(room_context.owner.platform).terms)
        try:
            async with asyncio.timeout(PRIVACY_NOTICE_TIMEOUT_SECONDS):
                await adapter.send_ephemeral(room_context.channel_ref, room_context.member.id, Panel(notice))
        except PlatformError, TimeoutError:
            footer_lines.append(PRIVACY_NOTICE_FOOTER)
        await update_profile(self._memory_store, room_context.owner, {"is_greeted": True})
        return footer_lines


def _render_notice(retention: RetentionPolicy, terms: PlatformTerms) -> str:
    return (
        "**I remember what you tell me.**\n"
        "• What you say in a DM stays in your DMs.\n"
        "• What you say in a private channel stays there and in your DMs.\n"
        f"• What you say in a public channel can come up when I answer you elsewhere in that {terms.workspace}.\n"
        f"I keep your messages to me for {_format_days(retention.turn)}, and facts from them until "
        f"{_format_days(retention.fact)} after we last talk.\n"
        "`/memory` shows it all, `/memory share` lets me use a fact in channels, and `/memory clear` erases everything."
    )


def _format_days(duration: timedelta) -> str:
    return format_count(duration.days, "day")
