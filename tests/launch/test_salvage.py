"""The embedded Redis starts on damaged files, with all of them that can be read."""

import re
import shutil

import pytest
import redis

from loadtest.rig import wait_until
from presence_ws.core.errors import StartupError
from presence_ws.redis import embedded as module
from presence_ws.redis.embedded import embedded_redis
from tests.launch.processes import embedded
from tests.support import eventually

ALL = {"early", "middle", "paired", "late"}


def files_of(data_dir):
    return data_dir / "redis" / "appendonlydir"


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def keys_after_a_start(data_dir):
    with embedded_redis(data_dir) as url, redis.Redis.from_url(url) as client:
        return {key.decode() for key in client.scan_iter()}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Data dirs with ALL: in one it is all commands, and in the others `early` is in a snapshot."""
    made = {}
    for kind in ("commands", "snapshot", "restored"):
        made[kind] = tmp_path_factory.mktemp(kind)
        if kind == "restored":
            [snapshot] = files_of(made["snapshot"]).glob("*base*")
            (made[kind] / "redis").mkdir()
            shutil.copy(snapshot, made[kind] / "redis" / "appendonly.aof")
        with embedded_redis(made[kind]) as url, redis.Redis.from_url(url) as client:
            if kind != "restored":
                client.set("early", "value")
            if kind == "snapshot":
                client.bgrewriteaof()
                wait_until(lambda k=kind: not list(files_of(made[k]).glob("*.1.*")), "the rewrite")
            client.set("middle", "value")
            client.eval("redis.call('SET', 'paired', 1) redis.call('INCRBY', 'late', 1)", 0)
    return made


def damage(data_dir, pattern, change):
    [path] = files_of(data_dir).glob(pattern)
    if change is None:
        path.unlink()
    else:
        path.write_bytes(change(path.read_bytes()))


def replacing(old, new):
    return lambda data: data.replace(old, new)


DAMAGE = {
    "zeros at the end": ("commands", "*incr*", lambda data: data + bytes(512), ALL),
    "a torn transaction": ("snapshot", "*incr*", lambda data: data[:-20], {"early", "middle"}),
    "the middle": ("snapshot", "*incr*", replacing(b"$6\r\nmiddle", bytes(10)), {"early"}),
    "a command's name": (
        "commands",
        "*incr*",
        replacing(b"INCRBY", b"INCRBX"),
        {"early", "middle"},
    ),
    "a length": ("commands", "*incr*", replacing(b"$6\r\nmid", b"$99999\r\nmid"), {"early"}),
    "no increment": ("snapshot", "*incr*", None, {"early"}),
    "the manifest": ("snapshot", "*manifest", lambda _: b"damaged\n", ALL),
    "an empty manifest": ("commands", "*manifest", lambda _: b"", ALL),
    "no manifest": ("snapshot", "*manifest", None, ALL),
    "an empty base": ("commands", "*base*", lambda data: bytes(len(data)), ALL),
    "the snapshot": ("snapshot", "*base*", replacing(b"early", b"eArly"), set()),
    "the snapshot's version": ("snapshot", "*base*", replacing(b"S00", b"S09"), set()),
    "the end, after a restore": ("restored", "*incr*", lambda data: data + bytes(512), ALL),
    "a restored snapshot": ("restored", "appendonly.aof", replacing(b"early", b"eArly"), set()),
    "no snapshot": ("snapshot", "*base*", None, set()),
}


@pytest.mark.parametrize("what", DAMAGE)
def test_what_can_be_read_is_kept_and_the_files_are_set_aside(samples, tmp_path, caplog, what):
    kind, pattern, change, kept = DAMAGE[what]
    shutil.copytree(files_of(samples[kind]), files_of(tmp_path))
    damage(tmp_path, pattern, change)
    before = contents(files_of(tmp_path))

    with embedded_redis(tmp_path) as url, redis.Redis.from_url(url) as client:
        assert {key.decode() for key in client.scan_iter()} == kept
        client.set("new", 1)
    [aside] = tmp_path.glob("redis/damaged-*")
    assert contents(aside / "appendonlydir") == before
    [line] = caplog.messages
    assert str(aside) in line
    assert ("no data" in line) == (not kept)

    # What was made of them is sound enough to be mended in its turn.
    damage(tmp_path, "*manifest", None)
    assert keys_after_a_start(tmp_path) == kept | {"new"}


def test_data_from_a_newer_redis_is_named_and_left_alone(samples, tmp_path):
    shutil.copytree(files_of(samples["snapshot"]), files_of(tmp_path))
    header = b"REDIS0099\xfa\x09redis-ver\x0699.0.0"
    damage(tmp_path, "*base*", lambda data: header + data[data.index(b"\xfa\x0aredis-bits") :])
    before = contents(files_of(tmp_path))
    with pytest.raises(StartupError, match=r"written by Redis 99\.0\.0, .* is version \d.* PATH"):
        keys_after_a_start(tmp_path)
    assert contents(files_of(tmp_path)) == before


def test_sound_files_stay_when_redis_fails_for_another_reason(samples, tmp_path, monkeypatch):
    shutil.copytree(files_of(samples["snapshot"]), files_of(tmp_path))
    before = contents(files_of(tmp_path))
    monkeypatch.setitem(module._CONFIG, "no-such-option", "1")
    with pytest.raises(StartupError, match=r"did not start \(.+\); see .*redis\.log"):
        keys_after_a_start(tmp_path)
    assert contents(files_of(tmp_path)) == before
    assert not list(tmp_path.glob("redis/damaged-*"))


async def test_damage_is_mended_under_a_running_server(serve, join, room):
    server = serve(redis=None, database="none")
    viewer = await join(server, room)
    await viewer.sees(1)
    [first] = embedded(server)
    first.suspend()
    damage(server.flags["data_dir"], "*incr*", lambda data: data + bytes(512))
    first.kill()
    await eventually(lambda: "the embedded Redis is back" in server.log)
    assert re.search(r"set aside in .* all but the last [\d,]+ bytes", server.log)
    await join(server, room)
    await viewer.sees(2)
