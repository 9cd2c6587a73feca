"""Typed wrappers for this package's Lua scripts. Each script's header comment states what it does."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import NamedTuple

from redis.asyncio import Redis

from bot.spending import keys
from memory.domain.owner import Owner
from memory.resources import read_resource

_TOTALS_TTL_SECONDS = int(keys.TOTALS_TTL.total_seconds())
_HISTORY_TTL_SECONDS = keys.HISTORY_DAYS * 86_400


class ReservationDenial(NamedTuple):
    account_index: int
    """The index of an account that would exceed its cap."""
    is_temporary: bool
    """Whether calls in progress may release enough budget when they settle."""


class SpendingScripts:
    def __init__(self, redis: Redis) -> None:
        self._reserve = redis.register_script(read_resource(__file__, "reserve.lua"))
        self._settle = redis.register_script(read_resource(__file__, "settle.lua"))
        self._admit = redis.register_script(read_resource(__file__, "admit.lua"))

    async def reserve_amount(
        self,
        *,
        day: date,
        reservation_id: str,
        amount_nanos: int,
        now: datetime,
        deadline: datetime,
        cap_nanos_by_account: Mapping[str, int],
    ) -> ReservationDenial | None:
        """Reserve `amount_nanos` in every account for a call that ends by `deadline`. Return None on success."""
        args: list[str | float] = [
            reservation_id,
            amount_nanos,
            now.timestamp(),
            deadline.timestamp(),
            _TOTALS_TTL_SECONDS,
        ]
        for account, cap_nanos in cap_nanos_by_account.items():
            args += (account, cap_nanos)
        reply = await self._reserve(keys=[keys.build_totals_key(day)], args=args)
        if not reply:
            return None
        account_index, is_temporary = reply
        return ReservationDenial(account_index, bool(is_temporary))

    async def settle_reservation(
        self,
        *,
        day: date,
        reservation_id: str,
        reserved_nanos: int,
        cost_nanos: int,
        cache_savings_nanos: int,
        is_billed: bool,
        payer: Owner,
        purpose: str,
        accounts: Iterable[str],
    ) -> list[int]:
        """Return the nanodollars now spent by each of `accounts`, or an empty list if the reservation is not open."""
        spent_nanos: list[int] = await self._settle(
            keys=[
                keys.build_totals_key(day),
                keys.build_workspaces_key(day),
                keys.build_entries_key(day, payer.workspace_id),
            ],
            args=[
                reservation_id,
                cost_nanos,
                cost_nanos - reserved_nanos,
                cache_savings_nanos,
                int(is_billed),
                str(payer.workspace_id),
                f"{payer.user}:{purpose}",
                _HISTORY_TTL_SECONDS,
                *accounts,
            ],
        )
        return spent_nanos

    async def admit_message(
        self, *, owner: Owner, message_id: str, now: datetime, window_seconds: int, max_messages: int
    ) -> bool:
        """Return whether the message is within the rate limit of `owner`."""
        args: list[str | float] = [message_id, now.timestamp(), window_seconds, max_messages]
        return bool(await self._admit(keys=[keys.build_rate_limit_key(owner)], args=args))
