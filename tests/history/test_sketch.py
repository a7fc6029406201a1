"""Sketches are checked against Redis itself."""

import random
from itertools import chain

import pytest

from presence_ws.history.sketch import Sketch, includes
from presence_ws.redis.link import connect
from tests.support import PATIENCE


@pytest.mark.parametrize("size", [1, 30, 250, 900, 6000, 100_000])
async def test_a_union_is_what_redis_would_count(shared_redis, prefix, size):
    link = await connect(shared_redis.url, timeout=PATIENCE)
    union, keys = Sketch(), [f"{prefix}:{part}" for part in "abc"]
    for key, viewers in zip(keys, (range(size // 2 + 1), range(size // 3, size), [0]), strict=True):
        await link.command("PFADD", key, *(f"user{n}" for n in viewers))
        part = Sketch().add_redis(await link.command("GET", key))
        assert part.count() == await link.command("PFCOUNT", key)
        union.add_stored(part.to_stored())
    assert union.count() == await link.command("PFCOUNT", *keys) == pytest.approx(size, rel=0.02)

    await link.command("SET", prefix, union.to_redis())
    assert await link.command("PFCOUNT", prefix) == union.count()
    assert await link.command("PFADD", prefix, "user0") == 0
    await link.command("PFMERGE", *keys)
    assert Sketch().add_redis(await link.command("GET", keys[0])).to_redis() == union.to_redis()
    await link.close()


def test_nothing_takes_no_room():
    assert (Sketch().to_stored(), Sketch().add_stored(b"").count()) == (b"", 0)


@pytest.mark.parametrize("size", [1, 5, 100, 390, 1200, 5000])
async def test_one_includes_another_if_redis_would_add_nothing(shared_redis, prefix, size):
    link = await connect(shared_redis.url, timeout=PATIENCE)
    chance, answers = random.Random(size), set()

    async def sketch_of(*groups):
        await link.command("DEL", prefix)
        await link.command("PFADD", prefix, *chain(*groups))
        return await link.command("GET", prefix)

    for _ in range(60):
        shared, ours, theirs = (
            [chance.randbytes(6).hex() for _ in range(number)]
            for number in (size, chance.randrange(4), chance.randrange(3))
        )
        other = await sketch_of(shared, theirs)
        encoded = await sketch_of(shared, ours)
        is_news = await link.command("PFADD", prefix, shared[0], *theirs) == 1
        answers.add(is_news)
        # Redis's codes, and ours for the same registers.
        for each in (other, Sketch().add_redis(other).to_redis()):
            assert includes(encoded, each) is not is_news
            assert Sketch().add_redis(encoded).grow_by(Sketch().add_redis(each)) is is_news
        assert includes(encoded, b"") and not includes(b"", encoded)
    assert answers == {True, False}
    await link.close()
