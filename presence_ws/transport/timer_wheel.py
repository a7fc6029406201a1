"""One timer for every socket's pings, silence and deadlines.

Time here is a count of ticks. Those that a busy loop misses are made up, so that pings keep their
interval. Those of a longer freeze are not, so that it does not count as silence of the clients.
"""

import asyncio
import math
from collections import defaultdict
from time import monotonic
from typing import Protocol

from presence_ws import metrics

LONGEST_TICK = 0.1
# A slot's sockets are pinged in one tick. Beyond this many, newcomers go to a neighbouring slot.
CROWDED_SLOT = 200


class Timed(Protocol):
    def on_deadline(self) -> None: ...


class Pinged(Timed, Protocol):
    last_heard_tick: int

    def ping(self) -> None: ...


class TimerWheel:
    def __init__(self, ping_interval: float, timeout: float) -> None:
        self._slot_count = max(4, math.ceil(ping_interval / LONGEST_TICK))
        self._tick_length = ping_interval / self._slot_count
        self.tick = 0
        self.timeout = self.ticks(timeout)
        # Ticks that are made up shorten the time that a pong has, so only by a quarter.
        self._most_made_up = (timeout - ping_interval) / 4
        # Lists: a slot is short enough to search, and a set would take four times the memory.
        self._slots: defaultdict[int, list[Pinged]] = defaultdict(list)
        self._members = 0
        self._deadlines: defaultdict[int, set[Timed]] = defaultdict(set)

    def ticks(self, seconds: float) -> int:
        # One more, since part of the current tick has gone already.
        return math.ceil(seconds / self._tick_length) + 1

    def add(self, socket: Pinged) -> int:
        """Ping a socket from about one interval on. Returns the slot to remove it from."""
        self._members += 1
        crowded = max(CROWDED_SLOT, 2 * self._members // self._slot_count)
        slot = self.tick % self._slot_count
        while len(self._slots[slot]) > crowded:
            slot = (slot - 1) % self._slot_count
        self._slots[slot].append(socket)
        return slot

    def remove(self, socket: Pinged, slot: int) -> None:
        self._members -= 1
        self._slots[slot].remove(socket)

    def sockets(self) -> list[Pinged]:
        return [socket for slot in self._slots.values() for socket in slot]

    def set_deadline(self, owner: Timed, seconds: float) -> int:
        tick = self.tick + self.ticks(seconds)
        self._deadlines[tick].add(owner)
        return tick

    def clear_deadline(self, owner: Timed, tick: int) -> None:
        if tick in self._deadlines:
            self._deadlines[tick].discard(owner)

    def turn(self) -> None:
        now = self.tick = self.tick + 1
        next_visit = now + self._slot_count
        for socket in tuple(self._slots.get(now % self._slot_count, ())):
            silent_at = socket.last_heard_tick + self.timeout
            if silent_at < next_visit:
                self._deadlines[max(now, silent_at)].add(socket)
            socket.ping()
        for owner in self._deadlines.pop(now, ()):
            owner.on_deadline()

    async def run(self) -> None:
        due = monotonic()
        while True:
            due += self._tick_length
            await asyncio.sleep(due - monotonic())
            lag = max(0.0, monotonic() - due)
            metrics.LOOP_LAG.observe(lag)
            missed = int(lag / self._tick_length)
            due += missed * self._tick_length
            for _ in range(1 + min(missed, int(self._most_made_up / self._tick_length))):
                self.turn()
