"""Lists of rooms, rankings and statuses, across two nodes, by socket and by HTTP."""

import asyncio
from datetime import datetime

import pytest

from tests.gateway.watching import FLAGS, counts, history, knows, shows, statuses, token
from tests.support import eventually

pytestmark = pytest.mark.without_history


@pytest.fixture(scope="module")
def nodes(serve_for_module):
    flags = FLAGS | {"guest_room": ["t*", "live-*"], "grace": 1}
    return [node.wait_ready() for node in [serve_for_module(wait=False, **flags) for _ in range(2)]]


async def test_a_list_is_whole_and_in_order_and_follows_another_node(nodes, shared, join, room):
    near, far = nodes
    busy, empty = f"{room}-直播 &=", f"{room}-empty"
    page = await shared(near)
    await page.say("watch_rooms", rooms=[empty, busy, empty])
    await shows(page, "rooms", [(empty, 0), (busy, 0)])

    viewer = await join(far, busy)
    await viewer.send({"type": "add", "counter": "likes", "by": 3})
    right = {"room": busy, "count": 1, "recent": 1, "total": 1, "counters": {"likes": 3}}
    await page.until(lambda: page.got("rooms")[-1]["items"][1] == right)

    answered = len(page.got("rooms"))
    await page.say("watch_rooms", rooms=[empty, busy])
    await page.until(lambda: len(page.got("rooms")) > answered)
    await page.say("watch_rooms", rooms=[busy])
    await shows(page, "rooms", [(busy, 1)])
    await viewer.close()
    await shows(page, "rooms", [(busy, 0)])


async def test_a_busy_list_comes_at_most_once_a_second(nodes, shared, join, room):
    viewer, page = await join(nodes[0], room), await shared(nodes[0])
    began = asyncio.get_running_loop().time()
    await page.say("watch_rooms", rooms=[room])
    for _ in range(15):
        await viewer.send({"type": "add", "counter": "likes"})
        await asyncio.sleep(0.1)
    await page.until(lambda: page.got("rooms")[-1]["items"][0]["counters"] == {"likes": 15})
    assert len(page.got("rooms")) <= 1 + asyncio.get_running_loop().time() - began


async def test_a_ranking_follows_its_rooms_at_each_length(nodes, shared, join, operator, room):
    near, far = nodes
    for name in (room, room, room, "live-b", "live-c"):
        await (await join(far, name)).sees()
    long, short = await shared(near), await shared(near)
    await long.say("watch_top", glob="live-*", limit=100)
    await short.say("watch_top", glob="live-*", limit=1)
    assert (await shows(long, "top", [("live-b", 1), ("live-c", 1)]))["glob"] == "live-*"
    await shows(short, "top", [("live-b", 1)])

    here, there = await join(near, "live-c"), await join(far, "live-a")
    await shows(long, "top", [("live-c", 2), ("live-a", 1), ("live-b", 1)])
    await shows(short, "top", [("live-c", 2)])
    answer = await operator(far, "").get("/v1/top", params={"glob": "live-*", "limit": 2})
    assert counts(answer.json()) == [("live-c", 2), ("live-a", 1)]
    assert answer.headers["cache-control"] == "public, max-age=1"

    await short.ask("watch_top", glob="live-*", limit=0)
    await asyncio.gather(here.close(), there.close())
    await shows(long, "top", [("live-b", 1), ("live-c", 1)])
    assert counts(short.got("top")[-1]) == [("live-c", 2)]


async def test_a_user_has_one_status_across_nodes_tabs_and_reloads(
    nodes, shared, join, operator, room
):
    near, far = nodes
    ann, bob = f"{room}-ann", f"{room}-bob"
    page = await shared(near, token=token("watcher", watch=[ann, bob]))
    await page.say("watch_viewers", viewers=[bob, ann])
    assert (await page.gets("viewers"))["items"] == [
        {"viewer": user, "status": "offline", "last_seen": None} for user in (bob, ann)
    ]

    hidden = await join(near, room, token=token(ann), status="away")
    await knows(page, ann, "away")
    tab = await shared(far, token=token(ann), online=1)
    await knows(page, ann, "online")
    await tab.close()
    reloaded = await shared(near, token=token(ann), online=1)
    await reloaded.gets("hello")
    # The hidden tab goes first, or the user would rightly be away for a moment.
    await hidden.close()
    await operator(near).sees(f"/v1/viewers/{ann}", rooms=[])
    await reloaded.close()
    gone = await knows(page, ann, "offline")
    assert statuses(page, ann) == ["offline", "away", "online", "offline"]
    assert len(history(page, bob)) == 1

    api = operator(far)
    assert gone["last_seen"] == (await api.read(f"/v1/viewers/{ann}"))["last_seen"]
    assert datetime.fromisoformat(history(page, ann)[1]["last_seen"])
    assert (await api.delete(f"/v1/viewers/{ann}")).status_code == 204
    await page.until(lambda: history(page, ann)[-1]["last_seen"] is None)


