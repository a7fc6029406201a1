"""Which nodes are alive. Each renews its own entry, and one that stops doing so drops out."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import orjson

from presence_ws import __version__
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS
from presence_ws.keys.fingerprints import Digests
from presence_ws.presence import node_keys
from presence_ws.presence.balance import Loads, NodeLoad
from presence_ws.presence.scripts import script
from presence_ws.presence.store import RENEWALS_PER_LEASE, Store
from presence_ws.redis.diagnosis import is_refused_command
from presence_ws.redis.link import wait_for_redis
from presence_ws.settings import Settings

NODES = script("nodes")
OLDER_NODES = script("nodes_read")
# Seconds between two looks for older nodes, and for which one calls on after it has left the list.
OLDER_NODES_GAP, LAST_CALLS_TAKE = 0.25, 1.0
_SHARD = 0
# Renewals after its last one at which a node is taken to be out of reach.
OVERDUE_AFTER = 1.5

log = logging.getLogger(__name__)

# Scripts apply the caller's values of these to every node's viewers.
_SHARED_SETTINGS = ("lease", "grace", "timeout", "timezone", "retention_days", "archive_interval")


class NodeInfo(NamedTuple):
    id: str
    host: str
    pid: int
    version: str
    started_at: int
    connections: int
    settings: dict[str, Any]
    # These three are as in NodeLoad.
    joins: int = 0
    spare: int = 0
    is_fit: bool = False
    digests: Digests | None = None  # of its secrets
    mask: str = ""  # makes fingerprints of digests


def key_mismatch(nodes: Iterable[NodeInfo]) -> str | None:
    return node_keys.mismatch({f"{n.host} (pid {n.pid})": n.digests for n in nodes if n.digests})


def _is_older(version: str) -> bool:
    return version.startswith(("0.1.", "0.2."))


class _Sighting(NamedTuple):
    """What Redis shows of the releases that keep presence in format 1."""

    nodes: list[str] | None  # those alive; None if their list is on a part that is away
    last_calls: dict[int, bytes]  # by shard, of those in that format and within reach


async def _look_for_older_nodes(store: Store) -> _Sighting:
    outcomes = await asyncio.gather(
        store.call(OLDER_NODES, _SHARD, {}),
        *(
            store.link.command("HMGET", store.key(shard, "meta"), "format", "wall")
            for shard in range(SHARDS)
        ),
        return_exceptions=True,
    )
    errors = []
    for outcome in outcomes:
        if isinstance(outcome, StoreUnavailable):
            errors.append(outcome)
        elif isinstance(outcome, BaseException):
            raise outcome
    # An account that may not read is told what it lacks when the sync opens.
    if len(errors) == len(outcomes) and not is_refused_command(errors[0]):
        raise errors[0]

    listed, *metas = outcomes
    last_calls = {s: m[1] for s, m in enumerate(metas) if isinstance(m, list) and m[0] == b"1"}
    if isinstance(listed, BaseException):
        return _Sighting(None, last_calls)
    entries = map(orjson.loads, listed)
    nodes = [f"{e[3]} on {e[1]} (pid {e[2]})" for e in entries if _is_older(e[3])]
    return _Sighting(nodes, last_calls)


async def wait_for_older_nodes(store: Store) -> None:
    """Call this before anything is changed, in Redis or in SQL.

    A node leaves the list before its last calls, so the shards must have gone quiet too. Where
    the list is out of reach, only a whole lease of quiet shows that no node is left.
    """
    settings, url = store.settings, store.link.topology.url
    look = partial(_look_for_older_nodes, store)
    last_calls: dict[int, bytes] = {}
    has_said, quiet_since = False, monotonic()
    while True:
        seen = await wait_for_redis(look, url, settings.redis_wait)
        if seen.last_calls != last_calls:
            last_calls, quiet_since = seen.last_calls, monotonic()
        enough = settings.lease if seen.nodes is None else LAST_CALLS_TAKE
        if not seen.nodes and (not last_calls or monotonic() - quiet_since >= enough):
            break
        if seen.nodes != [] and not has_said:
            has_said = True
            log.warning(
                "Waiting for the nodes of an older release to stop, since they cannot share a "
                "Redis with this one: %s. Back up, stop them all, and this node will start",
                ", ".join(seen.nodes or ["any that still call, as their list is out of reach"]),
            )
        await asyncio.sleep(OLDER_NODES_GAP)
    if last_calls:
        log.info("Converting what an older release stored in Redis")


def _load_of(node: NodeInfo, lease_left: int) -> NodeLoad:
    lease = node.settings["lease"]
    is_overdue = lease - lease_left / 1000 > OVERDUE_AFTER * lease / RENEWALS_PER_LEASE
    return NodeLoad(node.connections, node.joins, node.spare, node.is_fit and not is_overdue)


class NodeDirectory:
    def __init__(self, store: Store, settings: Settings, load: Callable[[], NodeLoad]) -> None:
        self.id = store.node
        self._store = store
        self._load = load
        self._settings = {name: getattr(settings, name) for name in _SHARED_SETTINGS}
        host, pid = socket.gethostname(), os.getpid()
        me = NodeInfo(store.node, host, pid, __version__, store.now(), 0, self._settings)
        self._me = me._replace(digests=node_keys.digests_of(settings), mask=secrets.token_hex(16))
        self._keys_differ = False
        self._differences: set[str] = set()
        self._longest_lease = 0
        self._latest: list[tuple[int, NodeInfo]] = []
        self._renewed, self._woken = asyncio.Event(), asyncio.Event()
        self._is_stopped = False

    def me(self) -> NodeInfo:
        sockets, joins, spare, is_fit = self._load()
        return self._me._replace(connections=sockets, joins=joins, spare=spare, is_fit=is_fit)

    async def alive(self) -> list[NodeInfo]:
        """Oldest first."""
        nodes = (node for _, node in await self._renew())
        return sorted(nodes, key=lambda node: (node.started_at, node.id))

    async def loads(self) -> Loads:
        """Asks Redis now. There are none while it is away."""
        try:
            return {node.id: _load_of(node, left) for left, node in await self._renew()}
        except StoreUnavailable:
            return {}

    async def next_loads(self) -> Loads:
        """Those that the next renewal brings, at no further cost to Redis."""
        self._renewed.clear()
        await self._renewed.wait()
        return {node.id: _load_of(node, left) for left, node in self._latest}

    async def run(self) -> None:
        """Renew until stop(), then leave. An outage is ignored here, since Sync logs it."""
        while not self._is_stopped:
            self._woken.clear()
            with suppress(StoreUnavailable):
                found = self._latest = await self._renew()
                self._renewed.set()
                self._note_longest_lease(max(left for left, _ in found))
                self._warn_of_differences(node for _, node in found)
                self._warn_of_keys(node for _, node in found)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), self._store.renewal)
        with suppress(StoreUnavailable):
            await self._store.link.command("HDEL", self._store.key(_SHARD, "nodes"), self._me.id)

    def renew_now(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._is_stopped = True
        self._woken.set()

    async def _renew(self) -> list[tuple[int, NodeInfo]]:
        """Each live node, with the milliseconds that its lease has left."""
        request = {"entry": orjson.dumps(tuple(self.me())).decode()}
        reply = await self._store.call(NODES, _SHARD, request)
        # A node of an older release is refused by Redis, and is about to exit.
        rows = [row for row in reply["nodes"] if not _is_older(row[1][3])]
        if reply["retention_days"] and self._store.keeps_history:
            self._store.set_retention(reply["retention_days"])
        # A later release may add fields at the end.
        found = [(left, NodeInfo(*entry[: len(NodeInfo._fields)])) for left, entry in rows]
        # All take the oldest node's mask, so that they show the same fingerprints.
        _, mask = min((node.started_at, node.mask) for _, node in found if node.mask)
        self._me = self._me._replace(mask=mask)
        return found

    def _note_longest_lease(self, left: int) -> None:
        """After a loss of data, counts must stay stale until the slowest node has called.

        That node's entry is lost too, so its lease is remembered here, and runs down in step.
        """
        self._longest_lease = max(left, self._longest_lease - round(self._store.renewal * 1000))
        self._store.configure(slowest_renewal=self._longest_lease // RENEWALS_PER_LEASE)

    def _warn_of_differences(self, nodes: Iterable[NodeInfo]) -> None:
        differences = {
            f"--{name.replace('_', '-')} is {theirs} on another node and {ours} here"
            for node in nodes
            for name, ours in self._settings.items()
            if (theirs := node.settings.get(name)) not in (ours, None) and ours is not None
        }
        if new := differences - self._differences:
            log.warning("The nodes' settings differ: %s; give all the same", "; ".join(sorted(new)))
        self._differences |= differences

    def _warn_of_keys(self, nodes: Iterable[NodeInfo]) -> None:
        mismatch = key_mismatch(nodes)
        if mismatch and not self._keys_differ:
            log.warning("The nodes' keys differ: %s; %s", mismatch, node_keys.REMEDY)
        self._keys_differ = mismatch is not None
