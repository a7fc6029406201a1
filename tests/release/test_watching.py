"""A release keeps no log of statuses, and still its users can be watched."""

import asyncio

from tests.gateway.watching import knows, shows
from tests.release.support import Installation, ready, token


async def test_users_and_rooms_on_a_released_node_are_watched_from_ours(release, join, shared):
    with Installation(release, "none") as installation:
        spawned = installation.spawn_released(), installation.spawn_present(top_rooms="*")
        old, new = await asyncio.gather(*map(ready, spawned))
        page = await shared(new, token=token("watcher", watch=["ann"]))
        await page.say("watch_viewers", viewers=["ann"])
        await page.say("watch_top", glob="*", limit=5)
        await knows(page, "ann", "offline")

        ann = await join(old, "hall", token=token("ann"))
        await knows(page, "ann", "online")
        await shows(page, "top", [("hall", 1)])
        await ann.send({"type": "status", "status": "away"})
        await knows(page, "ann", "away")
