"""Keys, and input that is refused with a problem document which names the field."""

import asyncio

import pytest

from presence_ws.api.middleware import MAX_BODY
from presence_ws.api.paging import cursor_for
from tests.api.support import READ_KEY, assert_problem

OPEN_ROUTES = {
    "/healthz",
    "/readyz",
    "/v1/rooms/{room}/count",
    "/v1/rooms/{room}/heartbeat",
    "/v1/rooms/{room}/members",
    "/v1/heartbeat",
    "/v1/counts",
    "/v1/top",
    "/v1/statuses",
}


async def operator_routes(api):
    paths = (await api.read("/openapi.json"))["paths"]
    routes = [
        (method.upper(), path.format(room="r", viewer="v", name="n", id="current"))
        for path, methods in paths.items()
        for method in methods
        if path not in OPEN_ROUTES
    ]
    assert len(routes) >= 12
    return routes


@pytest.mark.parametrize(
    ("header", "code"),
    [
        (None, "key_required"),
        ("Basic {key}", "key_required"),
        ("{key}", "key_required"),
        ("Bearer", "key_invalid"),
        ("Bearer {key}x", "key_invalid"),
        ("Bearer ключ", "key_invalid"),
    ],
)
async def test_every_operator_route_needs_a_key(node, operator, header, code):
    stranger = operator(node, "")
    headers = {"Authorization": header.format(key=node.api_key).encode()} if header else {}
    for method, path in await operator_routes(stranger):
        response = await stranger.request(method, path, headers=headers, content="{broken")
        assert_problem(response, 401, code, "Authorization")
        assert response.headers["www-authenticate"] == "Bearer"


async def test_a_read_key_opens_only_the_reading_routes(node, operator):
    reader = operator(node, READ_KEY)
    for method, path in await operator_routes(reader):
        response = await reader.request(method, path)
        if method == "GET" or path == "/v1/viewers/lookup":
            assert response.status_code in (200, 400) or "no_such_show" in response.text, path
        else:
            assert_problem(response, 403, "key_read_only", "Authorization")
    assert (await reader.read("/v1/health"))["access"] == "read"


async def test_the_scheme_may_be_in_any_case_and_answers_are_not_cached(node, api):
    response = await api.get("/v1/site", headers={"Authorization": f"bEARER  {node.api_key}"})
    assert response.status_code == 200
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("path", "code", "field"),
    [
        ("/v1/rooms?limit=0", "bad_query", "limit"),
        ("/v1/rooms?limit=1001", "bad_query", "limit"),
        ("/v1/rooms?limit=ten", "bad_query", "limit"),
        ("/v1/rooms?cursor=%25%25", "bad_query", "cursor"),
        ("/v1/rooms?cursor=直播", "bad_query", "cursor"),
        ("/v1/rooms?cursor=" + cursor_for("rooms", "1", "a"), "bad_query", "cursor"),
        ("/v1/viewers?cursor=" + cursor_for("rooms", 1, "a"), "bad_query", "cursor"),
        ("/v1/viewers?cursor=" + cursor_for("site oldest", 1, 1, 1), "bad_query", "cursor"),
        ("/v1/viewers?cursor=" + cursor_for("site newest", 1, 2**63, 1), "bad_query", "cursor"),
        ("/v1/rooms?room=a&room=", "bad_room", "room"),
        ("/v1/rooms?room=%FF", "bad_query", "room"),
        ("/v1/site?room=lobby", "bad_query", "room"),
        ("/v1/viewers?room=lobby", "bad_query", "room"),
        ("/v1/site?window=3601", "bad_query", "window"),
        ("/v1/site?window=-1", "bad_query", "window"),
        ("/v1/site?window=nan", "bad_query", "window"),
        ("/v1/viewers?order=random", "bad_query", "order"),
        ("/v1/viewers?since=yesterday", "bad_query", "since"),
        ("/v1/viewers?since=1777636800", "bad_query", "since"),
        ("/v1/viewers?until=2026-02-30T00:00:00Z", "bad_query", "until"),
        ("/v1/viewers?since=2026-05-02&until=2026-05-01", "bad_query", "until"),
        ("/v1/rooms/%FF", "bad_room", "room"),
        ("/v1/rooms/a%0Ab/viewers", "bad_room", "room"),
        ("/v1/rooms/%2E%2E", "bad_room", "room"),
        ("/v1/rooms/" + "直" * 67, "bad_room", "room"),
        ("/v1/rooms/a/viewers?viewer=%00", "bad_viewer", "viewer"),
        ("/v1/viewers/" + "x" * 201, "bad_viewer", "viewer"),
    ],
)
async def test_a_bad_parameter_is_named(api, path, code, field):
    assert_problem(await api.get(path), 400, code, field)


