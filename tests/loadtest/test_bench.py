import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from xml.etree import ElementTree

import psutil
import pytest

from loadtest.__main__ import main
from loadtest.bench import chart, flush, report, requests, visits
from loadtest.bench.compact import wrong_counts
from loadtest.bench.costs import Prices, Work
from loadtest.bench.results import LABELS, VISIT_PARTS, VISITS, Results
from loadtest.bench.scenarios import one_round
from loadtest.bench.setup import OURS, RELEASE, BenchSetup, PeerProcess
from loadtest.bench.trial import Trial
from loadtest.crowd.page import PageCrowd
from loadtest.crowd.viewer import ReceivedCount
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.peers import install
from loadtest.rig import SHORT_TIMERS
from loadtest.soak import keys_without_expiry
from presence_ws.presence.keys import shard_key
from tests.support import PATIENCE

SETUP = {"viewers": 500, "rounds": 3, "hardware": "a box", "versions": {}}


def work(seconds, joins, pushes, pings):
    node = seconds * 0.01 + joins * 300e-6 + pushes * 20e-6 + pings * 50e-6
    redis = seconds * 0.02 + joins * 70e-6 + pings * 5e-6
    return Work(seconds, joins, pushes, pings, node=node, redis=redis)


def test_prices_are_recovered_from_mixed_work():
    prices = Prices(work(10, 0, 0, 0), work(10, 0, 1000, 1000), work(4, 0, 9000, 700))
    assert prices.push == pytest.approx(20e-6)
    rush = work(3, 1000, 5000, 400) + work(7, 0, 100, 30)
    costs = [prices.per_visit(rush, part) for part in ("node", "history", "redis")]
    assert costs == pytest.approx([300e-6, 0, 70e-6])


def test_spans_with_the_same_mix_give_no_price():
    prices = Prices(work(10, 0, 0, 0), work(10, 0, 1000, 1000), work(5, 0, 500, 500))
    with pytest.raises(LoadError, match="too few pushes"):
        prices.per_visit(work(3, 1000, 0, 0), "node")


@pytest.fixture
def document():
    results = Results()
    for ours in (22, 90, 21):
        results.add(OURS, {"push_us": ours, "memory_bytes": 2501, "crowd_frame_us": 5})
        results.add(OURS, {"node_memory_bytes": 1700, "visits_shed": 7 if ours == 90 else 0})
        results.add("bun", {"push_us": 20, "memory_bytes": 2500, "crowd_frame_us": 19})
    return report.document(results, SETUP, ["c is missing: cc is not installed"])


def test_the_tables_show_spread_ratios_and_caveats(document):
    text = report.text(document)
    for part in ("22 (21 to 90)", "×1.1", "c is missing", "bun: the crowd", "overloaded: 0, 7, 0"):
        assert part in text
    assert f"{OURS}: the crowd" not in text


def test_bars_are_to_scale(document):
    panel = ElementTree.fromstring(chart.draw(document)).find("{*}g")
    bars = {bar.get("class"): float(bar.get("width")) for bar in panel.findall("{*}rect")}
    assert bars["ours"] / bars["bar"] == pytest.approx(1.1, rel=0.01)


def test_saved_results_are_reported_and_charted_again(document, tmp_path, capsys):
    saved, picture = tmp_path / "bench.json", tmp_path / "bench.svg"
    replay = ["bench", "--replay", f"--output={saved}", f"--chart={picture}"]
    saved.write_text(json.dumps(document | {"problems": []}))
    assert main(replay) == 0
    assert "22 (21 to 90)" in capsys.readouterr().out
    assert picture.read_text() == chart.draw(document)
    saved.write_text("[]")
    assert main(replay) == 2


def test_compared_servers_take_turns_in_every_scenario():
    rounds = [one_round(n, ["visits", "flush", "coarse"], {"bun": None}, True) for n in range(3)]
    assert [[server for _, server, _ in jobs] for jobs in rounds] == [
        [OURS, RELEASE, "bun", OURS, RELEASE, OURS, "bun"],
        [RELEASE, "bun", OURS, RELEASE, OURS, "bun", OURS],
        ["bun", OURS, RELEASE, OURS, RELEASE, OURS, "bun"],
    ]


@pytest.fixture
async def trial():
    # With one guest to an address, only pages that each have their own get in.
    flags = {**SHORT_TIMERS, "ping_interval": 1, "max_per_address": 1}
    with Deployment([(name, str(value)) for name, value in flags.items()]) as deployment:
        server = await asyncio.to_thread(deployment.node)
        async with PageCrowd(server.url) as crowd:
            yield Trial(server, deployment, crowd)


