"""Pages of a sorted set in which many have the same stamp, as those of one refill do."""

import pytest

from presence_ws.presence.listings import SET_PAGE
from presence_ws.presence.query import scored
from tests.presence.harness import SHARD, START

STEMS = ("a", "B", "é", "_", "直", "a0")
ROWS = sorted(
    ((START * 1000 + n % 3, f"{stem}{n}") for stem in STEMS for n in range(10, 20)),
    key=lambda row: (row[0], row[1].encode()),
)


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize("last_leaves", [False, True])
async def test_pages_through_equal_stamps_skip_and_repeat_nobody(harness, newest, last_leaves):
    await harness.redis("ZADD", "room:x", *(part for row in ROWS for part in row))
    request, found = {"set": "room:x", "limit": 7, "newest": newest}, []
    while page := (await harness.store.call(SET_PAGE, SHARD, request))["result"]:
        assert len(page) <= 2 * 7 and len(found) < len(ROWS)
        found += [(stamp, viewer) for viewer, stamp in scored(page)]
        stamp, viewer = found[-1]
        request["after"] = [str(stamp), viewer]
        if last_leaves:
            await harness.redis("ZREM", "room:x", viewer)
    assert found == (ROWS[::-1] if newest else ROWS)
