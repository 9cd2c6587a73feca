"""Tracks the periods in which events may have been missed, and retries until each has been backfilled."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import structlog

from adapters.contract.protocols import EventSink, GetLastHeartbeat, PlatformRefusedError
from adapters.slack.installation import InstallationKey
from adapters.slack.installation_registry import InstallationRegistry, NotInstalledError
from adapters.slack.message_events import SlackMessageEventHandler
from adapters.slack.missed_changes import SlackReconciler
from adapters.slack.missed_messages import backfill_workspace
from adapters.transport.cache import Clock
from adapters.transport.reconciliation import ReconciliationScheduler
from adapters.transport.tasks import BackgroundTasks

log = structlog.get_logger()

MAX_BACKFILL_AGE_SECONDS = 6 * 3600
"""Well below the inbox's `DEDUPLICATION_TTL`, so that no backfilled message is answered twice."""
BACKFILL_OVERLAP_SECONDS = 30
"""Events arrive out of order, so one slightly older than the last heartbeat may have been missed."""
RETRY_DELAY_SECONDS = 5.0
"""The delay between backfill passes, which limits the request rate during an outage."""


class SlackBackfill:
    """Backfills gaps: periods in which messages may have been missed.

    A gap that is recorded while a pass is running is handled by the next pass. Missed edits and deletions are
    looked for only while no pass is running, so that they delay no answer.
    """

    def __init__(
        self,
        event_sink: EventSink,
        registry: InstallationRegistry,
        message_handler: SlackMessageEventHandler,
        get_last_heartbeat: GetLastHeartbeat | None,
        clock: Clock,
        background_tasks: BackgroundTasks,
    ) -> None:
        self._event_sink = event_sink
        self._registry = registry
        self._message_handler = message_handler
        self._get_last_heartbeat = get_last_heartbeat
        self._clock = clock
        self._background_tasks = background_tasks
        self._disconnected_since: float | None = None
        self._gap_starts: dict[InstallationKey | None, float] = {}
        """The start of each pending gap. Installations have separate rate limits, so each has its own task.

        The key None stands for all installations.
        """
        self._active_keys: set[InstallationKey | None] = set()
        self._reconciliations = ReconciliationScheduler(self._reconcile_messages, background_tasks)

    @property
    def is_complete(self) -> bool:
        return self._disconnected_since is None and not self._active_keys and self._reconciliations.is_complete

    async def record_gap(self) -> None:
        """Record the start of a gap. Call this before connecting, because a new event advances the heartbeat."""
        if not self._get_last_heartbeat:
            return
        self._disconnected_since = self._clock()
        try:
            last_heartbeat = await self._get_last_heartbeat()
        except Exception as error:  # noqa: BLE001 - a Redis outage must not prevent the socket from connecting
            log.warning("slack_heartbeat_unavailable", error=type(error).__name__)
        else:
            self._disconnected_since = last_heartbeat.timestamp() if last_heartbeat else None

    def start(self) -> None:
        """Backfill the recorded gap. Call this after connecting, or messages sent in between would be missed."""
        if self._disconnected_since is not None:
            self._add_gap(None, self._disconnected_since)
            self._disconnected_since = None

    @contextmanager
    def backfill_on_error(self, installation_key: InstallationKey) -> Iterator[None]:
        """Record a gap if handling an event raises.

        Slack stops retrying an event after about five minutes, and an outage can last longer.
        """
        received_at = self._clock()
        try:
            yield
        except Exception:
            if self._get_last_heartbeat:
                self._add_gap(installation_key, received_at)
            raise

    def _add_gap(self, installation_key: InstallationKey | None, since: float) -> None:
        self._gap_starts[installation_key] = min(since, self._gap_starts.get(installation_key, since))
        if installation_key:
            self._reconciliations.add_gap(
                installation_key, datetime.fromtimestamp(since - BACKFILL_OVERLAP_SECONDS, UTC)
            )
        if installation_key not in self._active_keys:
            self._active_keys.add(installation_key)
            self._background_tasks.start_task(self._drain_gaps(installation_key))

    async def _drain_gaps(self, installation_key: InstallationKey | None) -> None:
        workspace = installation_key.workspace if installation_key else None
        while installation_key in self._gap_starts:
            since = self._gap_starts.pop(installation_key)
            try:
                await self._backfill_gap(installation_key, since)
            except PlatformRefusedError as error:
                log.warning("slack_backfill_refused", workspace=workspace, reason=str(error))
            except Exception as error:  # noqa: BLE001 - a Slack outage, or any error from the event sink
                log.warning("slack_backfill_retrying", workspace=workspace, error=type(error).__name__)
                self._add_gap(installation_key, since)
            if installation_key in self._gap_starts:
                await asyncio.sleep(RETRY_DELAY_SECONDS)
        self._active_keys.remove(installation_key)
        if installation_key:
            self._reconciliations.start_reconciliation(installation_key)

    async def _reconcile_messages(self, installation_key: InstallationKey, gap_start: datetime) -> None:
        with suppress(NotInstalledError):
            workspace = await self._registry.get_workspace(installation_key)
            await SlackReconciler(workspace, self._event_sink, self._message_handler, gap_start).reconcile_messages()

    async def _backfill_gap(self, installation_key: InstallationKey | None, since: float) -> None:
        if installation_key is None:
            for other_key in await self._registry.list_installation_keys():
                self._add_gap(other_key, since)
            return
        since = max(since - BACKFILL_OVERLAP_SECONDS, self._clock() - MAX_BACKFILL_AGE_SECONDS)
        workspace = await self._registry.get_workspace(installation_key)
        await backfill_workspace(workspace, self._message_handler, since)
        log.info("slack_backfill_completed", workspace=installation_key.workspace)
