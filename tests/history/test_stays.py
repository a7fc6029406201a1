"""Those who come and go while Redis is away get their true visits, curve and watch time."""

import random
from collections import defaultdict

import pytest

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.features.erasure.store import erase_viewer
from presence_ws.history.sketch import Sketch
from presence_ws.presence import outbox
from tests.history.fleet import ROOMS, SHOW
from tests.history.harness import pick, sqlite_only

GRACE = 3


async def test_comings_and_goings_over_midnight(open_fleet):
    fleet = await open_fleet("2026-05-01T23:58", grace=GRACE)
    harness, one, two = fleet.harness, await fleet.start_node(), await fleet.start_node()
    one.join("stays", "leaves", "reloads", "moves", "returns", "two tabs", "kicked")
    two.join("two tabs")
    await fleet.wait(10)
    await harness.archive()
    fleet.stop_redis()
    await fleet.wait(20)
    one.leave("leaves", "reloads", "moves", "returns", "two tabs", "kicked")
    one.registry.dismiss(SHOW, "kicked")
    one.join("yesterday")
    await fleet.wait(2)
    one.join("reloads")
    two.join("moves")
    await fleet.wait(28, stride=7)
    one.leave("yesterday")
    await fleet.wait(120, stride=10)
    two.join("returns", "comes", "a", "b", "c")
    await fleet.wait(10)
    two.leave("a", "b", "c")
    await fleet.wait(10)
    await fleet.start_redis()
    await fleet.settle()

    assert {viewer: fleet.spans(viewer) for viewer in {v["viewer"] for v in harness.visits()}} == {
        **{viewer: [(0, None)] for viewer in ("stays", "reloads", "moves", "two tabs")},
        **{viewer: [(180, 193)] for viewer in "abc"},
        "leaves": [(0, 33)],
        "kicked": [(0, 30)],
        "returns": [(0, 33), (180, None)],
        "yesterday": [(30, 63)],
        "comes": [(180, None)],
    }
    days = harness.stats(SHOW, first="2026-05-01", last="2026-05-02")["days"]
    assert [pick(day, "uv", "peak", "watch_seconds") for day in days] == [
        (8, 7, 4 * 120 + 3 * 33 + 30),
        (9, 9, 4 * 120 + 2 * 60 + 3 * 13),
    ]
    assert pick(harness.stats(), "uv", "watch_seconds") == pick(days[1], "uv", "watch_seconds")
    curve = harness.series(SHOW, "2026-05-01T23:58", "2026-05-02T00:02")
    assert curve == [(6.1, 7), (4.05, 5), (4, 4), (6.65, 9)]
    assert harness.shows(SHOW)[0]["peak"] == 9
    assert harness.days("yesterday", "2026-05") == ["2026-05-01"]
    assert "a" in dict(harness.first(SHOW)).values()


@pytest.mark.parametrize("outage", [60, 180])
async def test_the_sites_curve_has_those_who_came_and_went(open_fleet, outage):
    fleet = await open_fleet()
    harness, node = fleet.harness, await fleet.start_node()
    harness.archiver.record_site([(harness.now, 0)])
    await harness.archive()
    fleet.stop_redis()
    await fleet.wait(15, stride=5)
    node.join("ann", "Ann", "bob")
    await fleet.wait(15, stride=5)
    node.join("ann", room=ROOMS[1])
    await fleet.wait(15, stride=5)
    node.leave("ann", "Ann", "bob")
    await fleet.wait(outage - 45, stride=5)
    await fleet.start_redis()
    await fleet.settle()
    samples = [(harness.now, 1)]
    # The shards that the fleet does not call must be archived too.
    await harness.settle()
    await harness.settle()
    assert harness.archiver.record_site(samples) == samples[0][0]
    assert harness.series(None, "2026-05-01T12:00", "2026-05-01T12:02") == [(1.75, 3), (1, 1)]


@sqlite_only
async def test_a_grace_period_that_reaches_into_an_outage_is_whole(open_fleet):
    fleet = await open_fleet(grace=GRACE)
    node = await fleet.start_node()
    node.join("before", "unheard", "back")
    await fleet.wait(10)
    node.leave("before", "back")
    await fleet.wait(1, stride=1)
    fleet.stop_redis()
    node.leave("unheard")
    await fleet.wait(1, stride=1)
    node.join("back")
    await fleet.wait(60, stride=5)
    await fleet.start_redis()
    await fleet.settle()
    spans = [fleet.spans(viewer) for viewer in ("before", "unheard", "back")]
    assert spans == [[(0, 13)], [(0, 14)], [(0, None)]]


