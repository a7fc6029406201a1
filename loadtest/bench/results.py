"""The figures that scenarios give, gathered over rounds."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

Figures = dict[str, float | None]

COARSE_MEANS = "the same number on the page, from fewer messages"

LABELS = {
    "push_us": "CPU per delivered push, µs",
    "last_viewer_p50_ms": "change to last viewer, p50, ms",
    "last_viewer_p99_ms": "change to last viewer, p99, ms",
    "memory_bytes": "resident bytes per viewer",
    "node_memory_bytes": "the same, without the history process",
    "join_us": "CPU per join, µs",
    "idle_us": "CPU per idle viewer and ping interval, µs",
    "ping_us": "the same less repeated counts, µs",
    "joins_per_second": "joins a second while filling",
    "fill_shed": "refusals with overloaded while filling",
    "crowd_frame_us": "crowd: CPU per frame, µs",
    "crowd_fill_share": "crowd: share of its core while filling",
    "redis_idle_commands": "Redis: idle commands a second",
    "redis_idle_percent": "Redis: idle CPU, % of a core",
    "redis_join_us": "Redis: CPU per join, µs",
    "redis_leave_us": "Redis: CPU per leave, µs",
    "redis_visit_us": "Redis: CPU for a join and its leave, µs",
    "redis_bytes": "Redis: bytes per viewer",
    "token_join_us": "token: CPU per join, µs",
    "one_node_p50_ms": "quiet room, one node, p50, ms",
    "one_node_p99_ms": "quiet room, one node, p99, ms",
    "two_nodes_p50_ms": "quiet room, two nodes, p50, ms",
    "two_nodes_p99_ms": "quiet room, two nodes, p99, ms",
    "beside_big_p50_ms": "quiet room beside a churning one, p50, ms",
    "beside_big_p99_ms": "quiet room beside a churning one, p99, ms",
    "big_shed": "the churning room: refusals with overloaded",
    "fill_stall_ms": "longest stall while filling, ms",
    "stall_ms": "longest stall, filling or churning, ms",
    "small_redis_idle_commands": "a tenth of the viewers: idle Redis commands a second",
    "lone_memory_bytes": "rooms of one: resident bytes per viewer",
    "lone_idle_us": "rooms of one: CPU per idle viewer and interval, µs",
    "lone_redis_join_us": "rooms of one: Redis CPU per join, µs",
    "lone_redis_leave_us": "rooms of one: Redis CPU per leave, µs",
    "lone_redis_visit_us": "rooms of one: Redis CPU for a join and its leave, µs",
    "lone_fill_shed": "rooms of one: refusals with overloaded",
    "lone_redis_idle_commands": "rooms of one: idle Redis commands a second",
    "coarse_cpu_s": "coarse: server CPU for a minute, s",
    "coarse_redis_cpu_s": "coarse: Redis CPU for a minute, s",
    "coarse_pushes": "coarse: pushes to a viewer in a minute",
    "coarse_joins_per_second": "coarse: arrivals let in, a second",
    "coarse_shed": "coarse: refusals with overloaded",
    "coarse_stale_percent": "coarse: stale messages, %",
    "beside_coarse_p50_ms": "quiet room beside the coarse one, p50, ms",
    "beside_coarse_p99_ms": "quiet room beside the coarse one, p99, ms",
    "churn_shed": "churn: refusals with overloaded",
    "churn_faults": "churn: failures and wrong counts",
    "churn_p50_ms": "churn: join to last viewer, p50, ms",
    "churn_p99_ms": "churn: join to last viewer, p99, ms",
    "churn_memory_bytes": "churn: resident bytes per viewer",
}


@dataclass
class Results:
    # figure -> server -> one value for each round
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, server: str, figures: Mapping[str, float | None]) -> None:
        for figure, value in figures.items():
            if value is not None:
                self.samples.setdefault(figure, {}).setdefault(server, []).append(round(value, 3))

    def median(self, figure: str, server: str) -> float | None:
        values = self.samples.get(figure, {}).get(server)
        return statistics.median(values) if values else None

    def servers(self, figure: str) -> list[str]:
        return list(self.samples.get(figure, {}))
