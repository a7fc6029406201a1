import random
from collections import Counter
from itertools import pairwise

import pytest
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.presence.keys import shard_key
from presence_ws.presence.scripts import _expand
from presence_ws.presence.store import Store
from presence_ws.redis.link import Script
from presence_ws.settings import Settings

SLOTS = [key_slot(shard_key("presence", shard, "meta").encode()) for shard in range(SHARDS)]


def test_the_shards_slots_are_evenly_spaced():
    gaps = {after - before for before, after in pairwise(SLOTS)}
    assert all(abs(gap - REDIS_CLUSTER_HASH_SLOTS // SHARDS) <= 1 for gap in gaps)


@pytest.mark.parametrize("primaries", range(2, 17))
def test_equal_slot_ranges_get_equal_shares_of_the_shards(primaries):
    shares = Counter(slot * primaries // REDIS_CLUSTER_HASH_SLOTS for slot in SLOTS)
    assert len(shares) == primaries
    assert max(shares.values()) - min(shares.values()) <= 1


@pytest.mark.parametrize("room", ["{other}", "a{b}c", "}{", "直播间"])
def test_a_name_cannot_move_its_key_to_another_slot(room):
    assert key_slot(shard_key("presence", 3, f"room:{room}").encode()) == SLOTS[3]


def test_a_name_has_the_same_shard_in_every_release():
    # 0xCBF43926 is the published check value of CRC-32.
    assert shard_of("123456789") == 0xCBF43926 % 32


async def test_lua_finds_the_same_shard_for_a_name(link):
    source = _expand("shards", "presence/lua/lib", set())
    source += "for i, name in ipairs(request.names) do request.names[i] = shard_of(name) end\n"
    script, chance = Script(source + "return cjson.encode(request.names)"), random.Random(0)
    names = ["".join(chance.choices("az09:/{} é直🎉", k=length)) for length in range(1, 200)]
    store = Store(link, Settings())
    store.configure(group_size=SHARDS)
    assert await store.call(script, 0, {"names": names}) == list(map(shard_of, names))
