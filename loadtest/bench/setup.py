"""Where a scenario runs: servers and Redis on one core, the crowd on another."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import psutil

from loadtest.crowd import Crowd, CrowdOptions, Crowds
from loadtest.deployment import Deployment
from loadtest.errors import LoadError
from loadtest.peers.install import Peer
from loadtest.rig import RELEASES, Process, ReleasedServer, Server

OURS = "presence-ws"
RELEASE = "release"
ROOM = "bench"
# The same for every server. They keep a run short, and no figure is per second.
PUSH_INTERVAL = 0.5
# Also the length of an idle span, so it is whole periods of archiving and of lease renewals.
PING_INTERVAL = 10
SETTLE_SECONDS = 30


class LastRelease(ReleasedServer):
    def __init__(self, **options: object) -> None:
        super().__init__(commit=RELEASES[-1], **options)


class PeerProcess(Process):
    def __init__(self, peer: Peer, *arguments: object) -> None:
        super().__init__()
        self._command = [*peer.command, str(self.port), *map(str, arguments)]

    def command(self) -> Sequence[str]:
        return self._command


@dataclass
class BenchSetup:
    viewers: int
    flags: Sequence[tuple[str, str]]
    coarse_seconds: float = 60
    # Counts from 0, and seeds the crowds: a round's servers all meet the same crowd.
    round: int = 0
    cores: list[int] = field(default_factory=lambda: psutil.Process().cpu_affinity() or [])

    def __post_init__(self) -> None:
        if len(self.cores) < 2:
            raise LoadError("the benchmark needs two cores, one for servers and one for the crowd")

    @contextmanager
    def _on_server_core(self) -> Iterator[None]:
        # Children inherit this from birth, so it holds for every thread that they start.
        psutil.Process().cpu_affinity(self.cores[-1:])
        try:
            yield
        finally:
            psutil.Process().cpu_affinity(self.cores[:1])

    @contextmanager
    def peer(
        self, peer: Peer, push_interval: float, ping_interval: float
    ) -> Iterator[tuple[Deployment, PeerProcess]]:
        with ExitStack() as stack:
            with self._on_server_core():
                deployment = stack.enter_context(Deployment(self.flags))
                arguments: list[object] = [push_interval, ping_interval]
                if peer.presence_keys:
                    arguments += [deployment.redis.url, deployment.jwt_key]
                process = stack.enter_context(PeerProcess(peer, *arguments))
            yield deployment, process

    @contextmanager
    def ours(
        self, nodes: int = 1, kind: type[Server] = Server, /, **flags: object
    ) -> Iterator[tuple[Deployment, list[Server]]]:
        with ExitStack() as stack:
            with self._on_server_core():
                deployment = stack.enter_context(Deployment(self.flags))
                servers = [deployment.node(kind, **flags) for _ in range(nodes)]
            yield deployment, servers

    async def another_node(self, deployment: Deployment) -> Server:
        """Starts one while this loop runs on."""
        with self._on_server_core():
            node = deployment.spawn_node()
        return await asyncio.to_thread(node.wait_ready)

    @asynccontextmanager
    async def crowd(self, servers: Sequence[Process], query: str = "") -> AsyncIterator[Crowds]:
        urls = [f"ws://127.0.0.1:{server.port}" for server in servers]
        crowd_options = CrowdOptions(urls, query=query, seed=self.round)
        async with Crowds(crowd_options, self.viewers, processes=1) as crowd:
            yield crowd


def give_way(crowd: Crowds) -> None:
    """From now on this crowd gives way to others on its core, so it adds no delay to theirs."""
    os.sched_setscheduler(crowd.pids[0], os.SCHED_IDLE, os.sched_param(0))


async def require_exact(crowd: Crowd | Crowds) -> None:
    """Figures from a run that lost viewers or miscounted them would mean nothing."""
    verdict = await crowd.settle(SETTLE_SECONDS)
    if failures := (await crowd.totals()).failures:
        raise LoadError(f"viewers failed: {dict(failures)}")
    if not verdict.exact:
        raise LoadError(f"wrong counts: {'; '.join(verdict.examples)}")
