"""Viewers without a socket pass the same checks as those with one."""

import pytest

from tests.support import eventually

pytestmark = pytest.mark.without_history


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(guest_room="t*", origin="https://example.com", timeout=30)


async def test_a_kicked_viewer_is_told_at_the_next_beat_and_may_come_anew(server, operator, room):
    viewer, beat = operator(server, ""), f"/v1/rooms/{room}/heartbeat?guest={room}"
    assert (await viewer.post(beat)).json()["count"] == 1
    kicked = await operator(server).post(f"/v1/viewers/guest:{room}/kick")
    assert kicked.is_success, kicked.text
    refused = await viewer.post(beat)
    assert (refused.status_code, refused.json()["code"]) == (403, "kicked")
    await viewer.sees(f"/v1/rooms/{room}/count", count=0)
    assert (await viewer.post(beat)).json()["count"] == 1


async def test_the_operators_key_reads_a_closed_room_and_is_not_cached(server, operator):
    assert (await operator(server, "").get("/v1/rooms/closed/count")).status_code == 401
    assert (await operator(server, "wrong").get("/v1/rooms/closed/count")).status_code == 401
    response = await operator(server).get("/v1/rooms/closed/count")
    assert (response.json()["count"], response.headers["cache-control"]) == (0, "no-store")


async def test_a_poll_follows_the_count_and_the_origin(server, operator, join, room):
    viewer, path = operator(server, ""), f"/v1/rooms/{room}/count"
    response = await viewer.get(path, headers={"Origin": "https://example.com"})
    assert response.json()["count"] == 0
    assert response.headers["access-control-allow-origin"] == "https://example.com"
    assert response.headers["cache-control"] == "public, max-age=1"
    assert response.headers["vary"] == "origin"
    assert (await viewer.get(path, headers={"Origin": "https://other.test"})).status_code == 403
    socket = await join(server, room)
    await eventually(lambda: socket.counts)
    assert (await viewer.get(path)).json() == socket.states[-1]
