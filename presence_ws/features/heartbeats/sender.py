"""Carries reported heartbeats to one group, in its sync calls. Sending one twice does no harm."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from presence_ws.core.ids import NO_ROOM
from presence_ws.features.heartbeats.lanes import PER_CALL, Lane, new_part
from presence_ws.presence.group_sync import GroupSync
from presence_ws.presence.outbox import BATCH, BEAT_COST, Row
from presence_ws.presence.sync import Sync

# Why Redis keeps a viewer out: there is no seat, or it cannot tell or take anybody new just now.
FULL, UNKNOWN = "full", "unknown"


class Ask(NamedTuple):
    """Up to PER_CALL beats that Redis may refuse."""

    room: str
    viewers: list[str]
    at: int
    until: int
    on_answer: Callable[[dict[str, str]], None]  # is told who is kept out, and why

    def part(self) -> Row:
        number = len(self.viewers)
        dates = {"since": [self.at] * number, "at": [self.at] * number}
        columns = dates | {"viewers": self.viewers, "till": [self.until] * number}
        part = new_part(self.room, "beat", on_site=self.room == NO_ROOM)
        return part | columns | {"is_asking": True}

    def give_up(self) -> None:
        self.on_answer(dict.fromkeys(self.viewers, UNKNOWN))


class Sender:
    """A Rider."""

    def __init__(
        self, sync: Sync, group: GroupSync, on_unseated: Callable[[str, str], None]
    ) -> None:
        """`on_unseated` is told the room and the viewer of an accepted beat that found no seat."""
        self.rooms, self.site = self._lanes = Lane(on_site=False), Lane(on_site=True)
        self._sync = sync
        self._group = group
        self._on_unseated = on_unseated
        self._asks: deque[Ask] = deque()
        self._sent_asks: list[Ask] = []
        self._sent_parts: list[Row] = []
        self._applied = 0  # calls
        self._was_down = False
        self._caught_up_at = 0  # in calls: until then, beats from an outage are waiting
        group.riders.append(self)

    def ask(self, ask: Ask) -> None:
        if self._group.down:
            ask.give_up()
        else:
            self._asks.append(ask)
            self._group.wake()

    def announce(self) -> None:
        """Call this when the lanes may have got more."""
        if self.rooms.unsent or self.site.unsent:
            self._group.lease.outbox.on_change(bool(self.rooms.unsent))

    async def keep_up(self) -> None:
        """Wait until one more call takes all that is in the lanes now, unless Redis is unwell."""
        group, enough = self._group, self._applied + self._calls_needed() - 1
        while self._applied < enough and self._calls_needed() > 1:
            if group.down or group.lease.refilling or self._is_refilling() or self._sync.stopping:
                return
            await group.catch_up()

    def _calls_needed(self) -> int:
        return max(lane.calls_needed() for lane in self._lanes)

    def _is_refilling(self) -> bool:
        return self.rooms.is_refilling or self.site.is_refilling

    def waiting(self) -> int:
        """Never more than a batch. It is the backend that waits for the rest, and no viewer."""
        asked = sum(len(ask.viewers) for ask in self._sent_asks) + PER_CALL * len(self._asks)
        return min(BATCH, BEAT_COST * max(asked, self.rooms.waiting(), self.site.waiting()))

    def add_to(self, request: dict[str, Any], *, may_ask: bool) -> None:
        if self._is_refilling():
            request["refilling"] = True
        if not (may_ask and self.waiting()):
            return
        if self._was_down:
            self._caught_up_at = self._applied + self._calls_needed() - 1
        self._take_asks()
        now = self._sync.store.now()
        parts = [ask.part() for ask in self._sent_asks]
        self._sent_parts = parts = parts + self.rooms.next_parts(now) + self.site.next_parts(now)
        for part in parts:
            if not part["on_site"] and self._group.lease.outbox.is_limited(part["room"]):
                part["is_limited"] = True
        request["heartbeats"] = {"parts": parts, "is_behind": self._applied < self._caught_up_at}

    def _take_asks(self) -> None:
        budget = PER_CALL - sum(len(ask.viewers) for ask in self._sent_asks)
        while self._asks and len(self._asks[0].viewers) <= budget:
            budget -= len(self._asks[0].viewers)
            self._sent_asks.append(self._asks.popleft())

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> None:
        if "heartbeats" in reply:
            self._on_applied(list(reply["heartbeats"]))
        elif not self.waiting():
            self._was_down = False
        if new_epoch:
            for lane in self._lanes:
                lane.begin_refill()
        if self.waiting() == BATCH:
            self._group.hurry()

    def _on_applied(self, refusals: list[Any]) -> None:
        self._applied += 1
        self._was_down = False
        for lane in self._lanes:
            lane.on_applied()
        asks, self._sent_asks = self._sent_asks, []
        answers: list[dict[str, str]] = [{} for _ in asks]
        for number, viewer, cause in refusals:
            if number <= len(asks):
                answers[number - 1][viewer] = cause
            else:
                self._on_unseated(self._sent_parts[number - 1]["room"], viewer)
        self._sent_parts = []
        for ask, answer in zip(asks, answers, strict=True):
            ask.on_answer(answer)

    def on_failure(self, *, is_down: bool) -> None:
        if is_down:
            asks, self._sent_asks, self._asks = [*self._sent_asks, *self._asks], [], deque()
            self._was_down = True
            for ask in asks:
                ask.give_up()
