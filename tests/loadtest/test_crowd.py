import asyncio
import json
from collections import Counter

import pytest
from websockets.asyncio.server import serve
from websockets.frames import Frame, Opcode

from loadtest.crowd import Crowd, CrowdOptions, CrowdTotals, assign_rooms
from loadtest.crowd.delay import Timing, percentile_ms, push_delays
from loadtest.crowd.options import SocketTarget
from loadtest.crowd.totals import CrowdSnapshot, check_counts
from loadtest.crowd.viewer import CrowdConnection, RoomView

UPGRADE = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"


def frame(opcode, payload):
    return Frame(opcode, payload).serialize(mask=False)


def count_frame(count, room="a"):
    message = {"type": "count", "room": room, "count": count, "recent": count}
    return frame(Opcode.TEXT, json.dumps(message).encode())


class RecordingTransport(asyncio.Transport):
    def __init__(self):
        self.written = []

    def write(self, data):
        self.written.append(data)

    def is_closing(self):
        return False

    def close(self):
        pass


def connection(room=None):
    room = room or RoomView("a", lambda *_: None)
    made = CrowdConnection(room, CrowdTotals(), SocketTarget.parse("ws://127.0.0.1:1"), "guest=g")
    made.connection_made(RecordingTransport())
    return made


@pytest.mark.parametrize("piece", [1, 2, 7, 64, 100_000])
async def test_frames_are_read_however_they_are_cut(piece):
    long_frame = count_frame(3, room="r" * 200)
    stream = UPGRADE + count_frame(1) + frame(Opcode.PING, b"hi") + count_frame(2) + long_frame
    viewer = connection()
    for start in range(0, len(stream), piece):
        viewer.data_received(stream[start : start + piece])
    assert (viewer.last.count, viewer.totals.pushes, viewer.ended) == (3, 2, None)
    assert viewer.transport.written[1:] == [b"\x8a\x82\0\0\0\0hi"]


async def test_a_frame_is_parsed_once_for_its_room():
    heard = []
    room = RoomView("a", lambda name, count: heard.append(count.count))
    viewers = [connection(room) for _ in range(3)]
    for data in (UPGRADE + count_frame(3), count_frame(4)):
        for viewer in viewers:
            viewer.data_received(data)
    assert heard == [3, 4]
    assert [viewer.last.count for viewer in viewers] == [4, 4, 4]


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"HTTP/1.1 403 Forbidden\r\n\r\n", "HTTP/1.1 403"),
        (UPGRADE + frame(Opcode.CLOSE, (1013).to_bytes(2) + b"node_full"), "close 1013 node_full"),
        (UPGRADE + frame(Opcode.TEXT, b"{"), "unreadable message"),
    ],
)
async def test_an_end_names_its_cause(data, why):
    viewer = connection()
    viewer.data_received(data)
    assert viewer.ended == why
    assert viewer.admitted.done()


async def test_only_an_error_that_leaves_the_socket_open_is_a_failure_by_itself():
    viewer = connection()
    viewer.data_received(UPGRADE + count_frame(1))
    for code in ("bad_message", "restarting"):
        error = {"type": "error", "code": code}
        viewer.data_received(frame(Opcode.TEXT, json.dumps(error).encode()))
    assert viewer.totals.failures == {"bad_message": 1}


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("http://localhost:8765/", ("127.0.0.1", 8765)),
        ("WS://127.0.0.2", ("127.0.0.2", 80)),
        ("ws://[::1]:9", ("::1", 9)),
    ],
)
def test_ordinary_urls_work(url, address):
    assert SocketTarget.parse(url).address == address


def test_seats_fill_every_room():
    rooms = [str(rank) for rank in range(1, 101)]
    assert set(Counter(assign_rooms(1050, rooms)).values()) == {10, 11}
    sizes = Counter(assign_rooms(10_000, rooms, zipf=True))
    assert (sizes.total(), len(sizes)) == (10_000, 100)
    assert sizes["1"] / sizes["10"] == pytest.approx(10, rel=0.02)


def test_delay_runs_to_the_last_viewer_in_any_process():
    here = Timing(start=10, joins=[1.0, 3.0], steps={(10, 11): 1.5, (11, 13): 3.25})
    # This process's viewer skipped a push, and so heard of two joins late.
    there = Timing(start=10, joins=[2.0], steps={(10, 12): 4.0, (12, 13): 4.125})
    assert push_delays([{"a": here}, {"a": there}]) == [1.125, 2.0, 3.0]


def test_the_delay_of_a_shed_newcomer_runs_from_its_first_try():
    timing = Timing(start=10, joins=[5.0], shed_for={5.0: 2.0}, steps={(10, 11): 5.5})
    assert push_delays([{"a": timing}]) == [2.5]


async def test_a_shed_viewer_tries_again_and_is_no_failure(monkeypatch):
    monkeypatch.setattr("loadtest.crowd.crowd.retry_delay", lambda *_, **__: 0)
    paths = []

    async def shed_twice(socket):
        paths.append(socket.request.path)
        if len(paths) <= 2:
            await socket.close(1013, "overloaded")
        else:
            await socket.send(json.dumps({"type": "count", "count": 1}))
            await socket.wait_closed()

    async with serve(shed_twice, "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Crowd(CrowdOptions([url], query="coarse=count")) as crowd:
            await crowd.join(["a"])
            assert await crowd.totals() == CrowdTotals(connected=1, joins=1, shed=2)
    assert len(set(paths)) == 1
    assert paths[0].endswith("&coarse=count")


def test_percentiles_are_real_samples():
    delays = [n / 1000 for n in range(1, 201)]
    assert [percentile_ms(delays, p) for p in (50, 99)] == [100, 198]
    assert percentile_ms([], 99) is None


@pytest.mark.parametrize(
    ("count", "likes", "wrong"), [(3, 5, 0), (2, 5, 1), (4, 5, 1), (None, 5, 1), (3, 4, 1)]
)
def test_one_viewer_with_a_wrong_figure_is_found(count, likes, wrong):
    here = CrowdSnapshot(Counter(a=2), Counter(a=5), Counter({("a", 3, 5): 2}))
    there = CrowdSnapshot(Counter(a=1), Counter(), Counter({("a", count, likes): 1}))
    assert check_counts([here, there]).wrong == wrong


@pytest.mark.parametrize(("counts", "wrong"), [((2, 2), 0), ((5, 5), 0), ((5, 4), 1), ((1, 1), 2)])
def test_in_an_open_room_all_must_agree_on_no_less_than_their_own_number(counts, wrong):
    told = Counter(("a", count, 9) for count in counts)
    assert check_counts([CrowdSnapshot(Counter(a=2), Counter(a=1), told)], ["a"]).wrong == wrong
