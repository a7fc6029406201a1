"""The history routes of a real server."""

import csv
import io

import pytest

from presence_ws.gateway.tokens import mint
from tests.support import eventually, segment

SECRET = "a-secret-of-thirty-two-bytes-or-more"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        jwt_key=SECRET,
        guest_room="*",
        counter="likes",
        public_counter="sales",
        timezone="Asia/Shanghai",
    )


@pytest.fixture
def api(server, operator):
    return operator(server)


def token(user):
    return mint(SECRET, user, None, 600)


async def table(api, path, **query):
    response = await api.get(path, params={"format": "csv", **query})
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


async def test_fifty_reconnects_are_one_page_view(server, api, join, room):
    viewer = await join(server, room, guest="a")
    for _ in range(50):
        await viewer.sees(1)
        viewer, former = await join(server, room, guest="a", resume=1), viewer
        await former.close()
    await viewer.send({"type": "add", "counter": "likes", "by": 2})
    await api.sees(f"/v1/rooms/{room}/stats", pv=1, uv=1, ips=1, peak=1, counters={"likes": 2})
    await api.sees(f"/v1/rooms/{room}/visits", distinct=1)


async def test_counters_reach_viewers_and_keys_make_them_safe_to_repeat(server, api, join, room):
    viewer = await join(server, room, guest="a")

    async def add(name, by, key=None):
        headers = {"Idempotency-Key": key} if key else {}
        path = f"/v1/rooms/{room}/counters/{name}"
        answer = (await api.post(path, json={"by": by}, headers=headers)).json()
        return answer.get("code") or answer["value"]

    assert [await add("sales", 5, "k"), await add("sales", -7), await add("sales", 5, "k")] == [
        5,
        -2,
        5,
    ]
    assert await add("sales", 6, "k") == "idempotency_key_reused"
    assert await add("secret", 2**53 - 1, "k") == 2**53 - 1
    assert await add("secret", 1) == "counter_overflow"
    await viewer.sees(1, counters={"likes": 0, "sales": -2})
    await api.sees(f"/v1/rooms/{room}/stats", counters={"sales": -2, "secret": 2**53 - 1})
    assert [await add(f"c{n}", 1) for n in range(99)] == [1] * 98 + ["too_many_counters"]
    assert await add("likes", 1) == 1


async def test_a_show_starts_once_and_is_listed_at_once(server, api, join, room):
    path = f"/v1/rooms/{room}"
    early = await join(server, room, token=token("early"))
    await early.sees(1)
    stayer = await join(server, room, token=token("stayer"))
    await early.close()
    await stayer.send({"type": "add", "counter": "likes"})
    await stayer.sees(1, total=2, counters={"likes": 1, "sales": 0})
    started = [await api.post(f"{path}/shows", headers={"Idempotency-Key": "k"}) for _ in "ab"]
    assert started[0].json() == started[1].json()
    await stayer.sees(1, total=1, counters={"likes": 0, "sales": 0})

    async def two_shows():
        return len(rows := await table(api, f"{path}/shows")) == 2 and rows

    new, old = await eventually(two_shows)
    assert (new["id"], old["total"], old["counters.likes"]) == (started[0].json()["id"], "2", "1")
    page = await api.read(f"{path}/first", show=old["id"], limit=1)
    rest = await api.read(f"{path}/first", cursor=page["next"])
    assert [item["viewer"] for item in page["items"] + rest["items"]] == ["early", "stayer"]
    assert [row["viewer"] for row in await table(api, f"{path}/first")] == ["stayer"]
    assert (await api.get(f"{path}/first?show=1")).json()["code"] == "no_such_show"


async def test_views_count_without_presence(server, api, room):
    path, user = f"/v1/rooms/{room}", f"reader-{room}"
    for body, key in [
        ({"viewer": user, "ip": "203.0.113.7"}, "a"),
        ({"viewer": user, "ip": "203.0.113.7"}, "a"),
        ({"viewer": 42, "ip": "::ffff:203.0.113.7"}, "b"),
        ({"viewer": "42"}, "c"),
    ]:
        response = await api.post(f"{path}/views", json=body, headers={"Idempotency-Key": key})
        assert response.status_code == 204
    stats = await api.sees(f"{path}/stats", pv=3, uv=2, ips=1, peak=0)
    await api.sees(path, count=0, total=0)
    assert (await api.read(f"/v1/viewers/{user}/days"))["days"] == [stats["to"]]
    assert {"viewer": user} in (await api.read("/v1/site/returning", day=stats["to"]))["items"]


async def test_csv_keeps_formulas_as_text_and_holds_the_whole_range(server, api, join):
    await (await join(server, "=1+1", token=token('@SUM(A1),"直播"'))).sees(1)
    path = f"/v1/rooms/{segment('=1+1')}"
    [visit] = await eventually(lambda: table(api, f"{path}/visits"))
    assert (visit["room"], visit["viewer"], visit["left_at"]) == ("'=1+1", '\'@SUM(A1),"直播"', "")
    points = await table(api, f"{path}/series", since="2020-05-01", until="2020-05-09", limit=1)
    assert len(points) == len({point["at"] for point in points}) == 8 * 1440
    assert points[0]["at"] == "2020-05-01T00:00:00.000+08:00"
    assert (
        len(await table(api, "/v1/site/stats", **{"from": "2020-01-01", "to": "2020-12-31"})) == 366
    )


