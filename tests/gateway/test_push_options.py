"""`every`, `coarse`, and the repeat that comes with a ping."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from presence_ws.features.counts import pushes as counts_module
from presence_ws.features.counts.live_figures import LiveFigures
from presence_ws.features.counts.push_options import coarse_step, least_gap
from presence_ws.features.counts.pushes import CountPublisher
from presence_ws.features.counts.topics import RoomTopic
from presence_ws.presence.trust import Trust
from presence_ws.settings import Settings
from presence_ws.transport import broadcaster
from tests.support import eventually

pytestmark = pytest.mark.without_history


class RecordingSocket:
    def __init__(self):
        self.messages = []
        self.transport = self

    def send(self, frame):
        self.messages.append(json.loads(frame[frame.index(b'{"type"') :]))


def write_to_all(sockets, frame):
    for socket in sockets:
        socket.send(frame)
    return []


class PublishedRoom:
    """On a clock that jumps past every gap between pushes."""

    def __init__(self):
        self.now = 0.0
        self.counts = CountPublisher(Settings(counter=("likes",)))
        self.topic = RoomTopic("r", SimpleNamespace(trust=Trust.CURRENT, whole_since=0))
        self.topic.figures, self.topic.read_at = LiveFigures(0, 0, 0, {}), 1

    def add(self, every=0, coarse=None):
        socket = RecordingSocket()
        self.group = self.counts.add(socket, self.topic, self.counts.form_for(every, coarse))
        return socket

    async def show(self, count, likes=0, stale=False):
        self.now += 5
        self.topic.figures = LiveFigures(count, count, count, {"likes": likes})
        self.topic.group.trust = Trust.LATE if stale else Trust.CURRENT
        self.counts.on_state(self.topic)
        # A turn of the loop for each group.
        for _ in range(2):
            await asyncio.sleep(0)


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(ping_interval=0.3)


@pytest.fixture
async def published(monkeypatch):
    published = PublishedRoom()
    for module in (broadcaster, counts_module):
        monkeypatch.setattr(module, "monotonic", lambda: published.now)
    monkeypatch.setattr(broadcaster, "write_to_all", write_to_all)
    return published


async def test_coarse_is_pushed_at_multiples_and_each_message_is_exact(published):
    every_change, coarse = published.add(), published.add(coarse="count")
    counts = [9998, 9999, 10_000, 10_049, 10_051, 10_099, 10_049, 999_999]
    counts += [1_000_001, 1_000_499, 1_000_500]
    for count in counts:
        await published.show(count)
    await published.show(1_000_500, likes=3)
    await published.show(1_000_501, likes=3, stale=True)
    assert len(every_change.messages) == 1 + len(counts) + 2
    assert [message["count"] for message in coarse.messages] == [
        *(0, 9998, 9999, 10_000, 10_051, 10_049, 999_999, 1_000_001, 1_000_500, 1_000_501)
    ]
    assert coarse.messages[-1] == every_change.messages[-1]


async def test_the_stale_mark_does_not_wait_for_the_budget_of_pushes(published):
    socket = published.add()
    published.group.affordable_at = 1000
    await published.show(1)
    assert len(socket.messages) == 1
    await published.show(1, stale=True)
    assert socket.messages[-1]["stale"]

    published.group.affordable_at = 1000
    await published.show(2, stale=True)
    assert len(socket.messages) == 2, "only the mark itself is hurried"


async def test_coarse_may_follow_a_counter(published):
    socket = published.add(coarse="likes")
    for count, likes in ((5, 0), (6, 1), (7, 1)):
        await published.show(count, likes)
    assert [message["count"] for message in socket.messages] == [0, 6]


async def test_a_ping_carries_the_newest_state_unless_this_socket_has_just_had_one(published):
    socket = published.add(coarse="count")
    await published.show(20_000)
    assert published.counts.frame_for_ping(socket, published.group) == b""
    await published.show(20_007)
    assert b'"count":20007' in published.counts.frame_for_ping(socket, published.group)


async def test_a_push_that_stands_for_the_repeat_leaves_the_next_a_second_to_be_late(published):
    socket = published.add()
    published.now += 1
    assert published.counts.frame_for_ping(socket, published.group)


def test_no_compact_number_changes_within_a_step():
    def shown(value):
        """To a tenth of a thousand, of ten thousand and of a million, rounding half up."""
        units = (1000, 10_000) if value < 1_000_000 else (10_000, 1_000_000)
        return [(value + unit // 20) // (unit // 10) for unit in units]

    for value in (*range(9000, 130_000), *range(990_000, 1_100_000)):
        assert shown(value) == shown(coarse_step(value))
    assert coarse_step(-10_051) == -10_050


@pytest.mark.parametrize(
    ("every", "gap"), [(0, 0.25), (0.1, 0.25), (0.3, 1), (3, 5), (5, 5), (11, 15), (999, 15)]
)
def test_every_is_rounded_up_to_a_step_and_no_further_than_the_interval(every, gap):
    assert least_gap(every, push_interval=0.25, interval=15) == gap


async def test_every_merges_changes_while_others_get_each_one(serve, join, room):
    server = serve(ping_interval=60, timeout=120)
    hidden = await join(server, room, every=60)
    await hidden.sees(1)
    visible = await join(server, room)
    await hidden.sees(2)
    for count in range(3, 7):
        await join(server, room)
        await visible.sees(count)
    assert hidden.counts == [1, 2]


async def test_every_still_gets_the_last_change_and_the_repeat(server, join, room):
    hidden = await join(server, room, every=60, coarse="COUNT")
    for _ in range(3):
        await join(server, room)
    await eventually(lambda: hidden.counts.count(4) >= 3)


@pytest.mark.parametrize(
    "query", [{"every": "-1"}, {"every": "nan"}, {"every": "5s"}, {"coarse": "1"}, {"coarse": ""}]
)
async def test_a_bad_option_is_refused_by_name(server, join, room, query):
    viewer = await join(server, room, **query)
    assert await viewer.closed() == (4400, "bad_query")
    assert next(iter(query)) in viewer.errors[0]["message"]
