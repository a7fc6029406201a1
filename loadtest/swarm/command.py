"""Fill rooms with viewers, churn them, and check every viewer's last count.

With no URL it loads the demo that runs on this machine, or else starts one. It stops by itself, and
exits with 1 if anything is wrong or any viewer failed.
"""

import argparse
import asyncio
import contextlib
import glob
import json
import secrets
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, replace
from functools import partial

import uvloop

from loadtest.crowd import Crowd, CrowdOptions, Crowds, assign_rooms
from loadtest.crowd.friends import FriendCrowd
from loadtest.crowd.lobby import Lobby, LobbyCrowd
from loadtest.crowd.logged import LoggedCrowd
from loadtest.crowd.members import MemberCrowd
from loadtest.crowd.remote import Remote
from loadtest.crowd.rooms import room_names
from loadtest.errors import LoadError
from loadtest.options import amount, count, port
from loadtest.swarm.demo import own_demo, running_demo
from loadtest.swarm.plan import Plan, perform, progress
from loadtest.swarm.subscriptions import FriendCheck, LobbyCheck, MemberCheck, SubscriptionCheck
from loadtest.swarm.verdict import SwarmVerdict
from presence_ws.launch.resources import connection_limit
from presence_ws.settings import Settings
from presence_ws.settings.demo import DEMO_LOBBY

DEFAULTS = Settings()
VIEWERS, SECONDS = 1000, 10
# The demo's is slow enough for a person to watch.
DEMO_FILL_SECONDS, DEMO_SECONDS = 15, 20
# One in this many of the demo's viewers is in a room where no browser can disturb the exact check.
DEMO_VIEWERS_PER_HIDDEN = 10
SCOUT_PATIENCE = 10
# Viewers a second. A server that lets them in more slowly than this has stopped answering.
SLOWEST_FILL = 50


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("urls", nargs="*", metavar="URL", help="servers that you started; default: the demo")
    add("--remote", action="store_true", help="allow a URL beyond loopback: your own server only")
    add("--port", type=port, default=DEFAULTS.port, help="of the demo (%(default)s)")
    add("--viewers", type=count, metavar="N", help="default 1000, or 500 with --remote")
    add("--rooms", type=count, default=1, metavar="R", help="default 1")
    add("--churn", type=amount, default=10, metavar="PER_S", help="joins, and as many leaves (10)")
    add("--duration", type=amount, metavar="S", help="after the fill (10, or 20 for the demo)")
    add("--room", metavar="NAME", help="an empty room, or the stem of several; default: a new name")
    add("--zipf", action="store_true", help="a few large rooms and many small ones")
    add("--join-rate", type=amount, metavar="PER_S", help="pace the fill; 0 is flat out")
    add("--likes", type=amount, default=0, metavar="PER_S", help="in all; `likes` must start at 0")
    add("--jwt-key", metavar="SECRET", help="sign viewers in with this HS256 secret")
    add("--jwt-audience", metavar="AUD", help="as the server's own flag")
    add("--jwt-issuer", metavar="ISS", help="as the server's own flag")
    add("--ca-file", metavar="PEM", help="trust these certificates for https://")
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
    one_of("--members", type=count, metavar="N", help="and each shows a window")
    one_of("--lobby", type=count, metavar="PAGES", help="these watch the list of all the rooms")
    add("--top", metavar="GLOB", help="some of those also watch this ranking of the same rooms")
    add("--friends", type=count, metavar="USERS", help="these watch one another")
    add("--each", type=count, default=100, metavar="K", help="users whom each of those watches")
    add("--changes", type=amount, default=10, metavar="PER_S", help="of their statuses (10)")
    add("--grace", type=amount, default=DEFAULTS.grace, metavar="S", help="the servers' own")


def run(arguments: argparse.Namespace) -> int:
    if arguments.top and not arguments.lobby:
        raise LoadError("--top is for the pages of a lobby, so give --lobby")
    if arguments.remote and not arguments.urls:
        raise LoadError("--remote needs your server's URL, such as https://staging.example.com")
    rooms = room_names(arguments.rooms, arguments.room)
    plan = _plan(arguments, rooms)
    with contextlib.ExitStack() as stack:
        urls = arguments.urls or [_demo(arguments, stack)]
        verdict = uvloop.run(_swarm(arguments, _crowd_options(arguments, urls, rooms), plan, rooms))
        if arguments.json:
            figures = asdict(verdict.report) if verdict.report else {}
            print(json.dumps({**figures, "passed": verdict.passed, "verdict": verdict.lines()}))
        else:
            print(verdict, flush=True)
    return 0 if verdict.passed else 1


def _is_on_show(arguments: argparse.Namespace) -> bool:
    """Whether the crowd goes to the demo's front page, where a person may be looking."""
    has_own_rooms = arguments.room or arguments.rooms > 1 or arguments.members or arguments.lobby
    return not (arguments.urls or has_own_rooms)


