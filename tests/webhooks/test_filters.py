"""`--webhook-room` and `--webhook-users-only`."""

import pytest

from presence_ws.core.ids import shard_of
from presence_ws.gateway.tokens import mint
from presence_ws.launch.banner import warn_of_likely_mistakes
from presence_ws.presence.events import Event
from presence_ws.settings import Settings
from presence_ws.webhooks import pacing
from presence_ws.webhooks.event_filter import EventFilter
from tests.support import eventually
from tests.webhooks.receiver import SECRET
from tests.webhooks.support import HOUR, caught_up, enter, joined, lost, status

JWT_KEY = "a secret that is long enough for HS256"
GUESTS = [f"guest:{number}" for number in range(1500)]


def all_of(types, viewers=(None,), rooms=(None,)):
    return {(kind, viewer, room) for kind in types for viewer in viewers for room in rooms}


def of_rooms(viewers, rooms):
    whole_room = ("room.occupied", "room.vacated", "show.started", "show.ended")
    visits = all_of(("viewer.joined", "viewer.left"), viewers, rooms)
    return visits | all_of(whole_room, rooms=rooms)


STATUSES = ("viewer.online", "viewer.away", "viewer.offline")
VIEWERS, ROOMS = ("ann", "guest:a"), ("class-1", "Class-1", "my class-1", "café/a")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, of_rooms(VIEWERS, ROOMS) | all_of(STATUSES, VIEWERS)),
        ({"webhook_users_only": True}, of_rooms(["ann"], ROOMS) | all_of(STATUSES, ["ann"])),
        ({"webhook_room": ["class-*", "cafe\u0301*"]}, of_rooms(VIEWERS, ["class-1", "café/a"])),
        (
            {"webhook_room": "class-?", "webhook_event": "viewer.*"},
            all_of(("viewer.joined", "viewer.left"), VIEWERS, ["class-1"]),
        ),
        (
            {
                "webhook_room": "class-1",
                "webhook_users_only": True,
                "webhook_event": ["*", "viewer.offline"],
            },
            of_rooms(["ann"], ["class-1"]) | all_of(["viewer.offline"], ["ann"]),
        ),
    ],
)
def test_what_each_filter_keeps(flags, expected):
    everything = of_rooms(VIEWERS, ROOMS) | all_of(STATUSES, VIEWERS)
    events = [Event("e", 0, 1, kind, 0, viewer, room, None) for kind, viewer, room in everything]
    kept = EventFilter(Settings(**{"webhook_event": "*", **flags})).wanted(events)
    assert {(event.type, event.viewer, event.room) for event in kept} == expected


def test_a_filter_that_cannot_work_as_meant_gets_a_warning(caplog):
    warn_of_likely_mistakes(Settings(webhook_room="a,b", webhook_users_only=True))
    assert "a comma in --webhook-room" in caplog.text
    assert "--webhook-room has no effect without --webhook-url" in caplog.text
    assert "--webhook-users-only has no effect without --webhook-url" in caplog.text


@pytest.mark.without_history
async def test_a_server_takes_both_from_its_variables(serve, receiver, join, operator):
    server = serve(
        webhook_url=receiver.url,
        webhook_secret=SECRET,
        webhook_event="*",
        jwt_key=JWT_KEY,
        guest_room="*",
        env={"PRESENCE_WEBHOOK_ROOM": "class-*, stage", "PRESENCE_WEBHOOK_USERS_ONLY": "yes"},
    )
    api = operator(server)
    for room in ("hall", "class-1", "stage"):
        await (await join(server, room, guest="a")).sees(1)
        await (await join(server, room, token=mint(JWT_KEY, "ann", None, 600))).sees(2)
    await eventually(lambda: len(receiver.events()) >= 4)

    async def nothing_waits():
        [hook] = (await api.read("/v1/health"))["webhooks"]
        return (hook["state"], hook["backlog"]) == ("ok", 0)

    await eventually(nothing_waits)
    rooms = ["class-1", "stage"]
    assert {(e["type"], e.get("viewer"), e.get("room")) for e in receiver.events()} == (
        all_of(["room.occupied"], rooms=rooms) | all_of(["viewer.joined"], ["ann"], rooms)
    )


async def test_filtered_events_need_no_receiver(start, receiver):
    receiver.mode = 500
    node = await start(receiver.url, webhook_room="class-*")
    await enter(node, "hall", GUESTS)
    await eventually(lambda: node.sync.heads[shard_of("hall")] >= len(GUESTS))
    await caught_up(node)
    assert (receiver.requests, lost(node)) == ([], 0)


async def test_small_requests_do_not_slow_the_way_through_filtered_events(start, receiver):
    node = await start(receiver.url, events=["viewer.joined"], webhook_users_only=True)
    [sender] = node.hooks._senders
    sender._delivery.pace.size = pacing.SMALLEST_BATCH
    pages, ack = [], sender.events.ack
    sender.events.ack = lambda page: pages.append(page) or ack(page)
    await enter(node, "hall", [*GUESTS, "ann"])
    await eventually(lambda: joined(receiver) == ["ann"])
    await caught_up(node)
    assert max(len(page.events) for page in pages) > pacing.SMALLEST_BATCH


async def test_only_wanted_events_count_as_lost_and_the_reset_always_comes(start, receiver, clock):
    receiver.mode = 503
    node = await start(receiver.url, webhook_room="class-*", webhook_users_only=True)
    await enter(node, "class-1", ["ann", *GUESTS[:5]])
    await eventually(lambda: status(node)["state"] == "failing")
    clock.ahead = 25 * HOUR
    await eventually(lambda: lost(node))
    receiver.mode = 200
    await eventually(receiver.events)
    await caught_up(node)
    assert (receiver.types(), lost(node)) == (["presence.reset"], 2)
