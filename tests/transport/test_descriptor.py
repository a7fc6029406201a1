import asyncio
import os

import pytest

from presence_ws.transport import poller
from presence_ws.transport.descriptor import write_to_all
from tests.support import eventually


class Recorder(asyncio.Protocol):
    def __init__(self):
        self.received, self.losses = b"", 0

    def data_received(self, data):
        self.received += data

    def connection_lost(self, exc):
        self.losses += 1


async def read_to_end(client):
    received = b""
    while data := await asyncio.get_running_loop().sock_recv(client, 1 << 16):
        received += data
    return received


@pytest.mark.usefixtures("both_ways")
async def test_a_closed_descriptor_never_touches_the_next_with_its_number(pair):
    old, _ = pair(before := Recorder())
    number = old._fd
    old.write_later(b"old")
    old.abort()
    new, client = pair(after := Recorder())
    assert new._fd == number, "the kernel gives out the lowest free number"
    client.send(b"for the new one")
    old.write(b"old")
    old.write_last(b"old")
    old.write_later(b"old")
    assert write_to_all([old], b"old") == [old]
    for step in (old.flush, old.write_eof, old.close, old.abort, old.pause_reading):
        step()
    old.on_ready(poller.READ | poller.WRITE)
    await eventually(lambda: after.received)
    new.write(b"new")
    new.close()
    assert await read_to_end(client) == b"new"
    assert (before.received, before.losses, after.received) == (b"", 1, b"for the new one")


@pytest.mark.parametrize("ending", ["close", "write_eof"])
async def test_all_that_was_written_arrives_in_order_before_the_end(pair, ending):
    descriptor, client = pair()
    pieces = [os.urandom(size) for size in (3, 500_000, 0, *[7000] * 40)]
    descriptor.write_later(pieces[0])
    for piece in pieces[1:]:
        descriptor.write(piece)
    assert descriptor.get_write_buffer_size() > 0
    getattr(descriptor, ending)()
    assert await read_to_end(client) == b"".join(pieces)


@pytest.mark.parametrize(("before", "size"), [(b"", 100), (b"", 500_000), (b"earlier", 100)])
async def test_the_last_write_arrives_whole_and_then_the_end(pair, before, size):
    descriptor, client = pair()
    if before:
        descriptor.write_later(before)
    descriptor.write_last(last := os.urandom(size))
    assert await read_to_end(client) == before + last


@pytest.mark.usefixtures("both_ways")
async def test_writing_to_all_passes_over_trouble_and_never_cuts_into_a_frame(pair):
    ends = [pair() for _ in range(5)]
    descriptors, large = [descriptor for descriptor, _ in ends], os.urandom(500_000)
    descriptors[1].abort()
    ends[2][1].close()
    descriptors[3].write_later(b"earlier")
    assert write_to_all(descriptors, large) == [descriptors[1], descriptors[3]]
    assert write_to_all(descriptors, b"next") == descriptors
    for number, expected in ((0, large), (3, b"earlier"), (4, large)):
        descriptors[number].close()
        assert await read_to_end(ends[number][1]) == expected


async def test_data_that_was_put_back_comes_first_when_reading_resumes(pair):
    descriptor, client = pair(recorder := Recorder())
    descriptor.pause_reading()
    descriptor.put_back(b"one ")
    client.send(b"two")
    await asyncio.sleep(0)
    assert recorder.received == b""
    descriptor.resume_reading()
    await eventually(lambda: recorder.received == b"one two")


@pytest.mark.logs_traceback("ZeroDivisionError")
async def test_a_protocol_that_fails_ends_only_its_own_connection(pair, caplog):
    broken, sound = Recorder(), Recorder()
    broken.data_received = lambda data: 1 / 0
    for protocol in (broken, sound):
        pair(protocol)[1].send(b"x")
    await eventually(lambda: broken.losses and sound.received)
    assert "ZeroDivisionError" in caplog.text


async def test_a_turn_serves_a_slice_and_each_ready_descriptor_once_a_round(
    pair, context, monkeypatch
):
    """Each read takes a little over a quarter of the slice, on the poller's clock."""
    served, delays = [], []
    monkeypatch.setattr(poller, "monotonic", lambda: len(served) * poller.SLICE * 0.26)

    def flood(number):
        def data_received(data):
            served.append(number)
            delays.append(context.poller.delay())
            client.send(b"more")

        protocol = Recorder()
        protocol.data_received = data_received
        _, client = pair(protocol)
        client.send(b"x")

    for number in range(20):
        flood(number)
    most = 0
    while (before := len(served)) < 40:
        await asyncio.sleep(0)
        most = max(most, len(served) - before)
    # A round's last slice and the next one's first may share a turn.
    assert most in (4, 8)
    assert sorted(served[:20]) == sorted(served[20:40]) == list(range(20))
    assert max(delays[:20]) == pytest.approx(19 * 0.26 * poller.SLICE)
    assert delays[20] == pytest.approx(21 * 0.26 * poller.SLICE), "it waited through the first"


async def test_connections_that_keep_being_woken_do_not_shut_out_the_rest(pair):
    _, client = pair(other := Recorder())
    served = []

    def send_ahead():
        def data_received(data):
            served.append(data)
            if len(served) == 2:
                client.send(b"x")
            if not other.received and len(served) < 100:
                descriptor.put_back(data)

        descriptor, _ = pair(protocol := Recorder())
        protocol.data_received = data_received
        descriptor.put_back(b"request")

    for _ in range(2):
        send_ahead()
    await eventually(lambda: other.received)
    assert len(served) < 10
