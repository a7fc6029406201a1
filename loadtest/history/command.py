"""Measure history on SQLite: reports of a long past and a large show, the archiver, and likes.

The past is 90 days of visits to 100 rooms, half of them to one. Reports are timed over HTTP.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from loadtest.crowd import Crowd, CrowdOptions
from loadtest.errors import LoadError
from loadtest.history import past, show
from loadtest.history.archiving import pace
from loadtest.options import count, some_of
from loadtest.rig import RedisServer, Server
from presence_ws.history.database import Database
from presence_ws.settings import Settings

PARTS = ("reports", "show", "archiver", "likes")
REPEATS = 5
WAVES = 3
LIKING_SECONDS = 10
SLOWEST_SHOW_REPORT = 1.0


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--parts", type=some_of(PARTS), default=PARTS, help=", ".join(PARTS))
    add("--visits", type=count, default=1_000_000, help="stored beforehand")
    add("--show-visits", type=count, default=100_000, help="of the show whose report is timed")
    add("--wave", type=count, default=100_000, help="visits in one archive interval")
    add("--viewers", type=count, default=10_000, help="each adds a like every second")
    add("--keep", type=Path, metavar="FILE", help="a SQLite file to fill once and use again")


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{(arguments.keep or Path(folder, 'history.db')).absolute()}"
        if {"reports", "archiver"} & set(arguments.parts):
            database = Database(Settings(database=url))
            database.open()
            past.fill(database, arguments.visits, int(time.time() * 1000))
            database.engine.dispose()
        if "reports" in arguments.parts:
            _reports(url)
        if "show" in arguments.parts:
            slowest = show.measure(Path(folder, "show.db"), arguments.show_visits, _client)
            if slowest > SLOWEST_SHOW_REPORT:
                raise LoadError(f"a show's report took over {SLOWEST_SHOW_REPORT:g} s")
        if "archiver" in arguments.parts:
            with RedisServer() as redis:
                settings = Settings(redis=redis.url, database=url, grace=0, lease=600)
                rates = asyncio.run(pace(settings, arguments.wave, WAVES))
            for rate, cpu in rates:
                print(f"archived {rate:,.0f} visits a second, at {cpu * 1e6:.0f} µs of CPU each")
    if "likes" in arguments.parts:
        with Server(counter="likes") as server:
            return 0 if asyncio.run(_likes(server, arguments.viewers)) else 1
    return 0


def _reports(url: str) -> None:
    today = datetime.now(UTC).date()
    first, second, third = (today - timedelta(days=past.DAYS - n) for n in (0, 44, 45))
    day = f"since={second}&until={third}"
    reports = {
        "stats, 90 days": f"stats?from={first}&to={today}",
        "series, a day, 1,000 points": f"series?{day}&limit=1000",
        "series, a day, as CSV": f"series?{day}&format=csv",
        "visits, a page of a day": f"visits?{day}",
        "visits, a page of all": "visits",
    }
    with Server(database=url) as server, _client(server) as client:
        print(f"{'median (slowest) of ' + str(REPEATS) + ', ms':32}{'room':>16}{'site':>16}")
        for name, path in reports.items():
            cells = []
            for scope in (f"rooms/{past.BUSIEST}", "site"):
                answers = [client.get(f"/v1/{scope}/{path}") for _ in range(REPEATS)]
                times = [a.raise_for_status().elapsed.total_seconds() * 1000 for a in answers]
                cells.append(f"{statistics.median(times):,.0f} ({max(times):,.0f})")
            print(f"{name:32}{cells[0]:>16}{cells[1]:>16}")


def _client(server: Server) -> httpx.Client:
    headers = {"Authorization": f"Bearer {server.api_key}"}
    return httpx.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False)


async def _likes(server: Server, viewers: int) -> bool:
    settings = Settings()
    async with Crowd(CrowdOptions([server.url])) as crowd:
        await crowd.join(["lobby"] * viewers)
        await crowd.settle(30)
        await crowd.start_timing()
        started = time.monotonic()
        await crowd.like(viewers, LIKING_SECONDS)
        sending = time.monotonic() - started
        exact = (await crowd.settle(30)).exact
        allowed = int((time.monotonic() - started) / settings.push_interval) + 1
        frames, totals = await crowd.most_pushes(), await crowd.totals()
    await asyncio.sleep(settings.archive_interval + 2)
    with _client(server) as client:
        stored = client.get("/v1/rooms/lobby/shows").json()["items"][0]["counters"]["likes"]
    print(
        f"{totals.likes:,} likes from {totals.connected:,} viewers in {sending:.1f} s; "
        f"{stored:,} stored; every viewer's last sum {'exact' if exact else 'WRONG'}; "
        f"at most {frames} frames to one viewer, of {allowed} allowed"
    )
    return exact and stored == totals.likes and frames <= allowed and not totals.failures
