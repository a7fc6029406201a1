"""A reading of the clock and of CPU time, or the difference of two."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(self.seconds - earlier.seconds, self.cpu - earlier.cpu)

    @property
    def share(self) -> float:
        """Of one core."""
        return self.cpu / self.seconds
