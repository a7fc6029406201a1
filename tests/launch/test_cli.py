import json
import os
import re
import shutil
import signal
import socket
import stat
import sys
import sysconfig
import time
import venv
from pathlib import Path

import httpx
import jwt
import pytest

import presence_ws
from loadtest.rig import free_port
from presence_ws import __version__
from presence_ws.settings import OPTIONS
from tests.launch.processes import command, only_line
from tests.support import eventually

SECRET = "hush" * 8


def test_version():
    assert command("--version").stdout == f"presence-ws {__version__}\n"


def test_help_lists_every_flag():
    listed = re.findall(r"^  (--[a-z-]+)", command("serve", "--help").stdout, re.MULTILINE)
    assert listed == [option.flag for option in OPTIONS.values()]


def test_a_token_for_no_particular_room_says_that_it_opens_all():
    token = command("token", "--user", 42, PRESENCE_JWT_KEY=SECRET).stdout.strip()
    assert jwt.decode(token, SECRET, ["HS256"])["room_globs"] == ["*"]


def test_token_carries_what_the_server_will_check():
    result = command(
        *("token", "--user", 42, "--room", "a/b", "--room", "直播间", "--ttl", 60),
        *("--room-glob", "live-*", "--watch", 7, "--watch-glob", "t-*", "--info", '{"name":"Ann"}'),
        PRESENCE_JWT_KEY=f"{SECRET},{'x' * 32}",
        PRESENCE_JWT_AUDIENCE="site",
        PRESENCE_PORT="of no concern to this command",
    )
    claims = jwt.decode(result.stdout.strip(), SECRET, ["HS256"], audience="site")
    assert (claims["sub"], claims["rooms"]) == ("42", ["a/b", "直播间"])
    assert (claims["room_globs"], claims["info"]) == (["live-*"], {"name": "Ann"})
    assert (claims["watch"], claims["watch_globs"]) == (["7"], ["t-*"])
    assert 0 < claims["exp"] - time.time() <= 61


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["token", "--user", "a"], "no HS256 secret"),
        (["token", "--user", "guest:a", "--jwt-key", SECRET], "--user: a user id cannot"),
        (["token", "--user", "a", "--info", "Ann"], "--info: must be JSON"),
        (["token", "--user", "a", "--info", "[]"], "must be a JSON object"),
        (["serve", "--api-kye=hush"], "did you mean --api-key?"),
        (["serve", "--api-key", "a", "hush"], "repeat the flag"),
        (["serve", "--lease", "soon"], "--lease (PRESENCE_LEASE) must be a number"),
        (
            ["serve", "--port=0", "--redis=:hush@host", "--database=none", "--api-key", SECRET],
            "redis://",
        ),
        (["serve", "--port", 0, "--data-dir", "/dev/null/data"], "choose a --data-dir"),
    ],
)
def test_a_mistake_gets_one_line(arguments, complaint):
    line = only_line(command(*arguments))
    assert complaint in line
    assert "hush" not in line


def test_a_port_in_use_is_named_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = only_line(command("serve", "--port", port, "--data-dir", tmp_path / "data"))
    assert f"port {port} on 127.0.0.1 is in use" in line
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("name", ["api-key", "redis"])
def test_a_part_of_the_data_dir_that_cannot_be_used_is_named(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/null/nothing")
    assert str(tmp_path / name) in only_line(command("serve", "--port", 0, "--data-dir", tmp_path))


@pytest.mark.parametrize("workers", [1, 2])
def test_an_unreachable_redis_gets_one_line_without_its_password(tmp_path, workers):
    url = f"redis://:hush@127.0.0.1:{free_port()}"
    flags = ("--redis", url, "--redis-wait", 0, "--data-dir", tmp_path, "--workers", workers)
    line = only_line(command("serve", "--port", 0, *flags))
    assert "Redis" in line
    assert "hush" not in line


async def test_the_api_key_is_generated_once_kept_private_and_never_printed(serve, operator):
    server = serve(api_key=None)
    key_file = server.flags["data_dir"] / "api-key"
    key = key_file.read_text().strip()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    await eventually(lambda: str(key_file) in server.log)
    assert server.stop() == 0
    server.start()
    assert (await operator(server, key).read("/v1/rooms"))["items"] == []
    assert key not in server.log


async def test_port_zero_is_reported_and_a_quiet_json_log_is_that_one_line(serve):
    server = serve(wait=False, log_format="json", wrapper=["sh", "-c", 'exec "$@" --port=0', "sh"])
    await eventually(lambda: server.log.endswith("\n"))
    url = json.loads(server.log)["url"]
    assert url != server.url
    assert httpx.get(f"{url}/readyz", trust_env=False).status_code == 200
    assert server.stop() == 0
    assert server.log.count("\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads limits from /proc")
async def test_the_descriptor_limit_is_raised_and_a_reserve_kept(serve):
    limits = ["sh", "-c", 'ulimit -Sn 100; ulimit -Hn 1000; exec "$@"', "sh"]
    server = serve(wrapper=limits, max_connections=5000)
    with open(f"/proc/{server.pid}/limits") as table:
        assert re.search(r"Max open files +1000 +1000", table.read())
    assert "--max-connections 5000 is lowered to 872" in server.log


async def test_under_nohup_a_hangup_is_ignored_and_quotes_are_warned_of(serve, join, room):
    server = serve(
        wrapper=["nohup"], database="none", guest_room="*", env={"PRESENCE_JWT_KEY": f'"{SECRET}"'}
    )
    os.kill(server.pid, signal.SIGHUP)
    await (await join(server, room)).sees(1)
    assert server.is_ready()
    assert "(PRESENCE_JWT_KEY) has quotes" in server.log
    assert "hush" not in server.log


async def test_a_checkout_that_is_not_installed_keeps_history(serve, operator, room, tmp_path):
    shutil.copytree(Path(presence_ws.__file__).parent, tmp_path / "presence_ws")
    # This environment has our libraries, but not the .pth file that installs the package.
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    line = 'cd "$0"; unset PYTHONPATH; shift 3; exec env/bin/python -m presence_ws "$@"'
    server = serve(wrapper=["sh", "-c", line, str(tmp_path)])
    await operator(server).read(f"/v1/rooms/{room}/stats")
