from xml.etree import ElementTree

import pytest

from loadtest.bench import chart, report
from loadtest.bench.compact import wrong_counts
from loadtest.bench.costs import Prices, Work
from loadtest.bench.results import LABELS, Results
from loadtest.bench.scenarios import SCENARIOS, one_round
from loadtest.bench.setup import OURS, RELEASE, PeerProcess
from loadtest.bench.targets import TARGETS
from loadtest.crowd import Crowd, CrowdOptions
from loadtest.peers import install
from loadtest.soak import keys_without_expiry
from tests.support import PATIENCE

SETUP = {"viewers": 500, "rounds": 3, "hardware": "a box", "versions": {}}


def work(joins, pushes, pings):
    return Work(1, joins * 300e-6 + pushes * 20e-6 + pings * 50e-6, joins, pushes, pings)


def test_prices_are_recovered_from_mixed_work():
    prices = Prices.solve(pushing=work(0, 9000, 700), idle=work(0, 1000, 1000))
    assert (prices.push, prices.ping) == pytest.approx((20e-6, 50e-6))
    assert prices.per_join(work(1000, 5000, 400)) == pytest.approx(300e-6)


@pytest.fixture
def document():
    results = Results()
    for ours in (22, 90, 21):
        results.add(OURS, {"push_us": ours, "memory_bytes": 2501, "crowd_frame_us": 5})
        results.add(OURS, {"node_memory_bytes": 1700, "fill_shed": 7 if ours == 90 else 0})
        results.add("bun", {"push_us": 20, "memory_bytes": 2500, "crowd_frame_us": 19})
    return report.document(results, SETUP, ["c is missing: cc is not installed"])


def test_targets_are_judged_on_medians(document):
    verdicts = {each["target"]: each["verdict"] for each in document["targets"]}
    assert verdicts["CPU per push, × Bun"] == "met"
    assert verdicts["bytes per viewer, history included, × Bun"] == "missed"
    assert verdicts["bytes per viewer, the node alone, × Bun"] == "met"
    assert verdicts["CPU per push, × websockets"] == "not measured"


def test_the_tables_show_spread_ratios_and_caveats(document):
    text = report.text(document)
    for part in ("22 (21 to 90)", "×1.1", "c is missing", "bun: the crowd", "filling: 0, 7, 0"):
        assert part in text
    assert f"{OURS}: the crowd" not in text


def test_bars_are_to_scale(document):
    panel = ElementTree.fromstring(chart.draw(document)).find("{*}g")
    bars = {bar.get("class"): float(bar.get("width")) for bar in panel.findall("{*}rect")}
    assert bars["ours"] / bars["bar"] == pytest.approx(1.1, rel=0.01)


def test_every_target_names_a_known_figure():
    named = {name for target in TARGETS for name in (target.figure, target.other_figure) if name}
    assert named <= set(LABELS)


def test_a_different_server_opens_each_round():
    peers = {"bun": None, "c": None}
    rounds = [list(one_round(number, list(SCENARIOS), peers, ())) for number in range(3)]
    assert [jobs[0][1] for jobs in rounds] == [OURS, "bun", "c"]
    assert [len(jobs) for jobs in rounds] == [10, 8, 8]


def test_compared_servers_take_turns_in_every_scenario():
    rounds = [one_round(n, ["lone", "coarse"], {"bun": None}, [RELEASE]) for n in range(2)]
    assert [[server for _, server, _ in jobs] for jobs in rounds] == [
        [OURS, RELEASE, OURS, "bun"],
        [RELEASE, OURS, "bun", OURS],
    ]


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
    with PeerProcess(install.PEERS["websockets"]()) as peer:
        async with Crowd(CrowdOptions([f"ws://127.0.0.1:{peer.port}"])) as crowd:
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
    own_redis.call("ZADD", "p:{a}:deadlines", 1, "dwave1-1")
    lasting = keys_without_expiry(own_redis)
    assert lasting.keys == {"p:*:room:*": 2, "p:*:departed:*": 1, "p:*:deadlines": 1}
    assert lasting.entries["p:*:room:*"] == 3