async def test_the_figures_of_all_rooms_come_as_csv(serve, operator):
    api = operator(serve())
    rooms = [f"={n:03}" for n in range(201)]  # more than one page of the export
    for name in rooms:
        await api.post(f"/v1/rooms/{segment(name)}/views", json={"viewer": "ann"})
    await api.post(f"/v1/rooms/{segment(rooms[-1])}/counters/sales", json={"by": -3})
    await api.sees("/v1/site/stats", pv=201, counters={"sales": -3})
    rows = await table(api, "/v1/site/stats/rooms", limit=1)
    assert [(row["room"], row["pv"]) for row in rows] == [(f"'{name}", "1") for name in rooms]
    assert [row["counters.sales"] for row in rows] == ["0"] * 200 + ["-3"]


async def test_the_last_sixty_days_begin_at_midnight(api):
    async def sixty():
        items = (await api.read("/v1/rooms/a/series", step=86400))["items"]
        return len(items) == 60 and items

    assert {item["at"][10:] for item in await eventually(sixty)} == {"T00:00:00.000+08:00"}


async def test_the_site_is_sampled(server, api, join, room):
    await (await join(server, room, guest="a")).sees(1)

    async def peaked():
        return any(point["peak"] for point in (await api.read("/v1/site/series"))["items"])

    await eventually(peaked)


async def test_an_erased_viewer_is_in_neither_store(server, api, join, room):
    user = f"erased-{room}"
    left, present = [await join(server, f"{room}{n}", token=token(user)) for n in (1, 2)]
    await left.sees(1)
    await left.close()
    await api.sees(f"/v1/viewers/{user}", rooms=[f"{room}2"])
    assert (await api.delete(f"/v1/viewers/{user}")).status_code == 204
    assert await present.closed() == (4403, "kicked")
    assert (await api.read("/v1/site/visits", viewer=user))["items"] == []
    assert (await api.read(f"/v1/viewers/{user}/days"))["days"] == []
    assert (await api.read(f"/v1/viewers/{user}"))["last_seen"] is None
    for name in (f"{room}1", f"{room}2"):
        assert (await api.read(f"/v1/rooms/{name}/first"))["items"] == []
        await api.sees(f"/v1/rooms/{name}", recent=0, total=1)

    assert (await api.delete(f"/v1/rooms/{room}1")).status_code == 204
    assert (await api.read(f"/v1/rooms/{room}1/stats"))["pv"] == 0
    assert (await api.read(f"/v1/rooms/{room}1"))["total"] == 0
    assert (await api.read(f"/v1/rooms/{room}2/stats"))["pv"] == 1


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("site/stats?from=2026-02-30", None, "from"),
        ("site/stats?to=01/02/2026", None, "to"),
        ("site/stats?from=2026-05-02&to=2026-05-01", None, "to"),
        ("site/stats?from=1970-01-01&to=9998-01-01", None, "from"),
        ("site/stats?format=xml", None, "format"),
        ("site/series?step=90", None, "step"),
        ("site/series?since=0001-01-02", None, "since"),
        ("site/visits?cursor=x", None, "cursor"),
        ("site/returning", None, "day"),
        ("site/visits?since=2026-05-02&until=2026-05-01", None, "until"),
        ("rooms/a/stats?since=2026-05-01", None, "since"),
        ("rooms/a/series?from=2026-05-01", None, "from"),
        ("site/visits?to=2026-05-01", None, "to"),
        ("site/visits?room=a", None, "room"),
        ("site/series?room=a", None, "room"),
        ("site/stats/rooms?room=a", None, "room"),
        ("site/returning?day=2026-05-01&room=a", None, "room"),
        ("viewers/42/days?month=2026-13", None, "month"),
        ("rooms/a/counters/total", {"by": 1}, "name"),
        ("rooms/a/counters/Likes", {"by": 1}, "name"),
        ("rooms/a/counters/likes", {"by": 1.5}, "by"),
        ("rooms/a/counters/likes", {"by": 2**64}, "by"),
        ("rooms/a/views", {"viewer": "a", "ip": "nowhere"}, "ip"),
    ],
)
async def test_bad_input_is_refused_by_name(api, path, body, field):
    response = await api.request("POST" if body else "GET", f"/v1/{path}", json=body)
    assert (response.status_code, response.json()["field"]) == (400, field)


@pytest.mark.parametrize(
    ("method", "path", "body", "field"),
    [
        ("POST", "rooms/{}/counters/sales?by=5", None, "by"),
        ("DELETE", "rooms/{}?to=2026-05-01", None, "to"),
        ("DELETE", "rooms/{}", {"show": "1"}, "body"),
        ("DELETE", "viewers/{}?room=a", None, "room"),
    ],
)
async def test_an_option_in_the_wrong_place_changes_nothing(api, room, method, path, body, field):
    await api.post(f"/v1/rooms/{room}/counters/sales", json={"by": 2})
    response = await api.request(method, f"/v1/{path.format(room)}", json=body)
    assert (response.status_code, response.json()["field"]) == (400, field)
    assert (await api.read(f"/v1/rooms/{room}"))["counters"]["sales"] == 2
