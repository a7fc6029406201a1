"""The crowd's own record of who held a socket when, and what history may make of it.

History may differ from the record only as the manual says:

- A visit begins between the viewer's request and their first count. It ends a grace period after
  their socket does, and up to a renewal later, since a timer runs in some node's next call.
- What happens while a node or Redis is away may be dated as late as the recovery. A visit that
  lies within that time may be missing.
- When Redis may have lost data, that time begins an archive interval earlier, and lasts while
  counts are unreliable: three renewals and a grace period more. Dates may be early as well.
- A viewer whose node froze, or who was away for four fifths of a lease, may leave and join again.

Times are the wall clock's, which Redis shares.
"""

import enum
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from loadtest.chaos.scale import Scale
from loadtest.crowd import Crowd, CrowdOptions
from loadtest.crowd.crowd import CrowdViewer
from loadtest.crowd.viewer import CrowdConnection, ReceivedCount


class DateAccuracy(enum.Enum):
    """What a fault may do to the dates of arrivals and departures."""

    EXACT = enum.auto()
    LATE = enum.auto()
    LOST = enum.auto()


@dataclass
class Interval:
    start: float
    end: float = math.inf

    def overlap(self, start: float, end: float) -> float:
        return max(0, min(end, self.end) - max(start, self.start))


@dataclass
class RecordedStay:
    room: str
    asked_at: float
    node: str = ""
    counted_at: float = math.inf
    left_at: float = math.inf
    absences: list[Interval] = field(default_factory=list)  # without a socket
    lapses: list[Interval] = field(default_factory=list)  # with one, on a node without a lease


class Allowed(NamedTuple):
    """What history may say of one stay."""

    joined: Interval
    left: Interval
    gaps: list[Interval]
    fewest_visits: int
    most_visits: int

    def least_seconds(self, until: float) -> float:
        start, end = self.joined.end, min(self.left.start, until)
        return max(0, end - start - sum(gap.overlap(start, end) for gap in self.gaps))

    def most_seconds(self, until: float) -> float:
        return max(0, min(self.left.end, until) - self.joined.start)


class StayRecord:
    def __init__(self, scale: Scale) -> None:
        self.began_at = time.time()
        self.archived_at = 0.0  # What came before this was seen in SQL, so Redis cannot lose it.
        self.stays: dict[str, RecordedStay] = {}  # by viewer
        self._scale = scale
        self._disturbances: list[tuple[Interval, DateAccuracy]] = []
        self._lapses: list[Interval] = []

    @property
    def calm_at(self) -> float:
        """When the last fault stops affecting dates."""
        return max((during.end for during, _ in self._disturbances), default=0)

    def disturbed(self, date_accuracy: DateAccuracy, struck_at: float, recovered_at: float) -> None:
        scale = self._scale
        # A change may have waited a renewal to be sent.
        during = Interval(struck_at - scale.renewal, recovered_at)
        if date_accuracy is DateAccuracy.LOST:
            during.start = max(during.start - scale.archive_interval, self.archived_at)
            during.end += 3 * scale.renewal + scale.grace
        if date_accuracy is not DateAccuracy.EXACT:
            self._disturbances.append((during, date_accuracy))
        while self._lapses:
            self._lapses.pop().end = recovered_at

    def lapse(self, node: str, frozen_at: float) -> None:
        """The node's lease may have run out. That lasts until the fault's recovery."""
        self._lapses.append(Interval(frozen_at + self._scale.lease - self._scale.renewal))
        for stay in self.stays.values():
            if stay.node == node and stay.left_at > frozen_at:
                stay.lapses.append(self._lapses[-1])

    def allowed(self, stay: RecordedStay) -> Allowed:
        scale = self._scale
        joined = self._widened(stay.asked_at, stay.counted_at)
        on_time = (stay.left_at + scale.grace, stay.left_at + scale.grace + scale.renewal)
        left = self._widened(stay.left_at, on_time[1])
        # A lease that runs out ends its visits with no grace period.
        if not any(during.overlap(stay.left_at, on_time[1]) for during, _ in self._disturbances):
            left = Interval(*on_time)
        gaps = stay.absences + stay.lapses
        for gap in gaps:
            if gap.end >= stay.left_at > gap.start:
                left.start = min(left.start, gap.start)
        long = scale.lease - scale.renewal
        splits = len(stay.lapses) + sum(gap.end - gap.start >= long for gap in stay.absences)
        return Allowed(joined, left, gaps, int(joined.end < left.start), 1 + splits)

    def _widened(self, start: float, end: float) -> Interval:
        """A fault can strike before the one before has been repaired, so their effects chain."""
        for during, _ in self._disturbances:
            if during.start <= end and start <= during.end:
                end = max(end, during.end)
        for during, date_accuracy in reversed(self._disturbances):
            if date_accuracy is DateAccuracy.LOST and during.start <= end and start <= during.end:
                start = min(start, during.start)
        return Interval(start, end)


class RecordedCrowd(Crowd):
    def __init__(
        self,
        crowd_options: CrowdOptions,
        record: StayRecord,
        on_count: Callable[[str, ReceivedCount], None] = lambda room, count: None,
    ) -> None:
        super().__init__(crowd_options, on_count)
        self._record = record

    def longest_absence(self) -> float:
        now, stays = time.time(), map(self._stay, self._viewers)
        gaps = (gap for stay in stays for gap in stay.absences)
        return max((min(gap.end, now) - gap.start for gap in gaps), default=0)

    def _stay(self, viewer: CrowdViewer) -> RecordedStay:
        if viewer.name not in self._record.stays:
            self._record.stays[viewer.name] = RecordedStay(viewer.room.name, time.time())
        return self._record.stays[viewer.name]

    async def _attempt(self, viewer: CrowdViewer) -> str | None:
        self._stay(viewer).node = self._crowd_options.urls[viewer.turn % len(self._targets)]
        return await super()._attempt(viewer)

    def _admit(self, viewer: CrowdViewer, connection: CrowdConnection) -> None:
        stay = self._stay(viewer)
        if viewer.has_joined:
            stay.absences[-1].end = time.time()
        else:
            stay.counted_at = time.time()
        super()._admit(viewer, connection)

    def _dropped(self, viewer: CrowdViewer, why: str) -> None:
        self._stay(viewer).absences.append(Interval(time.time()))
        super()._dropped(viewer, why)

    def _remove(self, index: int) -> None:
        self._stay(self._viewers[index]).left_at = time.time()
        super()._remove(index)

    def _fail(self, viewer: CrowdViewer, why: str) -> None:
        self._stay(viewer).left_at = time.time()
        super()._fail(viewer, why)
