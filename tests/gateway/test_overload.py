"""A node that is behind turns newcomers away, and a late count says so."""

import asyncio
from types import SimpleNamespace

import pytest

from presence_ws.core.errors import Refusal
from presence_ws.gateway.admission import (
    FIRST_BEATS_WAIT,
    NEWCOMERS_WAIT,
    RECONNECTS_WAIT,
    Admission,
)
from presence_ws.gateway.request import ViewerRequest
from presence_ws.presence.lateness import NODE, PEER_LAPSED
from presence_ws.presence.scheduler import SHED_NEWCOMERS, SHED_RECONNECTS, STALE_AFTER
from presence_ws.settings import Settings
from tests.gateway.raw import handshake, raw
from tests.support import eventually

pytestmark = pytest.mark.without_history


def admission_behind_by(seconds):
    return Admission(Settings(), SimpleNamespace(backlog_delay=lambda: seconds), None, None)


@pytest.mark.parametrize(
    ("backlog", "waited", "refused"),
    [
        (SHED_NEWCOMERS, NEWCOMERS_WAIT, []),
        (SHED_RECONNECTS, 0, ["newcomer"]),
        (0, RECONNECTS_WAIT, ["newcomer"]),
        (SHED_RECONNECTS + 0.1, 0, ["newcomer", "reconnect"]),
        (0, RECONNECTS_WAIT + 0.1, ["newcomer", "reconnect"]),
    ],
)
def test_newcomers_are_shed_first_and_reconnects_last(backlog, waited, refused):
    admission, found = admission_behind_by(backlog), []
    for name, query in (("newcomer", b"guest=a"), ("reconnect", b"guest=a&resume=1")):
        try:
            admission.shed(ViewerRequest(b"lobby", query, {}, "203.0.113.1"), waited)
        except Refusal as refusal:
            assert (refusal.code, refusal.close_code, refusal.http_status) == (
                "overloaded",
                1013,
                503,
            )
            assert refusal.retry_after
            found.append(name)
    assert found == refused


def test_a_first_heartbeat_is_shed_as_soon_as_connections_queue():
    admission = admission_behind_by(0)
    request = ViewerRequest(b"lobby", b"guest=a", {}, "203.0.113.1")
    admission.shed_first_beat(request)
    admission.queue_delay = lambda: 2 * FIRST_BEATS_WAIT
    admission.shed(request, admission.queue_delay())
    with pytest.raises(Refusal, match="behind"):
        admission.shed_first_beat(request)


async def test_a_stalled_node_marks_its_counts_sheds_who_waited_and_blames_itself(
    serve, join, room
):
    server = serve(lease=1)
    inside = await join(server, room)
    await inside.sees(1)
    server.freeze()
    async with raw(server) as newcomer:
        newcomer.send(handshake(f"/v1/rooms/{room}/ws"))
        # The kernel times the wait, so no clock can be passed in.
        await asyncio.sleep(max(STALE_AFTER, NEWCOMERS_WAIT) + 0.5)
        server.resume()
        await newcomer.response()
        assert (await newcomer.message("error"))["code"] == "overloaded"
        assert await newcomer.close_code() == 1013
    await eventually(lambda: len(inside.states) > 1)
    assert inside.states[1]["stale"]
    await inside.sees(1)
    assert NODE in server.log and "Redis answers too slowly" not in server.log
    assert server.metric("presence_refusals_total", code="overloaded") == 1
    await (await join(server, room)).sees(2)


async def test_a_page_that_left_while_its_request_waited_is_never_counted(serve, join, room):
    server = serve()
    server.freeze()
    async with raw(server) as gone:
        gone.send(handshake(f"/v1/rooms/{room}/ws?guest=gone"))
        gone.writer.write_eof()
        server.resume()
        await gone.reader.read()
    await (await join(server, room, guest="next")).sees(1, recent=1, total=1)
    assert server.metric("presence_joins_total") == 1


async def test_counts_are_stale_from_a_peers_lapse_until_its_viewers_are_gone(
    serve, join, operator, room
):
    ours, doomed = serve(lease=5), serve(lease=5)
    viewer, _ = await join(ours, room), await join(doomed, room)
    await viewer.sees(2)
    doomed.kill()
    await viewer.sees(2, stale=True)
    await viewer.sees(1)
    assert PEER_LAPSED in ours.log
    await operator(ours).sees("/v1/health", redis={"state": "ok", "detail": None})


async def test_a_peer_with_a_shorter_lease_has_not_lapsed(serve, join, room):
    quick, slow = serve(lease=2), serve(lease=60)
    await (await join(quick, room)).sees(1)
    await (await join(slow, room)).sees(2, timeout=5)


async def test_keyless_routes_share_the_rate_of_an_address_and_a_key_is_exempt(serve, operator):
    server, public = serve(address_rate=6), {"X-Forwarded-For": "203.0.113.9"}
    stranger, paths = operator(server, ""), ["/openapi.json", "/healthz", "/v1/site", "/nothing"]
    paths += ["/v1/presence.js", "/v1/rooms/a/ws"]
    answers = [await stranger.get(path, headers=public) for path in paths]
    assert [answer.status_code for answer in answers] == [200, 200, 401, 404, 200, 426]
    # On a slow machine the allowance may have grown by one meanwhile.
    later = [await stranger.get(path, headers=public) for path in ("/", "/dashboard", "/readyz")]
    assert (later[-1].status_code, later[-1].json()["code"]) == (429, "rate_limited")
    assert (await operator(server).get("/v1/site", headers=public)).status_code == 200
    unchanged = {"If-None-Match": answers[0].headers["etag"]}
    assert (await stranger.get("/openapi.json", headers=unchanged)).status_code == 304