@sqlite_only
async def test_those_who_came_and_went_are_recent(open_fleet):
    fleet = await open_fleet()
    harness, node = fleet.harness, await fleet.start_node()
    fleet.stop_redis()
    await fleet.wait(10)
    node.join("ann", "returns")
    await fleet.wait(10)
    node.leave("ann", "returns")
    await fleet.wait(10)
    node.join("returns")
    await fleet.start_redis()
    await fleet.settle()
    departed = harness.store.key(shard_of(SHOW), f"departed:{SHOW}")
    found = await harness.store.link.command("ZRANGE", departed, 0, -1, "WITHSCORES")
    assert (found[::2], float(found[1])) == ([b"ann"], fleet.began + 20_000)


@sqlite_only
async def test_heartbeats_during_an_outage(open_fleet):
    fleet = await open_fleet(grace=GRACE, timeout=14, ping_interval=7)
    node = await fleet.start_node()
    beats = {"stays": range(99), "fades": range(3), "bye": range(3, 6), "comes": range(8, 99)}
    for turn in range(20):
        for viewer in beats:
            if turn in beats[viewer]:
                node.beat(viewer)
        if turn == 6:
            node.beat("bye", "offline")
        await fleet.wait(10)
        if turn == 0:
            await fleet.harness.archive()
            fleet.stop_redis("nothing")
        elif turn == 14:
            await fleet.start_redis()
    await fleet.harness.archive()
    assert [fleet.spans(viewer) for viewer in beats] == [
        [(0, None)],
        [(0, 34)],
        [(30, 63)],
        [(80, None)],
    ]
    assert (await fleet.harness.live(SHOW)).total == 4


@sqlite_only
async def test_the_join_whose_call_failed_first_is_one_visit(open_fleet):
    fleet = await open_fleet(grace=GRACE)
    node = await fleet.start_node()
    await fleet.wait(10)
    fleet.stop_redis()
    node.join("ann")
    await fleet.wait(10)
    node.leave("ann")
    await fleet.wait(10)
    await fleet.start_redis()
    await fleet.settle()
    assert (fleet.spans(), fleet.harness.stats(SHOW)["watch_seconds"]) == ([(10, 23)], 13)


@sqlite_only
@pytest.mark.parametrize("pause", [2, 6])
async def test_a_late_join_is_one_visit_in_a_short_outage_after_a_long_one(open_fleet, pause):
    fleet = await open_fleet(grace=GRACE)
    node = await fleet.start_node(behind_line=True)
    fleet.cut_off(node)
    await fleet.wait(20)
    fleet.let_in(node)
    await fleet.wait(pause, stride=1)
    fleet.cut_off(node)
    node.join("ann")
    await fleet.wait(0.5, stride=0.5)
    node.leave("ann")
    await fleet.wait(4, stride=1)
    fleet.let_in(node)
    await fleet.wait(0.5, stride=0.5)
    await fleet.settle()
    assert fleet.spans() == [(20 + pause, 20.5 + pause + GRACE)]


@sqlite_only
@pytest.mark.parametrize("pause", [6, 6.5])
async def test_a_visit_that_a_reconciliation_ended_goes_on_in_a_later_report(open_fleet, pause):
    fleet = await open_fleet(grace=GRACE)
    harness, node = fleet.harness, await fleet.start_node(behind_line=True)
    node.join("ann")
    await fleet.wait(10)
    await harness.archive()
    await fleet.wait(3, stride=1)
    node.leave("ann")
    await fleet.wait(1, stride=1)
    harness.now += 100
    fleet.redis.call("FLUSHALL")
    # The node still has its log when it is cut off, and the reconciliation is almost due.
    await fleet.wait(pause, stride=0.5)
    fleet.cut_off(node)
    await fleet.wait(30)
    fleet.let_in(node)
    await harness.archive()
    harness.now += 1000
    await fleet.settle()
    assert (fleet.spans(), harness.stats(SHOW)["watch_seconds"]) == ([(0, 16)], 16)


@sqlite_only
async def test_a_visit_that_one_silence_ended_goes_on_after_another(open_fleet):
    fleet = await open_fleet(grace=GRACE)
    late, other = [await fleet.start_node(behind_line=True) for _ in range(2)]
    late.join("ann")
    await fleet.wait(10)
    await fleet.harness.archive()
    await fleet.wait(4)
    fleet.cut_off(late)
    fleet.redis.call("FLUSHALL")
    for _ in range(2):
        fleet.cut_off(other)
        await fleet.wait(20)
        fleet.let_in(other)
        await fleet.wait(4)
    fleet.let_in(late)
    await fleet.settle()
    assert fleet.spans() == [(0, None)]


