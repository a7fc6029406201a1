"""What one node still has to tell one shard.

Holds are kept as state, not as a log: a change overwrites the one before it, and a change that
restores what Redis has cancels out. However long Redis is away, the holds waiting here are at most
those the node has now plus those it had when Redis left. Everything else has a cap.
"""

from itertools import islice
from typing import Any, TypeVar

from presence_ws.features.members.pages import SocketMembers
from presence_ws.presence.beats import Beat, Beater, Beats
from presence_ws.presence.stays import StayLog

K = TypeVar("K")
V = TypeVar("V")

BATCH = 200
MAX_INCREMENTS = 20_000


def take_oldest(table: dict[K, V], limit: int) -> list[tuple[K, V]]:
    taken = list(islice(table.items(), limit))
    if len(taken) == len(table):
        table.clear()
    else:
        for key, _ in taken:
            del table[key]
    return taken


class Outbox:
    def __init__(self) -> None:
        self.held: dict[str, int] = {}  # hold -> weight
        # Holds that have changed since they were last sent -> the weight that was last sent.
        self.unsent: dict[str, int] = {}
        self._expire_now: dict[str, None] = {}
        self._replaced: dict[str, str] = {}  # hold -> the viewer who takes its place
        self._browsers: dict[str, str] = {}  # room and guest id -> the user who just left
        self.beats = Beats()
        self.members = SocketMembers()
        self._views: dict[tuple[str, str], int] = {}
        self._counters: dict[tuple[str, str], int] = {}
        self.stays: StayLog | None = None  # only around an outage; see outage_report.py

    def __len__(self) -> int:
        changes = len(self.unsent) + len(self._expire_now) + len(self.beats.unsent)
        changes += len(self._replaced) + len(self._browsers) + len(self.members.unsent)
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
        return self.unsent.get(hold) != 0 and hold not in self.beats.unsent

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
        self.beats.forget(hold)
        if self.stays:
            self.stays.expire_now(hold)

    def beat(self, hold: str, beat: Beat) -> Beater:
        beater = self.beats.add(hold, beat)
        if self.stays:
            if beat.weight:
                self.stays.beat(hold, beat.ends)
            elif not beater.live_beats():
                self.stays.goodbye(hold)
        return beater

    def view(self, room: str, address: str) -> None:
        # When full, keep the number of views and give up the address.
        key = (room, address if len(self._views) < MAX_INCREMENTS // 2 else "")
        _increment(self._views, key, 1)

    def add(self, room: str, counter: str, amount: int) -> None:
        _increment(self._counters, (room, counter), amount)

    def take(self, now: float) -> dict[str, Any]:
        """Remove and return the next batch, in the form that the sync script reads."""
        self.beats.expire(now)
        batch: dict[str, Any] = {}
        if self.unsent:
            batch["holds"] = [hold for hold, _ in take_oldest(self.unsent, BATCH)]
            batch["weights"] = [str(self.held.get(hold, 0)) for hold in batch["holds"]]
        members: list[dict[str, Any]] = []
        if self.beats.unsent:
            batch["beats"], members = self.beats.take(now, BATCH)
        if self.members.unsent:
            members += self.members.take(batch.get("holds", ()), self.unsent, BATCH)
        if members:
            batch["members"] = members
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

    def confirm_members(self, batch: dict[str, Any]) -> None:
        """Redis has applied the batch."""
        for row in batch.get("members", ()):
            confirm = self.members.confirm if "weight" in row else self.beats.confirm_member
            confirm(row["hold"])

    def adopt_members(self, stored: list[dict[str, Any]]) -> None:
        for row in stored:
            self.members.adopt(row["hold"], row)
            self.beats.adopt_member(row["hold"], row)

    def put_back_increments(self, batch: dict[str, Any]) -> None:
        """Take back the increments of a batch that is known not to have been applied."""
        for room, number, address in batch.get("views", ()):
            _increment(self._views, (room, address), number)
        for room, name, amount in batch.get("counters", ()):
            _increment(self._counters, (room, name), amount)

    def put_back_repeatable(self, batch: dict[str, Any], sent_at: float) -> None:
        """Take back what does no harm if it was applied after all."""
        for row in reversed(batch.get("beats", ())):
            if row[0] not in self._expire_now:
                self.beats.put_back(row, sent_at)
        self._expire_now.update(dict.fromkeys(batch.get("expire_now", ())))
        self._replaced.update(batch.get("replaced", ()))

    def resend_holds(self) -> None:
        self.unsent = dict.fromkeys(self.held, 0)
        self.members.resend()

    def longest_queue(self) -> int:
        """A batch takes BATCH changes of each kind, so the most numerous decides how many go."""
        return max(
            len(self.unsent),
            len(self.beats.unsent),
            len(self.members.unsent),
            len(self._expire_now),
            len(self._replaced),
            len(self._browsers),
            len(self._views),
            len(self._counters),
        )

    def backlog(self) -> int:
        """How many batches the holds and beats waiting now will take."""
        return -(-max(len(self.unsent), len(self.beats.unsent)) // BATCH)


def _increment(table: dict[tuple[str, str], int], key: tuple[str, str], amount: int) -> None:
    if key in table or len(table) < MAX_INCREMENTS:
        table[key] = table.get(key, 0) + amount
