"""What a node can tell a shard about a time in which it could not reach it.

Redis knows only that nobody called. That is the same whether the nodes were off, or were serving
viewers and trying to call, and only the second is watch time. So a node that comes through an
outage, or finds that Redis has lost data, says when it was running and who was with it. The log of
that exists only from a failure until shortly after it. Times are milliseconds.
"""

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from presence_ws.presence.outbox import BATCH, Outbox
from presence_ws.presence.registry import ROOM_SIDE
from presence_ws.presence.stays import StayLog

RUNS_KEPT = 8
# In all of a node's logs together, beyond those who were present when each began.
MAX_STAYS = 100_000
# The longest that a running node takes to notice that a call has failed. Also in silence.lua.
NOTICE = 4000


class Periods(NamedTuple):
    lease: int
    renewal: int
    grace: int


class OutageReporter:
    def __init__(
        self,
        outboxes: list[Outbox],
        shard: int,
        periods: Periods,
        clock: Callable[[], int],
        beat_clock: Callable[[], float],
    ) -> None:
        """`clock` follows Redis's. `beat_clock` gives the seconds in which heartbeats end."""
        self._outboxes = outboxes
        self._outbox = outboxes[shard]
        self._periods = periods
        self._clock = clock
        self._beat_clock = beat_clock
        self._answered_at = clock()
        # The start and end of each stretch in which the node kept calling, answered or not.
        self._runs = deque([[self._answered_at, self._answered_at]], maxlen=RUNS_KEPT)
        # Holds that were lately released, with when. Their grace periods may reach into an outage.
        self._released: deque[tuple[int, list[str]]] = deque()
        self._down = False
        self._owes_runs = False
        self._outage: dict[str, int] = {}  # what all reports from the present log have in common
        # The batch that first failed is sent as it was, so those in it seem to arrive afterwards.
        self._late_joins: list[list[str]] = []
        self._reporting_until = 0
        self._in_flight = (0, 0)  # stays, and the number of dropped ones

    def has_work(self) -> bool:
        log = self._outbox.stays
        return self._owes_runs or bool(log and self._reporting_until and log.unsent)

    def on_batch(self, batch: dict[str, Any]) -> None:
        """A batch is about to be sent for the first time."""
        now = self._tick()
        while self._released and self._released[0][0] + self._periods.grace < self._answered_at:
            self._released.popleft()
        if "0" in batch.get("weights", ()):
            weights, expired = (
                zip(batch["holds"], batch["weights"], strict=True),
                batch.get("expire_now", ()),
            )
            released = [hold for hold, weight in weights if weight == "0" and hold not in expired]
            self._released.append((now, released))

    def on_down(self) -> None:
        self._open_log(self._tick())
        self._down = True

    def report(self, *, renew_only: bool = False) -> dict[str, Any] | None:
        """Called for every request. Returns what it should carry, as outages.lua reads it."""
        now, log = self._tick(), self._outbox.stays
        self._in_flight = (0, 0)
        if self._down or not self.has_work():
            return None
        report: dict[str, Any] = {"runs": list(self._runs)} if self._owes_runs else {}
        if log and self._reporting_until:
            stays = [] if renew_only else self._next_stays(log, now)
            self._in_flight = (len(stays), log.dropped)
            report |= self._outage | {"at": now, "dropped": log.dropped, "stays": stays}
            report["late_joins"] = self._late_joins
        return report

    def on_reply(self, redis_now: int, batch: dict[str, Any], *, new_epoch: bool) -> None:
        """`batch` is what the answered call carried."""
        now, periods = self._tick(), self._periods
        if log := self._outbox.stays:
            for _ in range(self._in_flight[0]):
                log.unsent.popleft()
            log.dropped -= self._in_flight[1]
        self._late_joins = []
        # While an earlier outage is being reported, the stays of a short one are sent as well.
        is_reported = self._reporting_until or now - self._answered_at >= periods.renewal + NOTICE
        if new_epoch or (self._down and is_reported):
            log = self._open_log(now)
            log.send_all_again()
            sent = [*batch.get("holds", ()), *(beat[0] for beat in batch.get("beats", ()))]
            self._late_joins = [hold[1:].split("\n") for hold in sent if log.has_left(hold, now)]
            # For so long Redis may still hold those who left, and so would miss their return.
            self._reporting_until = now + 2 * periods.renewal + periods.grace
        elif log and not (self._reporting_until and (log.unsent or now < self._reporting_until)):
            self._outbox.stays, self._reporting_until = None, 0
        self._owes_runs, self._down = self._down or new_epoch, False
        self._answered_at = redis_now

    def _next_stays(self, log: StayLog, now: int) -> list[list[Any]]:
        rows = []
        for stay in islice(log.unsent, BATCH):
            # Redis tells who is still there, so it must have their hold first.
            if stay.end >= now and not self._outbox.is_sent(stay.hold):
                break
            end = min(stay.end, now + self._periods.grace)
            rows.append([*stay.hold[1:].split("\n"), stay.start, end, stay.continues])
        return rows

    def _open_log(self, now: int) -> StayLog:
        outbox = self._outbox
        if outbox.stays is None:
            outbox.stays = StayLog(
                self._tick, self._beat_clock, self._periods.grace, self._is_full, ROOM_SIDE
            )
            beating = {h: ends for h, ends in outbox.beats.ends().items() if h[0] == ROOM_SIDE}
            held = [hold for hold in outbox.held if hold[0] == ROOM_SIDE]
            outbox.stays.begin(now, held, beating, self._in_grace(now))
            started = self._runs[-1][0]
            self._outage = {"since": max(started, self._answered_at), "running_since": started}
        return outbox.stays

    def _in_grace(self, now: int) -> dict[str, int]:
        """The holds whose grace period had not ended at the last answer, each with its end."""
        grace = self._periods.grace
        return {
            hold: at + grace
            for at, holds in (*self._released, (now, self._outbox.unsent_releases()))
            if at + grace > self._answered_at
            for hold in holds
            if hold[0] == ROOM_SIDE and hold not in self._outbox.held
        }

    def _is_full(self) -> bool:
        return sum(each.stays.added for each in self._outboxes if each.stays) >= MAX_STAYS

    def _tick(self) -> int:
        """Note that the node is running, and return the time."""
        now, run = self._clock(), self._runs[-1]
        if abs(now - run[1]) <= self._periods.lease + NOTICE:
            run[1] = now
        else:
            # The process was frozen, or its machine suspended.
            self._runs.append([now, now])
            if self._outbox.stays:
                self._outbox.stays.leave_out(run[1], now)
        return now
