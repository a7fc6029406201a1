"""A visit says when its viewer was away, whatever happens to nodes and Redis meanwhile."""

import random
from collections import defaultdict

import pytest
from sqlalchemy import literal, select

from presence_ws.history import away, schema
from tests.history.fleet import SHOW
from tests.history.harness import sqlite_only


def away_seconds(harness, room=SHOW):
    totals = defaultdict(float)
    with harness.database.reading() as connection:
        room_id = connection.scalar(select(schema.rooms.c.id).filter_by(name=room))
        ends = {schema.visits: schema.visits.c.left_at, schema.open_visits: literal(harness.now)}
        for table, end in ends.items():
            query = select(*table.c["viewer", "away", "joined_at"], end).filter_by(room_id=room_id)
            for viewer, *visit in connection.execute(query):
                totals[viewer] += away.away_ms(*visit) / 1000
    return totals


async def test_time_away_is_kept_for_each_room(open_fleet):
    fleet = await open_fleet()
    one, two = await fleet.start_node(), await fleet.start_node()
    tabs = {
        name: one.registry.connect(SHOW, name, "online")
        for name in ("returns", "walks off", "two tabs", "two nodes", "leaves", "elsewhere")
    }
    one.registry.connect(SHOW, "comes away", "away")
    one.registry.connect("other", "elsewhere", "online")
    other_tab = one.registry.connect(SHOW, "two tabs", "online")
    other_device = two.registry.connect(SHOW, "two nodes", "online")
    one.beat("beats")
    await fleet.wait(10)
    for tab in tabs.values():
        one.registry.set_status(tab, "away")
    one.beat("beats", "away")
    await fleet.wait(10)
    await fleet.harness.archive()
    one.registry.set_status(tabs["returns"], "online")
    one.registry.disconnect(tabs["leaves"])
    one.registry.disconnect(other_tab)
    two.beat("beats")
    await fleet.wait(4)
    two.registry.disconnect(other_device)
    await fleet.wait(6)
    await fleet.harness.archive()

    assert away_seconds(fleet.harness) == {
        "returns": 10,
        "walks off": 20,
        "two tabs": 10,
        "two nodes": 6,
        "leaves": 10,
        "elsewhere": 20,
        "comes away": 30,
        "beats": 10,
    }
    assert away_seconds(fleet.harness, "other") == {"elsewhere": 0}


@sqlite_only
@pytest.mark.parametrize("keeping", ["its data", "nothing", "a snapshot"])
@pytest.mark.parametrize("seed", range(3))
async def test_turns_keep_their_times_through_an_outage(open_fleet, keeping, seed):
    chance, fleet = random.Random(seed), await open_fleet("2026-05-01T23:59")
    node = await fleet.start_node()
    tabs, expected = {}, defaultdict(float)
    for step in range(24):
        if step == 4:
            fleet.snapshot()
        elif step == 8:
            await fleet.harness.archive()
            fleet.stop_redis(keeping)
        elif step == 14:
            await fleet.start_redis()
        for name in chance.sample("abcdefghijkl", 4):
            if name not in tabs:
                tabs[name] = node.registry.connect(SHOW, name, chance.choice(("online", "away")))
            elif chance.random() < 0.25:
                node.registry.disconnect(tabs.pop(name))
            else:
                node.registry.set_status(tabs[name], chance.choice(("online", "away")))
        await fleet.wait(4)
        for name, tab in tabs.items():
            expected[name] += 4 * (tab.status == "away")
    for tab in tabs.values():
        node.registry.disconnect(tab)
    await fleet.settle()
    # An arrival's date may be a few milliseconds ahead, to keep the order.
    assert away_seconds(fleet.harness) == pytest.approx(expected, abs=0.05)


@sqlite_only
async def test_a_restless_viewer_keeps_their_total_through_an_outage_and_makes_no_gap(open_fleet):
    fleet = await open_fleet()
    node = await fleet.start_node()
    tab = node.registry.connect(SHOW, "ann", "online")
    await fleet.settle()
    fleet.stop_redis()
    for status in ("away", "online") * 15:
        node.registry.set_status(tab, status)
        await fleet.wait(1)
    await fleet.start_redis()
    await fleet.settle()
    assert away_seconds(fleet.harness) == {"ann": 15}
    assert fleet.gaps() == []


@sqlite_only
async def test_a_restart_of_the_node_keeps_a_viewer_away(open_fleet):
    fleet = await open_fleet()
    node = await fleet.start_node()
    node.registry.connect(SHOW, "ann", "away")
    await fleet.wait(10)
    await node.stop()
    fleet.nodes.clear()
    (await fleet.start_node()).registry.connect(SHOW, "ann", "away")
    await fleet.settle()
    assert away_seconds(fleet.harness) == {"ann": 50}


@sqlite_only
async def test_a_visit_from_before_turns_were_kept_stays_unknown(open_fleet):
    fleet = await open_fleet()
    node, database = await fleet.start_node(), fleet.harness.database
    tab = node.registry.connect(SHOW, "ann", "online")
    await fleet.settle()
    with database.writing() as connection:
        connection.execute(schema.open_visits.update().values(away=None))
    node.registry.set_status(tab, "away")
    await fleet.wait(10)
    node.registry.disconnect(tab)
    await fleet.settle()
    with database.reading() as connection:
        assert connection.scalars(select(schema.visits.c.away)).all() == [None]


def test_a_restless_viewers_visit_is_bounded_and_keeps_its_total():
    chance, text, at, total = random.Random(1), "", 0, 0
    for turn in range(1001):
        text = away.restated(text, (0, 10**9), ("" if turn % 2 else str(at), at, 10**9))
        at += (spell := chance.randint(1, 5000))
        total += spell * (turn % 2 == 0)
    assert len(text.split()) <= 2 * away.MOST_SPELLS
    assert away.away_ms(text, 0, at) == total


def test_united_visits_keep_the_spells_of_each():
    assert away.united([("2 4 8", 0, 10), ("9 12 15", 6, 20)], 20) == "2 4 8 12 15"
    assert away.united([("1 3 30", 2, 10), ("", 10, 20)], 20) == "2 3"
