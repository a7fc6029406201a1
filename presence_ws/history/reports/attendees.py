"""From visits to attendees: each viewer's visits, cut at a show's edges and added up.

A guest's visit that a user signed in from is the user's. It may overlap the user's own.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from presence_ws.history.away import spells

# Its viewer, when it began and ended, and its `away` column.
Stay = tuple[str, int, int, str | None]


class Attended(NamedTuple):
    watch_ms: int
    active_ms: int | None  # None if a visit is from before away time was kept
    first_at: int
    last_at: int

    def plus(self, later: "Attended") -> "Attended":
        active_ms = None
        if self.active_ms is not None and later.active_ms is not None:
            active_ms = self.active_ms + later.active_ms
        return Attended(self.watch_ms + later.watch_ms, active_ms, self.first_at, later.last_at)


def add_up(stays: Iterable[Stay], since: int, until: int) -> dict[str, Attended]:
    by_viewer = defaultdict[str, list[tuple[int, int, str | None]]](list)
    for viewer, start, end, away in stays:
        by_viewer[viewer].append((max(start, since), min(end, until), away))
    return {viewer: _attended(own) for viewer, own in by_viewer.items()}


def _attended(own: list[tuple[int, int, str | None]]) -> Attended:
    if len(own) == 1 and not own[0][2]:
        start, end, away = own[0]
        return Attended(end - start, None if away is None else end - start, start, end)
    present = [(start, end) for start, end, _ in own]
    active: list[tuple[int, int]] = []
    for start, end, away in own:
        for turned_away, came_back in spells(away, start, end) if away else ():
            active.append((start, turned_away))
            start = came_back
        active.append((start, end))
    active_ms = None if any(away is None for _, _, away in own) else _covered(active)
    return Attended(_covered(present), active_ms, min(present)[0], max(end for _, end in present))


def _covered(spans: list[tuple[int, int]]) -> int:
    """Where spans overlap, the time counts once."""
    total = reached = 0
    for start, end in sorted(spans):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total
