"""A room's capacity, over two nodes."""

import asyncio
import re
from collections import Counter
from pathlib import Path

import httpx
import pytest

from tests.api.support import assert_problem, beat, listed, token
from tests.policy.support import FLAGS, kick, outcome, set_policy
from tests.support import eventually


async def test_a_rush_of_every_kind_fills_the_room_and_the_refused_leave_no_trace(
    serve, operator, join, shared, room
):
    nodes = [serve(**FLAGS) for _ in range(2)]
    api, pages = operator(nodes[0]), [operator(node, "") for node in nodes]
    await set_policy(api, room, capacity=20)
    observer = await join(nodes[1], room, observe=1)

    async def arrive(number):
        node, user = number % 2, {"token": token(f"user{number}")}
        if number % 3 == 0:
            answer = await beat(pages[node], room, {"add": {"likes": 1}}, **user)
            return answer.json().get("code", "in")
        if number % 3 == 1:
            return await outcome(await join(nodes[node], room, **user))
        return await outcome(await shared(nodes[node], room=room, **user))

    outcomes = await asyncio.gather(*map(arrive, range(90)))
    assert Counter(outcomes) == {"in": 20, "room_full": 70}
    seated = {f"user{number}" for number, result in enumerate(outcomes) if result == "in"}
    likes = outcomes[::3].count("in")

    await observer.sees(20, recent=20, total=20, counters={"likes": likes})
    assert max(observer.counts) == 20
    await api.sees("/v1/site", count=20, recent=20)
    await api.sees(f"/v1/rooms/{room}", peak=20)

    async def is_archived():
        figures = [await api.read(f"{path}/stats") for path in (f"/v1/rooms/{room}", "/v1/site")]
        return [(each["pv"], each["uv"]) for each in figures] == [(20, 20)] * 2

    await eventually(is_archived)
    for name in ("viewers", "members", "visits"):
        assert set(await listed(api, f"/v1/rooms/{room}/{name}")) == seated
    assert set(await listed(api, "/v1/viewers")) == seated
    refused = await api.read(f"/v1/viewers/user{outcomes.index('room_full')}")
    assert (refused["status"], refused["last_seen"]) == ("offline", None)


async def test_each_kind_of_connection_is_told_and_gets_in_when_a_seat_frees(
    nodes, api, pages, join, shared, room
):
    await set_policy(api, room, capacity=1)
    await (await join(nodes[0], room, token=token(room))).sees(1)

    assert await (await join(nodes[1], room)).closed() == (4429, "room_full")
    refused = await beat(pages[1], room, guest="b")
    assert_problem(refused, 429, "room_full")
    assert refused.headers["retry-after"]
    page = await shared(nodes[1], guest="c", room=room, observe=1)
    [error] = await page.ask("join", room=room)
    assert (error["code"], error["room"]) == ("room_full", room)

    await kick(api, room)
    await page.sees_in(room, 0)
    assert await page.ask("join", room=room) == []
    await page.sees_in(room, 1)


async def test_a_seat_lasts_through_tabs_a_reload_and_a_lower_capacity(
    nodes, api, pages, join, room
):
    await set_policy(api, room, capacity=2)
    first, other = await join(nodes[0], room, guest="a"), await join(nodes[0], room, guest="b")
    await other.sees(2)
    await set_policy(api, room, capacity=1)
    await first.close()
    await api.sees(f"/v1/rooms/{room}", connections=1)

    assert await outcome(await join(nodes[1], room, guest="c")) == "room_full"
    for node in nodes:
        await (await join(node, room, guest="a")).sees(2)
    assert (await beat(pages[1], room, guest="a")).json()["count"] == 2
    assert other.is_open


@pytest.mark.parametrize("old_socket", ["closed", "open"])
async def test_a_seat_stays_with_the_browser_that_signs_in_and_out(
    nodes, api, join, room, old_socket
):
    await set_policy(api, room, capacity=1)
    guest = await join(nodes[0], room, guest=room)
    await guest.sees(1)
    if old_socket == "closed":
        await guest.close()

    users = [await join(nodes[1], room, guest=room, token=token(room + each)) for each in "ab"]
    outcomes = [await outcome(user) for user in users]
    assert sorted(outcomes) == ["in", "room_full"]
    await guest.closed()
    user = users[outcomes.index("in")]
    await user.sees(1, recent=1, total=1)

    await user.close()
    await (await join(nodes[1], room, guest=room)).sees(1)
    assert await listed(api, f"/v1/rooms/{room}/viewers") == [f"guest:{room}"]
    await api.sees(f"/v1/rooms/{room}", peak=1)


async def test_a_seat_is_given_back_if_something_else_refuses_its_viewer(
    serve, operator, join, shared_redis, prefix, room
):
    # With this lease, the reservation would never end by itself.
    node = serve(**FLAGS | {"lease": 600}, database="none")
    await set_policy(operator(node), room, capacity=1)
    assert await outcome(await join(node, room, token=token("1"), coarse="none")) == "bad_query"

    async def gets_in():
        return await outcome(await join(node, room, token=token("2"))) == "in"

    await eventually(gets_in, interval=0.2)

    # Nor does a further tab that goes no further prolong the seat.
    assert await outcome(await join(node, room, token=token("2"), coarse="none")) == "bad_query"
    await eventually(lambda: not shared_redis.call("KEYS", f"{prefix}*:reserved:{room}"))


async def test_the_manuals_backend_gives_the_video_only_to_those_who_hold_a_seat(
    nodes, api, join, room, monkeypatch
):
    manual = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
    monkeypatch.setenv("PRESENCE_URL", nodes[0].url)
    monkeypatch.setenv("PRESENCE_KEY", nodes[0].api_key)
    monkeypatch.setenv("no_proxy", "*")
    backend = {}
    exec(re.search(r"```python\n(.+?)```", manual, re.DOTALL)[1], backend)

    def video_url(user):
        return backend["video_url"](room, user, lambda room, user, seconds: f"signed for {user}")

    ann, bob = f"{room}-ann", f"{room}-bob"
    await set_policy(api, room, capacity=1)
    assert await outcome(await join(nodes[1], room, token=token(ann))) == "in"
    assert await outcome(await join(nodes[1], room, token=token(bob))) == "room_full"
    assert (video_url(ann), video_url(bob)) == (f"signed for {ann}", None)
    await kick(api, ann)
    await eventually(lambda: video_url(ann) is None)

    backend["presence"].headers["Authorization"] = "Bearer wrong"
    with pytest.raises(httpx.HTTPStatusError):
        video_url(ann)
    backend["presence"].close()