@sqlite_only
async def test_a_node_that_alone_is_cut_off(open_fleet):
    fleet = await open_fleet(grace=GRACE)
    lone, other = await fleet.start_node(behind_line=True), await fleet.start_node()
    lone.join("ann", "bob", "cat")
    other.join("cat", "dan")
    await fleet.wait(10)
    fleet.cut_off(lone)
    await fleet.wait(40)
    lone.leave("bob", "cat")
    other.leave("dan")
    await fleet.wait(80, stride=1)
    await fleet.harness.archive()
    fleet.let_in(lone)
    await fleet.settle()
    assert [fleet.spans(viewer) for viewer in ("ann", "bob", "cat", "dan")] == [
        [(0, None)],
        [(0, 53)],
        [(0, None)],
        [(0, 53)],
    ]
    assert fleet.harness.stats(SHOW)["watch_seconds"] == 2 * 170 + 2 * 53
    assert fleet.harness.series(SHOW, "2026-05-01T12:00", "2026-05-01T12:02") == [
        (3.767, 4),
        (2, 2),
    ]


@sqlite_only
async def test_viewers_of_a_node_that_dies_in_the_outage_do_not_watch_all_of_it(open_fleet):
    fleet = await open_fleet(grace=GRACE)
    dying, survivor = await fleet.start_node(), await fleet.start_node()
    dying.join("ann")
    survivor.join("bob")
    await fleet.wait(10)
    fleet.stop_redis()
    fleet.nodes.remove(dying)
    await fleet.wait(60, stride=10)
    await fleet.start_redis()
    await fleet.settle()
    # It may have run until its next call was due.
    assert (fleet.spans("ann"), fleet.spans("bob")) == ([(0, 10 + 2)], [(0, None)])


@sqlite_only
async def test_a_full_outbox_loses_only_finished_visits_and_says_so(open_fleet, monkeypatch):
    # Each viewer has a stay in the room, and one on the site.
    monkeypatch.setattr(outbox, "MAX_WAITING", 2 * 301)
    fleet = await open_fleet()
    node, crowd = await fleet.start_node(), [f"guest:{n}" for n in range(310)]
    node.join("ann")
    await fleet.wait(10)
    fleet.stop_redis()
    await fleet.wait(10)
    node.join(*crowd)
    await fleet.wait(10)
    node.leave("ann", *crowd[:-1])
    await fleet.wait(10)
    await fleet.start_redis()
    await fleet.settle()
    assert fleet.spans() == [(0, 30), (20, None), *[(20, 30)] * 300]
    assert fleet.gaps() == [("backlog", 20, 30)]
    assert [each.unsent_since() for each in node.registry.outboxes] == [None]


async def test_sketches_count_items_as_redis_does(link, prefix):
    items = [f"观众{'x' * (n % 20)}{n}" for n in range(2000)]
    await link.command("PFADD", prefix, *items)
    in_redis = Sketch().add_redis(await link.command("GET", prefix))
    await link.command("DEL", prefix)
    assert Sketch().add_items(items).to_redis() == in_redis.to_redis()


