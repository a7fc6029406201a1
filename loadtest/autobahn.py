"""Run the Autobahn test suite against the server's WebSocket layer, made to echo.

The suite needs Python 2.7. The first run installs that from conda-forge, and the suite from PyPI,
into the user's cache. Exits with 1 if a case fails.
"""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import rattler
import uvloop
from platformdirs import user_cache_path
from starlette.applications import Starlette
from websockets.frames import Frame, Opcode

from loadtest.errors import LoadError
from loadtest.rig.process import HOST
from presence_ws.transport.frames import text_frame
from presence_ws.transport.handshake import Handshaker, RequestHead
from presence_ws.transport.listener import Listener
from presence_ws.transport.pending import HandshakeProtocol, PendingConnections
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import WebSocketConnection, WebSocketContext, WebSocketHandler

# Framing, pings, reserved bits, opcodes, fragments, UTF-8, closing, and automatic fragmenting.
# Left out: messages of megabytes (9) and compression (12, 13), which the server does not take.
CASES = [f"{section}.*" for section in (1, 2, 3, 4, 5, 6, 7, 10)]
# The server's limits on size and rate would end most cases before they showed anything.
LARGEST_MESSAGE = 1 << 20
MESSAGES_PER_SECOND = 1e9
ACCEPTED = {"OK", "NON-STRICT", "INFORMATIONAL"}
AGENT = "presence-ws"


class Echo(WebSocketHandler):
    def __init__(self, connection: WebSocketConnection) -> None:
        self._socket = connection
        connection.transport.flush()

    def on_message(self, message: str | bytes) -> None:
        if isinstance(message, str):
            self._socket.send(text_frame(message.encode()))
        else:
            self._socket.send(Frame(Opcode.BINARY, message).serialize(mask=False))


class EchoApp:
    def __init__(self) -> None:
        self._handshaker = Handshaker()

    def is_socket_request(self, request: bytes) -> bool:
        return True

    def on_handshake(self, connection: HandshakeProtocol, head: RequestHead) -> None:
        response, _ = self._handshaker.answer(head)
        connection.accept(response, Echo)


async def _install() -> Path:
    prefix = user_cache_path("presence-ws") / "autobahn"
    program = prefix / "bin" / "wstest"
    if not program.exists():
        print(f"Installing Python 2.7 and the Autobahn suite into {prefix}", file=sys.stderr)
        try:
            machine = rattler.VirtualPackage.detect()
            wanted = ["python 2.7.*", "pip"]
            records = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
            await rattler.install(records, prefix, show_progress=False)
            pip = [str(prefix / "bin" / "python"), "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, "autobahntestsuite==25.10.1"], check=True)
        except Exception as error:  # rattler's errors have no common base
            raise LoadError(f"cannot install the Autobahn suite: {error}") from error
    return program


async def _run_suite(folder: Path, cases: list[str]) -> None:
    program = await _install()
    wheel = TimerWheel(ping_interval=3600, timeout=7200)
    context = WebSocketContext(wheel, LARGEST_MESSAGE, MESSAGES_PER_SECOND)
    turning = asyncio.create_task(wheel.run())
    listening_socket = socket.create_server((HOST, 0))
    url = f"ws://{HOST}:{listening_socket.getsockname()[1]}"
    listener = Listener(Starlette(), PendingConnections(EchoApp(), context, 1000), lambda: None)
    serving = asyncio.create_task(listener.serve_on(listening_socket))
    spec = {"outdir": str(folder), "servers": [{"agent": AGENT, "url": url}], "cases": cases}
    (folder / "spec.json").write_text(json.dumps(spec))
    with (folder / "wstest.log").open("w") as log:
        command = [str(program), "--mode", "fuzzingclient", "--spec", str(folder / "spec.json")]
        await asyncio.to_thread(subprocess.run, command, stdout=log, stderr=log)
    turning.cancel()
    listener.should_exit = True
    await serving


def judge(folder: Path) -> int:
    """`wstest` exits with 0 whatever happens, so the verdict comes from its report."""
    index = folder / "index.json"
    results = json.loads(index.read_text()).get(AGENT) if index.exists() else None
    if not results:
        raise LoadError(f"the suite ran no case; see {folder / 'wstest.log'}")
    failed = [
        case
        for case, result in results.items()
        if not {result["behavior"], result["behaviorClose"]} <= ACCEPTED
    ]
    outcomes = {case: "FAILED" if case in failed else r["behavior"] for case, r in results.items()}
    for outcome, number in Counter(outcomes.values()).most_common():
        cases = "" if outcome == "OK" else " ".join(c for c in outcomes if outcomes[c] == outcome)
        print(f"{number:4} {outcome.lower():<14}{cases}".rstrip())
    print(f"{len(results):4} cases; the report is {folder / 'index.html'}")
    return 1 if failed else 0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", default=CASES, help="such as 7.1.5 or '6.*'")
    parser.add_argument(
        "--report", type=Path, default=Path("build/autobahn"), help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.report.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "index.json").unlink(missing_ok=True)
    uvloop.run(_run_suite(folder, arguments.cases))
    return judge(folder)
