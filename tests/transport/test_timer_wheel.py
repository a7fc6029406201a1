import asyncio
from collections import Counter

import pytest

from presence_ws.transport import timer_wheel
from presence_ws.transport.timer_wheel import CROWDED_SLOT, TimerWheel
from tests.support import eventually


class Watched:
    """Records the wheel's calls, and drops out when it has been silent too long."""

    def __init__(self, wheel, answers):
        self.wheel, self.answers = wheel, answers
        self.last_heard_tick, self.pings, self.dropped = wheel.tick, [], None
        self.slot = wheel.add(self)

    def ping(self):
        self.pings.append(self.wheel.tick)
        if self.answers:
            self.last_heard_tick = self.wheel.tick

    def on_deadline(self):
        if self.wheel.tick >= self.last_heard_tick + self.wheel.timeout:
            self.dropped = self.wheel.tick
            self.wheel.remove(self, self.slot)


def turn(wheel, ticks):
    for _ in range(ticks):
        wheel.turn()


def test_a_socket_that_answers_is_pinged_once_an_interval_for_ever():
    wheel = TimerWheel(15, 16)
    socket = Watched(wheel, answers=True)
    turn(wheel, 600)
    assert (socket.pings, socket.dropped) == ([150, 300, 450, 600], None)


def test_silence_ends_at_the_timeout_and_not_at_the_next_ping():
    wheel = TimerWheel(15, 30)
    socket = Watched(wheel, answers=False)
    turn(wheel, 70)
    socket.last_heard_tick = wheel.tick
    turn(wheel, 600)
    assert socket.dropped == 70 + 301


def test_a_burst_of_joins_is_spread_over_the_interval():
    wheel = TimerWheel(15, 30)
    sockets = [Watched(wheel, answers=True) for _ in range(15_000)]
    turn(wheel, 150)
    assert {len(socket.pings) for socket in sockets} == {1}
    assert max(Counter(socket.pings[0] for socket in sockets).values()) <= CROWDED_SLOT + 1


@pytest.mark.parametrize(("stall", "ticks"), [(0.05, 1), (2.05, 21), (3600, 38)])
async def test_missed_ticks_are_made_up_but_never_so_many_that_a_pong_has_no_time(
    monkeypatch, stall, ticks
):
    wheel, times = TimerWheel(15, 30), iter([0, 0.1, 0.1 + stall])
    monkeypatch.setattr(timer_wheel, "monotonic", lambda: next(times, 0))
    running = asyncio.create_task(wheel.run())
    await eventually(lambda: wheel.tick, interval=0)
    running.cancel()
    assert wheel.tick == ticks
