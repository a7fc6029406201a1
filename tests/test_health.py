"""Every part's state reaches its gauge and the log by one rule."""

import logging

import pytest
from prometheus_client import Gauge

from presence_ws.health import OK, Condition, HealthTracker
from presence_ws.presence.health import RedisMonitor


@pytest.fixture
def up(caplog):
    caplog.set_level(logging.INFO)
    return Gauge("up", "", registry=None)


@pytest.fixture
def tracker(up):
    return HealthTracker(up, fault="100%: ", recovery="back", recovery_from={"late": "current"})


def test_a_fault_each_of_its_causes_and_its_end_are_one_line_each(tracker, up, caplog):
    for state in ("none", "starting", "ok"):
        tracker.report(Condition(state))
        assert (up._value.get(), caplog.messages) == (1, [])
    for _ in range(2):
        caplog.clear()
        for turn, cause in enumerate(["login", "login", "", "disk", "login"]):
            tracker.report(Condition("down", f"{cause} {turn}", cause))
            assert up._value.get() == 0
        tracker.report(OK)
        tracker.report(OK)
        assert (up._value.get(), caplog.messages) == (1, ["100%: login 0", "100%: disk 3", "back"])


def test_a_new_state_is_logged_and_chooses_the_line_for_its_end(tracker, caplog):
    for condition in (Condition("down", "away"), Condition("late", "slow"), OK):
        tracker.report(condition)
    assert caplog.messages == ["100%: away", "100%: slow", "current"]


def test_a_fault_that_was_never_logged_has_no_line_for_its_end(tracker, up, caplog):
    tracker.report(Condition("down", "away"), quietly=True)
    assert up._value.get() == 0
    tracker.report(OK)
    assert caplog.messages == []


def test_redis_has_the_state_of_its_worst_shard_and_each_shards_cause_is_logged(caplog):
    monitor = RedisMonitor()
    monitor.report(0, Condition("down", "away"))
    monitor.report(1, Condition("late", "slow", "slow"))
    monitor.report(2, Condition("down", "refused", "NOPERM"))
    monitor.report(2, OK)
    assert (monitor.current.detail, caplog.messages) == ("away", ["away", "refused"])
    monitor.report(0, OK)
    assert monitor.current.state == "late"
