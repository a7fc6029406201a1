"""What a release left in SQL and in Redis opens whole in the present code.

It is one story, because starting servers is what takes the time.
"""

import asyncio
import json

import pytest

from loadtest.rig import RELEASES
from tests.release.support import (
    BANNED,
    TODAY,
    answers,
    cut_to,
    page,
    ready,
    refusal,
    token,
    write,
)
from tests.support import eventually, segment

# `settled` is wholly archived when the release is killed, `busy` in part, and `fresh` not at all.
SETTLED_NAME = "直播/100%"
SETTLED = f"/v1/rooms/{segment(SETTLED_NAME)}"
BUSY, FRESH, ERASED = (f"/v1/rooms/{name}" for name in ("busy", "fresh", "erased"))

KEYED = [
    (f"{SETTLED}/shows", None),
    (f"{SETTLED}/counters/sales", {"by": 3}),
    (f"{SETTLED}/views", {"viewer": "reader", "ip": "203.0.113.7"}),
]
BANS = {"troll": None, "heckler": "busy", "latecomer": None}
ERASURES = {
    "/v1/site/visits?viewer=forgotten": {"items": []},
    "/v1/viewers/forgotten/days": {"days": []},
    "/v1/viewers/forgotten": {"last_seen": None},
    ERASED: {"total": 0, "peak": 0, "counters": {"likes": 0}},
    f"{ERASED}/visits": {"items": []},
    f"{ERASED}/stats": {"pv": 0, "uv": 0, "counters": {}},
}
UNARCHIVED = {
    BUSY: {"count": 0, "total": 2, "peak": 2, "counters": {"likes": 7}},
    f"{BUSY}/stats": {"pv": 3, "uv": 2, "ips": 1, "peak": 2, "counters": {"likes": 7}},
    f"{BUSY}/shows": {"items": [{"total": 2, "peak": 2, "counters": {"likes": 7}}]},
    f"{BUSY}/first": page("viewer", "ann", "cy"),
    f"{BUSY}/visits": page("viewer", "ann", "ann", "cy"),
    FRESH: {"count": 0, "total": 1, "peak": 1, "counters": {"likes": 0, "sales": 9}},
    f"{FRESH}/stats": {"pv": 2, "uv": 2, "ips": 2, "peak": 1, "counters": {"sales": 9}},
    f"{FRESH}/visits": page("viewer", "di"),
    "/v1/viewers/di/days": {"days": [TODAY]},
    "/v1/site/stats": {"pv": 10, "uv": 7, "ips": 3, "counters": {"likes": 11, "sales": 14}},
}


@pytest.mark.parametrize("release", RELEASES, indirect=True, ids=lambda commit: commit[:7])
async def test_the_data_of_a_killed_release_opens_whole(installation, join, operator):
    async def enter(node, room, user):
        viewer = await join(node, room, token=token(user))
        await viewer.sees()
        return viewer

    async with installation.receiver() as receiver:
        receiver.mode = 503
        # It archives only when an erasure or a new show makes it.
        old = await ready(installation.spawn_released(archive_interval=3600, retention_days=365))
        api = operator(old)
        first_answers = await write_and_archive(api, lambda *who: enter(old, *who))
        archived = await read_archived(api)
        await write_to_redis_alone(api, lambda *who: enter(old, *who))
        bans = await read_all(api, [f"/v1/viewers/{each}/bans" for each in [*BANS, "pardoned"]])
        last_seen = await read_all(api, ["/v1/viewers/bea"])
        await eventually(lambda: receiver.requests)
        await asyncio.to_thread(old.kill)
        assert "fresh" not in installation.sql("SELECT name FROM presence_rooms")
        assert "latecomer" not in installation.sql("SELECT viewer FROM presence_bans")

        receiver.hang_up()
        refused = list(receiver.requests)
        receiver.mode = 200
        new = await ready(installation.spawn_present())
        api = operator(new)
        everything = archived | bans | ERASURES | UNARCHIVED
        await answers(api, everything | last_seen)
        await check_events(receiver, refused)
        await check_keys(api, first_answers)
        await check_reports(api, installation)
        await check_bans(new, join)
        await answers(api, everything)
        assert [path for path in everything if "partial" in await api.read(path)] == []
        assert (await api.read("/v1/keys/current"))["retention_days"] == 365
        await eventually(
            lambda: "latecomer" in installation.sql("SELECT viewer FROM presence_bans")
        )

        for primary in installation.redis.primaries:
            primary.call("FLUSHALL")
        await answers(api, everything)
        await check_bans(new, join)
        await check_the_show_goes_on(api, lambda *who: enter(new, *who))


async def write_and_archive(api, enter):
    """Returns the answers to the requests that have idempotency keys."""
    ann = await enter(SETTLED_NAME, "ann")
    await ann.send({"type": "add", "counter": "likes", "by": 4})
    await ann.sees(counters={"likes": 4})
    first_answers = [await write(api, "POST", *request, key="first") for request in KEYED]
    others = [(SETTLED_NAME, "forgotten"), (SETTLED_NAME, "bea"), ("busy", "ann"), ("erased", "ed")]
    viewers = [ann, *[await enter(*who) for who in others]]
    await write(api, "POST", f"{BUSY}/counters/likes", {"by": 2})
    await write(api, "POST", f"{ERASED}/counters/sales", {"by": 2})
    for viewer in viewers:
        await viewer.close()
    await answers(api, {"/v1/site": {"count": 0, "rooms": 0}})

    for viewer in ("troll", "heckler", "pardoned"):
        await ban(api, viewer)
    await write(api, "DELETE", ERASED)
    await write(api, "DELETE", "/v1/viewers/pardoned/bans")
    await write(api, "DELETE", "/v1/viewers/forgotten")
    return first_answers


