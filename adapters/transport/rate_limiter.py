"""Keeps calls within a platform's rate limits. Previews may use a fraction; the rest is reserved for required calls."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

PREVIEW_RATE_FRACTION = 0.6
MAX_PREVIEWS_PER_BURST = 5
"""Previews beyond this many are spaced evenly, so that under load they slow down instead of stalling."""
_WINDOW_SAFETY_FACTOR = 1.05
"""Network latency varies, so the local window is slightly longer than the platform's."""
_PREVIEW_BACKOFF_FRACTION = 0.25
"""Previews wait this fraction of a window beyond a Retry-After, so that another process's required calls go first."""


@dataclass(frozen=True, slots=True)
class RateLimit:
    """At most `max_calls` in any period of `window_seconds`."""

    max_calls: int
    window_seconds: float


@dataclass(slots=True)
class _Bucket:
    call_times: deque[float] = field(default_factory=deque)
    blocked_until: float = float("-inf")
    next_preview_at: float = float("-inf")
    """When the next preview would be due if all were evenly spaced. A burst may run ahead of it."""
    required_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    preview_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    retry_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def has_required_waiters(self) -> bool:
        return self.required_lock.locked() or self.retry_lock.locked()


class RateLimiter:
    """Enforces one sliding-window limit, such as an API method's, separately for each key, such as a channel.

    Waiters are served in order, and a cancelled waiter consumes no permit. Idle keys are evicted.
    """

    def __init__(
        self,
        rate_limit: RateLimit,
        *,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._max_calls = rate_limit.max_calls
        self._window_seconds = rate_limit.window_seconds * _WINDOW_SAFETY_FACTOR
        self._max_preview_calls = max(1, int(rate_limit.max_calls * PREVIEW_RATE_FRACTION))
        self._preview_interval_seconds = self._window_seconds / self._max_preview_calls
        self._clock = clock
        self._sleep = sleep
        self._buckets: OrderedDict[Hashable, _Bucket] = OrderedDict()

    async def acquire(self, key: Hashable) -> None:
        """Wait for a permit for a required call, such as a final text. It has priority over every preview."""
        bucket = self._get_bucket(key)
        async with bucket.required_lock:
            while (delay := self._compute_delay(bucket, self._max_calls)) > 0:
                await self._sleep(delay)
            bucket.call_times.append(self._clock())

    def has_permit(self, key: Hashable) -> bool:
        """Return whether a call could be made now without overtaking a required call that is waiting."""
        bucket = self._get_bucket(key)
        return not bucket.has_required_waiters and self._compute_delay(bucket, self._max_calls) <= 0

    def try_acquire(self, key: Hashable) -> bool:
        """Take a permit from the full limit if one is available now, and return whether it was taken."""
        if is_available := self.has_permit(key):
            self._get_bucket(key).call_times.append(self._clock())
        return is_available

    async def acquire_preview(self, key: Hashable) -> None:
        """Wait for a permit for an optional call, which may use only `PREVIEW_RATE_FRACTION` of the limit."""
        bucket = self._get_bucket(key)
        async with bucket.preview_lock:
            while (delay := self._compute_preview_delay(bucket)) > 0:
                await self._sleep(delay)
            now = self._clock()
            bucket.call_times.append(now)
            bucket.next_preview_at = max(bucket.next_preview_at, now) + self._preview_interval_seconds

    def apply_retry_after(self, key: Hashable, seconds: float) -> None:
        """Block `key` for `seconds`, as the Retry-After of an HTTP 429 asks, and refund the rejected call's permit."""
        bucket = self._get_bucket(key)
        bucket.blocked_until = max(bucket.blocked_until, self._clock() + seconds)
        if bucket.call_times:
            bucket.call_times.pop()

    def get_retry_lock(self, key: Hashable) -> asyncio.Lock:
        """Return the lock to hold while retrying a rejected call. Of concurrent retries, only one would succeed."""
        return self._get_bucket(key).retry_lock

    def _compute_delay(self, bucket: _Bucket, max_calls: int) -> float:
        """Return the seconds until `bucket` is unblocked and has fewer than `max_calls` in its window."""
        now = self._clock()
        call_times = bucket.call_times
        while call_times and call_times[0] + self._window_seconds <= now:
            call_times.popleft()
        available_at = call_times[-max_calls] + self._window_seconds if len(call_times) >= max_calls else now
        return max(available_at, bucket.blocked_until) - now

    def _compute_preview_delay(self, bucket: _Bucket) -> float:
        if bucket.has_required_waiters:
            return self._preview_interval_seconds
        due_at = max(
            bucket.next_preview_at - (MAX_PREVIEWS_PER_BURST - 1) * self._preview_interval_seconds,
            bucket.blocked_until + _PREVIEW_BACKOFF_FRACTION * self._window_seconds,
        )
        return max(self._compute_delay(bucket, self._max_preview_calls), due_at - self._clock())

    def _get_bucket(self, key: Hashable) -> _Bucket:
        """Return the bucket for `key`, after evicting the least recently used buckets that are idle."""
        while self._buckets and self._is_idle(next(iter(self._buckets.values()))):
            self._buckets.popitem(last=False)
        if key not in self._buckets:
            self._buckets[key] = _Bucket()
        self._buckets.move_to_end(key)
        return self._buckets[key]

    def _is_idle(self, bucket: _Bucket) -> bool:
        return (
            not bucket.preview_lock.locked()
            and self._compute_preview_delay(bucket) <= 0
            and self._compute_delay(bucket, 1) <= 0
        )
