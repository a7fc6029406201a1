"""What one viewer does costs the node the same, however much it holds already."""

import gc
import sys

import pytest

from presence_ws.core.ids import SHARDS
from presence_ws.presence.beats import Beat
from presence_ws.presence.registry import Registry
from presence_ws.settings import Settings
from tests.presence.harness import GRACE, START, TIMEOUT


class ClockedRegistry(Registry):
    def __init__(self):
        self.now = START
        settings = Settings(grace=GRACE / 1000, timeout=TIMEOUT / 1000, ping_interval=1)
        super().__init__(settings, lambda: self.now, SHARDS)

    def wait(self, duration):
        self.now += duration
        self.tick()


def lines_run(action):
    lines, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return trace

    # A collection would run other code's callbacks, whose lines would count too.
    gc.collect()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("has_many", ["rooms", "tabs", "reloads"])
def test_a_visit_costs_the_same_however_many_connections_its_viewer_has(has_many):
    def cost(others):
        registry = ClockedRegistry()
        for number in range(others):
            room = f"room{number}" if has_many == "rooms" else "room0"
            connection = registry.connect(room, "ann", "online", "guest:ann")
            if has_many == "reloads":
                registry.disconnect(connection)

        def visit():
            connection = registry.connect("room0", "ann", "away")
            connection.has_grace = False
            registry.disconnect(connection)

        return lines_run(visit)

    assert cost(200) == cost(10)


def test_a_viewers_heartbeats_are_found_without_a_search_and_then_forgotten():
    registry = ClockedRegistry()
    beats = registry.beats
    for room in "abc":
        beats.add(Beat(room, "ann", "", "online"))
    beats.dismiss("b", "ann")
    alone = lines_run(lambda: beats.rooms_of("ann"))
    for number in range(100):
        beats.add(Beat("a", f"user{number}", "", "online"))
    assert lines_run(lambda: beats.rooms_of("ann")) == alone
    assert beats.rooms_of("ann") == ["a", "c"]
    registry.wait(TIMEOUT)
    assert not beats._rooms


def test_reloads_do_not_pile_up_while_a_seat_is_kept():
    registry = ClockedRegistry()
    registry.keeps_seat = lambda room: True
    for _ in range(5):
        registry.disconnect(registry.connect("lobby", "ann", "online"))
        registry.wait(1)
    registry.wait(GRACE)
    assert len(registry.connections("lobby", "ann")) == 1
    registry.keeps_seat = lambda room: False
    registry.wait(1)
    assert not registry.has_connections()
