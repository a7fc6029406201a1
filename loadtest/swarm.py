"""Fill rooms with viewers, churn them, and check every viewer's last count.

It can also check windows of members, a lobby's lists and watched statuses against its own record.
Exits with 1 if anything is wrong or any viewer failed. The rooms must hold nobody else.
"""

import argparse
import asyncio
import contextlib
import json
import secrets
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import uvloop

from loadtest.crowd import Crowd, CrowdOptions, Crowds, CrowdTotals, assign_rooms
from loadtest.crowd.delay import percentile_ms
from loadtest.crowd.findings import FindingsSummary
from loadtest.crowd.friends import FriendCrowd
from loadtest.crowd.lobby import Lobby, LobbyCrowd
from loadtest.crowd.logged import LoggedCrowd
from loadtest.crowd.members import MemberCrowd
from loadtest.crowd.remote import Remote
from loadtest.errors import LoadError
from loadtest.meter import Meter
from loadtest.options import amount, count
from loadtest.subscriptions import FriendCheck, LobbyCheck, MemberCheck, SubscriptionCheck
from presence_ws.settings import Settings

# Above this share of a core, a crowd process is adding delay of its own.
CROWD_LIMIT = 0.85


@dataclass(frozen=True)
class Plan:
    seats: Sequence[str]
    duration: float
    churn: float = 0
    likes: float = 0
    join_rate: float | None = None
    settle: float = 30
    checks: Sequence[SubscriptionCheck] = ()


@dataclass(frozen=True)
class SwarmReport:
    viewers: int
    rooms: int
    processes: int
    fill_seconds: float
    joins_per_second: float
    seconds: float
    churn_joins_per_second: float
    pushes_per_second: float
    most_pushes_to_one_viewer: int
    likes: int
    timed_joins: int
    push_delay_p50_ms: float | None
    push_delay_p99_ms: float | None
    reconnects: int
    shed: int
    stale_messages: int
    failures: dict[str, int]
    crowd_core_share: float
    crowd_was_the_limit: bool
    settle_seconds: float
    wrong_viewers: int
    wrong_examples: list[str]
    exact: bool
    subscriptions: dict[str, FindingsSummary]

    @property
    def passed(self) -> bool:
        is_wrong = any(found.wrong for found in self.subscriptions.values())
        return self.exact and not self.failures and not is_wrong

    def __str__(self) -> str:
        delay = "no join was timed"
        if self.timed_joins:
            delay = (
                f"p50 {self.push_delay_p50_ms} ms, p99 {self.push_delay_p99_ms} ms, "
                f"from each of {self.timed_joins:,} joins to its room's last viewer"
            )
        limit = "; the crowd, not the server, was the limit" if self.crowd_was_the_limit else ""
        wrong = "; ".join(self.wrong_examples) or "nobody is connected"
        exact = f"all exact after {self.settle_seconds} s"
        rows = {
            "viewers": f"{self.viewers:,} in {self.rooms:,} room(s)",
            "fill": f"{self.fill_seconds} s, {self.joins_per_second:,.0f} joins a second",
            "churn": f"{self.seconds} s, {self.churn_joins_per_second:,.0f} joins a second",
            "pushes": f"{self.pushes_per_second:,.0f} a second, "
            f"at most {self.most_pushes_to_one_viewer:,} to one viewer",
            "push delay": delay,
            "likes": f"{self.likes:,}",
            "reconnects": f"{self.reconnects:,}",
            "overload": f"{self.shed:,} refusals, {self.stale_messages:,} stale messages",
            "failures": ", ".join(f"{n:,} {why}" for why, n in self.failures.items()) or "none",
            "crowd": f"{self.processes} process(es), {self.crowd_core_share:.0%} of a core each"
            + limit,
            "last counts": exact if self.exact else f"WRONG: {wrong}",
            **{name: str(found) for name, found in self.subscriptions.items()},
        }
        return "\n".join(f"{name:<12}{text}" for name, text in rows.items())


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("urls", nargs="+", metavar="URL", help="servers on loopback, such as ws://127.0.0.1:8765")
    add("--viewers", type=count, default=1000, metavar="N", help="default 1000")
    add("--rooms", type=count, default=1, metavar="R", help="default 1")
    add("--churn", type=amount, default=10, metavar="PER_S", help="joins, and as many leaves (10)")
    add("--duration", type=amount, default=10, metavar="S", help="seconds after the fill (10)")
    add("--room", metavar="NAME", help="the room, or the stem of several; default: a new name")
    add("--zipf", action="store_true", help="a few large rooms and many small ones")
    add("--join-rate", type=amount, metavar="PER_S", help="pace the fill; default: flat out")
    add("--likes", type=amount, default=0, metavar="PER_S", help="in all; `likes` must start at 0")
    add("--jwt-key", metavar="SECRET", help="sign viewers in with this HS256 secret")
    add("--ca-file", metavar="PEM", help="trust these certificates for wss://")
    add("--reconnect", action="store_true", help="a dropped viewer comes back and is no failure")
    add("--settle", type=amount, default=30, metavar="S", help="longest wait for true counts (30)")
    add("--processes", type=count, metavar="N", help="default: as many as the sockets need")
    add("--seed", type=int, default=0, help="decides who leaves")
    add("--json", action="store_true", help="print the report as JSON")
    _configure_subscriptions(parser)


