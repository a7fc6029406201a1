"""One node: the one place where the parts are wired together, started and stopped."""

import asyncio
import gc
import resource
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import uvloop

from presence_ws.api.services import Services
from presence_ws.child_process import STOP_SIGNALS
from presence_ws.core.errors import StoreUnavailable
from presence_ws.endpoints.apps import create_admin_app, create_app, create_public_app
from presence_ws.endpoints.hub import Hub
from presence_ws.endpoints.mover import Mover
from presence_ws.endpoints.polling import Polling
from presence_ws.endpoints.socket_server import SocketServer
from presence_ws.features import SYNC
from presence_ws.features.demo.small_room import open_small_room
from presence_ws.features.refusals.reported import take_and_note
from presence_ws.features.refusals.writer import RefusalWriter
from presence_ws.features.restoring import put_back
from presence_ws.history.client import History, archiver_names
from presence_ws.presence.balance import NodeLoad
from presence_ws.presence.nodes import NodeDirectory, wait_for_older_nodes
from presence_ws.presence.scheduler import SHED_NEWCOMERS
from presence_ws.presence.store import RENEWALS_PER_LEASE, Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import MANY, Settings
from presence_ws.transport.listener import Listener
from presence_ws.transport.pending import PendingConnections
from presence_ws.transport.timer_wheel import TimerWheel
from presence_ws.transport.websocket import WebSocketContext
from presence_ws.webhooks.service import Webhooks, consumer_names

SHORTEST_REDIS_TIMEOUT = 1.0
LONGEST_REDIS_TIMEOUT = 5.0
# Descriptors that no client may take: they are for Redis, SQL, webhooks and files.
OWN_DESCRIPTORS = 64
# With the default thresholds, requests in flight survive into the oldest generation. That sets off
# full collections, each of which visits every viewer.
GC_THRESHOLDS = (10_000, 1, 20)
# Sockets are moved to a node until it has this share of --max-connections.
FILLED_TO = 0.9
# Seconds by which a Redis that hangs may hold up a shutdown, for the last refusals.
LAST_REFUSALS_WAIT = 0.25

_Wait = Callable[[], Awaitable[None]]


