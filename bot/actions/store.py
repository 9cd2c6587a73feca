"""Stores actions in Redis, because any process may receive the button press, also after a restart."""

from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis

from bot.actions.model import OFFER_ADAPTER, OUTCOME_TTL, Action, ActionStatus, Offer
from memory.clock import Clock
from memory.domain.owner import Owner
from memory.store.forced_write import force_write

MAX_OUTCOMES_PER_PROMPT = 12
MAX_ACTIONS_PER_LOOKUP = 40
"""A prompt shows the outcomes of only this many of the owner's latest actions, in whichever conversation."""


class ActionStore:
    """An action's offer is a key of its own. Taking it is atomic, so a button acts once."""

    def __init__(self, redis: Redis, clock: Clock) -> None:
        self._redis = redis
        self._clock = clock

    async def add_action(self, action: Action, offer: Offer) -> None:
        """Store `action` and `offer`, unless an earlier attempt at the same reply has stored them."""
        if await self._redis.exists(_build_action_key(action.code)):
            return
        now = self._clock()
        async with self._redis.pipeline(transaction=False) as pipeline:
            for owner in (str(action.requester), *action.provenance):
                index_key = _build_index_key(owner)
                pipeline.zremrangebyscore(index_key, "-inf", (now - OUTCOME_TTL).timestamp())
                pipeline.zadd(index_key, {action.code: now.timestamp()})
                pipeline.expire(index_key, OUTCOME_TTL)
            await pipeline.execute()
        await self.put_offer(action, offer)
        await self._redis.set(_build_action_key(action.code), action.to_json(), ex=OUTCOME_TTL)

    async def get_action(self, code: str) -> Action | None:
        return next(iter(await self._load_actions([code])), None)

    async def list_actions(self, owner: Owner, *, limit: int = 0) -> list[Action]:
        """Return the latest `limit` actions, or all if it is 0, that `owner` asked for or is in the provenance of."""
        codes: Any = await self._redis.zrange(_build_index_key(str(owner)), -limit, -1)
        return await self._load_actions([code.decode() for code in codes])

    async def list_conversation_actions(self, owner: Owner, conversation_id: str) -> list[Action]:
        """Return the latest actions that `owner` asked for in `conversation_id`, oldest first."""
        actions = await self.list_actions(owner, limit=MAX_ACTIONS_PER_LOOKUP)
        own_actions = [each for each in actions if (each.requester, each.conversation_id) == (owner, conversation_id)]
        return own_actions[-MAX_OUTCOMES_PER_PROMPT:]

    async def set_status(self, action: Action, status: ActionStatus) -> None:
        updated_action = action.model_copy(update={"status": status})
        await force_write(self._redis, "SET", _build_action_key(action.code), updated_action.to_json(), "KEEPTTL", "XX")

    async def get_offer(self, action: Action) -> Offer | None:
        """Return the offer of `action`, or None if it has been taken, has been discarded or has expired."""
        return self._parse_offer(action, await self._redis.get(_build_offer_key(action.code)))

    async def take_offer(self, action: Action) -> Offer | None:
        """Remove and return the offer of `action`. Of any number of concurrent calls, only one gets it."""
        return self._parse_offer(action, await self._redis.getdel(_build_offer_key(action.code)))

    async def put_offer(self, action: Action, offer: Offer) -> None:
        """Store `offer` until `action` expires. Call it again to return an offer that could not be acted on."""
        remaining_ms = int((action.expires_at - self._clock()).total_seconds() * 1000)
        if remaining_ms > 0:
            await self._redis.set(_build_offer_key(action.code), offer.model_dump_json(), px=remaining_ms)

    async def discard_offer(self, code: str) -> None:
        """Remove the offer of the pending action `code`, which then counts as expired."""
        if (action := await self.get_action(code)) and await self.take_offer(action):
            await self.set_status(action, ActionStatus.EXPIRED)

    async def delete_actions(self, owner: Owner) -> None:
        """Delete the actions that `owner` asked for, and discard the pending ones whose prompt held their messages."""
        for action in await self.list_actions(owner):
            if action.requester == owner:
                await self._redis.unlink(_build_offer_key(action.code), _build_action_key(action.code))
            elif action.status is ActionStatus.PENDING:
                await self.discard_offer(action.code)
        await self._redis.unlink(_build_index_key(str(owner)))

    async def _load_actions(self, codes: Sequence[str]) -> list[Action]:
        if not codes:
            return []
        async with self._redis.pipeline(transaction=False) as pipeline:
            for code in codes:
                pipeline.get(_build_action_key(code))
            actions = [Action.model_validate_json(stored) for stored in await pipeline.execute() if stored]
        now = self._clock()
        return [
            action.model_copy(update={"status": ActionStatus.EXPIRED})
            if action.status is ActionStatus.PENDING and action.expires_at <= now
            else action
            for action in actions
        ]

    def _parse_offer(self, action: Action, stored: Any) -> Offer | None:
        return OFFER_ADAPTER.validate_json(stored) if stored and action.expires_at > self._clock() else None


def _build_action_key(code: str) -> str:
    return f"tactful:{{action:{code}}}:state"


def _build_offer_key(code: str) -> str:
    return f"tactful:{{action:{code}}}:offer"


def _build_index_key(owner: str) -> str:
    return f"tactful:{{{owner}}}:actions"
