"""Long lists full of ties, on one Redis and on a Cluster. The sets are written directly."""

import asyncio
import random
import time

import pytest

from loadtest.rig import Server
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.keys import shard_key
from presence_ws.presence.listings import ROOMS_PER_SCAN
from presence_ws.presence.store import Store
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.api.support import listed, pages
from tests.conftest import unique_name


@pytest.fixture(scope="module", params=["shared_redis", "shared_cluster"])
def node(request):
    redis = request.getfixturevalue(request.param)
    with Server(redis=redis.url, prefix=unique_name(), database="none") as node:
        yield node


class Sets:
    def __init__(self, link, prefix):
        self._link, self._prefix, self._keys = link, prefix, set()
        self._groups = Store(link, Settings(prefix=prefix)).groups

    def group_of(self, shard):
        return next(group[0] for group in self._groups if shard in group)

    async def _send(self, command, name, shard, *arguments):
        if name in ("online", "seen"):
            shard = self.group_of(shard)
        key = shard_key(self._prefix, shard, name)
        self._keys.add(key)
        await self._link.command(command, key, *arguments)

    async def add(self, name, scores, shard=None):
        await asyncio.gather(
            *(
                self._send("ZADD", name, shard_of(member) if shard is None else shard, at, member)
                for member, at in scores.items()
            )
        )

    async def remove(self, name, members, shard=None):
        for member in members:
            await self._send("ZREM", name, shard_of(member) if shard is None else shard, member)

    async def close(self):
        for key in self._keys:
            await self._link.command("DEL", key)
        await self._link.close()


@pytest.fixture
async def sets(node):
    sets = Sets(await connect(node.flags["redis"], timeout=30), node.flags["prefix"])
    yield sets
    await sets.close()


def stamps_from(start, viewers):
    """As if all arrived in one instant, so that many share each stamp."""
    taken, stamps = [0] * SHARDS, {}
    for viewer in viewers:
        stamps[viewer] = start + taken[shard_of(viewer)]
        taken[shard_of(viewer)] += 1
    return stamps


def oldest_first(stamps):
    return sorted(stamps, key=lambda viewer: (stamps[viewer], viewer))


@pytest.fixture
def now():
    return int(time.time()) * 1_000_000


@pytest.mark.parametrize("limit", [97, 1000])
async def test_rooms_page_through_thousands_of_equal_counts(api, sets, limit):
    names = [start + str(n) for start in ("a", "B", "é", "直", "😀", "\uff5e") for n in range(500)]
    counts = {name: 1 + (number % 7 == 0) for number, name in enumerate(names)}
    # One shard holds all the busiest, so that its share of a page runs out.
    counts |= {name: 3 for name in names if shard_of(name) == 5}
    await sets.add("rooms", {name: -count for name, count in counts.items()})
    expected = sorted(names, key=lambda name: (-counts[name], name))
    assert await listed(api, "/v1/rooms", "room", limit=limit) == expected


async def test_a_search_reads_past_a_shard_s_first_scan(api, sets):
    crowded = [name for n in range(50_000) if shard_of(name := f"room{n}") == 5]
    assert len(crowded) > ROOMS_PER_SCAN
    counts = dict.fromkeys(crowded, 1) | {f"other{n}": 1 + n % 2 for n in range(200)}
    await sets.add("rooms", {name: -count for name, count in counts.items()})
    expected = sorted((name for name in counts if "9" in name), key=lambda it: (-counts[it], it))
    assert await listed(api, "/v1/rooms", "room", q="9", limit=150) == expected
    assert (await api.read("/v1/rooms", q="9", limit=1))["total"] == len(expected)


async def test_a_cursor_outlives_the_room_that_it_names(api, sets):
    names = [f"room{n:03}" for n in range(300)]
    await sets.add("rooms", dict.fromkeys(names, -1))
    seen = []
    async for page in pages(api, "/v1/rooms", limit=40):
        seen += [item["room"] for item in page]
        await sets.remove("rooms", seen[-3:])
    assert seen == names


async def test_picked_rooms_come_once_each_and_empty_ones_last(api, sets):
    await sets.add("rooms", {"few": -1, "many": -9, "other": -5})
    picked = await listed(api, "/v1/rooms", "room", room=["empty", "few", "many", "few"], limit=1)
    assert picked == ["many", "few", "empty"]


@pytest.mark.parametrize("order", ["oldest", "newest"])
async def test_the_sites_viewers_page_through_one_instant(api, sets, now, order):
    online = stamps_from(now - 50_000_000, map(str, range(2000)))
    lately = stamps_from(now - 1_000_000, map(str, range(2000, 2300)))
    await sets.add("online", online)
    await sets.add("seen", lately | {"long gone": now - 700_000_000})
    step = 1 if order == "oldest" else -1
    assert await listed(api, "/v1/viewers", order=order, limit=1000) == oldest_first(online)[::step]
    everybody = (oldest_first(lately) + oldest_first(online))[::step]
    for limit in (100, 333):
        assert await listed(api, "/v1/viewers", order=order, limit=limit, window=600) == everybody


@pytest.mark.parametrize("order", ["oldest", "newest"])
@pytest.mark.parametrize(
    ("path", "name", "shard"),
    [("/v1/viewers", "online", None), ("/v1/rooms/r/viewers", "room:r", shard_of("r"))],
)
async def test_those_who_stay_are_listed_once_while_others_come_and_go(
    api, sets, now, order, path, name, shard
):
    dice = random.Random(4)
    staying = {f"v{n}" for n in range(900)}
    await sets.add(name, {f"v{n}": now + n for n in range(900)}, shard)
    seen = []
    async for page in pages(api, path, order=order, limit=70):
        seen += [item["viewer"] for item in page]
        leaving = {seen[-1], *dice.sample(sorted(staying), 10)}
        staying -= leaving
        await sets.remove(name, leaving, shard)
        first = 1000 + len(seen)
        await sets.add(name, {f"v{n}": now + n for n in range(first, first + 10)}, shard)
    assert len(seen) == len(set(seen))
    assert staying <= set(seen)


async def test_rooms_are_found_by_part_of_their_name_among_thousands(api, sets):
    found = {"Quiz-Été": -3, "été": -1, "live-ÉTÉ": -1}
    await sets.add("rooms", {f"room{n}": -2 for n in range(2500)} | found)
    assert await listed(api, "/v1/rooms", "room", q="éTé", limit=1) == [
        "Quiz-Été",
        "live-ÉTÉ",
        "été",
    ]
    assert await listed(api, "/v1/rooms", "room", q="QUIZ", room=["quiz", "été"]) == ["quiz"]
    for part, total in (("", 2503), ("été", 3), ("nothing", 0)):
        assert (await api.read("/v1/rooms", q=part, limit=1))["total"] == total


@pytest.mark.parametrize(
    ("path", "name", "shard"),
    [("/v1/viewers", "online", None), ("/v1/rooms/r/viewers", "room:r", shard_of("r"))],
)
async def test_users_are_listed_without_the_guests_between_them(api, sets, now, path, name, shard):
    viewers = [f"guest:{n}" if n % 1100 else f"Guest:{n}" for n in range(2300)]
    await sets.add(name, {viewer: now + n for n, viewer in enumerate(viewers)}, shard)
    page = await api.read(path, users=1, order="oldest", limit=2)
    assert [item["viewer"] for item in page["items"]] == viewers[:2200:1100]
    assert await listed(api, path, users=1, order="oldest", cursor=page["next"]) == [viewers[2200]]
