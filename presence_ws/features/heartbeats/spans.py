"""The reported viewers whose beats have come to this node, kept to refill Redis after a loss."""

from collections import defaultdict
from collections.abc import Iterable

from presence_ws.core.days import SECOND
from presence_ws.core.ids import NO_ROOM, shard_of
from presence_ws.features.heartbeats.lanes import Lane, Span

MAX_SPANS = 500_000
# Of spans in the lanes. Most are in two, and in an outage those that have ended stay there.
MAX_UNSENT = 3 * MAX_SPANS
CHECKED_PER_TICK = 1000


class Spans:
    def __init__(self, lanes: list[tuple[Lane, Lane]], grace: int) -> None:
        """`lanes` has for each shard that of its rooms, and that of its part of the site."""
        self._lanes = lanes
        self._all_lanes = {lane for pair in lanes for lane in pair}
        self._grace = grace
        self._by_viewer: dict[str, dict[str, Span]] = {}
        self._number = 0
        # A beat does not move its span here. That is done when its second has come.
        self._by_second: defaultdict[int, set[Span]] = defaultdict(set)

    def get(self, room: str, viewer: str, now: int) -> Span | None:
        span = self._find(room, viewer)
        return span if span and span.until > now else None

    def _find(self, room: str, viewer: str) -> Span | None:
        own = self._by_viewer.get(viewer)
        return own.get(room) if own else None

    def rooms_of(self, viewer: str, now: int) -> list[str]:
        return [room for room, span in self._by_viewer.get(viewer, {}).items() if span.until > now]

    def _unsent(self) -> int:
        return sum(len(lane.unsent) for lane in self._all_lanes)

    def without_space(self, room: str, viewers: list[str], now: int) -> list[str]:
        """Those of these viewers for whom there is no memory."""
        space = max(0, min(MAX_SPANS - self._number, MAX_UNSENT - self._unsent()))
        if space >= len(viewers):
            return []
        return [viewer for viewer in viewers if not self.get(room, viewer, now)][space:]

    def takes_goodbyes(self) -> bool:
        return self._unsent() < MAX_UNSENT

    def _lanes_of(self, room: str, viewer: str) -> tuple[Lane, ...]:
        """The first is that of the room, unless it is NO_ROOM."""
        on_site = self._lanes[shard_of(viewer)][1]
        return (on_site,) if room == NO_ROOM else (self._lanes[shard_of(room)][0], on_site)

    def beat(
        self, room: str, viewers: Iterable[str], at: int, until: int, *, was_asked: bool = False
    ) -> None:
        """With `was_asked`, Redis has these beats already, but for the site's side of a room's."""
        for viewer in viewers:
            span = self._find(room, viewer)
            if span is None or span.until <= at:
                self.end(room, viewer)
                span = self._begin(room, viewer, at, until)
            if span.beat_at < at:
                span.beat_at = at
            if span.until < until:
                span.until = until
            for lane in span.lanes[1:] if was_asked else span.lanes:
                lane.unsent.setdefault(span, at)

    def _begin(self, room: str, viewer: str, at: int, until: int) -> Span:
        span = Span(room, viewer, "beat", at, until, self._lanes_of(room, viewer))
        self._by_viewer.setdefault(viewer, {})[room] = span
        self._number += 1
        self._file(span)
        for lane in span.lanes:
            lane.present[span] = at
        return span

    def say_goodbye(self, room: str, viewers: Iterable[str], at: int) -> None:
        for viewer in viewers:
            self.on_goodbye(room, viewer, at)
            goodbye = Span(
                room, viewer, "goodbye", at, at + self._grace, self._lanes_of(room, viewer)
            )
            for lane in goodbye.lanes:
                lane.unsent[goodbye] = at

    def on_goodbye(self, room: str, viewer: str, at: int) -> None:
        """Said on this node or another. A later beat stands."""
        span = self._find(room, viewer)
        if span and span.beat_at <= at:
            span.until = min(span.until, at + self._grace)
            self.end(room, viewer)

    def dismiss(self, room: str, viewer: str) -> None:
        if span := self.end(room, viewer):
            span.until = 0

    def set_covered(self, room: str, guest: str, is_covered: bool, now: int) -> None:
        span = self._find(room, guest)
        if span and (span.kind == "covered") != is_covered:
            span.kind = "covered" if is_covered else "beat"
            for lane in span.lanes:
                lane.present[span] = now

    def end(self, room: str, viewer: str) -> Span | None:
        """Forget the viewer's span there. If it waits in a lane, it is still sent."""
        span = self._find(room, viewer)
        if span:
            del self._by_viewer[viewer][room]
            if not self._by_viewer[viewer]:
                del self._by_viewer[viewer]
            self._number -= 1
            self._unfile(span)
            for lane in span.lanes:
                del lane.present[span]
        return span

    def _file(self, span: Span) -> None:
        span.second = span.until // SECOND
        self._by_second[span.second].add(span)

    def _unfile(self, span: Span) -> None:
        others = self._by_second[span.second]
        others.discard(span)
        if not others:
            del self._by_second[span.second]

    def expire(self, now: int) -> None:
        second = min(self._by_second, default=now)
        due = self._by_second[second] if second < now // SECOND else set()
        for span in [due.pop() for _ in range(min(len(due), CHECKED_PER_TICK))]:
            if span.until <= now:
                self.end(span.room, span.viewer)
            else:
                self._unfile(span)
                self._file(span)
