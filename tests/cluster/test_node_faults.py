"""Nodes die, freeze, restart, keep bad time and run out of descriptors."""

import asyncio
import os
import socket
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import pytest

from loadtest.chaos import faults
from loadtest.crowd import Crowd, CrowdOptions
from tests.cluster.conftest import FULL_SIZE, SCALE, TIMERS, survives
from tests.support import eventually, require_program

pytestmark = pytest.mark.timeout(600)


def two_nodes(serve, first=None, second=None, **flags):
    nodes = [serve(wait=False, **TIMERS | flags | (own or {})) for own in (first, second)]
    return [node.wait_ready() for node in nodes]


async def test_a_killed_nodes_viewers_leave_even_rooms_with_no_survivor(
    serve, own_redis, join, operator
):
    doomed, survivor = two_nodes(serve, redis=own_redis.url)
    api, half = operator(survivor), SCALE.viewers // 2
    outages = await join(survivor, "shared", guest="outages")
    async with Crowd(CrowdOptions([doomed.url])) as crowd:
        await crowd.join(["shared", "deserted"] * half)
        await outages.sees(half + 1)
        await api.sees("/v1/site", count=2 * half + 1)

        doomed.kill()
    await outages.sees(1)
    await api.sees("/v1/rooms/deserted", count=0, connections=0)
    await api.sees("/v1/site", count=1, rooms=1)

    assert survivor.metric("presence_swept_holds_total") >= 2 * half


async def test_a_frozen_nodes_viewers_leave_then_return_on_the_same_sockets(serve, join):
    sleeper, awake = two_nodes(serve)
    outages = await join(awake, "hall", guest="outages")
    companion = await join(sleeper, "hall", guest="companion")
    async with Crowd(CrowdOptions([sleeper.url])) as crowd:
        await crowd.join(["hall"] * SCALE.viewers)
        await outages.sees(SCALE.viewers + 2)

        sleeper.freeze()
        await outages.sees(1)

        sleeper.resume()
        await outages.sees(SCALE.viewers + 2)
        await companion.sees(SCALE.viewers + 2)
        assert not (await crowd.totals()).failures
        assert max(outages.counts) == SCALE.viewers + 2


async def test_a_rolling_restart_moves_no_count(deploy):
    # Viewers must be back within a lease, while a starting node takes a whole core.
    timers = {**SCALE.timers, "lease": max(SCALE.lease, 5)}
    deployment = await deploy(scale=replace(SCALE, timers=timers))
    await survives(deployment, faults.rolling_restart, linger=deployment.scale.lease)
    assert (await deployment.audience.totals()).setbacks[
        "close 1012 restarting"
    ] >= SCALE.viewers / 2


def clock_off_by(offset):
    faketime = require_program("faketime")
    library = subprocess.check_output([faketime, "-m", "-f", "+0", "printenv", "LD_PRELOAD"])
    return {
        "env": {
            "LD_PRELOAD": os.fsdecode(library).strip(),
            "FAKETIME": offset,
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }
    }


async def test_wall_clocks_five_minutes_off_change_nothing(serve, join, operator):
    fast, slow = two_nodes(serve, clock_off_by("+5m"), clock_off_by("-5m"))
    for node, offset in ((fast, 300), (slow, -300)):
        date = parsedate_to_datetime((await operator(node).get("/healthz")).headers["date"])
        assert (date - datetime.now(UTC)).total_seconds() == pytest.approx(offset, abs=60)

    early = await join(fast, "hall", guest="early")
    await early.sees(1)
    late = await join(slow, "hall", guest="late")
    await early.sees(2)
    await asyncio.sleep(SCALE.lease * 1.5)
    assert set(late.counts) == {2}
    arrivals = (await operator(slow).read("/v1/rooms/hall/viewers", order="oldest"))["items"]
    assert [item["viewer"] for item in arrivals] == ["guest:early", "guest:late"]
    for item in arrivals:
        assert (
            0 <= (datetime.now(UTC) - datetime.fromisoformat(item["since"])).total_seconds() < 200
        )

    fast.kill()
    await late.sees(1, recent=2)


async def test_sockets_beyond_the_descriptors_are_refused_and_the_rest_served(
    serve, join, operator
):
    limit = 12_000 if FULL_SIZE else 400
    node = serve(wrapper=["sh", "-c", f'ulimit -n {limit} && exec "$@"', "sh"], **TIMERS)
    outages = await join(node, "hall", guest="outages")
    async with Crowd(CrowdOptions([node.url])) as crowd:
        await crowd.join(["hall"] * (limit * 5 // 4))
        totals = await crowd.totals()
        assert set(totals.failures) == {"close 1013 node_full"}
        assert totals.connected > limit / 4
        await outages.sees(totals.connected + 1)
        for path in ("/healthz", "/readyz", "/v1/rooms/hall"):
            await operator(node).read(path)
        if FULL_SIZE:
            print(f"\n{limit} descriptors: {totals.connected + 1} served, {dict(totals.failures)}")
    await eventually(lambda: node.metric("presence_sockets") == 1)
    await (await join(node, "hall", guest="next")).sees(2)


@pytest.mark.without_history
def test_a_slow_request_keeps_its_descriptor_while_refused_ones_hold_theirs(serve):
    node = serve(wrapper=["sh", "-c", 'ulimit -n 200 && exec "$@"', "sh"])
    with ExitStack() as stack:
        slow, *refused = (stack.enter_context(socket.socket()) for _ in range(200))
        slow.connect(("127.0.0.1", node.port))
        for each in refused:
            each.connect(("127.0.0.1", node.port))
            each.sendall(b"\0")
            assert each.recv(12) == b"HTTP/1.1 400"
        slow.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        assert slow.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("apart_by", ["prefix", "database"])
async def test_two_deployments_on_one_redis_never_meet(serve, own_redis, join, operator, apart_by):
    other = {"prefix": "other"} if apart_by == "prefix" else {"redis": f"{own_redis.url}/1"}
    ours, theirs = two_nodes(serve, None, other, redis=own_redis.url, database="none")
    here = await join(ours, "hall", guest="same")
    there = await join(theirs, "hall", guest="same")
    await join(theirs, "hall", guest="second")
    await there.sees(2)

    kick = await operator(theirs).post("/v1/viewers/guest:same/kick", json={"ban_seconds": 60})
    assert kick.is_success
    assert (await there.closed())[0] == 4403
    await asyncio.sleep(SCALE.lease / 2)

    await operator(ours).sees("/v1/site", count=1, nodes=1)
    assert here.is_open and set(here.counts) == {1}
