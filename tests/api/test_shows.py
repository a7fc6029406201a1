"""Starting, naming and ending shows, and reading their reports, on real servers."""

import csv
import io

import pytest

from tests.api.support import assert_problem, listed, scoped_key, token
from tests.support import eventually, segment
from tests.webhooks.receiver import SECRET, Receiver


@pytest.fixture
def shows(room):
    return f"/v1/rooms/{room}/shows"


async def send(api, method, path, body=None, **headers):
    response = await api.request(method, path, json=body, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


async def table(api, path, **query):
    response = await api.get(path, params={"format": "csv", **query})
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


async def test_a_show_from_start_to_report(nodes, api, operator, join, room, shows):
    path, other = f"/v1/rooms/{room}", operator(nodes[1])
    before = await join(nodes[0], room, token=token("before"))
    await before.sees(1)
    await before.close()
    await api.sees(path, count=0)
    started = await send(api, "POST", shows, {"title": "=Launch"})
    show = f"{shows}/{started['id']}"
    viewers = [
        await join(nodes[1], room, token=token("=ann")),
        await join(nodes[0], room, guest="g"),
    ]
    await viewers[0].sees(2)
    await eventually(lambda: has_been_watched(other, show))
    await other.sees(f"{shows}/current", id=started["id"], ended_at=None)

    ended = await send(other, "POST", f"{shows}/current/end")
    for again in (show, f"{shows}/current"):
        assert await send(api, "POST", f"{again}/end") == ended
    assert (ended["title"], ended["total"], ended["off_air"]) == ("=Launch", 2, False)
    off_air = await api.read(f"{shows}/current")
    assert (off_air["off_air"], off_air["started_at"]) == (True, ended["ended_at"])
    assert (await api.read(path))["off_air"] is True
    await (await join(nodes[0], room, token=token("after"))).sees(3)
    assert await listed(api, shows, "title", limit=1) == ["=Launch", None]
    assert await listed(api, shows, "off_air", off_air=1, limit=1) == [True, False, False]
    assert (await table(api, shows))[0]["title"] == "'=Launch"

    await eventually(lambda: listed(api, f"{path}/visits", viewer="after"))
    report = await api.read(show)
    assert {name: report[name] for name in ended} == ended
    assert (report["users"], report["returning"]) == (1, 0)
    assert [item["seconds"] for item in report["stayed"]] == [60, 300, 900, 1800, 3600]
    attendance = f"{show}/viewers"
    assert sorted(await listed(api, attendance, limit=1)) == ["=ann", "guest:g"]
    assert await listed(api, attendance, users=1) == ["=ann"]
    assert await listed(api, attendance, viewer="guest:g", min_seconds=0) == ["guest:g"]
    assert await listed(api, attendance, min_seconds=3600) == []
    [row] = await table(api, attendance, users=1)
    assert (row["viewer"], row["last_at"]) == ("'=ann", ended["ended_at"])

    assert sorted(await listed(api, f"{path}/visits", show=ended["id"])) == ["=ann", "guest:g"]
    assert await listed(api, f"{path}/visits", show="current", users=1) == ["=ann", "after"]
    assert await listed(api, f"{path}/visits", show=ended["id"], until="2020-01-01") == []
    minutes = await listed(api, f"{path}/series", "at", show=ended["id"])
    assert (minutes[0][:16], minutes[-1][:16]) == (ended["started_at"][:16], ended["ended_at"][:16])
    assert await listed(api, f"{path}/first", "rank", show="current", viewer="after") == [2]

    # The end of an earlier show leaves the next alone.
    following = await send(api, "POST", shows)
    assert await send(api, "POST", f"{show}/end") == ended
    assert (await api.read(f"{shows}/current"))["id"] == following["id"]
    assert "off_air" not in await api.read(path)


async def has_been_watched(api, show):
    return (await api.read(show))["watch_seconds"] > 0


async def test_titles_change_and_a_key_keeps_to_its_title(api, shows):
    key = {"Idempotency-Key": "k"}
    first = await send(api, "POST", shows, {"title": "One"}, **key)
    assert await send(api, "POST", shows, {"title": "One"}, **key) == first
    reused = await api.post(shows, json={"title": "Two"}, headers=key)
    assert_problem(reused, 422, "idempotency_key_reused", "Idempotency-Key")
    await send(api, "POST", shows, {"title": "Two"})

    longest = "界" * 65 + "😀 "
    assert (await send(api, "PATCH", f"{shows}/{first['id']}", {"title": longest}))["ended_at"]
    await send(api, "PATCH", f"{shows}/current", {"title": None})
    assert await listed(api, shows, "title") == [None, longest]
    assert (await send(api, "POST", f"{shows}/current/end"))["title"] is None


async def test_a_start_with_a_bad_body_is_refused_and_ends_no_show(api, shows):
    for body in (b"", b"null", b"{}"):
        started = await api.post(shows, content=body)
        assert (started.status_code, started.json()["title"]) == (200, None), body
    for body in (b"title=x", b'{"title":"x"', b"[1]", b"\xff", b"[" * 100_000):
        assert_problem(await api.post(shows, content=body), 400, "bad_body", "body")
    assert_problem(await api.post(shows, json={"name": "x"}), 400, "bad_body", "name")
    assert_problem(await api.post(f"{shows}?title=x"), 400, "bad_query", "title")
    assert (await api.read(f"{shows}/current"))["id"] == started.json()["id"]


async def test_the_columns_of_shows_keep_their_places(api, room, shows):
    await send(api, "POST", shows, {"title": "One"})
    await send(api, "POST", f"/v1/rooms/{room}/counters/likes", {"by": 3})
    await send(api, "POST", f"{shows}/current/end")
    row = list((await table(api, shows))[0].items())
    assert row[4:7] == [("peak", "0"), ("counters.likes", "3"), ("title", "One")]


async def test_the_log_names_the_show_that_changed(node, api, room, shows):
    started = await send(api, "POST", shows, {"title": "Unlogged"})
    await send(api, "PATCH", f"{shows}/current", {"title": "Unlogged too"})
    await send(api, "POST", f"{shows}/current/end")
    # A thread writes the log, so the last line may follow its answer.
    await eventually(lambda: f'end_show room="{room}"' in node.log)
    for action in ("start_show", "rename_show", "end_show"):
        assert f'change: {action} room="{room}" id="{started["id"]}" key=' in node.log
    assert "unlogged" not in node.log.lower()


async def test_bad_requests_change_nothing(api, room, shows):
    for method, tail in (("GET", ""), ("GET", "/viewers"), ("PATCH", ""), ("POST", "/end")):
        for show, problem in (
            ("current", (404, "no_such_show", "show")),
            ("1", (404, "no_such_show", "show")),
            ("latest", (400, "bad_query", "id")),
        ):
            response = await api.request(method, f"{shows}/{show}{tail}", json={"title": "x"})
            assert_problem(response, *problem)
    for title in ('"' + "界" * 67 + '"', r'"two\nlines"', r'"\u0000"', r'"\ud800"', "7"):
        response = await api.post(shows, content=f'{{"title":{title}}}')
        assert_problem(response, 400, "bad_body", "title")
    renamed = await api.patch(f"{shows}/current", json={"title": "x", "name": "x"})
    assert_problem(renamed, 400, "bad_body", "name")
    assert_problem(await api.patch(f"{shows}/current", json={}), 400, "bad_body", "title")
    assert await listed(api, shows, "id", off_air=1) == []

    for report in ("series", "visits", "first"):
        assert_problem(
            await api.get(f"/v1/rooms/{room}/{report}?show=1"), 404, "no_such_show", "show"
        )
    for path in ("site/stats", f"rooms/{room}/stats"):
        refused = await api.get(f"/v1/{path}?show=current")
        assert_problem(refused, 400, "bad_query", "show")
    assert "/shows/{id}" in refused.json()["detail"]


async def test_rooms_in_history_are_found_by_part_of_their_name(api, room):
    names = [f"{room}-ÉTÉ", f"{room}-Straße", f"{room}-summer%"]
    for number, name in enumerate(names):
        await send(api, "POST", f"/v1/rooms/{segment(name)}/counters/c{number}")
    path = "/v1/site/stats/rooms"
    await eventually(lambda: has_total(api, path, room.upper(), 3))
    assert await listed(api, path, "room", q=f"{room}-S", limit=1) == names[1:]
    assert await listed(api, path, "room", q=f"{room}-e\u0301té") == names[:1]
    assert await listed(api, path, "room", q=f"{room}%") == []
    [row] = await table(api, path, q=f"{room}-STRASSE")
    assert [column for column in row if column.startswith("counters")] == ["counters.c1"]


async def test_lists_of_rooms_in_history_have_their_total(api, operator, node, room):
    for name in "abc":
        await send(api, "POST", f"/v1/rooms/{room}-{name}/counters/{name}")
    path = "/v1/site/stats/rooms"
    await eventually(lambda: has_total(api, path, room, 3))
    key = await scoped_key(api, rooms=[f"{room}-{name}" for name in "acz"], can=["read"])
    host = operator(node, key)
    assert await listed(host, path, "room", limit=1) == [f"{room}-a", f"{room}-c"]
    for part, total in (("", 2), (f"{room}-C", 1), (f"{room}-b", 0)):
        assert await has_total(host, path, part, total)

    async def counts_every_room():
        return await has_total(api, path, "", len(await listed(api, path, "room")))

    await eventually(counts_every_room)


async def has_total(api, path, part, total):
    return (await api.read(path, q=part, limit=1))["total"] == total


async def test_without_a_database_shows_start_and_end_and_are_announced(serve, operator, join):
    async with Receiver() as receiver:
        hooks = {"webhook_url": receiver.url, "webhook_secret": SECRET, "webhook_event": "show.*"}
        node = serve(database="none", **hooks)
        api, shows = operator(node), "/v1/rooms/live/shows"
        first = await send(api, "POST", shows)
        second = await send(api, "POST", shows, {"title": "Encore"})
        await (await join(node, "live", guest="g")).sees(1)
        await send(api, "POST", "/v1/rooms/live/counters/sales", {"by": 2**53 - 1})
        ended = await send(api, "POST", f"{shows}/{second['id']}/end")
        assert await send(api, "POST", f"{shows}/current/end") == ended
        assert ended == second | {
            "ended_at": ended["ended_at"],
            "total": 1,
            "peak": 1,
            "watch_seconds": None,
            "counters": {"sales": 2**53 - 1},
        }
        assert_problem(await api.get(f"{shows}/current"), 503, "store_unavailable")
        third = await send(api, "POST", shows)

        await eventually(lambda: receiver.events(show=third["id"]))
        assert [(event["type"], event["show"]) for event in receiver.events(room="live")] == [
            ("show.started", first["id"]),
            ("show.ended", first["id"]),
            ("show.started", second["id"]),
            ("show.ended", second["id"]),
            ("show.started", third["id"]),
        ]
