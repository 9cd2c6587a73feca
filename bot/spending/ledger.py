"""Enforces the daily caps: reserves a call's maximum cost before the call, and settles its actual cost afterwards."""

import asyncio
import random
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, timedelta

import structlog
from prometheus_client import Counter
from redis.asyncio import Redis

from bot.spending import keys
from bot.spending.caps import CapReachedError, CapScope, CapsGetter, DailyCaps, SpendingAlert, get_next_reset_time
from bot.spending.prices import PriceTable, Usage, dollars_to_nanos, nanos_to_dollars
from bot.spending.report import UsageReport, load_usage_report
from bot.spending.scripts import SpendingScripts
from bot.storage.connection import REDIS_ERRORS
from memory.clock import Clock, utc_now
from memory.domain.owner import Owner, WorkspaceId

ALERT_THRESHOLD_FRACTION = 0.8
ALERT_TIMEOUT = timedelta(seconds=5)
ALERT_RETRY_INTERVAL = timedelta(minutes=10)
BILLING_WORKSPACE_TTL = timedelta(days=30)
"""Long enough to cover learning and nightly work that a cap or an outage has postponed."""
INITIAL_POLL_INTERVAL_SECONDS = 0.02
MAX_POLL_INTERVAL_SECONDS = 1.0

TOKENS_COUNTER = Counter("tactful_tokens", "Tokens billed by Claude.", ["model", "purpose", "kind"])
DOLLARS_COUNTER = Counter("tactful_dollars", "Dollars spent on Claude.", ["model", "purpose"])

log = structlog.get_logger()


