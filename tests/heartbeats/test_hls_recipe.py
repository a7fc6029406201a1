"""Runs the recipe of docs/heartbeats.md: its nginx, its command line and its script."""

import os
import re
import sys
from pathlib import Path

import httpx
import pytest

from loadtest.rig import Process
from tests.api.support import listed
from tests.support import eventually, require_program

pytestmark = pytest.mark.without_history

DOCS = Path(__file__).parents[2] / "docs"
RECIPE = (DOCS / "heartbeats.md").read_text().partition("## Recipe")[2]


def block(language, replacements):
    [code] = re.findall(rf"```{language}\n(.*?)```", RECIPE, re.DOTALL)
    for published, local in replacements.items():
        assert published in code
        code = code.replace(published, str(local))
    return code


class HlsNginx(Process):
    def command(self):
        # Its workers run as another user if root starts it.
        self.folder.chmod(0o755)
        for stream in "live-7", "live-8":
            (self.folder / "hls" / stream).mkdir(parents=True)
            (self.folder / "hls" / stream / "index.m3u8").write_text("#EXTM3U\n")
            (self.folder / "hls" / stream / "1.ts").write_bytes(bytes(188))
        local = {"8080": f"127.0.0.1:{self.port}", "/var/www": self.folder}
        site = block("nginx", local | {"/var/log/nginx": self.folder})
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        config = self.folder / "nginx.conf"
        config.write_text(f"events {{}} http {{ access_log off; {paths} {site} }}")
        options = ["-e", "stderr", "-c", config, "-g", "daemon off; pid nginx.pid;"]
        return [require_program("nginx"), "-p", self.folder, *options]


class LogFollower(Process):
    def __init__(self, server, nginx):
        super().__init__()
        self.server, self.nginx = server, nginx

    def command(self):
        (self.folder / "hls-salt").write_text("a secret for loopback")
        local = {
            "hls-salt": self.folder / "hls-salt",
            "http://127.0.0.1:8765": self.server.url,
            "presence-ws key": f"{sys.executable} -m presence_ws key",
            "/var/log/nginx": self.nginx.folder,
            "python3 hls-viewers.py": f"{sys.executable} {DOCS}/deploy/hls-viewers.py",
        }
        return ["/bin/sh", "-c", block("sh", local)]

    def environment(self):
        own = {"PRESENCE_API_KEY": self.server.api_key, "EVERY": "0.2", "TTL": "3"}
        return {"PATH": os.environ["PATH"], "PYTHONPATH": str(DOCS.parent), **own}

    def is_ready(self):
        return True


async def test_players_are_counted_while_they_play(serve, operator):
    server = serve()
    api = operator(server)
    players = [
        ("live-7/index.m3u8", b"A TV"),
        ("live-7/1.ts", b"A TV"),
        ("live-7/index.m3u8?session=2", b"A TV"),
        ("live-7/1.ts", b'A "phone" \xff'),
        ("live-8/index.m3u8", b"A TV"),
        ("live-made-up/index.m3u8", b"A TV"),
    ]
    with HlsNginx() as nginx, LogFollower(server, nginx) as counter:
        streams = httpx.AsyncClient(base_url=f"http://127.0.0.1:{nginx.port}/hls/", trust_env=False)

        async def shows(playing, *rooms):
            for path, agent in playing:
                await streams.get(path, headers={"User-Agent": agent})
            items = (await api.read("/v1/rooms"))["items"]
            assert [(item["room"], item["count"]) for item in items] == list(rooms), counter.log
            return True

        async with streams:
            await eventually(lambda: shows(players, ("live-7", 3), ("live-8", 1)))
            await eventually(lambda: shows(players[:2], ("live-7", 1)))
        [viewer] = await listed(api, "/v1/rooms/live-7/viewers")
        assert re.fullmatch("guest:hls-[0-9a-f]{20}", viewer)
        assert counter.log == ""
