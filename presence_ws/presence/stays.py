"""Who was in which room of one shard, and when, while this node could not tell Redis.

A stay includes its grace period, so a reload is one stay. Stays may overlap one another and what
history has already, and may be sent twice: the archiver takes their union. Times are milliseconds.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

HELD = 2**62  # the end of a stay that a socket still holds


@dataclass(slots=True)
class Stay:
    hold: str
    start: int
    end: int
    continues: bool  # it began before the log did
    has_grace: bool = True


class StayLog:
    def __init__(
        self,
        clock: Callable[[], int],
        beat_clock: Callable[[], float],
        grace: int,
        is_full: Callable[[], bool],
        side: str,
    ) -> None:
        """`beat_clock` gives the seconds in which heartbeats end. Only holds of `side` count."""
        self._side = side
        self._clock = clock
        self._beat_clock = beat_clock
        self._grace = grace
        self._is_full = is_full
        self._all: list[Stay] = []
        # Each hold's latest stay.
        self._by_socket: dict[str, Stay] = {}
        self._by_beats: dict[str, Stay] = {}
        self.unsent: deque[Stay] = deque()
        self.added = 0
        self.dropped = 0

    def begin(
        self, now: int, held: list[str], beating: dict[str, float], in_grace: dict[str, int]
    ) -> None:
        """With those who are present. `beating` and `in_grace` say until when."""
        for hold, end in in_grace.items():
            self._append(self._by_socket, Stay(hold, min(now, end), end, continues=True))
        for hold in held:
            self._append(self._by_socket, Stay(hold, now, HELD, continues=True))
        for hold, ends in beating.items():
            if (lasts := self._time_until(ends)) > 0:
                self._append(self._by_beats, Stay(hold, now, now + lasts, continues=True))

    def hold(self, hold: str) -> None:
        self._extend(self._by_socket, hold, self._clock(), HELD)

    def release(self, hold: str) -> None:
        now, stay = self._clock(), self._by_socket.get(hold)
        if stay and stay.end == HELD:
            stay.end = now + self._grace * stay.has_grace

    def beat(self, hold: str, ends: float) -> None:
        now = self._clock()
        self._extend(self._by_beats, hold, now, now + self._time_until(ends))

    def goodbye(self, hold: str) -> None:
        now = self._clock()
        if stay := self._by_beats.get(hold):
            stay.end = min(stay.end, now + self._grace)

    def expire_now(self, hold: str) -> None:
        now = self._clock()
        for stay in filter(None, (self._by_socket.get(hold), self._by_beats.get(hold))):
            stay.has_grace = False
            if stay.end != HELD:
                stay.end = min(stay.end, now)

    def leave_out(self, since: int, until: int) -> None:
        """The node did not run in that time."""
        for latest in (self._by_socket, self._by_beats):
            for stay in list(latest.values()):
                end, stay.end = stay.end, min(stay.end, since)
                if end > until:
                    self._extend(latest, stay.hold, until, end)

    def has_left(self, hold: str, now: int) -> bool:
        stays = (self._by_socket.get(hold), self._by_beats.get(hold))
        return hold[0] == self._side and all(stay.end < now for stay in stays if stay)

    def send_all_again(self) -> None:
        self.unsent = deque(self._all)

    def _time_until(self, ends: float) -> int:
        return round((ends - self._beat_clock()) * 1000)

    def _extend(self, latest: dict[str, Stay], hold: str, now: int, end: int) -> None:
        if hold[0] != self._side:
            return
        stay = latest.get(hold)
        if stay and stay.end >= now:
            stay.end, stay.has_grace = end, True
        elif self._is_full():
            self.dropped += 1
        else:
            self.added += 1
            self._append(latest, Stay(hold, now, end, continues=False))

    def _append(self, latest: dict[str, Stay], stay: Stay) -> None:
        latest[stay.hold] = stay
        self._all.append(stay)
        self.unsent.append(stay)
