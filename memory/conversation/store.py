"""Redis storage of conversations.

No script can span a conversation and an owner, so erasure relies on an index: a writer registers the conversation
under each owner before it recalls anything, and an erasure processes every conversation registered under its owner.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import reduce
from typing import Any

from redis.asyncio import Redis

from memory.clock import Clock, utc_now
from memory.conversation.model import Conversation, ConversationMessage
from memory.domain.ids import ConversationId
from memory.domain.owner import Owner, WorkspaceId
from memory.domain.retention import RetentionGetter
from memory.domain.sources import UNKNOWN_SOURCES, Sources
from memory.resources import read_resource
from memory.store.keys import ConversationKeys, build_owner_conversations_key
from memory.store.scripts import parse_hash_reply

MAX_ARCHIVED_MESSAGES = 600
"""How many summarized messages are kept so that the summary can be rebuilt."""
_DROP_ALL = -1

type MessageRewriter = Callable[[ConversationMessage], ConversationMessage | None]
"""Returns the message to keep in place of its argument, or None to remove it."""


@dataclass(frozen=True, slots=True)
class RewriteResult:
    conversation: Conversation
    """Its messages are as they were written, including the archived ones."""
    removed_messages: Sequence[ConversationMessage] = ()
    summary_payer: Owner | None = None
    """If the summary was deleted and must be rebuilt, a remaining author to bill for that."""


class ConversationStore:
    def __init__(self, redis: Redis, get_retention: RetentionGetter, clock: Clock = utc_now) -> None:
        self._redis = redis
        self._get_retention = get_retention
        self._clock = clock
        self._read_script = redis.register_script(read_resource(__file__, "read.lua"))
        self._write_script = redis.register_script(read_resource(__file__, "write.lua"))

    async def register_owners(self, conversation_id: ConversationId, owners: Iterable[str]) -> None:
        """Register `conversation_id` under each of `owners`, so that an erasure by any of them finds it."""
        now = self._clock()
        ttl = await self._get_registration_ttl(conversation_id.workspace_id)
        async with self._redis.pipeline(transaction=False) as pipeline:
            for owner in owners:
                key = build_owner_conversations_key(owner)
                pipeline.zadd(key, {str(conversation_id): (now + ttl).timestamp()})
                pipeline.zremrangebyscore(key, "-inf", now.timestamp())
                pipeline.expire(key, ttl, nx=True)
                pipeline.expire(key, ttl, gt=True)
            await pipeline.execute()

    async def list_conversation_ids(self, owner: Owner) -> list[ConversationId]:
        """Return the conversations that are registered under `owner`."""
        members: Any = await self._redis.zrange(build_owner_conversations_key(owner), 0, -1)
        return [ConversationId.parse(member.decode()) for member in members]

    async def unregister_owner(self, owner: Owner, *, registered_until: datetime) -> None:
        """Remove `owner`'s registrations up to `registered_until`. A later one may cover new messages, and stays."""
        max_expiry = registered_until + await self._get_registration_ttl(owner.workspace_id)
        await self._redis.zremrangebyscore(build_owner_conversations_key(owner), "-inf", max_expiry.timestamp())

    async def has_erasures_since(self, conversation: Conversation) -> bool:
        """Return whether an erasure has reached `conversation` since it was loaded."""
        erasure_count = await self._redis.hget(ConversationKeys.for_conversation(conversation.id).fields, "erasures")
        return int(erasure_count or 0) != conversation.erasure_count

    async def load_conversation(
        self, conversation_id: ConversationId, *, include_archived: bool = False
    ) -> Conversation:
        """Return the conversation. With `include_archived`, its first `archived_count` messages are archived ones."""
        fields, messages = await self._run_read_script(
            conversation_id=conversation_id, include_archived=include_archived
        )
        return Conversation(
            conversation_id,
            tuple(map(ConversationMessage.model_validate_json, messages)),
            summary=fields.get(b"summary", b"").decode(),
            summary_owners=frozenset(json.loads(fields.get(b"summary_owners", b"[]"))),
            is_summary_untrusted=fields.get(b"is_summary_untrusted") == b"1",
            archived_count=int(fields.get(b"start", 0)),
            summarized_count=int(fields.get(b"summarised", 0)),
            is_trimmed=fields.get(b"is_trimmed") == b"1",
            erasure_count=int(fields.get(b"erasures", 0)),
            compression_count=int(fields.get(b"compressions", 0)),
            revision=int(fields.get(b"revision", 0)),
        )

    async def append_messages(self, conversation: Conversation, messages: Sequence[ConversationMessage]) -> bool:
        """Append `messages`, or return False if an erasure has reached `conversation` since it was loaded."""
        return await self._run_write_script(
            conversation_id=conversation.id,
            expected_counters={"erasures": conversation.erasure_count},
            fields={"has_withheld": 1} if any(message.withheld_by for message in messages) else {},
            new_messages=messages,
            renews_ttl=True,
        )

    async def set_summary(
        self, conversation: Conversation, summary: str, owners: Iterable[str], *, summarized_count: int
    ) -> bool:
        """Store `summary`, whose provenance is `owners`, and archive the first `summarized_count` stored messages.

        `conversation` must have been loaded with its archived messages. Returns False and writes nothing if it was
        erased from or compressed since then.
        """
        drop_count = max(0, summarized_count - MAX_ARCHIVED_MESSAGES)
        is_untrusted = (conversation.is_trimmed and conversation.is_summary_untrusted) or any(
            message.is_untrusted for message in conversation.messages[:summarized_count]
        )
        return await self._run_write_script(
            conversation_id=conversation.id,
            expected_counters={"erasures": conversation.erasure_count, "compressions": conversation.compression_count},
            fields={
                "summary": summary,
                "summary_owners": json.dumps(sorted(owners)),
                "is_summary_untrusted": int(is_untrusted),
                "start": max(conversation.archived_count, summarized_count) - drop_count,
                "summarised": summarized_count - drop_count,
                "is_trimmed": int(conversation.is_trimmed or drop_count > 0),
                "compressions": conversation.compression_count + 1,
            },
            drop_count=drop_count,
        )

    async def rewrite_messages(
        self, conversation_id: ConversationId, rewrite_message: MessageRewriter, erasing_owners: Sequence[Owner]
    ) -> RewriteResult:
        """Apply `rewrite_message` to every message, and remove the answers to those that it removes.

        If there are `erasing_owners`, the erasure counter is incremented even if no message changes, so that replies in
        progress fail to commit. Pass none if only withheld messages can change.
        """
        while True:
            conversation = await self.load_conversation(conversation_id, include_archived=True)
            messages = list(conversation.messages)
            remaining, removed_ids = _apply_rewriter(messages, rewrite_message)
            has_changes = remaining != messages
            if not (has_changes or erasing_owners):
                return RewriteResult(conversation)
            archived = messages[: conversation.archived_count]
            archived_count = sum(message.id not in removed_ids for message in archived)
            fields: dict[str, str | int] = {
                "erasures": conversation.erasure_count + bool(erasing_owners),
                # A compression in progress refers to messages by their indices.
                "compressions": conversation.compression_count + 1,
                "start": archived_count,
                "has_withheld": int(any(message.withheld_by for message in remaining)),
            }

            # Trimmed messages cannot be checked, so a summary that covers any is deleted if an eraser is in it.
            is_summary_stale = remaining[:archived_count] != archived or (
                conversation.is_trimmed and not conversation.summary_owners.isdisjoint(map(str, erasing_owners))
            )
            if is_summary_stale:
                fields |= {"summary": "", "summary_owners": "[]", "summarised": 0, "is_trimmed": 0}
            is_written = await self._run_write_script(
                conversation_id=conversation_id,
                expected_counters={"revision": conversation.revision},
                fields=fields,
                drop_count=_DROP_ALL if has_changes else 0,
                new_messages=remaining if has_changes else (),
            )
            if is_written:
                return RewriteResult(
                    replace(conversation, messages=tuple(remaining), archived_count=archived_count),
                    [message for message in messages if message.id in removed_ids],
                    _find_last_author(remaining) if is_summary_stale and archived_count else None,
                )

    async def load_conversations_with_withheld(self, owner: Owner) -> list[Conversation]:
        """Return the conversations registered under `owner` that may have withheld messages, with their archive."""
        conversation_ids = await self.list_conversation_ids(owner)
        async with self._redis.pipeline(transaction=False) as pipeline:
            for conversation_id in conversation_ids:
                pipeline.hget(ConversationKeys.for_conversation(conversation_id).fields, "has_withheld")
            flags = await pipeline.execute()
        return [
            await self.load_conversation(conversation_id, include_archived=True)
            for conversation_id, flag in zip(conversation_ids, flags, strict=True)
            if flag == b"1"
        ]

    async def _get_registration_ttl(self, workspace_id: WorkspaceId) -> timedelta:
        # Twice the conversation's TTL, so that a registration outlasts a conversation that is renewed just after it.
        return 2 * (await self._get_retention(workspace_id)).conversation

    async def _run_read_script(
        self, *, conversation_id: ConversationId, include_archived: bool
    ) -> tuple[dict[bytes, bytes], list[bytes]]:
        """Run read.lua, and return the conversation's fields and JSON messages."""
        keys = ConversationKeys.for_conversation(conversation_id)
        fields, messages = await self._read_script(keys=keys, args=[int(include_archived)])
        return parse_hash_reply(fields), messages

    async def _run_write_script(
        self,
        *,
        conversation_id: ConversationId,
        expected_counters: Mapping[str, int],
        fields: Mapping[str, str | int],
        drop_count: int = 0,
        new_messages: Sequence[ConversationMessage] = (),
        renews_ttl: bool = False,
    ) -> bool:
        """Run write.lua, and return whether `expected_counters` matched."""
        ttl = (await self._get_retention(conversation_id.workspace_id)).conversation
        options = {
            "expected_counters": {name: str(value) for name, value in expected_counters.items()},
            "fields": {name: str(value) for name, value in fields.items()},
            "drop_count": drop_count,
            "ttl_seconds": int(ttl.total_seconds()),
            "renews_ttl": renews_ttl,
        }
        arguments = [json.dumps(options, ensure_ascii=False), *(message.to_json() for message in new_messages)]
        return bool(await self._write_script(keys=ConversationKeys.for_conversation(conversation_id), args=arguments))


