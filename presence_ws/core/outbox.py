"""What one node still has to tell one shard.

Holds are kept as state, not as a log: a change overwrites the one before it, and a change that
restores what Redis has cancels out. However long Redis is away, the holds waiting here are at most
those the node has now plus those it had when Redis left. Everything else has a cap.
"""

from collections import OrderedDict
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from presence_ws.core.stays import StayLog

K = TypeVar("K")
V = TypeVar("V")

BATCH = 200
MAX_BEATS = 100_000
MAX_INCREMENTS = 20_000


def take_oldest(table: dict[K, V], limit: int) -> list[tuple[K, V]]:
    taken = list(islice(table.items(), limit))
    if len(taken) == len(table):
        table.clear()
    else:
        for key, _ in taken:
            del table[key]
    return taken


class Beat(NamedTuple):
    """An HTTP viewer's heartbeat."""

    weight: int  # zero says goodbye
    ends: float
    address: str | None  # set if the beat may be a page view
    then_goodbye: bool = False

    def followed_by(self, later: "Beat") -> "Beat":
        # Send both a beat and the goodbye after it. The beat may have reached the hold's other
        # shard already, and the two sides must agree.
        if self.weight and not later.weight:
            return self._replace(ends=later.ends, then_goodbye=True)
        return later._replace(address=self.address or later.address)


