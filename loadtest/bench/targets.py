"""What the figures must be. Each is an upper limit, on a figure or on a ratio of two."""

from dataclasses import dataclass
from typing import Literal

from loadtest.bench.results import COARSE_MEANS, Results
from loadtest.bench.setup import OURS, RELEASE

FLAT = 1.2


@dataclass(frozen=True)
class TargetResult:
    target: str
    limit: float
    value: float | None
    verdict: Literal["met", "missed", "not measured"]


@dataclass(frozen=True)
class Target:
    name: str
    figure: str
    limit: float
    # Divide by this server's figure of the same name, or by `other_figure`.
    server: str | None = None
    other_figure: str | None = None

    def judge(self, results: Results) -> TargetResult:
        value = results.median(self.figure, OURS)
        if value is not None and (self.server or self.other_figure):
            other = results.median(self.other_figure or self.figure, self.server or OURS)
            value = value / other if other else None
        if value is None:
            return TargetResult(self.name, self.limit, None, "not measured")
        return TargetResult(
            self.name, self.limit, value, "met" if value <= self.limit else "missed"
        )


STOCK = "websockets"
SMALL = "small_redis_idle_commands"

TARGETS = [
    Target("bytes per viewer, history included, × Bun", "memory_bytes", 1.0, "bun"),
    Target(
        "bytes per viewer, the node alone, × Bun", "node_memory_bytes", 0.7, "bun", "memory_bytes"
    ),
    Target("CPU per push, × Bun", "push_us", 1.15, "bun"),
    Target("CPU per join, × the release", "join_us", 0.6, RELEASE),
    Target("Redis CPU for a join and its leave, × the release", "redis_visit_us", 0.5, RELEASE),
    Target("the same in rooms of one, × the release", "lone_redis_visit_us", 0.65, RELEASE),
    Target(f"coarse=count, CPU × Bun: {COARSE_MEANS}", "coarse_cpu_s", 0.35, "bun"),
    Target("quiet room beside the coarse one, p99 ms", "beside_coarse_p99_ms", 50),
    Target(
        "idle Redis commands, × a tenth of the viewers", "redis_idle_commands", FLAT, None, SMALL
    ),
    Target("CPU per push, × websockets", "push_us", 0.7, STOCK),
    Target("change to last viewer p99, × Bun", "last_viewer_p99_ms", 1.2, "bun"),
    Target("bytes per viewer, × websockets", "memory_bytes", 1 / 6, STOCK),
    Target("CPU per guest join, × websockets", "join_us", 0.35, STOCK),
    Target("CPU per token join, × websockets", "token_join_us", 0.45, STOCK, "join_us"),
    Target("idle CPU, × websockets", "idle_us", 0.5, STOCK),
    Target("quiet room, one node, p99 ms", "one_node_p99_ms", 25),
    Target("quiet room, two nodes, p99 ms", "two_nodes_p99_ms", 10),
    Target("quiet room beside a churning one, p99 ms", "beside_big_p99_ms", 50),
    Target("rooms of one, bytes per viewer", "lone_memory_bytes", 5000),
    Target(
        "rooms of one, idle Redis commands, × a tenth",
        "lone_redis_idle_commands",
        FLAT,
        None,
        SMALL,
    ),
    Target("longest stall of the event loop, ms", "stall_ms", 50),
    Target("a minute of churn, failures and wrong counts", "churn_faults", 0),
    Target("a minute of churn, bytes per viewer", "churn_memory_bytes", 4000),
]
