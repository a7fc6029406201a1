"""What nginx with TLS costs in memory, CPU and bytes on the wire. For Linux.

It runs docs/deploy/nginx.conf in front of two nodes. Viewers are signed in, send a browser's
headers and cookies, and make a full TLS handshake each. Bytes are those between them and nginx,
with TLS, TCP and IPv4. Memory is that of nginx's processes, without the kernel's for sockets.
"""

import asyncio
import socket
import struct
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import uvloop

from loadtest import options
from loadtest.crowd import Crowd, CrowdOptions
from loadtest.crowd.crowd import CrowdViewer
from loadtest.crowd.dialer import socket_allowance
from loadtest.crowd.options import SocketTarget
from loadtest.crowd.viewer import CrowdConnection
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.meter import exact_cpu_seconds
from loadtest.rig import Server, free_port
from loadtest.rig.nginx import KEY_TYPES, PUBLISHED, Nginx

ROOM = "hall"
VISITS_PER_SECOND = 200
LIKES_PER_SECOND = 10
# Time for the last closes, pushes and acknowledgements of a span to pass.
LULL = 0.5
# IPv4, and TCP with timestamps.
PACKET_HEADERS = 52
# Of Linux's `struct tcp_info`: bytes_acked, bytes_received, segs_out and segs_in.
TCP_TRAFFIC = struct.Struct("120xQQII")
BROWSER_HEADERS = (
    "Pragma: no-cache\r\nCache-Control: no-cache\r\nOrigin: https://www.example.com\r\n"
    "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 "
    "(KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n"
    "Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-US,en;q=0.9\r\n"
    "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n"
    f"Cookie: site={'x' * 500}\r\n"
)


@dataclass(frozen=True)
class ProxyCost:
    proxy_cpu: float
    node_cpu: float
    bytes_out: float
    bytes_in: float

    def __sub__(self, other: "ProxyCost") -> "ProxyCost":
        return ProxyCost(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, factor: float) -> "ProxyCost":
        return ProxyCost(*(value * factor for value in astuple(self)))


@dataclass(frozen=True)
class ProxySpan:
    cost: ProxyCost
    seconds: float
    pushes: int


class BrowserConnection(CrowdConnection):
    __slots__ = ()

    def headers(self) -> str:
        return BROWSER_HEADERS


class WiredCrowd(Crowd):
    """Keeps a copy of each socket, so that the kernel's counters outlast the visit."""

    def __init__(self, crowd_options: CrowdOptions) -> None:
        super().__init__(crowd_options)
        self._copies: list[socket.socket] = []

    async def __aexit__(self, *_: object) -> None:
        await self.leave()
        for copy in self._copies:
            copy.close()

    async def hang_up(self) -> None:
        """Everybody leaves. A copy holds its connection open, so it must send the last packet."""
        await self.leave()
        await asyncio.sleep(LULL)
        for copy in self._copies:
            with suppress(OSError):
                copy.shutdown(socket.SHUT_WR)

    def wire_bytes(self) -> tuple[int, int]:
        """To the viewers, and from them."""
        out = back = 0
        for copy in self._copies:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_TRAFFIC.size)
            sent, received, packets_sent, packets_received = TCP_TRAFFIC.unpack(info)
            out += received + packets_received * PACKET_HEADERS
            back += sent + packets_sent * PACKET_HEADERS
        return out, back

    async def check(self) -> None:
        if failures := (await self.totals()).failures:
            raise LoadError(f"viewers failed behind the proxy: {dict(failures)}")

    def _connection(self, viewer: CrowdViewer, target: SocketTarget, query: str) -> CrowdConnection:
        return BrowserConnection(viewer.room, self._totals, target, query)

    def _admit(self, viewer: CrowdViewer, connection: CrowdConnection) -> None:
        super()._admit(viewer, connection)
        assert connection.socket is not None
        self._copies.append(connection.socket.dup())


