"""Follows the lines in which this node's sockets wait, and lets them in when it is their turn.

Redis calls nobody. It keeps as many free seats as there are for the first in line (seats.lua), and
a node that reads such a rank asks for the seat as a newcomer would. So there is no notice to lose.

Each change has the node's first few ranks read. A round reads all of them, a page in each call.
"""

import asyncio
from bisect import bisect_left, insort
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from time import monotonic
from typing import Any

from presence_ws.core.policies import Policy
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.line_pushes import (
    FRONT,
    LineEntrant,
    LinePushes,
    LineState,
    WaitingPage,
    queue_message,
)
from presence_ws.features.policies.seat_queue import Answer, Verdict
from presence_ws.features.policies.seats import Seats, room_full
from presence_ws.presence.follower import Follower, Group
from presence_ws.presence.notices import Notices
from presence_ws.presence.outbox import BATCH
from presence_ws.presence.sync import Sync
from presence_ws.presence.topic import Topic, Topics
from presence_ws.presence.waiters import Turn

ROOM_CHANGED = "r"  # as in changes.lua
GIVEN_UP, MOVED_UP = "Q", "<"  # as in line.lua
# Seconds. With the calls and pushes that follow, a place is within 1 s in front and 5 s behind.
READ_GAP, ROUND_GAP = 0.2, 3.5
ROUND_PAGE, RANKS_PER_CHANGE = 1500, 4  # the second: how many cost as much as one of a batch
# An arrival is two changes, so with more than this the outbox would fall behind.
MOST_ASKING = BATCH // 2
REFUSED_PER_TURN = 100
_STAMP = attrgetter("stamp")


class LineTopic(Topic):
    __slots__ = (
        "asking",
        "entrants",
        "just_read",
        "length",
        "order",
        "round_at",
        "round_timer",
        "round_version",
        "seats",
        "state",
        "unread",
        "version",
    )

    def __init__(self, name: str, group: Group, state: LineState) -> None:
        super().__init__(name, group)
        self.entrants: dict[str, LineEntrant] = {}
        self.order: list[LineEntrant] = []
        self.asking: set[str] = set()
        self.just_read: list[LineEntrant] = []
        self.state = state
        self.length = 0
        self.seats = 0  # so many of the first in line may enter
        self.version = ""  # differs whenever a rank may
        self.unread: list[str] = []  # of the round under way, the first in line last
        self.round_at = 0.0
        self.round_version: str | None = None
        self.round_timer: asyncio.TimerHandle | None = None


class _SeatChanges(Follower):
    """A departure frees a seat, and the usual one knows nothing of the line."""

    kind = ROOM_CHANGED

    def __init__(self, lines: "Lines") -> None:
        self._lines = lines

    def on_changed(self, group: Group, names: Sequence[str]) -> None:
        self._lines.on_changed(group, names)

    on_hint = on_changed


