"""Logs a warning about a persistent problem only once."""

from collections.abc import Hashable

import structlog
from cachetools import FIFOCache

_MAX_LOGGED_WARNINGS = 10_000

log = structlog.get_logger()


class OnceLogger:
    """Deduplicates warnings about a persistent problem, such as a missing permission."""

    def __init__(self) -> None:
        self._logged: FIFOCache[Hashable, None] = FIFOCache(_MAX_LOGGED_WARNINGS)

    def warn_once(self, event: str, *, fix: str, **context: str) -> None:
        """Log `event` and its `fix`, unless it was already logged with the same `context`, which must hold only ids."""
        key = (event, *sorted(context.items()))
        if key not in self._logged:
            self._logged[key] = None
            log.warning(event, fix=fix, **context)