class ProxyTrial:
    def __init__(self, nginx: Nginx, nodes: Sequence[Server], jwt_key: str) -> None:
        self._workers = nginx.family()
        self._nodes = [node.family()[0] for node in nodes]
        self._crowd_options = CrowdOptions([nginx.url], ca_file=str(nginx.ca_file), jwt_key=jwt_key)
        self.empty_bytes = self._memory()

    async def visit(self, visits: int) -> ProxyCost:
        """Each visitor has a room to itself, so that no visit causes a push."""

        async def come_and_go() -> None:
            await crowd.join([f"visit-{number}" for number in range(visits)], VISITS_PER_SECOND)
            await crowd.hang_up()

        async with WiredCrowd(self._crowd_options) as crowd:
            return (await self._span(crowd, come_and_go())).cost * (1 / visits)

    async def stay(self, viewers: int, period: float) -> tuple[float, ProxyCost, ProxyCost]:
        """A viewer's memory, a push and a viewer's idle minute. `period` is that of the pings."""
        async with WiredCrowd(self._crowd_options) as crowd:
            await crowd.join([ROOM] * viewers)
            if not (await crowd.settle(period)).exact:
                raise LoadError("the count did not settle behind the proxy")
            idle = await self._span(crowd, asyncio.sleep(period - LULL))
            busy = await self._span(crowd, crowd.like(LIKES_PER_SECOND, period / 2))
            memory = (self._memory() - self.empty_bytes) / viewers
        # Pings and timers go on under the pushes, so take off as much as they cost while idle.
        share = busy.seconds / idle.seconds
        push = (busy.cost - idle.cost * share) * (1 / (busy.pushes - idle.pushes * share))
        return memory, push, idle.cost * (60 / idle.seconds / viewers)

    async def _span(self, crowd: WiredCrowd, work: Awaitable[None]) -> ProxySpan:
        cost, began, totals = self._cost(crowd), time.monotonic(), await crowd.totals()
        await work
        await asyncio.sleep(LULL)
        await crowd.check()
        pushes = (await crowd.totals() - totals).pushes
        return ProxySpan(self._cost(crowd) - cost, time.monotonic() - began, pushes)

    def _cost(self, crowd: WiredCrowd) -> ProxyCost:
        proxy, nodes = (sum(map(exact_cpu_seconds, each)) for each in (self._workers, self._nodes))
        return ProxyCost(proxy, nodes, *crowd.wire_bytes())

    def _memory(self) -> int:
        # Workers share pages, which resident sizes would count once for each.
        return sum(int(worker.memory_full_info().pss) for worker in self._workers)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--viewers", type=options.count, default=5000)
    parser.add_argument("--config", type=Path, default=PUBLISHED, help="a changed nginx.conf")
    parser.add_argument("--key-type", choices=KEY_TYPES, default="ecdsa", help="the certificate's")
    parser.add_argument("--ping-interval", type=options.count, default=15, help="the nodes'")


def run(arguments: Namespace) -> int:
    viewers, period = arguments.viewers, arguments.ping_interval
    # Both the crowd and a worker of nginx take two descriptors for a viewer.
    if viewers > (most := socket_allowance() // 2):
        raise LoadError(f"the descriptor limit allows at most {most} --viewers")
    if not arguments.config.is_file():
        raise LoadError(f"--config {arguments.config} is not a file")
    with Deployment() as deployment:
        flags = {"ping_interval": period, "timeout": period + 15, "no_rebalance": True}
        nodes = [deployment.node(Server, admin_port=free_port(), **flags) for _ in range(2)]
        nginx = deployment.enter_context(Nginx(nodes, arguments.config, arguments.key_type))
        trial = ProxyTrial(nginx, nodes, deployment.jwt_key)
        # Visits come first, so that viewers are given used memory, as after a day's work.
        visit = uvloop.run(trial.visit(max(viewers // 3, 1)))
        memory, push, minute = uvloop.run(trial.stay(viewers, period))

    print(f"{viewers:,} viewers over TLS, with an {arguments.key_type.upper()} certificate")
    print(f"nginx's memory: {trial.empty_bytes / 1e6:.0f} MB, and {memory / 1e3:.1f} KB a viewer")
    print(f"{'':16}{'nginx, µs':>12}{'nodes, µs':>12}{'bytes out':>12}{'bytes in':>12}")
    for name, cost in {"a visit": visit, "a push": push, "an idle minute": minute}.items():
        print(
            f"{name:16}{cost.proxy_cpu * 1e6:12,.1f}{cost.node_cpu * 1e6:12,.1f}"
            f"{cost.bytes_out:12,.0f}{cost.bytes_in:12,.0f}"
        )
    return 0
