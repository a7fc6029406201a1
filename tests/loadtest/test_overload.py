import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from websockets.asyncio.server import serve

from loadtest.__main__ import main
from loadtest.crowd import backoff
from loadtest.crowd.band import BandVerdict
from loadtest.overload import page
from loadtest.overload.flood import Flood
from loadtest.overload.loads import LoadOutcome
from loadtest.overload.pages import Pages
from loadtest.overload.result import OverloadResult
from tests.support import eventually

pytestmark = pytest.mark.without_history


def test_the_pages_timers_are_the_browser_clients():
    modules = (Path(__file__).parents[2] / "client" / "src").glob("*.js")
    source = "".join(module.read_text() for module in modules)
    shortest, longest = backoff.SHORTEST_CEILING * 1000, backoff.LONGEST_CEILING * 1000
    watchdog = page.watchdog_after(0), page.watchdog_after(1) - page.watchdog_after(0)
    for text in (
        f"PATIENCE = {page.PATIENCE * 1000:g};",
        f"FINAL_CLOSES = {list(page.FINAL)};",
        f"FALL_BACK_AFTER = {page.FALL_BACK_AFTER * 1000:g};",
        f"interval * {watchdog[1] * 1000:g} + {watchdog[0] * 1000:g}",
        f"SHORTEST_CEILING = {shortest:g};",
        f"BUSY_CEILING = {backoff.BUSY_CEILING * 1000:g};",
        f"LONGEST_CEILING = {longest:g};",
        f"SHARE_OF_OUTAGE = 1 / {1 / backoff.SHARE_OF_OUTAGE:g};",
    ):
        assert text in source


@asynccontextmanager
async def one_page(url):
    pages = Pages(url, seed=0, grace=3)
    await pages.open([], ["a"])
    try:
        yield pages
    finally:
        await pages.close_passers(None)


async def test_a_page_retries_a_refusal_and_resumes_after_a_silence(monkeypatch):
    monkeypatch.setattr(page, "retry_delay", lambda *_, **__: 0)
    monkeypatch.setattr(page, "watchdog_after", lambda interval: interval)
    paths, resumed = [], asyncio.Event()

    async def shed_then_fall_silent(socket):
        paths.append(socket.request.path)
        if len(paths) == 1:
            await socket.close(1013, "overloaded")
        elif len(paths) == 2:
            await socket.send(json.dumps({"type": "count", "count": 1, "interval": 0}))
        else:
            resumed.set()
        await socket.wait_closed()

    async with (
        serve(shed_then_fall_silent, "127.0.0.1", 0) as server,
        one_page(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}") as pages,
    ):
        await resumed.wait()
        totals = (await pages.record()).totals
    assert ["resume=1" in path for path in paths] == [False, False, True]
    assert (totals.watchdogs, totals.fallbacks) == (1, 0)
    assert totals.refusals == {"close 1013 overloaded": 1}


async def test_a_page_whose_socket_is_blocked_falls_back_to_heartbeats():
    beats = []

    async def block_sockets(reader, writer):
        if (await reader.readuntil(b"\r\n\r\n")).startswith(b"POST"):
            beats.append(json.loads(await reader.readuntil(b"}"))["status"])
            body = b'{"type":"count","count":1,"interval":1000}'
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        writer.close()

    async with await asyncio.start_server(block_sockets, "127.0.0.1", 0) as server:
        async with one_page(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}") as pages:
            record = await pages.record()
            await eventually(lambda: record.logs["a"].fresh)
            assert record.totals.fallbacks == 1
        await eventually(lambda: beats == ["online", "offline"])


async def test_the_flood_counts_answers_by_code(serve_for_module):
    flood = Flood(serve_for_module().url)
    asking = asyncio.create_task(flood.ask("/nothing", [], connections=2, seconds=1000))
    await eventually(lambda: flood.answers["404 not_found"] > 2)
    asking.cancel()
    assert list(flood.answers) == ["404 not_found"]


GOOD = OverloadResult(
    name="flood",
    pages=10,
    connections=1,
    load=LoadOutcome(),
    watchdogs=0,
    longest_silence=17,
    drops={},
    counts=BandVerdict(messages=10, stale=10),
    full_megabytes=80,
    peak_megabytes=144,
    most_megabytes=144,
    exact_after=15,
    inexact=[],
    refusals={"close 1013 overloaded": 5},
    first_count_timeouts=0,
    fallbacks=0,
    longest_crowd_lag=0,
    node_failed=False,
)


@pytest.mark.parametrize(
    "fault",
    [
        {"watchdogs": 1},
        {"longest_silence": 17.1},
        {"drops": {"connection lost": 1}},
        {"counts": BandVerdict(messages=10, wrong=1)},
        {"peak_megabytes": 145},
        {"exact_after": 15.1},
        {"exact_after": None},
        {"load": LoadOutcome(non_readers_left_open=1)},
        {"node_failed": True},
    ],
)
def test_each_fault_fails_one_check(fault):
    assert GOOD.failed == []
    result = replace(GOOD, **fault)
    assert len(result.failed) == str(result).count("FAILED") == 1


def test_a_small_run_passes(capsys):
    flags = ["--flag=grace=0.3", "--flag=database=none"]
    status = main(
        ["overload", "--scenarios=churn", "--scale=0.005", "--seconds=0.5", "--json", *flags]
    )
    [result] = json.loads(capsys.readouterr().out)
    assert (status, result["failed"], result["pages"]) == (0, [], 90)
    assert result["counts"]["messages"] >= 90
