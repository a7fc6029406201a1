"""Watches while Redis, pub/sub or another node fails."""

import asyncio

import pytest

from tests.gateway.watching import FLAGS, counts, knows, shows, statuses, token

pytestmark = pytest.mark.without_history

LIVE = [("live-a", 1)]


async def watch_everything(shared, node):
    page = await shared(node, token=token("watcher", watch_globs=["*"]))
    await page.say("watch_rooms", rooms=["live-a"])
    await page.say("watch_top", glob="live-*", limit=10)
    await page.say("watch_viewers", viewers=["ann"])
    return page


async def sees_ann(page, *, stale=False):
    await shows(page, "rooms", LIVE, stale=stale)
    await shows(page, "top", LIVE, stale=stale)
    await knows(page, "ann", "online", stale=stale)


async def test_nothing_false_is_sent_while_redis_is_away_or_refilling(
    serve, own_redis, shared, join, operator
):
    nodes = [serve(wait=False, redis=own_redis.url, **FLAGS) for _ in range(2)]
    near, far = (node.wait_ready() for node in nodes)
    await (await join(near, "live-a", token=token("ann"))).sees(1)
    early = await watch_everything(shared, near)
    await sees_ann(early)
    early.messages.clear()

    own_redis.kill()
    await shows(early, "rooms", LIVE, stale=True)
    await shows(early, "top", LIVE, stale=True)
    await early.gets("viewers", stale=True)
    polled = await operator(near, "").read("/v1/counts", room="live-a")
    assert (counts(polled), polled["stale"]) == (LIVE, True)

    # This node has never heard of the room or the user.
    late = await watch_everything(shared, far)
    for kind in ("rooms", "top", "viewers"):
        assert (await late.gets(kind, stale=True))["items"] == []
    asked = {"room": "live-a", "glob": "live-*", "viewer": "ann", "token": token("ann")}
    for path in ("counts", "top", "statuses"):
        answer = await operator(far, "").get(f"/v1/{path}", params=asked)
        assert (answer.status_code, answer.json()["code"]) == (503, "store_unavailable")

    await asyncio.to_thread(own_redis.start)
    await sees_ann(late)
    await shows(early, "rooms", LIVE)
    await shows(early, "top", LIVE)
    await early.until(lambda: "stale" not in early.got("viewers")[-1])
    assert (statuses(early, "ann"), statuses(late, "ann")) == ([], ["online"])
    assert all(counts(each) == LIVE for each in early.got("rooms") + early.got("top"))
    assert all(counts(each) in ([], LIVE) for each in late.got("rooms") + late.got("top"))


async def test_changes_arrive_with_no_notification_and_a_crash_leaves_no_ghost(
    serve, own_redis, shared, join
):
    own_redis.call("ACL", "SETUSER", "default", "-publish")
    nodes = [serve(wait=False, redis=own_redis.url, **FLAGS) for _ in range(2)]
    near, far = (node.wait_ready() for node in nodes)
    page = await watch_everything(shared, near)
    await shows(page, "top", [])
    await knows(page, "ann", "offline")

    await join(far, "live-a", token=token("ann"))
    await sees_ann(page)

    far.kill()
    await shows(page, "rooms", [("live-a", 0)])
    await shows(page, "top", [])
    assert (await knows(page, "ann", "offline"))["last_seen"]
