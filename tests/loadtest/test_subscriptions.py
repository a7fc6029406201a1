"""The swarm's checks of members, lobbies and statuses, and proof that each can fail."""

import asyncio
import json
from collections import Counter
from time import monotonic

import pytest

from loadtest.crowd import CrowdOptions
from loadtest.crowd.band import Attendance, RoomLog
from loadtest.crowd.delay import Timing
from loadtest.crowd.friends import FriendCrowd
from loadtest.crowd.lobby import Lobby, LobbyCrowd, judge_lists
from loadtest.crowd.members import MemberLog, Membership, WindowJudge, info_of
from loadtest.crowd.subscribed import Shown
from loadtest.rig import SHORT_TIMERS, Proxy
from loadtest.swarm.subscriptions import settled
from presence_ws.gateway.tokens import mint
from tests.loadtest.test_swarm import SECRET, swarm
from tests.support import PATIENCE, eventually

pytestmark = pytest.mark.without_history

GRACE = SHORT_TIMERS["grace"]


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        jwt_key=SECRET, guest_room="*", counter="likes", members_room="party*", top_rooms="live-*"
    )


async def test_a_swarm_checks_windows_lists_rankings_and_statuses(server):
    common = (server.url, f"--jwt-key={SECRET}", f"--grace={GRACE}", "--json")
    sizes = ("--viewers=30", "--rooms=3", "--duration=1", "--likes=10")
    runs = await asyncio.gather(
        swarm(*common, *sizes, "--room=party", "--members=5", "--friends=12", "--each=5"),
        swarm(*common, *sizes, "--room=live", "--lobby=12", "--top=live-*"),
    )
    found = {}
    for status, out, err in runs:
        assert status == 0, out + err
        found |= json.loads(out)["subscriptions"]
    assert found.keys() == {"members", "statuses", "lobby"}
    assert all(each["timed"] > 0 == each["wrong"] for each in found.values()), found


async def test_a_stranger_makes_a_lobby_wrong(server, join, room):
    async with LobbyCrowd(CrowdOptions([server.url]), Lobby([room])) as pages:
        await (await join(server, room)).sees(1)
        await pages.open_pages(2)
        assert not (await settled(lambda: pages.at_the_end({room: 1}), PATIENCE)).wrong
        assert (await pages.at_the_end({})).wrong == 2


async def test_a_status_that_the_crowd_did_not_set_is_wrong(server, join, room):
    async with FriendCrowd(CrowdOptions([server.url], jwt_key=SECRET), 2, 1, GRACE) as friends:
        await friends.open_pages()
        await friends.change(1, 1)  # One of the two leaves.
        assert not (await settled(friends.at_the_end, PATIENCE)).wrong
        for user in friends.users:
            await join(server, room, token=mint(SECRET, user, None, 600), status="away")
        await friends.start_timing()

        async def both_checks_fail():
            return (await friends.meanwhile()).wrong and (await friends.at_the_end()).wrong

        await eventually(both_checks_fail)


def test_a_list_is_late_until_its_last_page_replaces_it_and_wrong_outside_the_band():
    def listed(count, first_at, until):
        items = [{"room": "a", "count": count, "recent": count}]
        return Shown({"type": "rooms", "items": items}, first_at, until)

    band = RoomLog()
    Attendance(band).asks(100)
    record = [{"a": band}], [{"a": Timing(start=0, joins=[100])}], 90
    found = judge_lists([listed(0, 90, 101.5), listed(1, 100.5, 100.5)], *record)
    assert (found.wrong, found.delays) == (0, [1.5])
    assert judge_lists([listed(2, 101, 101)], *record).wrong == 1


@pytest.mark.parametrize(
    ("users", "until", "delays", "is_wrong", "is_wrong_at_the_end"),
    [
        ("ca", 40, [], False, False),
        ("ba", 22, [2], False, True),  # It lacks c, who asked at 20.
        ("cb", 34, [1], False, True),  # The grace period of b ended at 33.
        ("cb", 40, [7], True, True),
        ("ac", 22, [], True, True),
        ("cx", 22, [], True, True),
        ("cc", 22, [], True, True),
    ],
)
def test_a_window_is_judged_by_who_came_when(users, until, delays, is_wrong, is_wrong_at_the_end):
    began = monotonic() - 100
    memberships = [
        Membership("a", "hall", began, began + 1),
        Membership("b", "hall", began + 10, began + 11, left_at=began + 30),
        Membership("c", "hall", began + 20, began + 21),
    ]
    items = [{"viewer": u, "info": info_of(u), "state": None, "status": "online"} for u in users]
    shown = Shown({"room": "hall", "users": 2, "items": items}, began, began + until)
    judge = WindowJudge([MemberLog(memberships, [shown], Counter([shown]))], size=2, grace=3)
    found = judge.meanwhile(began)
    assert (found.delays, bool(found.wrong)) == (pytest.approx(delays), is_wrong)
    assert bool(judge.at_the_end().wrong) == is_wrong_at_the_end


async def test_the_proxy_adds_a_round_trip_to_connect_and_one_to_ask(server):
    with Proxy(server.port, round_trip=0.1) as proxy:
        began = monotonic()
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(b"GET /readyz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        assert (await reader.read()).startswith(b"HTTP/1.1 200")
        assert monotonic() - began > 0.19
        writer.close()