@pytest.mark.parametrize(
    ("route", "body", "code", "field"),
    [
        ("lookup", b"", "bad_body", "body"),
        ("lookup", b"{", "bad_body", "body"),
        ("lookup", b"\xff\xfe\xff", "bad_body", "body"),
        ("lookup", b"[" * 100_000, "bad_body", "body"),
        ("lookup", b"[]", "bad_body", "body"),
        ("lookup", b"{}", "bad_body", "ids"),
        ("lookup", b'{"ids":[' + b"1," * 1000 + b"1]}", "bad_body", "ids"),
        ("lookup", b'{"ids":["a",true]}', "bad_viewer", "ids[1]"),
        ("lookup", b'{"ids":[1.5]}', "bad_viewer", "ids[0]"),
        ("lookup", b'{"ids":["\\ud800"]}', "bad_viewer", "ids[0]"),
        ("lookup", b'{"ids":[],"\\ud800":1}', "bad_body", "body"),
        ("v/kick", b'{"room":""}', "bad_room", "room"),
        ("v/kick", b'{"rooms":"lobby"}', "bad_body", "rooms"),
        ("v/kick", b'{"ban_seconds":-1}', "bad_body", "ban_seconds"),
        ("v/kick", b'{"ban_seconds":1e12}', "bad_body", "ban_seconds"),
        ("v/kick", b'{"ban_seconds":NaN}', "bad_body", "ban_seconds"),
        ("v/kick", b'{"ban_seconds":true}', "bad_body", "ban_seconds"),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_a_bad_body_is_named(api, route, body, code, field):
    assert_problem(await api.post(f"/v1/viewers/{route}", content=body), 400, code, field)


async def test_a_filter_is_refused_by_every_route_that_does_not_apply_it(api):
    filters = {"room", "show", "viewer", "users", "q", "min_seconds"}
    filters |= {"since", "until", "from", "to"}
    for path, methods in (await api.read("/openapi.json"))["paths"].items():
        url = path.format(room="r", viewer="v", name="n", id="current")
        for method, operation in () if path in OPEN_ROUTES else methods.items():
            options = (each for each in operation.get("parameters", ()) if each["in"] == "query")
            for name in filters - {each["name"] for each in options}:
                response = await api.request(method, url, params={name: "1"})
                assert_problem(response, 400, "bad_query", name)
    refused = await api.get("/v1/site?since=2026-05-01")
    assert refused.json()["detail"] == "since: not an option of this route, which takes window"
    assert (await api.get("/v1/site?_=1777636800")).status_code == 200


async def test_unknown_routes_and_methods(api):
    assert_problem(await api.get("/v1/rooms/a/b"), 404, "not_found")
    response = await api.put("/v1/viewers/v/bans")
    assert_problem(response, 405, "method_not_allowed")
    assert response.headers["allow"] == "GET, DELETE"


async def test_a_body_may_fill_the_limit_whatever_its_content_type(api):
    body = b'{"ids":["a"]}'.ljust(MAX_BODY)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = await api.post("/v1/viewers/lookup", content=body, headers=form)
    assert response.json()["items"][0]["viewer"] == "a"


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: %d\r\n\r\n" % (MAX_BODY + 1),
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % (2 * MAX_BODY) + b" " * (MAX_BODY + 1),
    ],
    ids=["announced", "chunked"],
)
async def test_a_larger_body_is_refused_before_it_ends(node, start):
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
    head = (
        f"POST /v1/viewers/lookup HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {node.api_key}\r\n"
    )
    writer.write(head.encode() + start)
    answer = await asyncio.wait_for(reader.readuntil(b"}"), 30)
    writer.close()
    assert answer.startswith(b"HTTP/1.1 413 ")
    assert b'"body_too_large"' in answer
