"""Chooses which rows go when strangers have stored too many.

Each day has an allowance for each address that was seen on it, and only what days have beyond that
counts against a limit. So an audience from many addresses loses nothing, however large it is, and
a flood costs no day but its own.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from math import inf
from typing import Any, NamedTuple

from sqlalchemy import Row, Select, func, select

from presence_ws.history.database import Database
from presence_ws.history.schema import SITE_ID, days

Query = Select[*tuple[Any, ...]]
Rows = Sequence[Row[*tuple[Any, ...]]]
Page = tuple[date, Rows]

# Watch times that agree in this many leading bits count as equal, which bounds the memory taken.
BITS = 5


class _Band(NamedTuple):
    """The candidates of one day that were watched for about as long."""

    least_ms: int
    day: date
    beyond_ms: int


@dataclass
class Surplus:
    database: Database
    allowance: int  # rows, for each address and day
    # A quick count of a day's rows, which may include some that cannot go.
    at_most: Callable[[date], Query]
    # What could go: `position` (indexed, to page by), `watch_ms` and `size` (in rows).
    candidates: Callable[[date], Query]

    def pages(self, limit: int, page_size: int) -> Iterator[Page]:
        """What must go. A page without rows is a chance to pause."""
        allowed = yield from self._crowded_days(limit)
        sizes, over = Counter[_Band](), Counter[date]()
        for day in allowed:
            bands = self._bands(day)
            sizes.update(bands)
            over[day] = max(0, bands.total() - allowed[day])
            yield day, ()

        excess = over.total() - limit
        cuts: dict[date, tuple[_Band, int]] = {}
        for band, size in sorted(sizes.items()):
            if (taken := min(size, over[band.day], excess)) > 0:
                cuts[band.day] = band, taken
                over[band.day] -= taken
                excess -= taken
        for day, (band, taken) in cuts.items():
            yield from self._between(day, 0, band.least_ms, inf, page_size)
            yield from self._between(day, band.least_ms, band.beyond_ms, taken, page_size)

    def _read(self, query: Query) -> Rows:
        with self.database.reading() as connection:
            return connection.execute(query).all()

    def _crowded_days(self, limit: int) -> Generator[Page, None, dict[date, int]]:
        """The days that may be over their allowance, with it. Empty if the limit surely holds."""
        allowed, over = {}, 0
        for day, addresses in self._read(select(days.c.day, days.c.ips).filter_by(room_id=SITE_ID)):
            [(count,)] = self._read(self.at_most(day))
            if count > (allowance := self.allowance * max(1, addresses)):
                allowed[day] = allowance
                over += count - allowance
            yield day, ()
        return allowed if over > limit else {}

    def _bands(self, day: date) -> Counter[_Band]:
        rows = self.candidates(day).subquery()
        timed = select((rows.c.watch_ms // 100).label("tenths"), rows.c.size).subquery()
        bands = Counter[_Band]()
        query = select(timed.c.tenths, func.sum(timed.c.size)).group_by(timed.c.tenths)
        for tenths, size in self._read(query):
            width = 1 << max(0, int(tenths).bit_length() - BITS)
            least = int(tenths) // width * width
            bands[_Band(least * 100, day, (least + width) * 100)] += int(size)
        return bands

    def _between(
        self, day: date, least_ms: int, beyond_ms: int, quota: float, page_size: int
    ) -> Iterator[Page]:
        rows = self.candidates(day).subquery()
        query = select(rows).where(rows.c.watch_ms >= least_ms, rows.c.watch_ms < beyond_ms)
        query, position = query.order_by(rows.c.position).limit(page_size), 0
        # The caller has dropped each page before it asks for the next.
        while quota > 0 and (found := self._read(query.where(rows.c.position >= position))):
            position, page = found[-1].position, []
            for row in found:
                if quota > 0:
                    page.append(row)
                    quota -= row.size
            yield day, page
