"""No viewer's message shows a hidden count, by what it says or by when it comes."""

import asyncio

from tests.api.support import beat, token
from tests.policy.support import outcome, set_policy
from tests.support import eventually

NUMBERS = {"count", "recent", "total", "users"}


def is_hidden(message):
    return message.get("hidden") is True and not NUMBERS & message.keys()


async def test_http_hides_it_from_viewers_and_not_from_operators(api, pages, room):
    await set_policy(api, room, hide_count=True)
    page, path = pages[1], f"/v1/rooms/{room}"
    assert is_hidden((await beat(page, room, token=token(room))).json())
    assert is_hidden(await page.read(f"{path}/count"))
    assert is_hidden((await page.read("/v1/counts", room=room))["items"][0])
    for limit in (1, 1000):
        members = await page.read(f"{path}/members", limit=limit)
        assert is_hidden(members)
        assert len(members["items"]) == 1

    await api.sees(path, count=1)
    await api.sees(f"{path}/count", count=1, hidden=None)
    await api.sees(f"{path}/members", users=1, hidden=None)


async def test_the_members_cannot_be_counted_by_paging(api, pages, room):
    page, path = pages[1], f"/v1/rooms/{room}/members"
    await asyncio.gather(*(beat(page, room, token=token(f"{room}-{n}")) for n in range(101)))
    cursor = (await page.read(path, limit=10))["next"]
    await set_policy(api, room, hide_count=True)
    first = await page.read(path, limit=1000)
    assert (len(first["items"]), first["more"], first["next"]) == (100, True, None)
    assert (await page.get(path, params={"cursor": cursor})).json()["code"] == "members_forbidden"
    assert len((await api.read(path, cursor=cursor))["items"]) == 91


async def test_a_list_that_was_just_polled_hides_it_once_the_change_is_answered(api, pages, prefix):
    room, page = f"{prefix}-ranked", pages[1]
    await beat(page, room, guest="a")

    async def is_ranked():
        top = await page.read("/v1/top", glob="t*-ranked*")
        return room in [item["room"] for item in top["items"]]

    await eventually(is_ranked)
    assert (await page.read("/v1/counts", room=room))["items"][0]["count"] == 1
    await set_policy(api, room, hide_count=True)
    ranked, counts = await asyncio.gather(is_ranked(), page.read("/v1/counts", room=room))
    assert not ranked
    assert is_hidden(counts["items"][0])


async def test_open_sockets_follow_the_policy_and_get_no_push_for_an_arrival(
    nodes, api, join, shared, prefix
):
    room, other = f"{prefix}-ranked", f"{prefix}-ranked-too"
    first = await join(nodes[0], room, guest="first")
    await join(nodes[0], other, guest="first")
    coarse = await join(nodes[1], room, observe=1, coarse="count")
    page = await shared(nodes[1], room=room, observe=1, members=5)
    await page.say("watch_rooms", rooms=[room])
    await page.say("watch_top", glob="t*-ranked*", limit=100)

    def shows(hidden):
        assert all(page.got(kind) for kind in ("count", "members", "rooms", "top"))
        newest = [page.states[-1], page.got("members")[-1], *page.got("rooms")[-1]["items"]]
        newest += [*first.states[-1:], *coarse.states[-1:]]
        ranked = [item["room"] for item in page.got("top")[-1]["items"]]
        assert [is_hidden(message) for message in newest] == [hidden] * 5
        return (room not in ranked) == hidden and other in ranked

    await eventually(lambda: shows(hidden=False))
    await set_policy(api, room, hide_count=True)
    await eventually(lambda: shows(hidden=True))

    before = [len(viewer.messages) for viewer in (first, coarse, page)]
    for number in range(6):
        newcomer = await join(nodes[number % 2], room, guest=f"g{number}")
        assert await outcome(newcomer) == "in"
        assert is_hidden(newcomer.states[0])
    # Any push for those arrivals would come before the one for this.
    await first.send({"type": "add", "counter": "likes", "by": 1})
    await first.sees(counters={"likes": 1})
    await page.until(lambda: page.got("rooms")[-1]["items"][0]["counters"] == {"likes": 1})
    await page.sees(counters={"likes": 1})
    news = [viewer.messages[at:] for viewer, at in zip((first, coarse, page), before, strict=True)]
    assert [sorted(m["type"] for m in each) for each in news] == [["count"], [], ["count", "rooms"]]

    await api.delete(f"/v1/rooms/{room}/policy")
    await eventually(lambda: shows(hidden=False))
    await coarse.sees(7)