async def test_polls_answer_as_the_socket_does(nodes, join, operator, room):
    web, user = operator(nodes[0], ""), f"{room}-ann"
    query = {"room": [f"{room} +é", room]}
    assert counts(await web.read("/v1/counts", **query)) == [(f"{room} +é", 0), (room, 0)]
    asked = {"viewer": user, "token": token("watcher", watch=[user])}
    assert (await web.read("/v1/statuses", **asked))["items"][0]["status"] == "offline"

    await join(nodes[1], room, token=token(user))

    async def are_current():
        assert counts(await web.read("/v1/counts", **query))[1] == (room, 1)
        return (await web.read("/v1/statuses", **asked))["items"][0]["status"] == "online"

    await eventually(are_current)
    public = await web.get("/v1/counts", params=query, headers={"Origin": "https://example.com"})
    assert public.headers["access-control-allow-origin"] == "*"
    assert public.headers["cache-control"] == "public, max-age=1"
    for path, fields in (("counts", query), ("top", {"glob": "live-*"}), ("statuses", {})):
        answer = await web.get(f"/v1/{path}", params=fields | asked)
        assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store")
        assert (await web.options(f"/v1/{path}")).status_code == 204
        assert (await web.post(f"/v1/{path}")).status_code == 405
    assert len((await web.read("/v1/counts", room=[f"t{n}" for n in range(200)]))["items"]) == 200


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("counts", "bad_query"),
        ("counts?room=", "bad_room"),
        ("counts?room=t%ff", "bad_room"),
        ("counts?room=t&room=private", "token_required"),
        ("counts?room=t&room=other&token={narrow}", "room_forbidden"),
        ("counts?room=t&token=nonsense", "token_invalid"),
        pytest.param("counts?" + "room=t&" * 201, "too_many_subscriptions", id="201 rooms"),
        ("top", "bad_query"),
        ("top?glob=*", "watch_forbidden"),
        ("top?glob=%ff", "bad_query"),
        ("top?glob=live-*&glob=other", "bad_query"),
        ("top?glob=live-*&limit=0", "bad_query"),
        ("top?glob=live-*&limit=101", "bad_query"),
        ("top?glob=live-*&limit=%C2%B2", "bad_query"),
        ("statuses?viewer=ann", "watch_forbidden"),
        ("statuses?viewer=ann&viewer=bob&token={narrow}", "watch_forbidden"),
        ("statuses?viewer=guest:a&token={narrow}", "watch_forbidden"),
        ("statuses?viewer=&token={narrow}", "bad_viewer"),
    ],
)
async def test_a_poll_that_is_malformed_or_not_allowed_is_refused(nodes, operator, target, code):
    narrow = token("watcher", room_globs=["t*"], watch=["ann"], watch_globs=["g*"])
    answer = await operator(nodes[0], "").get(f"/v1/{target.format(narrow=narrow)}")
    assert (answer.json()["code"], answer.headers["cache-control"]) == (code, "no-store")


async def test_a_refused_poll_names_all_that_it_refuses_for_one_cause(nodes, operator):
    web = operator(nodes[0], "")
    answer = (await web.get("/v1/counts?room=t&room=vip&room=..&room=staff")).json()
    assert (answer["room"], answer["rooms"]) == ("vip", ["vip", "staff"])
    answer = (await web.get("/v1/counts?room=t&room=..&room=t%ff")).json()
    assert (answer["code"], answer["rooms"]) == ("bad_room", ["..", "t\ufffd"])
    answer = (await web.get(f"/v1/statuses?viewer=ann&viewer=%0A&token={token('ann')}")).json()
    assert (answer["code"], answer["viewers"]) == ("bad_viewer", ["\n"])