@dataclass(slots=True)
class Reservation:
    payer: Owner
    purpose: str
    model: str
    amount_nanos: int
    caps: DailyCaps
    day: date
    """A call that runs past midnight is billed to the day on which it was reserved."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    usage: Usage = field(default_factory=Usage)
    """The billed usage. The caller must set it before the `reserve_budget` block exits, even on an exception."""

    @property
    def accounts(self) -> dict[CapScope, str]:
        return {
            CapScope.MEMBER: str(self.payer),
            CapScope.WORKSPACE: str(self.payer.workspace_id),
            CapScope.INSTALLATION: keys.INSTALLATION_ACCOUNT,
        }


class Ledger:
    """Enforces the caps across processes. A reservation that is never settled counts for the rest of its day."""

    def __init__(
        self,
        redis: Redis,
        get_caps: CapsGetter,
        *,
        prices: PriceTable | None = None,
        on_alert: Callable[[SpendingAlert], Awaitable[None]] | None = None,
        clock: Clock = utc_now,
    ) -> None:
        self.on_alert = on_alert
        """None in a process that cannot reach an admin, which leaves the alert to a process that can."""
        self.prices = prices or PriceTable()
        self._redis = redis
        self._scripts = SpendingScripts(redis)
        self._get_caps = get_caps
        self._clock = clock
        self._process_spent_nanos = 0

    @property
    def dollars_spent(self) -> float:
        """The amount that this process has spent since it started."""
        return nanos_to_dollars(self._process_spent_nanos)

    async def set_billing_workspace(self, owner: Owner, workspace: str) -> None:
        """Bill `workspace` for the DMs of `owner`, and for the learning and nightly work that result from them."""
        if owner.is_dm_owner:
            await self._redis.set(keys.build_billing_workspace_key(owner), workspace, ex=BILLING_WORKSPACE_TTL)

    async def load_report(self, workspace_id: WorkspaceId, *, days: int) -> UsageReport:
        """Return the workspace's spending over the last `days` UTC days, today included."""
        return await load_usage_report(self._redis, today=self._get_today(), days=days, workspace_id=workspace_id)

    @asynccontextmanager
    async def reserve_budget(
        self, payer: Owner, *, purpose: str, model: str, max_usage: Usage, max_duration: timedelta
    ) -> AsyncIterator[Reservation]:
        """Reserve the cost of `max_usage` for a call that ends within `max_duration`, and settle it on exit.

        Raises `CapReachedError` if that would exceed a cap. If only other open reservations prevent it, waits for them
        to settle instead.
        """
        payer = await self._resolve_payer(payer)
        caps = await self._get_caps(payer.workspace_id)
        amount_nanos = self.prices.get_price(model).compute_max_cost(max_usage)
        reservation = Reservation(payer, purpose, model, amount_nanos, caps, self._get_today())
        try:
            poll_interval_seconds = INITIAL_POLL_INTERVAL_SECONDS
            while not await self._try_reserve(reservation, max_duration):
                await asyncio.sleep(poll_interval_seconds * random.uniform(0.5, 1))
                poll_interval_seconds = min(poll_interval_seconds * 2, MAX_POLL_INTERVAL_SECONDS)
                reservation.day = self._get_today()
            yield reservation
        finally:
            # Settle even if `_try_reserve` raised: its script may have run although the reply was lost.
            await asyncio.shield(self._settle_reservation(reservation))

    async def _resolve_payer(self, owner: Owner) -> Owner:
        """Return the same user in their billing workspace if `owner` is a DM owner who has one, or else `owner`."""
        if not owner.is_dm_owner:
            return owner
        workspace = await self._redis.get(keys.build_billing_workspace_key(owner))
        return Owner(owner.platform, workspace.decode(), owner.user) if isinstance(workspace, bytes) else owner

    async def _try_reserve(self, reservation: Reservation, max_duration: timedelta) -> bool:
        """Return True if reserved, or False if a later try may succeed. Raises `CapReachedError` otherwise."""
        now = self._clock()
        accounts = reservation.accounts
        denial = await self._scripts.reserve_amount(
            day=reservation.day,
            reservation_id=reservation.id,
            amount_nanos=reservation.amount_nanos,
            now=now,
            deadline=now + max_duration,
            cap_nanos_by_account={
                account: dollars_to_nanos(reservation.caps.get_cap(scope)) for scope, account in accounts.items()
            },
        )
        if denial is None:
            return True
        if denial.is_temporary:
            return False
        scope = list(accounts)[denial.account_index]
        raise CapReachedError(
            scope,
            get_next_reset_time(now),
            cap_dollars=reservation.caps.get_cap(scope),
            platform=reservation.payer.platform,
        )

    async def _settle_reservation(self, reservation: Reservation) -> None:
        price = self.prices.get_price(reservation.model)
        cost_nanos = price.compute_cost(reservation.usage)
        is_billed = reservation.usage != Usage()
        if is_billed:
            self._process_spent_nanos += cost_nanos
            _record_metrics(reservation, cost_nanos)
        try:
            spent_totals = await self._scripts.settle_reservation(
                day=reservation.day,
                reservation_id=reservation.id,
                reserved_nanos=reservation.amount_nanos,
                cost_nanos=cost_nanos,
                cache_savings_nanos=price.compute_cache_savings(reservation.usage),
                is_billed=is_billed,
                payer=reservation.payer,
                purpose=reservation.purpose,
                accounts=reservation.accounts.values(),
            )
            for scope, spent_nanos in zip(reservation.accounts, spent_totals, strict=False):
                await self._send_alert_if_near_cap(reservation, scope, nanos_to_dollars(spent_nanos))
        except REDIS_ERRORS as error:
            # Raising would discard a response that is already billed. The caps still count the whole reservation.
            log.warning(
                "reservation_not_settled",
                owner=str(reservation.payer),
                dollars=nanos_to_dollars(cost_nanos),
                error=type(error).__name__,
            )

    async def _send_alert_if_near_cap(self, reservation: Reservation, scope: CapScope, spent_dollars: float) -> None:
        cap_dollars = reservation.caps.get_cap(scope)
        if self.on_alert is None or scope is CapScope.MEMBER or spent_dollars < cap_dollars * ALERT_THRESHOLD_FRACTION:
            return
        if reservation.day != self._get_today():
            return
        # The key has a short TTL until the alert is delivered, so that a later call retries a failed delivery.
        key = keys.build_alert_key(reservation.day, reservation.accounts[scope], cap_dollars)
        if not await self._redis.set(key, 1, nx=True, ex=ALERT_RETRY_INTERVAL):
            return
        workspace_id = reservation.payer.workspace_id
        alert = SpendingAlert(scope, workspace_id, spent_dollars, cap_dollars, get_next_reset_time(self._clock()))
        try:
            async with asyncio.timeout(ALERT_TIMEOUT.total_seconds()):
                await self.on_alert(alert)
        except Exception as error:  # noqa: BLE001 - an undelivered alert must not fail the member's call
            log.warning("spending_alert_not_delivered", workspace_id=str(workspace_id), error=type(error).__name__)
        else:
            await self._redis.expire(key, keys.TOTALS_TTL)

    def _get_today(self) -> date:
        return self._clock().astimezone(UTC).date()


def _record_metrics(reservation: Reservation, cost_nanos: int) -> None:
    usage = reservation.usage
    labels = (reservation.model, reservation.purpose)
    DOLLARS_COUNTER.labels(*labels).inc(nanos_to_dollars(cost_nanos))
    TOKENS_COUNTER.labels(*labels, "input").inc(usage.input_tokens)
    TOKENS_COUNTER.labels(*labels, "output").inc(usage.output_tokens)
    TOKENS_COUNTER.labels(*labels, "cache_read").inc(usage.cache_read_tokens)
    TOKENS_COUNTER.labels(*labels, "cache_write").inc(usage.cache_write_tokens + usage.cache_write_1h_tokens)
