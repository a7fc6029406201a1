"""When a busy poller should rest between its rounds. Times are seconds.

A request that wakes the node finds the processor's caches cold, and costs more than it does among
others. So a busy poller lets them gather. But clients that send only once they have their answer
would just be slowed. They show themselves by being the very same after each rest.
"""

from collections.abc import Set

REST = 0.005
# Busy is so many wake-ups within that time, which is over two for each rest.
BUSY_WAKEUPS, BUSY_WITHIN = 50, 0.1
# After so many rests in a row that gather nobody else, there are none for that time.
MOST_IN_VAIN, GIVEN_UP_FOR = 4, 1.0


class Rests:
    def __init__(self) -> None:
        self._counted_from = 0.0
        self._wakeups = 0
        self._gathered: Set[int] = frozenset()
        self._in_vain = 0

    def should_begin(self, now: float) -> bool:
        """Input has woken the poller."""
        if now < self._counted_from:
            return False
        if now > self._counted_from + BUSY_WITHIN:
            self._counted_from, self._wakeups = now, 0
        self._wakeups += 1
        return self._wakeups >= BUSY_WAKEUPS

    def should_go_on(self, now: float, gathered: Set[int]) -> bool:
        """A rest has ended, with these descriptors ready."""
        is_in_vain = len(gathered) < 2 or gathered == self._gathered
        self._gathered, self._in_vain = gathered, self._in_vain + 1 if is_in_vain else 0
        if self._in_vain < MOST_IN_VAIN:
            return True
        self._counted_from, self._wakeups, self._in_vain = now + GIVEN_UP_FOR, 0, 0
        return False
