"""The figures of one swarm."""

from dataclasses import dataclass

from loadtest.crowd.findings import FindingsSummary

# Above this share of a core, a crowd process is adding delay of its own.
CROWD_LIMIT = 0.85


@dataclass(frozen=True)
class SwarmReport:
    viewers: int
    rooms: int
    processes: int
    fill_seconds: float
    joins_per_second: float
    seconds: float
    churn_joins_per_second: float
    pushes_per_second: float
    most_pushes_to_one_viewer: int
    likes: int
    timed_joins: int
    push_delay_p50_ms: float | None
    push_delay_p99_ms: float | None
    reconnects: int
    shed: int
    stale_messages: int
    failures: dict[str, int]
    crowd_core_share: float
    crowd_was_the_limit: bool
    settle_seconds: float
    wrong_viewers: int
    wrong_examples: list[str]
    exact: bool
    subscriptions: dict[str, FindingsSummary]

    @property
    def passed(self) -> bool:
        is_wrong = any(found.wrong for found in self.subscriptions.values())
        return self.exact and not self.failures and not is_wrong

    def __str__(self) -> str:
        delay = "no join was timed"
        if self.timed_joins:
            delay = (
                f"p50 {self.push_delay_p50_ms} ms, p99 {self.push_delay_p99_ms} ms, "
                f"from each of {self.timed_joins:,} joins to its room's last viewer"
            )
        limit = "; the crowd, not the server, was the limit" if self.crowd_was_the_limit else ""
        wrong = "; ".join(self.wrong_examples) or "nobody is connected"
        exact = f"all exact after {self.settle_seconds} s"
        rows = {
            "viewers": f"{self.viewers:,} in {self.rooms:,} room{'' if self.rooms == 1 else 's'}",
            "fill": f"{self.fill_seconds} s, {self.joins_per_second:,.0f} joins a second",
            "churn": f"{self.seconds} s, {self.churn_joins_per_second:,.0f} joins a second",
            "pushes": f"{self.pushes_per_second:,.0f} a second, "
            f"at most {self.most_pushes_to_one_viewer:,} to one viewer",
            "push delay": delay,
            "likes": f"{self.likes:,}",
            "reconnects": f"{self.reconnects:,}",
            "overload": f"{self.shed:,} refusals, {self.stale_messages:,} stale messages",
            "failures": ", ".join(f"{n:,} {why}" for why, n in self.failures.items()) or "none",
            "crowd": f"{self.processes} × {self.crowd_core_share:.0%} of a core{limit}",
            "last counts": exact if self.exact else f"WRONG: {wrong}",
            **{name: str(found) for name, found in self.subscriptions.items()},
        }
        return "\n".join(f"{name:<12}{text}" for name, text in rows.items() if text != "0")
