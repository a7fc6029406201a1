"""Times the jobs that add up or delete much, and checks in SQL that they do."""

import time
from collections.abc import Iterator

import httpx
from sqlalchemy import ColumnElement, Engine, func, select

from loadtest.queries.past import KIOSK, LOBBY, LOBBY_ID, WEBINAR
from loadtest.queries.pulse import Measurement, Pulse, timed
from presence_ws.core.days import DAY, Calendar
from presence_ws.history.reports.context import ReportContext
from presence_ws.history.reports.show_spans import show_spans
from presence_ws.history.schema import visits
from presence_ws.history.tallying import next_stop

POLL_PERIOD = 0.5


class Deletion:
    """Of the visits that meet a condition. Make it before the job begins."""

    def __init__(self, engine: Engine, *conditions: ColumnElement[bool]) -> None:
        self._engine = engine
        self._conditions = conditions
        self._before, self._oldest = self._left(func.count()), self._oldest_left()

    def follow(self, job: str, began: float, patience: float) -> Iterator[Measurement]:
        """Until all are gone, or for `patience` seconds."""
        has_begun = False
        while True:
            oldest, seconds = self._oldest_left(), time.monotonic() - began
            if not has_begun and oldest != self._oldest:
                has_begun = True
                yield Measurement(f"{job}: the oldest visit was seen to be gone", seconds)
            if not oldest or seconds > patience:
                break
            time.sleep(POLL_PERIOD)
        gone = self._before - self._left(func.count())
        fault = "" if gone else "nothing was deleted"
        yield Measurement(
            f"{job}: {gone:,} of {self._before:,} visits deleted", seconds, None, fault
        )

    def _oldest_left(self) -> int:
        return self._left(func.min(visits.c.joined_at))

    def _left(self, figure: ColumnElement[int]) -> int:
        with self._engine.connect() as connection:
            return connection.scalar(select(figure).where(*self._conditions)) or 0


def time_tallying(pulse: Pulse, engine: Engine) -> Iterator[Measurement]:
    """For a server that has just started. The made-up past has no tallies, as after an upgrade."""
    job, began = "adding up large shows", time.monotonic()
    with pulse.watching(job) as seen:
        while _is_tally_due(engine):
            time.sleep(POLL_PERIOD)
    yield Measurement(job, time.monotonic() - began)
    yield from seen


def _is_tally_due(engine: Engine) -> bool:
    now = int(time.time() * 1000)
    with engine.connect() as connection:
        context = ReportContext(connection, Calendar("UTC"), now, retention=now)
        spans = [
            span
            for name in (LOBBY, WEBINAR)
            for span in show_spans(context, context.room(name), 0, now)
        ]
        return any(not span.coverage.complete_at or next_stop(connection, span) for span in spans)


def time_erasing(
    client: httpx.Client, pulse: Pulse, engine: Engine, patience: float
) -> Iterator[Measurement]:
    for path, listing, theirs in (
        (f"viewers/{KIOSK}", f"site/visits?viewer={KIOSK}", visits.c.viewer == KIOSK),
        (f"rooms/{LOBBY}", f"rooms/{LOBBY}/visits", visits.c.room_id == LOBBY_ID),
    ):
        deletion, job = Deletion(engine, theirs), f"erasing {path}"
        with pulse.watching(job) as seen:
            began = time.monotonic()
            timing, answer = timed(client, path, "DELETE")
            yield timing._replace(name=f"{job}: answered {answer.status_code}", limit=None)
            timing, answer = timed(client, listing)
            still_shown = answer.is_success and answer.json()["items"]
            yield timing._replace(fault="erased visits are shown") if still_shown else timing
            yield from deletion.follow(job, began, patience)
        yield from seen


def expiring(engine: Engine, days: int) -> Deletion:
    cutoff = int(time.time() * 1000) - days * DAY
    return Deletion(engine, visits.c.joined_at < cutoff, visits.c.left_at < cutoff)


def time_retention(pulse: Pulse, deletion: Deletion, patience: float) -> Iterator[Measurement]:
    """For a server that has just started with a shorter retention."""
    job = "a shorter retention"
    with pulse.watching(job) as seen:
        yield from deletion.follow(job, time.monotonic(), patience)
    yield from seen
