"""History says up to when it is complete, and gives nothing as known beyond that."""

import asyncio
from datetime import date

import pytest

from loadtest.rig import RedisCluster
from presence_ws.core.days import DAY, SECOND
from presence_ws.core.ids import SHARDS
from presence_ws.health import Condition
from presence_ws.history.channel import HistoryStatus
from presence_ws.history.health import HistoryHealth
from presence_ws.history.watchdog import Silence
from presence_ws.keys.room_filter import RoomFilter
from presence_ws.settings import Settings
from tests.history.harness import sqlite_only


@sqlite_only
async def test_with_redis_away_over_midnight_only_the_archived_past_is_whole(open_harness):
    harness = await open_harness("2026-04-30T23:58")
    await harness.join("show", "ann", "bob")
    await harness.until("2026-04-30T23:59")
    await harness.archive()
    archived, harness.now = harness.now, harness.moment("2026-05-01T00:03")

    def coverages(day):
        until, page = harness.store.calendar.end_of(day), {"after": None, "limit": 9}
        visits = {"viewer": None, "since": None, "users": False, "newest": False, "distinct": False}
        return [
            harness.report(kind, **options).coverage
            for kind, options in [
                ("stats", {"names": ["show"], "first": day, "last": day}),
                ("stats", {"names": [], "first": day, "last": day}),
                ("stats_by_room", {"first": day, "last": day, "wanted": RoomFilter(), **page}),
                ("series", {"name": "show", "since": 0, "until": until, "step": 60_000, **page}),
                ("visits", {"name": None, "until": until, **visits, **page}),
                ("returning", {"days": [date(2026, 1, 1), day], **page}),
                ("days", {"viewer": "ann", "month": day.replace(day=1)}),
            ]
        ]

    for day, is_whole in (
        (date(2026, 3, 31), True),
        (date(2026, 4, 30), False),
        (date(2026, 5, 1), False),
    ):
        assert {(c.complete_at, c.is_whole) for c in coverages(day)} == {(archived, is_whole)}
    assert harness.series("show", "2026-04-30T23:58", "2026-05-01T00:03") == [(2, 2)]
    assert harness.series("empty", "2026-04-30T23:58", "2026-05-01T00:03") == [(0, 0)]
    assert harness.series(None, "2026-04-30T23:58", "2026-05-01T00:03") == []


@pytest.mark.parametrize(
    ("zone", "since", "until", "days", "starts"),
    [
        ("Europe/Berlin", "2026-10-24", "2026-10-28", 1, ["24T00", "25T00", "26T00", "27T00"]),
        ("Europe/Berlin", "2026-10-24", "2026-10-28", 2, ["24T00", "26T00"]),
        ("Europe/Berlin", "2026-03-28T06:00", "2026-03-31", 1, ["28T06", "29T06", "30T06"]),
        ("America/Santiago", "2026-09-06", "2026-09-09", 1, ["06T01", "07T00", "08T00"]),
        ("Pacific/Apia", "2011-12-29", "2012-01-02", 1, ["29T00", "31T00", "01T00"]),
    ],
)
@sqlite_only
async def test_steps_of_days_are_calendar_days(open_harness, zone, since, until, days, starts):
    harness = await open_harness("2026-11-01", timezone=zone)
    await harness.archive()
    span = {"since": harness.moment(since), "until": harness.moment(until), "step": days * DAY}
    assert [i["at"][8:13] for i in harness.items("series", 2, name="show", **span)] == starts


@sqlite_only
async def test_a_day_of_25_hours_has_the_mean_of_them_all(open_harness):
    harness = await open_harness("2026-10-25T23:00", timezone="Europe/Berlin", lease=3600)
    await harness.join("show", "ann")
    await harness.until("2026-10-26T01:00")
    await harness.archive()
    assert harness.series("show", "2026-10-25", "2026-10-27", 86_400) == [(1 / 25, 1), (1, 1)]