def _plan(arguments: argparse.Namespace, rooms: list[str]) -> Plan:
    # The default fits a server's own: its limit on one address, or on descriptors here.
    most = DEFAULTS.max_per_address // 2 if arguments.remote else connection_limit(None) * 3 // 4
    viewers = arguments.viewers or min(VIEWERS, most)
    seats = assign_rooms(viewers, rooms, zipf=arguments.zipf)
    duration, join_rate = SECONDS, 0.0
    if _is_on_show(arguments):
        seats = [DEMO_LOBBY if n % DEMO_VIEWERS_PER_HIDDEN else rooms[0] for n in range(viewers)]
        duration, join_rate = DEMO_SECONDS, viewers / DEMO_FILL_SECONDS
    return Plan(
        seats,
        duration=duration if arguments.duration is None else arguments.duration,
        churn=arguments.churn,
        likes=arguments.likes,
        join_rate=join_rate if arguments.join_rate is None else arguments.join_rate,
        settle=arguments.settle,
    )


def _demo(arguments: argparse.Namespace, stack: contextlib.ExitStack) -> str:
    # Nobody can sign in to the demo of `make run`, unless it was given a key.
    lacks_key = (arguments.members or arguments.friends) and not arguments.jwt_key
    if not lacks_key and (url := running_demo(arguments.port)):
        _say("Loading the demo that is running.")
    else:
        _say("Starting a demo, which ends with the swarm.")
        flags = [f"--grace={arguments.grace}"]
        if lacks_key or arguments.jwt_key:
            arguments.jwt_key = arguments.jwt_key or secrets.token_hex(16)
            flags += [f"--jwt-key={arguments.jwt_key}", "--guest-room=*", "--members-room=*"]
        if arguments.top:
            flags.append(f"--top-rooms={arguments.top}")
        url = stack.enter_context(own_demo(arguments.port, flags))
    if _is_on_show(arguments):
        _say(f"Watch the count at {url}/ (nine in ten of the viewers go to that room).")
    else:
        _say(f"It is at {url}/")
    return url


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _crowd_options(
    arguments: argparse.Namespace, urls: list[str], rooms: list[str]
) -> CrowdOptions:
    if (arguments.members or arguments.friends) and not arguments.jwt_key:
        raise LoadError("only users are listed and watched, so give the server's --jwt-key")
    open_rooms = [DEMO_LOBBY] if _is_on_show(arguments) else []
    claims = {
        "aud": arguments.jwt_audience,
        "iss": arguments.jwt_issuer,
        "rooms": [rooms[0], *open_rooms],
        "room_globs": len(rooms) > 1 and [glob.escape(rooms[0].removesuffix("1")) + "*"],
    }
    return CrowdOptions(
        urls,
        remote=arguments.remote,
        ca_file=arguments.ca_file,
        jwt_key=arguments.jwt_key,
        claims={name: value for name, value in claims.items() if value},
        open_rooms=open_rooms,
        reconnect=arguments.reconnect,
        shared=arguments.shared,
        members=arguments.members or 0,
        seed=arguments.seed,
    )


async def _swarm(
    arguments: argparse.Namespace, options: CrowdOptions, plan: Plan, rooms: list[str]
) -> SwarmVerdict:
    if refusals := await _scout(options, rooms[0]):
        return SwarmVerdict(refusals, cut_short="a first viewer did not get in, so no more came")
    kind: Callable[[CrowdOptions], Crowd] = MemberCrowd if arguments.members else Crowd
    if arguments.lobby:
        kind = partial(LoggedCrowd, grace=arguments.grace)
    async with (
        Crowds(options, len(plan.seats), arguments.processes, kind) as crowd,
        _checks(arguments, options, crowd, rooms) as checks,
        progress(crowd),
    ):
        plan = replace(plan, checks=checks)
        longest = _longest_run(plan, pages=(arguments.lobby or 0) + (arguments.friends or 0))
        try:
            report = await asyncio.wait_for(perform(crowd, plan), longest)
        except TimeoutError:
            failures = (await crowd.totals()).failures
            return SwarmVerdict(failures, cut_short=f"the run had not ended after {longest:.0f} s")
        await crowd.leave()
        return SwarmVerdict(report.failures, report)


async def _scout(options: CrowdOptions, room: str) -> dict[str, int]:
    """One observer for each server, so that a wrong URL or key is found with no load at all."""
    options = replace(options, query="observe=1", reconnect=False, patience=SCOUT_PATIENCE)
    async with Crowd(options) as scouts:
        await scouts.join([room] * len(options.urls))
        return (await scouts.totals()).failures


def _longest_run(plan: Plan, pages: int) -> float:
    fill = (len(plan.seats) + pages) / min(plan.join_rate or SLOWEST_FILL, SLOWEST_FILL)
    waits = 2 * (1 + len(plan.checks)) * plan.settle
    return fill + CrowdOptions.patience + plan.duration + waits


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
