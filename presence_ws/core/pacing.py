"""How often to push to a room, and to call a shard: at once when quiet, in batches when busy."""

CORE_SHARE = 0.5
WINDOW = 1.0
MAX_STRETCH = 100_000.0

CALL_BURST = 4


class PushPace:
    """A room's gap grows with what its own pass cost, so a huge room slows only itself.

    When many rooms together take more than the share, every gap is stretched by the same factor.
    """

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


class CallPace:
    """A call costs as much as several joins do, so a busy shard's changes wait and share one.

    After a short burst, `gap` holds calls to one in each `busy_gap`.
    """

    def __init__(self, busy_gap: float) -> None:
        self.gap = 0.0
        self.busy_gap = busy_gap
        self._bucket_full_at = 0.0

    def note_call(self, now: float) -> None:
        allowance = (CALL_BURST - 1) * self.busy_gap
        owed = min(max(self._bucket_full_at - now, 0.0), allowance) + self.busy_gap
        self._bucket_full_at = now + owed
        self.gap = max(0.0, owed - allowance)