class Node:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        on_ready: Callable[[], None],
        before_listening: _Wait | None = None,
    ) -> None:
        self._settings = settings
        self._on_ready, self._before_listening = on_ready, before_listening
        self._stop = asyncio.Event()

        self._sync = Sync(store, SYNC)
        self._hub = Hub(settings, self._sync)
        self._admission = self._hub.admission
        self._wheel = TimerWheel(settings.ping_interval, settings.timeout)
        self._websockets = websockets = WebSocketContext(self._wheel)
        self._sync.lateness.input_delay = websockets.poller.delay
        self._sync.lateness.push_delay = self._hub.counts.broadcaster.delay
        self._sockets = SocketServer(settings, websockets, self._hub)

        consumers = consumer_names(settings) + archiver_names(settings)
        self._history = History(settings, self._sync, consumers, put_back)
        self._admission.digests = self._history.addresses
        self._webhooks = Webhooks(settings, self._sync, consumers)

        self._nodes = NodeDirectory(store, settings, self._load)
        self._mover = Mover(self._hub, self._sync, websockets, self._nodes)
        notes = self._admission.refusals
        self._refusals = RefusalWriter(store, notes)
        services = Services(
            settings,
            store,
            self._sync,
            is_ready=lambda: not self._stop.is_set(),
            nodes=self._nodes,
            history=self._history,
            policies=self._hub.policies,
            webhook_health=self._webhooks.status,
            take_heartbeats=partial(take_and_note, self._hub.reported.take, notes),
            flush_refusals=self._refusals.flush,
        )
        polling = Polling(settings, self._hub)
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        pending = PendingConnections(
            self._sockets, websockets, descriptors - OWN_DESCRIPTORS, notes.note
        )
        if settings.admin_port is None:
            whole = polling.before(create_app(services), takes_keys=True)
            self._listener = Listener(whole, pending, self._started)
        else:
            public = polling.before(create_public_app(services), takes_keys=False)
            self._listener = Listener(public, pending, self._started)
            self._listener.add_port(polling.before(create_admin_app(services), takes_keys=True))
        self._admission.queue_delay = self._listener.queue_delay

    def _load(self) -> NodeLoad:
        sockets, most = self._websockets.open_count, self._settings.max_connections or MANY
        delay = self._sync.backlog_delay() + self._listener.queue_delay()
        is_serving = self._listener.started and not self._stop.is_set()
        is_fit = is_serving and self._sync.monitor.current.state == "ok" and delay < SHED_NEWCOMERS
        spare = max(0, int(most * FILLED_TO) - sockets)
        return NodeLoad(sockets, self._sockets.admitted, spare, is_fit)

    def _started(self) -> None:
        # What was loaded so far stays for good, so the collector need never visit it again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(*GC_THRESHOLDS)
        self._on_ready()

    async def run(self, *listeners: socket.socket) -> None:
        """Serve the public socket, and the admin port's if there is one, until told to stop.

        If any part fails, the whole node does.
        """
        try:
            # First, so that a node with the wrong time zone is refused before it counts anything.
            await self._history.open()
            await self._serve(listeners)
            await self._history.finish()
        finally:
            self._history.close()

    async def _serve(self, listeners: Sequence[socket.socket]) -> None:
        await self._sync.open(self._settings.redis_wait)
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sync.run())
            tasks.create_task(self._nodes.run())
            tasks.create_task(self._webhooks.run())
            endless = [
                tasks.create_task(self._history.run()),
                tasks.create_task(self._wheel.run()),
                tasks.create_task(self._mover.run()),
                tasks.create_task(self._hub.rankings.run()),
                tasks.create_task(self._admission.tokens.run()),
                tasks.create_task(self._admission.expiry.run()),
                tasks.create_task(self._refusals.run()),
            ]
            self._hub.adopt_rules(*await self._history.safekeeping.open())
            if self._settings.demo:
                await open_small_room(self._sync)
            if self._before_listening:
                await self._before_listening()
            serving = tasks.create_task(self._listener.serve_on(*listeners))

            await self._stop.wait()
            # So that the other nodes stop moving sockets this way.
            self._nodes.renew_now()
            self._webhooks.stop()
            await self._sockets.drain(self._settings.drain)
            self._listener.should_exit = True
            await serving
            with suppress(StoreUnavailable, TimeoutError):
                await asyncio.wait_for(self._refusals.flush(), LAST_REFUSALS_WAIT)
            self._nodes.stop()
            # Last, so that the leases are renewed, and heartbeats delivered, to the very end.
            self._sync.stop()
            for task in endless:
                task.cancel()


def redis_timeout(settings: Settings) -> float:
    renewal = settings.lease / RENEWALS_PER_LEASE
    return min(max(renewal, SHORTEST_REDIS_TIMEOUT), LONGEST_REDIS_TIMEOUT)


async def _run(
    settings: Settings,
    listeners: Sequence[socket.socket],
    on_ready: Callable[[], None],
    before_listening: _Wait | None,
) -> None:
    assert settings.redis is not None
    link = await connect(settings.redis, timeout=redis_timeout(settings), wait=settings.redis_wait)
    try:
        store = Store(link, settings)
        await wait_for_older_nodes(store)
        await Node(settings, store, on_ready, before_listening).run(*listeners)
    finally:
        await link.close()


def run_node(
    settings: Settings,
    listeners: Sequence[socket.socket],
    on_ready: Callable[[], None],
    before_listening: _Wait | None,
) -> None:
    try:
        uvloop.run(_run(settings, listeners, on_ready, before_listening))
    except ExceptionGroup as failures:
        # The first is the cause, and the caller knows some causes by their type.
        raise failures.exceptions[0] from None