def _configure_subscriptions(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the shared socket")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one_of("--shared", action="store_true", help="viewers enter their room through /v1/ws")
    one_of("--members", type=count, metavar="N", help="and each shows a window; needs --jwt-key")
    one_of("--lobby", type=count, metavar="PAGES", help="these watch the list of all the rooms")
    add("--top", metavar="GLOB", help="some of those also watch this ranking of the same rooms")
    add("--friends", type=count, metavar="USERS", help="these watch one another; needs --jwt-key")
    add("--each", type=count, default=100, metavar="K", help="users whom each of those watches")
    add("--changes", type=amount, default=10, metavar="PER_S", help="of their statuses (10)")
    add("--grace", type=amount, default=Settings().grace, metavar="S", help="the servers' own")


def run(arguments: argparse.Namespace) -> int:
    report = uvloop.run(_swarm(arguments))
    print(json.dumps(asdict(report), indent=2) if arguments.json else report)
    return 0 if report.passed else 1


async def _swarm(arguments: argparse.Namespace) -> SwarmReport:
    if (arguments.members or arguments.friends) and not arguments.jwt_key:
        raise LoadError("only users are listed and watched, so give --jwt-key")
    if arguments.top and not arguments.lobby:
        raise LoadError("--top is for the pages of a lobby, so give --lobby")
    crowd_options = CrowdOptions(
        arguments.urls,
        ca_file=arguments.ca_file,
        jwt_key=arguments.jwt_key,
        reconnect=arguments.reconnect,
        shared=arguments.shared,
        members=arguments.members or 0,
        seed=arguments.seed,
    )
    rooms = room_names(arguments.rooms, arguments.room)
    plan = Plan(
        assign_rooms(arguments.viewers, rooms, zipf=arguments.zipf),
        duration=arguments.duration,
        churn=arguments.churn,
        likes=arguments.likes,
        join_rate=arguments.join_rate,
        settle=arguments.settle,
    )
    kind: Callable[[CrowdOptions], Crowd] = MemberCrowd if arguments.members else Crowd
    if arguments.lobby:
        kind = partial(LoggedCrowd, grace=arguments.grace)
    async with (
        Crowds(crowd_options, arguments.viewers, arguments.processes, kind) as crowd,
        _checks(arguments, crowd_options, crowd, rooms) as checks,
        progress(crowd),
    ):
        report = await perform(crowd, replace(plan, checks=checks))
        await crowd.leave()
        return report


@contextlib.asynccontextmanager
async def _checks(
    arguments: argparse.Namespace, options: CrowdOptions, crowd: Crowds, rooms: list[str]
) -> AsyncIterator[list[SubscriptionCheck]]:
    checks: list[SubscriptionCheck] = []
    async with contextlib.AsyncExitStack() as stack:
        if arguments.members:
            checks.append(MemberCheck(crowd, arguments.members, arguments.grace))
        if arguments.lobby:
            pages = Remote(LobbyCrowd, options, Lobby(rooms, arguments.top))
            await stack.enter_async_context(pages)
            checks.append(LobbyCheck(crowd, pages, arguments.lobby))
        if arguments.friends:
            friends = Remote(
                FriendCrowd, options, arguments.friends, arguments.each, arguments.grace
            )
            await stack.enter_async_context(friends)
            checks.append(FriendCheck(friends, arguments.changes))
        yield checks


def room_names(rooms: int, stem: str | None = None) -> list[str]:
    stem = stem or f"swarm-{secrets.token_hex(3)}"
    return [stem] if rooms == 1 else [f"{stem}-{number}" for number in range(1, rooms + 1)]


async def perform(
    crowd: Crowds, plan: Plan, once_full: Callable[[], Awaitable[None]] | None = None
) -> SwarmReport:
    """Fill, churn and check. The viewers stay connected."""
    meter = Meter(crowd.pids)
    empty, began = await crowd.totals(), meter.read()
    await crowd.join(plan.seats, plan.join_rate)
    fill = meter.read() - began
    await crowd.settle(plan.settle)
    if once_full:
        await once_full()
    for check in plan.checks:
        await check.begin(plan.settle)

    await crowd.start_timing()
    full, began = await crowd.totals(), meter.read()
    await asyncio.gather(
        crowd.churn(plan.churn, plan.duration),
        crowd.like(plan.likes, plan.duration),
        asyncio.sleep(plan.duration if full.connected else 0),
        *(check.act(plan.duration) for check in plan.checks),
    )
    during, held = await crowd.totals() - full, meter.read() - began
    most_pushes = await crowd.most_pushes()

    began = meter.read()
    verdict = await crowd.settle(plan.settle)
    settling = meter.read() - began
    findings = {check.name: await check.finish(plan.settle) for check in plan.checks}
    delays, end = await crowd.delays(), await crowd.totals()
    share = max(fill.share, held.share if plan.duration else 0) / len(crowd.pids)
    return SwarmReport(
        viewers=verdict.viewers,
        rooms=len(set(plan.seats)),
        processes=len(crowd.pids),
        fill_seconds=round(fill.seconds, 2),
        joins_per_second=round((full - empty).joins / fill.seconds, 1),
        seconds=round(held.seconds, 2),
        churn_joins_per_second=round(during.joins / held.seconds, 1),
        pushes_per_second=round(during.pushes / held.seconds, 1),
        most_pushes_to_one_viewer=most_pushes,
        likes=end.likes,
        timed_joins=len(delays),
        push_delay_p50_ms=percentile_ms(delays, 50),
        push_delay_p99_ms=percentile_ms(delays, 99),
        reconnects=end.reconnects,
        shed=(end - empty).shed,
        stale_messages=(end - empty).stale,
        failures=dict(end.failures),
        crowd_core_share=round(share, 2),
        crowd_was_the_limit=share > CROWD_LIMIT,
        settle_seconds=round(settling.seconds, 1),
        wrong_viewers=verdict.wrong,
        wrong_examples=verdict.examples,
        exact=verdict.exact and verdict.viewers > 0,
        subscriptions={name: found.summary() for name, found in findings.items()},
    )


@contextlib.asynccontextmanager
async def progress(crowd: Crowds) -> AsyncIterator[None]:
    """A status line on stderr: redrawn on a terminal, a new line now and then in a log."""
    terminal = sys.stderr.isatty()

    async def show() -> None:
        began = then = time.monotonic()
        before = CrowdTotals()
        while True:
            await asyncio.sleep(1 if terminal else 5)
            totals, now = await crowd.totals(), time.monotonic()
            step, seconds = totals - before, now - then
            line = (
                f"{now - began:4.0f} s  {totals.connected:,} connected  "
                f"{step.joins / seconds:,.0f} joins/s  {step.pushes / seconds:,.0f} pushes/s  "
                f"{totals.failures.total():,} failed"
            )
            print(f"\r{line}\033[K" if terminal else f"{line}\n", end="", file=sys.stderr)
            sys.stderr.flush()
            before, then = totals, now

    task = asyncio.create_task(show())
    try:
        yield
    finally:
        task.cancel()
        if terminal:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
