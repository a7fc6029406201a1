"""How large a run is, and the timers from which its tolerances follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from presence_ws.presence.store import RENEWALS_PER_LEASE
from presence_ws.settings import Settings


@dataclass(frozen=True)
class Scale:
    viewers: int
    # Joins a second, and as many leaves.
    churn: float
    nodes: int = 3
    # Seconds that Redis or SQL stays away, at least and at most.
    outage: tuple[float, float] = (5, 60)
    # Seconds until Sentinel or Cluster gives a server up.
    failure_after: float = 5
    # Flags of `serve` that differ from the defaults.
    timers: Mapping[str, float] = field(default_factory=dict)

    @property
    def lease(self) -> float:
        return self.timers.get("lease", Settings().lease)

    @property
    def renewal(self) -> float:
        return self.lease / RENEWALS_PER_LEASE

    @property
    def grace(self) -> float:
        return self.timers.get("grace", Settings().grace)

    @property
    def archive_interval(self) -> float:
        return self.timers.get("archive_interval", Settings().archive_interval)

    @property
    def history_overdue(self) -> float:
        """The manual's limit on how far behind an answer may be without being marked stale."""
        return 2 * self.archive_interval + max(self.lease, 5)
