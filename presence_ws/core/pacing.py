"""How long a room must wait between pushes.

A room's gap grows with what its own pass cost, so a huge room slows itself and not the small ones.
When many rooms together take more than the share, every gap is stretched by the same factor.
"""

CORE_SHARE = 0.5
WINDOW = 1.0
MAX_STRETCH = 100_000.0


class Pacer:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._stretch = 1.0
        self._window_start = 0.0
        self._spent = 0.0

    def gap_after(self, cost: float, now: float) -> float:
        """Account for a pass that took `cost` seconds. Returns the gap from its start."""
        self._spent += cost
        elapsed = now - self._window_start
        if elapsed >= WINDOW:
            overuse = self._spent / elapsed / CORE_SHARE
            self._stretch = min(MAX_STRETCH, max(1.0, self._stretch * overuse))
            self._window_start, self._spent = now, 0.0
        return max(self._interval, cost * self._stretch / CORE_SHARE)