def _apply_rewriter(
    messages: Sequence[ConversationMessage], rewrite_message: MessageRewriter
) -> tuple[list[ConversationMessage], set[str]]:
    """Return the messages that remain, as `rewrite_message` left them, and the ids of those that are removed."""
    results = [rewrite_message(message) for message in messages]
    removed_ids = {message.id for message, result in zip(messages, results, strict=True) if result is None}
    removed_ids |= {message.id for message in messages if not removed_ids.isdisjoint(message.answers)}
    remaining: list[ConversationMessage] = []
    removed_sources: list[Sources] = []
    for message, result in zip(messages, results, strict=True):
        if result is None or message.id in removed_ids:
            removed_sources += [message.sources or UNKNOWN_SOURCES] if message.is_from_bot else []
        elif removed_sources and result.role == "assistant":
            # It may repeat a removed answer, so a later erasure must still reach it from that answer's sources.
            sources = reduce(Sources.inherit_from, removed_sources, result.sources or UNKNOWN_SOURCES)
            remaining.append(result.model_copy(update={"sources": sources}))
            removed_sources = []
        else:
            remaining.append(result)
    return remaining, removed_ids


def _find_last_author(messages: Sequence[ConversationMessage]) -> Owner | None:
    return next((Owner.parse(message.owner) for message in reversed(messages) if message.role == "user"), None)
