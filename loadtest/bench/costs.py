"""Telling apart the CPU spent on joins, pushes and pings, which never stop for one another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """A server's CPU seconds over a span, and what the crowd saw it do."""

    seconds: float
    cpu: float
    joins: int
    pushes: int
    pings: int
    crowd_cpu: float = 0

    def __sub__(self, earlier: "Work") -> "Work":
        return Work(*(value - vars(earlier)[name] for name, value in vars(self).items()))

    @property
    def share(self) -> float:
        return self.cpu / self.seconds


@dataclass(frozen=True)
class Prices:
    """CPU seconds for one of each. A ping's includes its pong and any background work."""

    push: float
    ping: float

    @classmethod
    def solve(cls, pushing: Work, idle: Work) -> "Prices":
        """Two spans with different mixes are two equations in the two prices."""
        determinant = pushing.pushes * idle.pings - pushing.pings * idle.pushes
        return cls(
            push=(pushing.cpu * idle.pings - idle.cpu * pushing.pings) / determinant,
            ping=(idle.cpu * pushing.pushes - pushing.cpu * idle.pushes) / determinant,
        )

    def per_join(self, filling: Work) -> float:
        others = filling.pushes * self.push + filling.pings * self.ping
        return (filling.cpu - others) / filling.joins
