"""A page of ten viewers from the middle of a room, which is written straight into Redis."""

import statistics

from loadtest.deployment import Deployment
from loadtest.features.setup import FeatureResult, FeatureSetup, operator_client
from presence_ws.core.ids import shard_of
from presence_ws.presence.keys import shard_key

PAGE, READS, BATCH = 10, 200, 10_000
# A viewer arrives each microsecond, and the middle one at this time.
MIDDLE, MIDDLE_MICROSECONDS = "2026-01-01T00:00:00Z", 1_767_225_600_000_000
_FILL_ROOM = """
for n = ARGV[1], ARGV[2] do
  redis.call('ZADD', KEYS[1], string.format('%d', ARGV[3] + n), 'viewer-' .. n)
end
"""


async def listing(setup: FeatureSetup) -> FeatureResult:
    result = FeatureResult(f"A page of {PAGE} viewers from the API")
    query = {"order": "oldest", "since": MIDDLE, "limit": str(PAGE)}
    lengths = set()
    with Deployment(setup.flags) as deployment:
        async with operator_client(deployment.node()) as api:
            for size in (PAGE, setup.scaled(1_000_000, least=2 * PAGE)):
                path = f"/v1/rooms/{_fill_room(deployment, size)}/viewers"
                answers = [await api.get(path, params=query) for _ in range(setup.scaled(READS))]
                lengths |= {len(each.raise_for_status().json()["items"]) for each in answers}
                median = statistics.median(each.elapsed.total_seconds() for each in answers)
                result.figures[f"in a room of {size:,}"] = f"{median * 1000:.2f} ms, median"
    result.checks["every page is full"] = lengths == {PAGE}
    return result


def _fill_room(deployment: Deployment, size: int) -> str:
    room = f"room-of-{size}"
    key = shard_key("presence", shard_of(room), f"room:{room}")
    first = MIDDLE_MICROSECONDS - (size - PAGE) // 2
    for start in range(0, size, BATCH):
        deployment.redis.call(
            "EVAL", _FILL_ROOM, 1, key, start, min(size, start + BATCH) - 1, first
        )
    return room
