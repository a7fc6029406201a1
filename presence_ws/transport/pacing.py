"""How often a room's pushes can be afforded."""

# Of the node's core. The rest is for joins, and for Redis and history where they share the machine.
CORE_SHARE = 0.5
# Seconds over which that share is measured: several pushes of a busy room.
WINDOW = 1.0


class PushPace:
    """A room's gap grows with what its own pass cost, so a huge room slows only itself.

    When many rooms together take more than the share, every gap is stretched by the same factor.
    """

    def __init__(self, longest_gap: float, cores: float = 1) -> None:
        self._share = CORE_SHARE * min(1, cores)
        self._longest_gap = longest_gap
        self._stretch = 1.0
        self._window_start = 0.0
        self._spent = 0.0
        self._can_stretch = False

    def gap_after(self, cost: float, now: float) -> float:
        """Account for a pass that took `cost` seconds. Returns the gap from its start."""
        self._spent += cost
        self._can_stretch |= cost * self._stretch / self._share < self._longest_gap
        elapsed = now - self._window_start
        if elapsed >= WINDOW:
            overuse = self._spent / elapsed / self._share
            if overuse < 1 or self._can_stretch:
                self._stretch = max(1.0, self._stretch * overuse)
            self._window_start, self._spent, self._can_stretch = now, 0.0, False
        return min(self._longest_gap, cost * self._stretch / self._share)