class Outbox:
    def __init__(self) -> None:
        self.held: dict[str, int] = {}  # hold -> weight
        # Holds that have changed since they were last sent -> the weight that was last sent.
        self.unsent: dict[str, int] = {}
        self._expire_now: dict[str, None] = {}
        self._replaced: dict[str, str] = {}  # hold -> the viewer who takes its place
        self._browsers: dict[str, str] = {}  # room and guest id -> the user who just left
        self._beats: dict[str, Beat] = {}
        # Beats that still keep somebody present, to be sent again if Redis loses them.
        self.live_beats: OrderedDict[str, Beat] = OrderedDict()
        self._views: dict[tuple[str, str], int] = {}
        self._counters: dict[tuple[str, str], int] = {}
        self.stays: StayLog | None = None  # only around an outage; see outage_report.py

    def __len__(self) -> int:
        changes = len(self.unsent) + len(self._expire_now) + len(self._beats)
        changes += len(self._replaced) + len(self._browsers)
        return changes + len(self._views) + len(self._counters)

    def adjust(self, hold: str, change: int) -> int:
        """Change a hold's weight, and return the new one."""
        before = self.held.get(hold, 0)
        weight = before + change
        if weight:
            self.held[hold] = weight
        else:
            del self.held[hold]
        if self.unsent.setdefault(hold, before) == weight:
            del self.unsent[hold]
        if self.stays and not (before and weight):
            (self.stays.hold if weight else self.stays.release)(hold)
        return weight

    def is_sent(self, hold: str) -> bool:
        return self.unsent.get(hold) != 0 and hold not in self._beats

    def unsent_releases(self) -> list[str]:
        """Those that will get a grace period."""
        return [h for h in self.unsent if h not in self.held and h not in self._expire_now]

    def expire_now(self, hold: str) -> None:
        self.forget_beats(hold)
        if len(self._expire_now) < MAX_INCREMENTS:
            self._expire_now[hold] = None

    def replace(self, hold: str, successor: str) -> None:
        self.forget_beats(hold)
        if len(self._replaced) < MAX_INCREMENTS:
            self._replaced[hold] = successor

    def note_browser(self, browser: str, user: str) -> None:
        if len(self._browsers) < MAX_INCREMENTS:
            self._browsers[browser] = user

    def forget_beats(self, hold: str) -> None:
        self._beats.pop(hold, None)
        self.live_beats.pop(hold, None)
        if self.stays:
            self.stays.expire_now(hold)

    def beat(self, hold: str, beat: Beat) -> bool:
        """True if this node knew the viewer to be beating already."""
        known = self.live_beats.pop(hold, None) is not None
        if beat.weight:
            self.live_beats[hold] = beat
            if len(self.live_beats) > MAX_BEATS:
                self.live_beats.popitem(last=False)
        if waiting := self._beats.get(hold):
            self._beats[hold] = waiting.followed_by(beat)
        elif len(self._beats) < MAX_BEATS:
            self._beats[hold] = beat
        if self.stays:
            if beat.weight:
                self.stays.beat(hold, beat.ends)
            else:
                self.stays.goodbye(hold)
        return known

    def view(self, room: str, address: str) -> None:
        # When full, keep the number of views and give up the address.
        key = (room, address if len(self._views) < MAX_INCREMENTS // 2 else "")
        _increment(self._views, key, 1)

    def add(self, room: str, counter: str, amount: int) -> None:
        _increment(self._counters, (room, counter), amount)

    def take(self, now: float) -> dict[str, Any]:
        """Remove and return the next batch, in the form that the sync script reads."""
        while self.live_beats and next(iter(self.live_beats.values())).ends <= now:
            self.live_beats.popitem(last=False)
        batch: dict[str, Any] = {}
        if self.unsent:
            batch["holds"] = [hold for hold, _ in take_oldest(self.unsent, BATCH)]
            batch["weights"] = [str(self.held.get(hold, 0)) for hold in batch["holds"]]
        if self._beats:
            batch["beats"] = [
                (hold, each, round((ends - now) * 1000), address is not None and address)
                for hold, (weight, ends, address, then_goodbye) in take_oldest(self._beats, BATCH)
                if ends > now
                for each in ((weight, 0) if then_goodbye else (weight,))
            ]
        if self._expire_now:
            batch["expire_now"] = [hold for hold, _ in take_oldest(self._expire_now, BATCH)]
        if self._replaced:
            batch["replaced"] = take_oldest(self._replaced, BATCH)
        if self._browsers:
            batch["browsers"] = take_oldest(self._browsers, BATCH)
        if self._views:
            views = take_oldest(self._views, BATCH)
            batch["views"] = [(room, number, address) for (room, address), number in views]
        if self._counters:
            counters = take_oldest(self._counters, BATCH)
            batch["counters"] = [(room, name, amount) for (room, name), amount in counters]
        return batch

    def put_back_increments(self, batch: dict[str, Any]) -> None:
        """Take back the increments of a batch that is known not to have been applied."""
        for room, number, address in batch.get("views", ()):
            _increment(self._views, (room, address), number)
        for room, name, amount in batch.get("counters", ()):
            _increment(self._counters, (room, name), amount)

    def put_back_repeatable(self, batch: dict[str, Any], sent_at: float) -> None:
        """Take back what does no harm if it was applied after all."""
        for hold, weight, lasts, address in reversed(batch.get("beats", ())):
            if hold not in self._expire_now:
                beat = Beat(weight, sent_at + lasts / 1000, None if address is False else address)
                later = self._beats.get(hold)
                self._beats[hold] = beat.followed_by(later) if later else beat
        self._expire_now.update(dict.fromkeys(batch.get("expire_now", ())))
        self._replaced.update(batch.get("replaced", ()))

    def resend_holds(self) -> None:
        self.unsent = dict.fromkeys(self.held, 0)

    def resend_beats(self) -> None:
        for hold, beat in self.live_beats.items():
            waiting = self._beats.get(hold)
            # A viewer who was present all along makes no new page view.
            self._beats[hold] = waiting or Beat(beat.weight, beat.ends, None)

    def longest_queue(self) -> int:
        """A batch takes BATCH changes of each kind, so the most numerous decides how many go."""
        return max(
            len(self.unsent),
            len(self._beats),
            len(self._expire_now),
            len(self._replaced),
            len(self._browsers),
            len(self._views),
            len(self._counters),
        )

    def backlog(self) -> int:
        """How many batches the holds and beats waiting now will take."""
        return -(-max(len(self.unsent), len(self._beats)) // BATCH)


def _increment(table: dict[tuple[str, str], int], key: tuple[str, str], amount: int) -> None:
    if key in table or len(table) < MAX_INCREMENTS:
        table[key] = table.get(key, 0) + amount
