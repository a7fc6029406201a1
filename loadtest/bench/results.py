"""The figures that scenarios give, gathered over rounds."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

Figures = dict[str, float | None]

SHAPES = {
    f"{shape}_{who}": f"{title}, {who}"
    for shape, title in (
        ("rush", "A rush"),
        ("room", "200 a second in one room"),
        ("rooms", "200 a second over 1,000 rooms"),
    )
    for who in ("guests", "users")
}
PART_NAMES = {"node": "node", "history": "history", "redis": "Redis"}

VISITS = {f"{shape}_us": title for shape, title in SHAPES.items()}
VISIT_PARTS = {
    f"{shape}_{part}_us": f"{title}: {name}"
    for part, name in PART_NAMES.items()
    for shape, title in SHAPES.items()
}
FULL_ROOM = {
    "push_us": "CPU per delivered push, µs",
    "last_viewer_p50_ms": "Change to last viewer, p50, ms",
    "last_viewer_p99_ms": "Change to last viewer, p99, ms",
    "memory_bytes": "Resident bytes per viewer",
    "node_memory_bytes": "The same without history",
    "idle_us": "CPU per idle viewer and ping interval, µs",
    "redis_bytes_guests": "Redis bytes per present guest",
    "redis_bytes_users": "Redis bytes per present user",
    "redis_idle_commands": "Idle Redis commands a second",
    "redis_idle_growth": "The same, × those with 100 viewers",
    "flush_exact_s": "Exact again after FLUSHALL, with no low count unmarked, s",
}
OTHER_LOADS = {
    "one_node_p50_ms": "quiet room, one node, p50, ms",
    "one_node_p99_ms": "quiet room, one node, p99, ms",
    "two_nodes_p50_ms": "quiet room, two nodes, p50, ms",
    "two_nodes_p99_ms": "quiet room, two nodes, p99, ms",
    "beside_big_p50_ms": "quiet room beside a churning one, p50, ms",
    "beside_big_p99_ms": "quiet room beside a churning one, p99, ms",
    "big_shed": "the churning room: refusals with overloaded",
    "fill_stall_ms": "longest stall while filling, ms",
    "stall_ms": "longest stall, filling or churning, ms",
    "coarse_cpu_s": "coarse: server CPU for a minute, s",
    "coarse_redis_cpu_s": "coarse: Redis CPU for a minute, s",
    "coarse_pushes": "coarse: pushes to a viewer in a minute",
    "coarse_joins_per_second": "coarse: arrivals let in, a second",
    "coarse_shed": "coarse: refusals with overloaded",
    "coarse_stale_percent": "coarse: stale messages, %",
    "beside_coarse_p50_ms": "quiet room beside the coarse one, p50, ms",
    "beside_coarse_p99_ms": "quiet room beside the coarse one, p99, ms",
}
REQUESTS = {
    f"{name}{part}_us": title + suffix
    for name, title in (("heartbeat", "A heartbeat"), ("poll", "A poll"), ("state", "A state"))
    for part, suffix in (("", ""), ("_node", ": node"), ("_redis", ": Redis"))
}
# By heading, the figures of each table and their labels.
TABLES = {
    "CPU for a visit, µs": VISITS,
    "CPU for a visit by part, µs": VISIT_PARTS,
    "A full room": FULL_ROOM,
    "CPU for a request or a message, µs": REQUESTS,
    "Other loads": OTHER_LOADS,
}
# These say how far the others can be trusted, and appear in the report's notes.
CAVEATS = {
    "visits_shed": "visits: refusals with overloaded",
    "steady_share": "the most of its core that a steady flow took",
    "crowd_frame_us": "crowd: CPU per frame, µs",
}
LABELS = VISITS | VISIT_PARTS | FULL_ROOM | REQUESTS | OTHER_LOADS | CAVEATS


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
