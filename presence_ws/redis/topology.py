"""Which server holds a key: the only one, the one that Sentinel names, or the slot's owner.

redis-py supplies the connections. Its own Cluster and Sentinel clients are not used, because the
first stalls calls to healthy primaries while it looks for a dead one, and the second goes on
writing to a demoted primary. Here the map is repaired in the background and no call waits for it.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AuthenticationError, MovedError, RedisError, ResponseError

from presence_ws.core.errors import StoreUnavailable
from presence_ws.redis.connection import Argument, Dial, PipelinedConnection
from presence_ws.redis.diagnosis import NotReady, WrongServer, is_wrong_name, may_pass
from presence_ws.redis.url import Login, Mode, RedisUrl, ServerAddress

log = logging.getLogger(__name__)

OLDEST_REDIS = 7
LOOKUP_PERIOD = 0.25
# What a Cluster that announces host names says of a server that has none.
_UNKNOWN_HOST = "?"
_TOO_OLD = f"presence-ws needs Redis {OLDEST_REDIS}.0 or later, or Valkey"
_SCHEMES = {"standalone": "redis", "cluster": "redis+cluster", "sentinel": "redis+sentinel"}


class _Replica(WrongServer):
    pass


def _fields(reply: list[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _announced_address(server: list[Any], asked: ServerAddress) -> ServerAddress:
    """Of a server in CLUSTER SLOTS. With no host, it is reached where the answer came from."""
    host, port = server[0] or b"", server[1]
    if host.decode() == _UNKNOWN_HOST:
        other_names = _fields(server[3]) if len(server) > 3 else {}
        host = other_names.get(b"ip") or b""
    return ServerAddress(host.decode() or asked.host, port)


async def _log_in(connection: AbstractConnection) -> None:
    try:
        await connection.connect()  # type: ignore[no-untyped-call]
    except ResponseError as error:
        # A server that does not know AUTH repeats its arguments.
        error.args = (str(error).partition(", with args")[0],)
        raise


async def _handshake(connection: AbstractConnection, mode: Mode) -> AbstractConnection:
    """Wait for a first answer, so that no call piles up unread at a frozen server."""
    try:
        await _log_in(connection)
        await connection.send_command("HELLO", 2)
        try:
            hello = _fields(await connection.read_response())
        except ResponseError as error:
            if "unknown command" in str(error):
                raise WrongServer(f"it is too old to know HELLO; {_TOO_OLD}") from None
            raise
        version, actual = hello[b"version"].decode(), hello[b"mode"].decode()
        if actual != mode:
            raise WrongServer(f"it runs in {actual} mode; use {_SCHEMES[actual]}://")
        if mode != "sentinel" and int(version.partition(".")[0]) < OLDEST_REDIS:
            raise WrongServer(f"it is version {version}; {_TOO_OLD}")
        if mode == "standalone" and hello[b"role"] != b"master":
            raise _Replica("it is a replica; name the primary")
    except BaseException:
        await connection.disconnect(nowait=True)
        raise
    return connection


async def _first_success(attempts: Iterable[Awaitable[None]]) -> None:
    tasks = [asyncio.ensure_future(attempt) for attempt in attempts]
    failures = []
    try:
        for finished in asyncio.as_completed(tasks):
            try:
                return await finished
            except StoreUnavailable as failure:
                failures.append(failure)
        # A server that answered says more than one that is down.
        raise min(reversed(failures), key=may_pass)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Standalone:
    """One server. The base of the other two."""

    server_mode: Mode = "standalone"

    def __init__(self, url: RedisUrl, timeout: float) -> None:
        self.url = url
        self.timeout = timeout
        self.primaries = [url.addresses[0]]
        self._connections: dict[ServerAddress, PipelinedConnection] = {}
        self._watchers: list[asyncio.Task[None]] = []
        self._closed = False

    async def start(self) -> None:
        """Find the primaries, or raise StoreUnavailable."""

    def route(self, key: Argument) -> PipelinedConnection:
        return self.connection_to(self.primaries[0])

    def redirect(self, error: MovedError, asked: ServerAddress) -> PipelinedConnection:
        raise StoreUnavailable(f"Redis at {asked} belongs to a Cluster; use redis+cluster://")

    def request_refresh(self) -> None:
        """A call failed, so the map may be out of date."""

    async def dial(self, address: ServerAddress) -> AbstractConnection:
        def attempt(name: str) -> Awaitable[AbstractConnection]:
            connection = self.url.connection(address, self.url.login, self.url.database, name)
            return _handshake(connection, self.server_mode)

        *names, last = self.url.certificate_names(address)
        for name in names:
            try:
                return await attempt(name)
            except RedisError as error:
                if not is_wrong_name(error):
                    raise
        return await attempt(last)

    async def check_ready(self) -> None:
        """Raises StoreUnavailable unless commands would run now. One live primary is enough."""
        await _first_success(map(self._check_primary, self.primaries))

    async def _check_primary(self, primary: ServerAddress) -> None:
        # Not a script: hosted clusters want each to name a key, and only the store knows ours.
        await self._probe(primary, "PING")

    async def _probe(self, server: ServerAddress, *command: Argument) -> Any:
        """None if the command is forbidden or renamed, which says nothing about readiness."""
        try:
            return await self.connection_to(server).send(command)
        except ResponseError as error:
            if error.status_code in ("NOPERM", "ERR"):
                return None
            raise StoreUnavailable(f"Redis at {server}: {error}") from error

    def connection_to(
        self, address: ServerAddress, dial: Dial | None = None
    ) -> PipelinedConnection:
        connection = self._connections.get(address)
        if connection is None:
            if self._closed:
                raise StoreUnavailable("the link to Redis is closed")
            connection = self._connections[address] = PipelinedConnection(
                address, dial or self.dial, self.timeout, self.request_refresh
            )
        return connection

    async def ask(self, connection: PipelinedConnection, *command: Argument) -> Any:
        try:
            return await connection.send(command)
        except ResponseError as error:
            raise StoreUnavailable(f"Redis at {connection.address}: {error}") from error

    async def close(self) -> None:
        self._closed = True
        connections = list(self._connections.values())
        for watcher in self._watchers:
            watcher.cancel()
        for connection in connections:
            connection.close()
        await asyncio.gather(
            *self._watchers,
            *(connection.wait_closed() for connection in connections),
            return_exceptions=True,
        )

    def _keep_only(self, addresses: Iterable[ServerAddress]) -> None:
        for address in self._connections.keys() - addresses:
            self._connections.pop(address).close("it no longer serves this deployment")


class Sentinel(Standalone):
    """Asks every sentinel all the time: a demoted primary accepts writes for seconds more."""

    _epoch = -1

    async def start(self) -> None:
        await _first_success(map(self._ask_sentinel, self.url.addresses))
        self._watchers = [asyncio.create_task(self._watch(each)) for each in self.url.addresses]

    async def _check_primary(self, primary: ServerAddress) -> None:
        try:
            await super()._check_primary(primary)
        except StoreUnavailable as error:
            if isinstance(error.__cause__, _Replica):
                raise NotReady(
                    f"Redis at {primary}: Sentinel names it, but it is a replica"
                ) from None
            raise

    async def _dial_sentinel(self, address: ServerAddress) -> AbstractConnection:
        login = self.url.sentinel_login
        if login is None:
            # Sentinels commonly have either no password or that of the data servers.
            with suppress(AuthenticationError):
                return await _handshake(self.url.connection(address, Login(), 0), "sentinel")
        return await _handshake(
            self.url.connection(address, login or self.url.login, 0), "sentinel"
        )

    async def _watch(self, sentinel: ServerAddress) -> None:
        while not self._closed:
            await asyncio.sleep(2 * LOOKUP_PERIOD)
            with suppress(StoreUnavailable):
                await self._ask_sentinel(sentinel)

    async def _ask_sentinel(self, sentinel: ServerAddress) -> None:
        connection, service = self.connection_to(sentinel, self._dial_sentinel), self.url.service
        # In this order, the address is at least as new as the epoch.
        state = _fields(await self.ask(connection, "SENTINEL", "MASTER", service))
        address = await self.ask(connection, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
        if address is None:
            raise StoreUnavailable(f"the sentinel at {sentinel} does not know '{service}'")
        epoch, primary = (
            int(state[b"config-epoch"]),
            ServerAddress(address[0].decode(), int(address[1])),
        )
        if primary == self.primaries[0]:
            self._epoch = max(epoch, self._epoch)
        # A lagging sentinel is not believed, unless the primary is gone: sentinels that were
        # set up afresh count from zero again.
        elif epoch > self._epoch or not await self._primary_answers():
            if self._watchers and primary != self.primaries[0]:
                log.warning("Sentinel names a new Redis primary: %s", primary)
            self._epoch, self.primaries = epoch, [primary]
            self._keep_only([primary, *self.url.addresses])

    async def _primary_answers(self) -> bool:
        primary = self.primaries[0]
        with suppress(StoreUnavailable):
            hello = _fields(await self.ask(self.connection_to(primary), "HELLO", 2))
            return bool(hello[b"role"] == b"master")
        return primary != self.primaries[0]


class Cluster(Standalone):
    server_mode: Mode = "cluster"

    def __init__(self, url: RedisUrl, timeout: float) -> None:
        super().__init__(url, timeout)
        self._owners: list[ServerAddress | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._members = set(url.addresses)
        self._refresh_requested = asyncio.Event()

    async def start(self) -> None:
        await _first_success(map(self._read_slots, self.url.addresses))
        self._watchers = [asyncio.create_task(self._watch())]

    async def _check_primary(self, primary: ServerAddress) -> None:
        await super()._check_primary(primary)
        if b"cluster_state:fail" in (await self._probe(primary, "CLUSTER", "INFO") or b""):
            raise NotReady(f"Redis at {primary}: its Cluster is down")

    def route(self, key: Argument) -> PipelinedConnection:
        slot = key_slot(key if isinstance(key, bytes) else str(key).encode())
        owner = self._owners[slot]
        if owner is None:
            self.request_refresh()
            raise StoreUnavailable(f"no server of the Redis Cluster holds slot {slot}")
        return self.connection_to(owner)

    def redirect(self, error: MovedError, asked: ServerAddress) -> PipelinedConnection:
        self.request_refresh()
        if error.host == _UNKNOWN_HOST:
            raise StoreUnavailable(f"Redis at {asked}: slot {error.slot_id} has moved")
        owner = self._owners[error.slot_id] = ServerAddress(error.host or asked.host, error.port)
        return self.connection_to(owner)

    def request_refresh(self) -> None:
        self._refresh_requested.set()

    async def _watch(self) -> None:
        while not self._closed:
            await self._refresh_requested.wait()
            self._refresh_requested.clear()
            members = random.sample(list(self._members), min(3, len(self._members)))
            with suppress(StoreUnavailable):
                await _first_success(map(self._read_slots, members))
            await asyncio.sleep(LOOKUP_PERIOD)

    async def _read_slots(self, asked: ServerAddress) -> None:
        ranges = await self.ask(self.connection_to(asked), "CLUSTER", "SLOTS")
        if not ranges:
            raise NotReady(f"Redis at {asked}: it knows of no slots, so create the Cluster")
        owners: list[ServerAddress | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        members, primaries = set(self.url.addresses), set()
        for first, last, *servers in ranges:
            holders = [_announced_address(server, asked) for server in servers]
            owners[first : last + 1] = [holders[0]] * (last + 1 - first)
            primaries.add(holders[0])
            members.update(holders)
        self._owners, self._members, self.primaries = owners, members, list(primaries)
        self._keep_only(members)


TOPOLOGIES = {"standalone": Standalone, "sentinel": Sentinel, "cluster": Cluster}