@pytest.mark.parametrize("stayed", [True, False])
@sqlite_only
async def test_the_sites_curve_is_level_without_samples_only_if_nodes_ran(open_harness, stayed):
    harness = await open_harness(lease=30)
    await harness.join("show", "ann", "bob")
    await harness.archive()
    before = harness.archiver.record_site([(harness.now, 2)])
    if stayed:
        await harness.until("2026-05-01T12:04")
    else:
        harness.now = harness.moment("2026-05-01T12:04")
        await harness.start_node()
        await harness.join("show", "ann", "bob", resume=True)
    samples = [(harness.now, 2)]
    assert harness.archiver.record_site(samples) == before

    for _ in range(2):
        await harness.settle()
    assert harness.archiver.record_site(samples) == samples[0][0]
    curve = harness.series(None, "2026-05-01T12:01", "2026-05-01T12:04")
    assert curve == [(2, 2) if stayed else (0, 0)] * 3


@sqlite_only
async def test_the_site_is_not_sampled_until_every_shard_is_right(open_harness):
    with RedisCluster(2) as cluster:
        harness = await open_harness(redis=cluster)
        await harness.join("show", *(f"user{n}" for n in range(200)))
        assert await harness.archive_store.site_count() == 200
        cluster.primaries[1].call("FLUSHALL")
        assert await harness.archive_store.site_count() is None
        # The archiver is the first to call, so the shards exist again before any node has noticed.
        await harness.archive()
        assert await harness.archive_store.site_count() is None
        await harness.sync()
        assert await harness.archive_store.site_count() is None
        await harness.settle()
        assert await harness.archive_store.site_count() == 200


@sqlite_only
async def test_half_a_cluster_gives_no_sample_and_the_other_half_is_archived(open_harness):
    with RedisCluster(2) as cluster:
        harness = await open_harness(redis=cluster)
        await harness.wait(1)
        lost = cluster.owner(harness.store.key(SHARDS - 1, "meta"))
        await asyncio.to_thread(lost.kill)
        missed = await harness.archive()
        assert len(missed) == SHARDS // 2
        assert lost.address in missed[SHARDS - 1]
        assert await harness.archive_store.site_count() is None


def test_archiving_is_ok_only_on_recent_evidence(caplog):
    now = start = 1_800_000_000_000
    health = HistoryHealth(Settings(), lambda: now, lambda: "down")
    health.start()
    health.on_status(HistoryStatus("ok", complete_at=0))
    assert (health.archiving.state, health.is_overdue(0)) == ("starting", False)
    health.on_status(HistoryStatus("ok", complete_at=start))
    now += 30 * SECOND
    assert health.archiving.state == "ok"
    for lag in (31, 600):
        now = start + lag * SECOND
        health.publish()
        assert (health.archiving, health.lag) == (Condition("stale", "Redis is down"), lag)
    assert caplog.messages == ["Archiving is overdue, so history is stale: Redis is down"]


@pytest.mark.parametrize("cause", ["it has hung", None])
def test_the_line_about_archiving_waits_a_little_for_its_cause(caplog, cause):
    now = 1_800_000_000_000
    health = HistoryHealth(Settings(), lambda: now, lambda: "ok")
    health.start()
    health.on_status(HistoryStatus("ok", complete_at=now))
    now += 31 * SECOND
    health.publish()
    assert (health.archiving.state, caplog.messages) == ("stale", [])
    if cause:
        health.on_process_down(cause)
    now += 5 * SECOND
    health.publish()
    [line] = [message for message in caplog.messages if "overdue" in message]
    assert line.endswith(cause or "the archiver has not caught up")


@pytest.mark.parametrize(
    ("cpu_per_second", "held_up", "unexcused"),
    [(0, False, 100), (1, True, 99), (0.01, True, 0.99), (0, True, 0)],
    ids=["stopped", "spinning", "starved", "waiting for the disk"],
)
def test_silence_counts_only_when_the_process_could_answer(cpu_per_second, held_up, unexcused):
    silence = Silence()
    for second in range(100):
        silence.add(1, 500 + second * cpu_per_second, held_up)
    assert (silence.seconds, silence.unexcused) == (100, pytest.approx(unexcused))