async def test_a_small_run_measures_every_shape_and_part(trial, monkeypatch):
    small = {"RESIDENTS": 2, "PROBES": 4, "PER_SECOND": 50, "MANY_ROOMS": 5, "STAY_SECONDS": 0.1}
    for name, value in {**small, "PING_INTERVAL": 1, "PUSH_INTERVAL": 0.05}.items():
        monkeypatch.setattr(visits, name, value)
    figures = await visits.Visits(trial, viewers=20).measure()
    assert {*VISITS, *VISIT_PARTS, "push_us", "redis_idle_growth"} <= set(figures) <= set(LABELS)
    with closing(sqlite3.connect(trial.deployment.history)) as history:
        viewers = [viewer for (viewer,) in history.execute("SELECT viewer FROM presence_visits")]
    guests = sum(viewer.startswith("guest:") for viewer in viewers)
    assert guests > 20
    assert len(viewers) - guests >= 20


async def test_a_history_that_lacks_a_visit_fails_the_run(trial, monkeypatch):
    await trial.crowd.join(["a"] * 3)
    trial.crowd.leave_newest(2)
    await trial.require_done()
    with closing(sqlite3.connect(trial.deployment.history)) as history, history:
        history.execute("DELETE FROM presence_visits")
    monkeypatch.setattr("loadtest.deployment.STORED_PATIENCE", 0)
    with pytest.raises(LoadError, match="1 open and 0 finished visits, not 1 and 2"):
        await trial.require_done()


async def test_the_limits_apply_to_pages(trial):
    await trial.crowd.join(["a"])
    # A second crowd begins with the same address.
    async with PageCrowd(trial.server.url) as others:
        await others.join(["a"] * 2)
        totals = await others.totals()
    assert (totals.joins, totals.failures.total()) == (1, 1)


async def test_recovery_is_timed_until_redis_is_refilled(trial, monkeypatch):
    monkeypatch.setattr(flush, "STEADY_SECONDS", 0.1)
    await trial.crowd.join(["a"] * 5)
    await trial.require_done()
    assert await flush.recover(trial.deployment, trial.crowd, "a") > 0
    assert trial.deployment.redis.call("DBSIZE") > 0
    assert await trial.crowd.last_counts() == {6}


def test_a_low_count_after_a_flush_must_be_marked():
    marked, right = ReceivedCount(1, 1, 0, stale=True), ReceivedCount(5, 5, 0, stale=False)
    flush.require_marked([marked, right], 5)
    with pytest.raises(LoadError, match="down to 1"):
        flush.require_marked([replace(marked, stale=False), right], 5)


@pytest.mark.parametrize(
    ("held", "witnessed", "is_wrong"),
    [
        (15_051, [15_149], False),
        (15_049, [15_050, 15_070], True),
        (15_049, [15_070, 14_900], False),
        # Both are "15.5K", but one is "1.5万" and the other "1.6万".
        (15_499, [15_500], True),
        (9_998, [9_999], True),
    ],
)
def test_a_page_that_stays_at_another_compact_number_is_wrong(held, witnessed, is_wrong):
    assert bool(wrong_counts({held}, witnessed)) == is_wrong


def test_a_peer_without_its_tools_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(install, "user_cache_path", lambda name: tmp_path)
    with pytest.raises(install.PeerMissing, match="npm is not installed"):
        install.PEERS["bun"]()


async def test_the_stock_peer_counts_the_crowd():
    with PeerProcess(install.PEERS["websockets"](), 0.05, 10) as peer:
        async with PageCrowd(f"ws://127.0.0.1:{peer.port}") as crowd:
            await crowd.join(["bench"] * 20)
            await crowd.leave(5)
            verdict = await crowd.settle(PATIENCE)
    assert (verdict.viewers, verdict.exact) == (15, True)


def test_the_soak_finds_keys_that_never_expire(own_redis):
    own_redis.call("SET", "p:{a}:seen:wave1-1", 1, "EX", 100)
    own_redis.call("ZADD", "p:{a}:room:wave1-1", 1, "x", 2, "y")
    own_redis.call("ZADD", "p:{b}:room:wave2-7", 1, "x")
    own_redis.call("ZADD", "p:{a}:departed:wave1-1", 1, "x")
    own_redis.call("ZADD", "p:{a}:departed:wave1-2", 1, "x")
    own_redis.call("ZADD", shard_key("presence", 0, "deadlines"), 1, "awave1-1")
    lasting = keys_without_expiry(own_redis)
    assert lasting.keys == {"p:*:room:*": 2, "p:*:departed:*": 1, "presence:*:deadlines": 1}
    assert lasting.entries["p:*:room:*"] == 3


async def test_a_small_run_prices_each_kind_of_request(monkeypatch):
    for name, value in {"SECONDS": 1, "PAGES": 20, "CONNECTIONS": 2, "TAIL_SECONDS": 0.1}.items():
        monkeypatch.setattr(requests, name, value)
    monkeypatch.setattr(requests, "REQUESTS_PER_SECOND", 40)
    # Every core for both sides: a test must not pin the process that runs the others.
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda *_: [0, 1], raising=False)
    figures = await requests.requests_and_states(
        BenchSetup(viewers=20, flags=[("archive_interval", "0.2")])
    )
    assert {"heartbeat_us", "poll_us", "state_us"} < figures.keys() <= LABELS.keys()
    assert min(figures.values()) > 0
