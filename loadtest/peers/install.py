"""Building and fetching the peers, into the user's cache, when first needed."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from loadtest.crowd.page import CentrifugeConnection, PageConnection, SocketIoConnection

SOURCES = Path(__file__).parent
CENTRIFUGE_PACKAGE = "golang-github-centrifugal-centrifuge-dev"
GO_PACKAGES = (
    "golang-go",
    CENTRIFUGE_PACKAGE,
    "golang-github-centrifugal-protocol-dev",
    "golang-github-fzambia-eagle-dev",
    "golang-github-golang-jwt-jwt-dev",
    "golang-github-igm-sockjs-go-dev",
    "golang-github-mna-redisc-dev",
)


class PeerMissing(Exception):
    """The message says what this machine lacks."""


@dataclass(frozen=True)
class Peer:
    command: list[str]
    version: str
    dialect: type[PageConnection] = PageConnection
    # A glob for the sorted sets in which it keeps its viewers, if it uses Redis.
    presence_keys: str | None = None
    # Then a short idle span shows the same load as a whole ping interval.
    pings_evenly: bool = False


def _send_loop() -> Peer:
    program = _folder("c") / "send_loop"
    _output("cc", "-O2", "-o", program, SOURCES / "send_loop.c", "-lcrypto")
    return Peer([str(program)], _output("cc", "--version").partition("\n")[0], pings_evenly=True)


def _bun(script: str = "bun.js", presence_keys: str | None = None) -> Peer:
    bun = _npm_package("bun", "1") / "node_modules/.bin/bun"
    command = [str(bun), str(SOURCES / script)]
    return Peer(command, _output(bun, "--version"), presence_keys=presence_keys, pings_evenly=True)


def _centrifuge() -> Peer:
    program = _folder("centrifuge") / "centrifuge"
    # Debian's sources, and nothing from the network.
    environment = {**os.environ, "GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    try:
        _output("go", "build", "-o", program, SOURCES / "centrifuge.go", env=environment)
    except PeerMissing as error:
        raise PeerMissing(f"{error}; on Debian: apt install {' '.join(GO_PACKAGES)}") from None
    release = _output("dpkg-query", "-Wf", "${Version}", CENTRIFUGE_PACKAGE).partition("+")[0]
    return Peer([str(program)], release, CentrifugeConnection, "centrifuge.presence.expire.*")


def _socket_io() -> Peer:
    folder = _npm_package("socket.io", "4")
    # Node looks for packages beside the script.
    script = shutil.copy(SOURCES / "socketio.cjs", folder)
    release = _output("node", "-p", "require('socket.io/package.json').version", cwd=folder)
    return Peer(
        ["node", str(script)], f"{release}, Node {_output('node', '-v')}", SocketIoConnection
    )


def _stock_websockets() -> Peer:
    return Peer([sys.executable, str(SOURCES / "stock_websockets.py")], version("websockets"))


PEERS: dict[str, Callable[[], Peer]] = {
    "centrifuge": _centrifuge,
    "bun-redis": lambda: _bun("bun_redis.js", "room:*"),
    "c": _send_loop,
    "bun": _bun,
    "socket.io": _socket_io,
    "websockets": _stock_websockets,
}


def _folder(name: str) -> Path:
    folder = user_cache_path("presence-ws") / "peers" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _npm_package(name: str, major: str) -> Path:
    folder = _folder(name)
    if not (folder / "node_modules" / name).exists():
        print(f"Installing {name} into {folder}", file=sys.stderr)
        quiet = ("--no-package-lock", "--no-audit", "--no-fund")
        _output("npm", "install", *quiet, "--prefix", folder, f"{name}@{major}")
    return folder


def _output(
    *command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None
) -> str:
    try:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=True)
    except FileNotFoundError:
        raise PeerMissing(f"{command[0]} is not installed") from None
    except subprocess.CalledProcessError as error:
        raise PeerMissing(f"{command[0]} failed: {' '.join(error.stderr.split())[:200]}") from None
    return done.stdout.strip()
