"""A node's view of its history process, the database and archiving: states, gauges and log lines.

The node judges by its own clock, so the lag grows even when the process has nothing to say.
"""

from collections.abc import Callable

from presence_ws import metrics
from presence_ws.core.days import SECOND
from presence_ws.health import Condition, HealthTracker
from presence_ws.history.channel import HistoryStatus
from presence_ws.settings import Settings

HUNG_AFTER = 5.0  # seconds without an answer, from the database or from the history process


def overdue_after(settings: Settings) -> int:
    """The lag, in milliseconds, that a missed round and a change of archiver do not explain."""
    return round((2 * settings.archive_interval + max(settings.lease, HUNG_AFTER)) * SECOND)


class HistoryHealth:
    def __init__(
        self, settings: Settings, now: Callable[[], int], redis_state: Callable[[], str]
    ) -> None:
        self._now = now
        self._redis_state = redis_state
        self._overdue_after = overdue_after(settings)
        self._enabled = settings.database != "none"
        self._started_at: int | None = None
        self._status: HistoryStatus | None = None
        self._lost_events = 0
        self._process_tracker = HealthTracker(
            metrics.HISTORY_PROCESS_UP,
            fault="The history process is down, and live counts go on: ",
            recovery="The history process is back",
        )
        self._database_tracker = HealthTracker(
            metrics.DATABASE_UP,
            fault="History is unavailable, and live counts go on: ",
            recovery="The database is back and history is being brought up to date",
        )
        self._archiving_tracker = HealthTracker(
            metrics.ARCHIVING_UP,
            fault="Archiving is overdue, so history is stale: ",
            recovery="History is up to date again",
        )
        self.process = Condition("ok" if self._enabled else "none")
        self.complete_at = 0  # of the shard that is furthest behind; 0 if not known
        self.publish()

    def start(self) -> None:
        """Archiving begins now."""
        self._started_at = self._now()

    @property
    def database(self) -> Condition:
        """Only the process can tell, so without it the database is down too."""
        if self.process.state != "ok":
            return self.process
        if self._status is None:
            return Condition("down", "the database is not open yet")
        return Condition(self._status.state, self._status.detail)

    @property
    def archiving(self) -> Condition:
        if not self._enabled:
            return Condition("none")
        if self.complete_at and not self.is_overdue(self.complete_at):
            return Condition("ok")
        if not self.is_overdue(0):
            return Condition("starting", self._obstacle())
        return Condition("stale", self._obstacle() or "the archiver has not caught up")

    @property
    def lag(self) -> float:
        """In seconds."""
        return self._since(self.complete_at) / SECOND

    def is_overdue(self, complete_at: int) -> bool:
        """History that was never complete is due from the node's start."""
        return self._since(complete_at) > self._overdue_after

    def _since(self, complete_at: int) -> int:
        moment = complete_at or self._started_at
        return max(0, self._now() - moment) if moment else 0

    def _obstacle(self) -> str | None:
        state, detail = self.database.state, self.database.detail
        if state == "mismatch":
            return "this node cannot use the database that it was given"
        if state != "ok":
            return detail
        if self._status and self._status.obstacle:
            return self._status.obstacle
        redis = self._redis_state()
        return None if redis == "ok" else f"Redis is {redis}"

    def on_answer(self) -> None:
        if self.process.state != "ok":
            self.process = Condition("ok")
            self.publish()

    def on_process_down(self, detail: str) -> None:
        self.process, self._status = Condition("down", detail), None
        self.publish()

    def on_status(self, status: HistoryStatus) -> None:
        self._status = status
        if status.complete_at is not None:
            self.complete_at = status.complete_at
        metrics.ARCHIVE_LOST_EVENTS.inc(max(0, status.lost_events - self._lost_events))
        self._lost_events = status.lost_events
        self.publish()

    def publish(self) -> None:
        """Set the gauges, and log what has changed."""
        metrics.ARCHIVE_LAG.set(self.lag)
        self._process_tracker.report(self.process)
        # With no word from the process, nothing is known of the database itself.
        self._database_tracker.report(self.database, quietly=self._status is None)
        # A hang takes a while to show, and the one line should name it.
        cause_is_in = self._obstacle() or self.lag > self._overdue_after / SECOND + HUNG_AFTER
        archiving = self.archiving
        self._archiving_tracker.report(archiving, quietly=archiving.is_fault and not cause_is_in)
