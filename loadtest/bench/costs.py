"""Telling the CPU of visits from that of pushes, pings and timers, which never stop for them."""

from dataclasses import dataclass

from loadtest.errors import LoadError


@dataclass(frozen=True)
class Work:
    """What the crowd saw a server do over a span, and the CPU seconds of each part."""

    seconds: float
    joins: int = 0
    pushes: int = 0
    pings: int = 0
    node: float = 0
    history: float = 0
    redis: float = 0
    crowd: float = 0
    redis_commands: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*(value + vars(other)[name] for name, value in vars(self).items()))

    def __sub__(self, earlier: "Work") -> "Work":
        return Work(*(value - vars(earlier)[name] for name, value in vars(self).items()))

    @property
    def share(self) -> float:
        """Of the one core that all parts run on."""
        return (self.node + self.history + self.redis) / self.seconds


@dataclass(frozen=True)
class Prices:
    """Three spans in which next to nobody comes or goes, which price all that is not a visit."""

    resting: Work  # with few viewers, so it holds what a server does in any case
    idle: Work  # with all of them
    pushing: Work

    @property
    def push(self) -> float:
        """Two spans with different mixes are two equations in the prices of a push and a ping."""
        idle, pushing = self.idle, self.pushing
        idle_cpu, pushing_cpu = self._above_rest(idle, "node"), self._above_rest(pushing, "node")
        determinant = pushing.pushes * idle.pings - pushing.pings * idle.pushes
        if not idle.pings or determinant <= 0:
            raise LoadError("too few pushes or pings were seen to tell their prices apart")
        return (pushing_cpu * idle.pings - idle_cpu * pushing.pings) / determinant

    def per_visit(self, visits: Work, part: str) -> float:
        """A span must hold as many leaves as joins."""
        push = self.push if part == "node" else 0
        # A ping's price has its pong in it, and a peer's heartbeat to Redis.
        ping = (self._above_rest(self.idle, part) - self.idle.pushes * push) / self.idle.pings
        others = visits.pushes * push + visits.pings * ping
        return (self._above_rest(visits, part) - others) / visits.joins

    def _above_rest(self, span: Work, part: str) -> float:
        resting_share = getattr(self.resting, part) / self.resting.seconds
        return float(getattr(span, part) - resting_share * span.seconds)