async def read_archived(api):
    await answers(api, ERASURES | {f"{SETTLED}/shows": page("total", 3, 1)})
    earlier = (await api.read(f"{SETTLED}/shows"))["items"][1]["id"]
    reports = ["shows", "stats", "visits", "first", f"first?show={earlier}"]
    paths = [SETTLED, *(f"{SETTLED}/{report}" for report in reports), "/v1/viewers/reader/days"]
    archived = await read_all(api, paths)
    # It is kept in Redis alone, and only for minutes.
    del archived[SETTLED]["recent"]
    for answer in archived.values():
        answer.pop("complete_at", None)
    return archived


async def write_to_redis_alone(api, enter):
    await enter("busy", "ann")
    await enter("busy", "cy")
    await enter("fresh", "di")
    await write(api, "POST", f"{BUSY}/counters/likes", {"by": 5})
    await write(api, "POST", f"{FRESH}/counters/sales", {"by": 9})
    await write(api, "POST", f"{FRESH}/views", {"viewer": "reader", "ip": "203.0.113.8"})
    await ban(api, "latecomer")


async def ban(api, viewer):
    order = {"room": BANS.get(viewer), "ban_seconds": 3600}
    await write(api, "POST", f"/v1/viewers/{viewer}/kick", order)


async def read_all(api, paths):
    return {path: await api.read(path) for path in paths}


async def check_events(receiver, refused):
    """The release delivered none. The last leaves are of those who were on it when it died."""
    visit = ["room.occupied", "viewer.joined", "viewer.left", "room.vacated"]
    pair = ["room.occupied", *["viewer.joined"] * 2, *["viewer.left"] * 2, "room.vacated"]
    await eventually(lambda: receiver.types(room="busy") == visit + pair)
    await eventually(lambda: receiver.types(room="fresh") == visit)
    whole = ["viewer.joined", "viewer.left", "viewer.offline", "viewer.online"]
    await eventually(lambda: sorted(receiver.types(viewer="bea")) == whole)
    assert receiver.events(type="presence.reset") == []

    # A receiver that stored an event and then failed knows the repeat by its id.
    offered = [event for request in refused for event in json.loads(request.body)["events"]]
    await eventually(lambda: all(receiver.events(**event) for event in offered))


async def check_keys(api, first_answers):
    for request, first in zip(KEYED, first_answers, strict=True):
        assert cut_to(first, await write(api, "POST", *request, key="first")) == first
    headers = {"Idempotency-Key": "first"}
    other = await api.post(f"{SETTLED}/counters/sales", json={"by": 4}, headers=headers)
    assert (other.status_code, other.json()["code"]) == (422, "idempotency_key_reused")


async def check_reports(api, installation):
    """The release's shows get the figures that it did not have."""
    shows = (await api.read(f"{SETTLED}/shows"))["items"]
    later, earlier = [await api.read(f"{SETTLED}/shows/{show['id']}") for show in shows]
    # Nobody started the earlier one, so the user who was in both is not a returning one.
    assert [(each["users"], each["returning"]) for each in (earlier, later)] == [(1, 0), (2, 0)]
    assert (later["title"], later["off_air"]) == (None, False)
    whole = (await api.read(f"{SETTLED}/stats"))["watch_seconds"]
    assert whole - earlier["watch_seconds"] - later["watch_seconds"] in (0, 1)
    attendance = (await api.read(f"{SETTLED}/shows/current/viewers"))["items"]
    assert sorted(item["viewer"] for item in attendance) == ["ann", "bea"]
    await eventually(lambda: all(installation.sql("SELECT settled FROM presence_shows")))


async def check_bans(node, join):
    for viewer in BANS:
        assert await refusal(await join(node, "busy", token=token(viewer), observe=1)) == BANNED
    await (await join(node, "busy", token=token("pardoned"), observe=1)).sees()
    await (await join(node, "fresh", token=token("heckler"), observe=1)).sees()


async def check_the_show_goes_on(api, enter):
    """Somebody whom the release counted is not counted again, in a total or in a sketch."""
    await enter(SETTLED_NAME, "bea")
    await enter(SETTLED_NAME, "newcomer")
    await write(api, "POST", f"{SETTLED}/counters/sales", {"by": 1})
    expected = {
        SETTLED: {"count": 2, "total": 4, "peak": 3, "counters": {"likes": 0, "sales": 4}},
        f"{SETTLED}/shows": page("total", 4, 1),
        # Addresses now have keyed digests, so on this day ours counts once more.
        f"{SETTLED}/stats": {"pv": 6, "uv": 5, "ips": 3, "counters": {"likes": 4, "sales": 4}},
        f"{SETTLED}/first": page("viewer", "ann", "bea", "newcomer"),
    }
    await answers(api, expected)
