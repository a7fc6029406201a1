import asyncio
import os
import signal
import stat
import sys
import time
from pathlib import Path
from urllib.parse import unquote

import pytest
import redis

from loadtest.rig import wait_until
from presence_ws.redis.embedded import embedded_redis
from presence_ws.redis.program import find_redis_server
from tests.launch.processes import alive, command, embedded, only_line
from tests.support import eventually

NO_HISTORY = {"database": "none"}
WITH_HANGUPS = (
    "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def socket_of(url):
    return Path(unquote(url.removeprefix("unix://")))


@pytest.mark.parametrize("name", ["a b%41?#'\"直", "long" * 40])
def test_data_survives_a_restart_in_any_directory(tmp_path_factory, name):
    data_dir = tmp_path_factory.mktemp("d") / name
    data_dir.mkdir()
    with embedded_redis(data_dir) as url, redis.Redis.from_url(url) as client:
        client.set("kept", "yes")
        assert client.config_get("port", "appendfsync") == {"port": "0", "appendfsync": "everysec"}
        assert stat.S_IMODE(socket_of(url).parent.stat().st_mode) == 0o700
    assert not socket_of(url).exists()
    assert socket_of(url).is_relative_to(data_dir) or not socket_of(url).parent.exists()
    with embedded_redis(data_dir) as url, redis.Redis.from_url(url) as client:
        assert client.get("kept") == b"yes"


def test_what_was_deleted_leaves_the_files_once_they_are_an_hour_old(tmp_path):
    def files_hold(text):
        try:
            return any(text in file.read_bytes() for file in tmp_path.glob("redis/append*/*"))
        except FileNotFoundError:  # a rewrite is replacing them
            return True

    with embedded_redis(tmp_path) as url, redis.Redis.from_url(url) as client:
        client.mset({"erased-viewer": 1, "kept": "yes"})
        client.delete("erased-viewer")
    assert files_hold(b"erased-viewer")
    for file in tmp_path.glob("redis/append*/*.base.*"):
        os.utime(file, (0, time.time() - 3601))
    with embedded_redis(tmp_path) as url, redis.Redis.from_url(url) as client:
        wait_until(lambda: not files_hold(b"erased-viewer"), "the rewrite")
        assert client.get("kept") == b"yes"


def test_a_second_server_on_one_data_dir_is_refused_and_harms_nothing(tmp_path):
    with embedded_redis(tmp_path) as url, redis.Redis.from_url(url) as client:
        line = only_line(command("serve", "--port", 0, "--data-dir", tmp_path))
        assert "another presence-ws" in line
        assert client.ping()


def test_a_redis_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "valkey-server").symlink_to(real := find_redis_server())
    (tmp_path / "redis-server").write_text("#!/bin/sh\necho Redis server v=6.0.16 sha=0\n")
    (tmp_path / "redis-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_redis_server().samefile(real)


def test_when_no_redis_can_be_had_the_other_two_ways_are_named(tmp_path):
    nowhere = {"PATH": str(tmp_path), "HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null"}
    line = only_line(command("serve", "--port", 0, "--data-dir", tmp_path, **nowhere))
    assert "package manager" in line
    assert "--redis" in line


async def test_a_redis_that_dies_is_restarted_and_no_socket_notices(serve, join, room):
    server = serve(redis=None)
    viewer = await join(server, room)
    await viewer.sees(1)
    [first] = embedded(server)
    first.kill()
    await eventually(lambda: "the embedded Redis is back" in server.log)
    assert (server.flags["data_dir"] / "redis" / "crash.log").exists()
    await join(server, room)
    await viewer.sees(2)


async def test_a_clean_restart_warns_of_nothing(serve, join, room):
    server = serve(redis=None)
    for guest in ("returns", "gone"):
        viewer = await join(server, room, guest=guest)
    await viewer.sees(2)
    await asyncio.to_thread(server.stop)
    # Until the stopped node's renewal is overdue.
    await asyncio.sleep(2.5)
    server.start()
    await (await join(server, room, guest="returns")).sees(1)
    assert "WARNING" not in server.log


async def test_kill_9_leaves_no_orphan_and_the_next_start_works_at_once(serve):
    server = serve(redis=None)
    family = server.family()
    assert embedded(server)
    os.kill(server.pid, signal.SIGKILL)
    server.wait()
    server.start()
    await eventually(lambda: not any(map(alive, family)))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("number", "flags"), [(signal.SIGINT, {}), (signal.SIGHUP, NO_HISTORY)])
async def test_ctrl_c_or_a_hangup_drains_the_nodes_while_redis_still_runs(
    serve, join, room, workers, number, flags
):
    # The tests themselves may run under nohup.
    wrapper = [sys.executable, "-c", WITH_HANGUPS]
    server = serve(redis=None, workers=workers, wrapper=wrapper, **flags)
    await eventually(lambda: "is ready" in server.log)
    viewers = [await join(server, room) for _ in range(10)]
    await viewers[0].sees(10)
    family = server.family()
    group = os.getpgid(server.pid)
    assert group != os.getpgrp()
    os.killpg(group, number)
    for viewer in viewers:
        assert await viewer.closed() == (1012, "restarting")
    assert server.wait() == 0
    assert not any(map(alive, family))
    assert not any(word in server.log for word in ("WARNING", "ERROR", "Traceback")), server.log