class RandomViewers:
    """Random viewers, and a plain record of when each was connected."""

    def __init__(self, fleet, chance):
        self._fleet, self._chance = fleet, chance
        self._sockets = []
        self._record = defaultdict(list)

    def _second(self):
        return (self._fleet.harness.now - self._fleet.began) / 1000

    async def churn(self, seconds):
        chance = self._chance
        for _ in range(seconds // 2):
            if self._sockets and chance.random() < 0.5:
                node, room, viewer, span = self._sockets.pop(chance.randrange(len(self._sockets)))
                node.leave(viewer, room=room)
                span[1] = self._second() + GRACE
            if chance.random() < 0.55:
                node, room = chance.choice(self._fleet.nodes), chance.choice(ROOMS)
                viewer, span = f"user{chance.randrange(6)}", [self._second(), None]
                node.join(viewer, room=room)
                self._sockets.append((node, room, viewer, span))
                self._record[room, viewer].append(span)
            await self._fleet.wait(2, stride=1)

    def compare(self):
        """Returns the seconds in which history is wrong about each viewer in each room."""
        end = int(self._second())

        def seconds(spans):
            return {s for start, stop in spans for s in range(int(start), int(stop or end))}

        return {
            (room, viewer): sorted(seconds(spans) ^ seconds(self._fleet.spans(viewer, room)))
            for (room, viewer), spans in self._record.items()
        }


@sqlite_only
@pytest.mark.parametrize("seed", [1, 4, 8, 12, 13])
async def test_history_agrees_with_a_plain_record(open_fleet, seed):
    chance = random.Random(seed)
    fleet = await open_fleet("2026-05-01T23:58", grace=GRACE)
    harness, audience = fleet.harness, RandomViewers(fleet, chance)
    lone = await fleet.start_node(behind_line=True)
    await fleet.start_node()
    fleet.snapshot()
    allowed = set()
    for _ in range(2):
        await audience.churn(chance.choice([4, 30]))
        await harness.archive()
        fault = chance.choice(["its data", "nothing", "a snapshot", "one node"])
        began = (harness.now - fleet.began) // 1000
        # A grace period that is running when the outage begins may be cut short.
        allowed.update(range(began, began + GRACE))
        if fault == "one node":
            fleet.cut_off(lone)
            # Until its lease ends, Redis keeps those who have left that node.
            allowed.update(range(began, began + 10))
        else:
            fleet.stop_redis(fault)
        await audience.churn(chance.choice([12, 40, 130]))
        if fault == "one node":
            fleet.let_in(lone)
        else:
            await fleet.start_redis()
        # Nobody leaves while counts are being rebuilt.
        ended = (harness.now - fleet.began) // 1000
        allowed.update(range(ended, ended + 4 + GRACE))
        if chance.random() < 0.5:
            await harness.archive()
        await audience.churn(2)
    await audience.churn(20)
    await fleet.wait(GRACE, stride=1)
    await fleet.settle()

    assert {pair: wrong for pair, wrong in audience.compare().items() if set(wrong) - allowed} == {}
    end = (harness.now - fleet.began) / 1000
    for room in ROOMS:
        spans = [(start, stop or end) for start, stop in fleet.spans(room=room)]
        assert [span for span in spans if span[0] >= span[1]] == []
        days = harness.stats(room, first="2026-05-01", last="2026-05-02")["days"]
        for day, (since, until) in zip(days, [(0, 120), (120, end + 120)], strict=True):
            assert day["watch_seconds"] == overlap(spans, since, until)
        curve = harness.series(room, "2026-05-01T23:58", "2026-05-02T01:00")
        for minute, (mean, _) in enumerate(curve[: int(end // 60)]):
            assert mean == round(overlap(spans, 60 * minute, 60 * minute + 60) / 60, 3)


def overlap(spans, since, until):
    return sum(max(0, min(stop, until) - max(start, since)) for start, stop in spans)


@sqlite_only
@pytest.mark.parametrize("keeping", ["its data", "nothing"])
async def test_a_correction_keeps_the_time_of_a_viewer_who_was_erased_before(open_fleet, keeping):
    fleet = await open_fleet(grace=GRACE)
    harness, node = fleet.harness, await fleet.start_node()
    node.join("erased", "stays")
    node.join("erased", room=ROOMS[1])
    await fleet.wait(10)
    node.leave("erased")
    node.leave("erased", room=ROOMS[1])
    await fleet.wait(10)
    await erase_viewer(harness.store, "erased", timeout=0)
    await harness.archive()
    before = harness.stats(ROOMS[1])["watch_seconds"]
    assert before >= 10
    fleet.stop_redis(keeping)
    await fleet.wait(20)
    await fleet.start_redis()
    await fleet.settle()
    assert harness.stats(ROOMS[1])["watch_seconds"] == before
    assert harness.stats(SHOW)["watch_seconds"] == before + 80


@sqlite_only
async def test_a_round_ends_when_redis_does(open_fleet, monkeypatch):
    """Each try holds SQL's write lock for a timeout, and a node needs it to tell of an outage."""
    fleet = await open_fleet()
    node, tries = await fleet.start_node(), []
    for number in range(100):
        node.join("ann", room=f"room-{number}")
    await fleet.wait(2)
    copy = fleet.harness.archiver._copy

    def copy_without_redis(*arguments):
        tries.append(arguments)
        fleet.redis.kill()
        return copy(*arguments)

    monkeypatch.setattr(fleet.harness.archiver, "_copy", copy_without_redis)
    with pytest.raises(StoreUnavailable):
        await fleet.harness.archive()
    assert len(tries) == 1


@sqlite_only
async def test_a_node_that_hardly_noticed_a_restart_takes_no_other_for_cut_off(open_fleet):
    fleet = await open_fleet()
    node, shard = await fleet.start_node(), shard_of(SHOW)
    await fleet.wait(10)
    fleet.stop_redis(keeping="nothing")
    other_failed_at = fleet.harness.now
    await fleet.start_redis()
    await fleet.wait(1)
    assert node.outages.newly_cut_off({shard: other_failed_at}) == []
    await fleet.wait(10)
    assert node.outages.newly_cut_off({shard: fleet.harness.now}) == [shard]
