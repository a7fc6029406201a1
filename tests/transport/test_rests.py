"""When a poller lets input gather."""

import asyncio
import socket
from types import SimpleNamespace

from presence_ws.transport.poller import READ, Poller
from presence_ws.transport.rests import BUSY_WAKEUPS, GIVEN_UP_FOR, MOST_IN_VAIN, Rests
from tests.support import eventually


def begins(rests, start, per_second):
    return any(rests.should_begin(start + n / per_second) for n in range(200))


def test_only_a_busy_poller_rests():
    assert not begins(Rests(), 10, per_second=300)
    assert begins(Rests(), 10, per_second=1000)


def test_rests_go_on_while_they_gather_different_clients():
    rests = Rests()
    assert all(rests.should_go_on(10, {n, n + 1}) for n in range(100))


def test_clients_that_wait_for_their_answers_are_not_held_up():
    rests = Rests()
    answers = [rests.should_go_on(10, {3, 4, 5}) for _ in range(MOST_IN_VAIN + 1)]
    assert answers == [True] * MOST_IN_VAIN + [False]
    assert not begins(rests, 10, per_second=1000)
    assert begins(rests, 10 + GIVEN_UP_FOR, per_second=1000)


async def test_no_input_is_missed_before_in_or_after_a_rest():
    poller, received = Poller(Rests()), []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        owner = SimpleNamespace(on_ready=lambda events: received.extend(ours.recv(1000)))
        poller.add(ours.fileno(), READ, owner)
        sent = range(4 * BUSY_WAKEUPS)
        async with asyncio.timeout(10):
            for number in sent:
                theirs.send(bytes([number]))
                while len(received) <= number:
                    await asyncio.sleep(0)
        await eventually(lambda: received == list(sent))
        poller.close()
