"""Keeps a worker whose lease has expired from overwriting the reply of the worker that took over.

Platforms have no conditional write. A suspended process resumes with calls still waiting in rate limiters and retry
loops, so an adapter must call `check_write_guard` immediately before it sends each write request.
"""

from collections.abc import Callable
from contextvars import ContextVar

from adapters.contract.protocols import PlatformUnavailableError

_is_lease_expired: ContextVar[Callable[[], bool]] = ContextVar("is_lease_expired", default=lambda: False)


class LeaseExpiredError(PlatformUnavailableError):
    """The write was blocked before it was sent, so there is nothing to look up or undo."""


def set_write_guard(is_lease_expired: Callable[[], bool]) -> None:
    """Block platform writes by the current task, and by tasks that it starts, while `is_lease_expired()` is true."""
    _is_lease_expired.set(is_lease_expired)


def check_write_guard() -> None:
    """Raise `LeaseExpiredError` if the current task may not write to the platform."""
    if _is_lease_expired.get()():
        raise LeaseExpiredError("Platform write blocked: the partition lease expired, and another worker may hold it.")