class Lines(Topics[LineTopic]):
    kind = "q"  # as in line.lua

    def __init__(self, policies: Policies, seats: Seats, sync: Sync) -> None:
        super().__init__(sync)
        self._policies = policies
        self._seats = seats
        self._waiters = sync.registry.waiters
        self._pushes = LinePushes()
        seats.line_length = self._length_of
        sync.follow(_SeatChanges(self))
        sync.follow(Notices(GIVEN_UP, self._on_given_up))
        sync.follow(Notices(MOVED_UP, self._on_moved_up))
        policies.listeners.append(self._on_policy)

    def _state_of(self, room: str, waiting: int, *, stale: bool) -> LineState:
        shown = None if self._policies.of(room).hide_count else waiting
        return LineState(shown, stale, self.sync.store.settings.ping_interval)

    def message_for(self, room: str, turn: Turn) -> dict[str, object]:
        """The answer to a heartbeat."""
        stale = self.sync.group_of(room).trust.is_stale
        return queue_message(room, turn.place, self._state_of(room, turn.waiting, stale=stale))

    def _length_of(self, room: str) -> int:
        topic = self.find(room)
        return topic.length if topic else 0

    # Sockets.

    def join(self, page: WaitingPage, turn: Turn) -> None:
        """It is sent its place at once."""
        topic = self.open(page.room)
        topic.read_at, topic.length = topic.read_at or monotonic(), turn.waiting
        self.publish(topic)
        waiter = self._waiters.add(topic.name, page.viewer, turn)
        entrant = topic.entrants.get(page.viewer)
        if entrant is None:
            entrant = topic.entrants[page.viewer] = LineEntrant(topic, waiter)
            insort(topic.order, entrant, key=_STAMP)
            topic.subscribers += 1
        entrant.pages += (page,)
        page.on_place(entrant.frame())
        self.on_changed(topic.group, [topic.name])

    def _entrant_of(self, page: WaitingPage) -> LineEntrant | None:
        topic = self.find(page.room)
        entrant = topic.entrants.get(page.viewer) if topic else None
        return entrant if entrant and page in entrant.pages else None

    def frame_for(self, page: WaitingPage) -> bytes:
        """Empty unless it waits."""
        entrant = self._entrant_of(page)
        return entrant.frame() if entrant else b""

    def leave(self, page: WaitingPage, browser: str | None) -> None:
        if entrant := self._entrant_of(page):
            entrant.pages = tuple(each for each in entrant.pages if each is not page)
            if not entrant.pages:
                self._forget(entrant)
                self._waiters.leave(entrant.waiter, browser)

    def let_past(self, page: WaitingPage) -> None:
        """Its viewer needs no seat any more. Their other pages then share theirs."""
        if entrant := self._entrant_of(page):
            self.leave(page, None)
            page.on_seat()
            if not entrant.pages:
                self._waiters.dismiss(page.room, page.viewer)

    def _forget(self, entrant: LineEntrant) -> None:
        topic = self.open(entrant.waiter.room)
        del topic.entrants[entrant.waiter.viewer]
        order = topic.order
        del order[order.index(entrant, bisect_left(order, entrant.stamp, key=_STAMP))]
        self.release(topic)

    def _end(self, entrant: LineEntrant) -> tuple[WaitingPage, ...]:
        """With no grace period. Returns the pages, which have yet to be told."""
        pages, entrant.pages = entrant.pages, ()
        if pages:
            self._forget(entrant)
            self._waiters.dismiss(entrant.waiter.room, entrant.waiter.viewer)
        return pages

    def _on_given_up(self, room: str, viewer: str) -> None:
        """Their browser has signed in or out, and has taken the place along."""
        topic, beats = self.find(room), self.sync.registry.beats
        if topic and viewer in topic.entrants:
            self._refuse([topic.entrants[viewer]])
        self._waiters.dismiss(room, viewer)
        if (beater := beats.get(room, viewer)) and beater.turn:
            beats.dismiss(room, viewer)

    def _on_moved_up(self, room: str, viewer: str, stamp: str) -> None:
        """They waited already, and have now taken over their browser's earlier place."""
        if waiter := self._waiters.get(room, viewer):
            waiter.stamp = min(waiter.stamp, int(stamp))
        if (topic := self.find(room)) and (entrant := topic.entrants.get(viewer)):
            topic.order.remove(entrant)
            entrant.stamp = entrant.waiter.stamp
            insort(topic.order, entrant, key=_STAMP)

    def _on_policy(self, room: str, before: Policy) -> None:
        if topic := self.find(room):
            policy = self._policies.of(room)
            self.publish(topic)
            self.on_changed(topic.group, [room])
            # With no capacity, there is a seat for each of them.
            if policy.capacity is not None and not policy.queue:
                self._refuse(topic.order.copy())

    def _refuse(self, entrants: list[LineEntrant]) -> None:
        for entrant in entrants[-REFUSED_PER_TURN:]:
            for page in self._end(entrant):
                page.on_refused(room_full("the room is full, and has no line for you any more"))
        del entrants[-REFUSED_PER_TURN:]
        if entrants:
            asyncio.get_running_loop().call_soon(self._refuse, entrants)

    # Reading.

    def make(self, name: str, group: Group) -> LineTopic:
        return LineTopic(name, group, self._state_of(name, 0, stale=False))

    def on_dropped(self, topic: LineTopic) -> None:
        if topic.round_timer:
            topic.round_timer.cancel()

    def read_gap(self, topic: LineTopic) -> float:
        return READ_GAP if topic.seats <= FRONT else 0

    def argument(self, name: str) -> tuple[object, int]:
        front, rest = [], []
        if topic := self.find(name):
            first = topic.order[: min(max(FRONT, topic.seats), MOST_ASKING)]
            front = [entrant.waiter.viewer for entrant in first]
            rest = topic.unread[: -ROUND_PAGE - 1 : -1]
        return (front, rest), 2 + (len(front) + len(rest)) // RANKS_PER_CHANGE

    def take(self, topic: LineTopic, argument: Any, value: Any) -> bool:
        # Some who are ahead may be missing. All is read again when the refill has ended.
        if not topic.group.trust.is_whole:
            return False
        (front, rest), (topic.seats, topic.length, topic.version, ranks) = argument, value
        for index, (viewer, rank) in enumerate(zip(front + rest, ranks, strict=True)):
            if entrant := topic.entrants.get(viewer):
                waiter = entrant.waiter
                # A node that comes back late may put its people ahead again.
                if 0 <= rank < waiter.place:
                    waiter.place = rank + 1
                if rank < topic.seats:
                    self._ask(topic, viewer)
                elif waiter.place <= FRONT or index >= len(front):
                    topic.just_read.append(entrant)
        del topic.unread[max(0, len(topic.unread) - len(rest)) :]
        self._plan_round(topic)
        return True

    def publish(self, topic: LineTopic) -> None:
        before, topic.shown_stale = topic.state, topic.stale
        state = topic.state = self._state_of(topic.name, topic.length, stale=topic.stale)
        is_for_all = (before.stale, before.waiting is None) != (state.stale, state.waiting is None)
        self._pushes.tell(topic.order if is_for_all else topic.just_read)
        topic.just_read = []

    def _plan_round(self, topic: LineTopic) -> None:
        order = topic.order
        has_rest = len(order) > FRONT or (order and order[-1].waiter.place > FRONT)
        if topic.unread:
            self.read(topic)
        elif has_rest and topic.version != topic.round_version and not topic.round_timer:
            delay = max(0, topic.round_at + ROUND_GAP - monotonic())
            topic.round_timer = asyncio.get_running_loop().call_later(
                delay, self._begin_round, topic
            )

    def _begin_round(self, topic: LineTopic) -> None:
        topic.round_timer, topic.round_at, topic.round_version = None, monotonic(), topic.version
        topic.unread = [entrant.waiter.viewer for entrant in reversed(topic.order)]
        self.read(topic)

    # Getting in.

    def _ask(self, topic: LineTopic, viewer: str) -> None:
        """It is their turn, or they are not in the line: another tab may have got their seat."""
        if len(topic.asking) >= MOST_ASKING:
            topic.round_version = None  # So the next round finds them again.
        elif viewer not in topic.asking:
            topic.asking.add(viewer)
            self._seats.claim(topic.name, viewer, partial(self._on_answer, topic, viewer))

    def _on_answer(self, topic: LineTopic, viewer: str, answer: Answer) -> None:
        topic.asking.discard(viewer)
        entrant = topic.entrants.get(viewer)
        if answer is Verdict.UNKNOWN:
            topic.round_version = None
            return
        if entrant and isinstance(answer, Turn):
            self._waiters.add(topic.name, viewer, answer)
            self._pushes.tell([entrant])
        elif entrant and answer is Verdict.FULL:
            self._refuse([entrant])
        elif entrant:
            for page in self._end(entrant):
                page.on_seat()
        # A read may have found the same rank again while this was under way.
        self.on_changed(topic.group, [topic.name])
