import socket

import pytest

from loadtest.crowd import CrowdOptions, arrival
from loadtest.crowd.band import Attendance, RoomLog, judge
from loadtest.crowd.logged import LoggedCrowd
from tests.support import PATIENCE, eventually

GRACE = 3


def enter(log, at, stale=False):
    viewer = Attendance(log)
    viewer.asks(at)
    viewer.is_admitted(at, stale)
    return viewer


def allowed(log, at, earliest=None):
    """The counts that a message may show."""
    counts = []
    for count in range(6):
        reader = RoomLog()
        reader.note(count, False, earliest or at, at)
        if not judge([{"a": log}, {"a": reader}], began=0).wrong:
            counts.append(count)
    return counts


@pytest.mark.parametrize(("at", "counts"), [(99, [1]), (104.5, [1, 2]), (105.5, [2])])
def test_a_join_may_be_five_seconds_late(at, counts):
    log = RoomLog()
    enter(log, 10)
    enter(log, 100)
    assert allowed(log, at) == counts


@pytest.mark.parametrize(("at", "counts"), [(99, [2]), (107.5, [1, 2]), (108.5, [1])])
def test_a_leave_may_be_five_seconds_later_than_its_grace(at, counts):
    log = RoomLog()
    enter(log, 10)
    enter(log, 10).leaves(100, 100 + GRACE)
    assert allowed(log, at) == counts


def test_a_viewer_whose_first_count_was_stale_is_not_sure_yet():
    log = RoomLog()
    enter(log, 100, stale=True)
    assert (allowed(log, 109), allowed(log, 111)) == ([0, 1], [1])


def test_a_refused_viewer_excuses_nothing_and_an_unanswered_one_does():
    log = RoomLog()
    refused, unanswered = Attendance(log), Attendance(log)
    refused.asks(100)
    refused.is_refused()
    unanswered.asks(100)
    for viewer in (refused, unanswered):
        viewer.leaves(101, 101 + GRACE)
    assert (allowed(log, 102), allowed(log, 110)) == ([0, 1], [0])


def test_a_viewer_who_is_back_within_the_lease_never_left():
    log = RoomLog()
    viewer = enter(log, 10)
    viewer.loses_link(counted_until=108)
    viewer.is_admitted(103, stale=False)
    assert [allowed(log, at) for at in (102, 106, 107.5, 115)] == [[1]] * 4


def test_a_message_that_cannot_be_dated_gets_the_benefit_and_is_reported():
    log = RoomLog()
    enter(log, 100)
    assert allowed(log, 110, earliest=104) == [0, 1]
    log.note(1, False, 104, 110)
    log.note(9, True, 110, 110)
    verdict = judge([{"a": log}], began=0)
    assert (verdict.messages, verdict.undated, verdict.stale, verdict.wrong) == (2, 1, 1, 0)


async def test_a_lagging_crowd_dates_only_a_sockets_newest_data():
    clock = arrival.ArrivalClock()
    clock.stop()
    clock.read_up_to -= 1000
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as reader,
        listener.accept()[0] as writer,
    ):
        writer.sendall(b"ab")
        reader.recv(1)
        reader.setblocking(False)
        assert clock.arrival(reader)[0] == clock.read_up_to
        reader.recv(1)
        earliest, latest = clock.arrival(reader)
    assert latest - earliest == pytest.approx(2 * arrival.KERNEL_STEP)


@pytest.mark.without_history
async def test_a_logged_crowd_finds_a_count_that_is_not_its_own(serve, join, room):
    server = serve()
    async with LoggedCrowd(CrowdOptions([server.url])) as crowd:
        await crowd.join([room] * 5)
        assert (await crowd.settle(PATIENCE)).exact
        assert judge([await crowd.logs()], began=0).wrong == 0
        stranger = await join(server, room)
        await stranger.sees(6)

        async def all_have_heard():
            return await crowd.last_counts() == {6}

        await eventually(all_have_heard)
        assert judge([await crowd.logs()], began=0).wrong >= 5
