"""The numbers that viewers of a room are shown."""

from typing import NamedTuple


class LiveFigures(NamedTuple):
    viewers: int
    recent: int
    total: int
    counters: dict[str, int]

    def at_least(self, known: "LiveFigures") -> "LiveFigures":
        """While Redis is being refilled, a figure that fell is more likely missing than true."""
        counters = {
            name: max(value, self.counters.get(name, value))
            for name, value in known.counters.items()
        }
        return LiveFigures(
            max(self.viewers, known.viewers),
            max(self.recent, known.recent),
            max(self.total, known.total),
            self.counters | counters,
        )
