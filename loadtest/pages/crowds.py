"""Lobbies, members and friends, by the thousand."""

import asyncio
from functools import partial

from loadtest.crowd import CrowdOptions, Crowds, assign_rooms
from loadtest.crowd.friends import FriendCrowd
from loadtest.crowd.lobby import Lobby, LobbyCrowd
from loadtest.crowd.logged import LoggedCrowd
from loadtest.crowd.members import MemberCrowd
from loadtest.crowd.remote import Remote
from loadtest.deployment import Deployment, RedisLoad, redis_load
from loadtest.pages.result import SETTLE_SECONDS, Measured, PagesResult, PagesSetup, in_seconds
from loadtest.rig import RedisServer
from loadtest.swarm import Plan, perform, room_names
from loadtest.swarm.subscriptions import FriendCheck, LobbyCheck, MemberCheck

LOBBY_ROOMS, VIEWERS_PER_ROOM = 60, 10
# Joins a second, and as many leaves: every room changes several times between two lists.
LOBBY_CHURN = 2 * LOBBY_ROOMS
WINDOW = 5


class MeteredLobbyCheck(LobbyCheck):
    """It also reads Redis's load, over the time of the churn alone."""

    load: RedisLoad

    def __init__(
        self, crowd: Crowds, pages: Remote[LobbyCrowd], more_pages: int, redis: RedisServer
    ) -> None:
        super().__init__(crowd, pages, more_pages)
        self._redis = redis

    async def act(self, seconds: float) -> None:
        self.load = await redis_load(self._redis, asyncio.sleep(seconds))


async def lobby(setup: PagesSetup) -> PagesResult:
    few, many = setup.scaled(100), setup.scaled(10_000, least=2)
    result = PagesResult(f"{many:,} lobby pages over {LOBBY_ROOMS} busy rooms")
    loads = []
    for pages in (few, many):
        # Each has a deployment of its own, so that Redis does the same work for the same churn.
        with Deployment(setup.flags) as deployment:
            options = CrowdOptions([deployment.node(top_rooms="live-*").url])
            rooms = room_names(LOBBY_ROOMS, "live")
            seats = assign_rooms(LOBBY_ROOMS * VIEWERS_PER_ROOM, rooms)
            kind = partial(LoggedCrowd, grace=deployment.grace)
            async with (
                Crowds(options, len(seats), kind=kind) as crowd,
                Remote(LobbyCrowd, options, Lobby(rooms, "live-*")) as watchers,
            ):
                check = MeteredLobbyCheck(crowd, watchers, pages, deployment.redis)
                report = await perform(
                    crowd, Plan(seats, setup.seconds, LOBBY_CHURN, checks=[check])
                )
        result.add_report(report)
        loads.append(check.load.commands_per_second)
        result.notes.append(
            f"with {pages:,} pages Redis ran {loads[-1]:,.0f} commands a second, "
            f"on {check.load.core_share:.1%} of a core"
        )
    longest = in_seconds(report.subscriptions[check.name].longest_delay_ms)
    result.measured += [
        Measured("a join is in every list, at the longest", longest, 2, "s"),
        Measured(f"Redis's commands, over those with {few:,} pages", loads[1] / loads[0], 1.2, "x"),
    ]
    return result


async def members(setup: PagesSetup) -> PagesResult:
    users, churn = setup.scaled(15_000, least=2 * WINDOW), setup.scaled(200, least=5)
    result = PagesResult(
        f"A room of {users:,} users with a churn of {churn} a second, each with members={WINDOW}"
    )
    with Deployment(setup.flags) as deployment:
        node = deployment.node(members_room="hall")
        options = CrowdOptions([node.url], jwt_key=deployment.jwt_key, members=WINDOW)
        async with Crowds(options, users, kind=MemberCrowd) as crowd:
            check = MemberCheck(crowd, WINDOW, deployment.grace)
            report = await perform(
                crowd, Plan(["hall"] * users, setup.seconds, churn, checks=[check])
            )
    result.add_report(report)
    found = report.subscriptions[check.name]
    result.measured += [
        Measured("wrong windows, meanwhile or at the end", found.wrong, 0, ""),
        Measured("a window is behind, at the longest", in_seconds(found.longest_delay_ms), 2, "s"),
    ]
    return result


async def friends(setup: PagesSetup) -> PagesResult:
    users, changes = setup.scaled(10_000, least=2), setup.scaled(100, least=5)
    each = min(100, users - 1)
    result = PagesResult(
        f"{users:,} users who each watch {each} others, across two nodes, "
        f"with {changes} changes a second"
    )
    with Deployment(setup.flags) as deployment:
        urls = [deployment.node().url for _ in range(2)]
        options = CrowdOptions(urls, jwt_key=deployment.jwt_key)
        async with Remote(FriendCrowd, options, users, each, deployment.grace) as crowd:
            check = FriendCheck(crowd, changes)
            await check.begin(SETTLE_SECONDS)
            await check.act(setup.seconds)
            found = (await check.finish(SETTLE_SECONDS)).summary()
    result.add_findings(check.name, found)
    p99 = in_seconds(found.delay_p99_ms)
    result.measured.append(Measured("from a change to a watcher, p99", p99, 1.5, "s"))
    return result
