"""A real Redis Cluster, and a primary and replica watched by real sentinels."""

from collections.abc import Sequence
from typing import Self

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from loadtest.rig.process import HOST, Running, free_port, release_port, wait_until
from loadtest.rig.redis_server import RedisServer, parse_info, redis_binary

SERVICE = "presence"


def _start_all(servers: Sequence[RedisServer]) -> None:
    for server in servers:
        server.spawn()
    for server in servers:
        server.wait_ready()


def _is_primary(server: RedisServer) -> bool:
    return server.running and server.info("replication")["role"] == "master"


def _is_in_step(server: RedisServer) -> bool:
    return server.info("replication").get("master_link_status") == "up"


class RedisCluster(Running):
    """`replicas` is per primary. `failure_after` is how long a silent server is waited for."""

    def __init__(
        self,
        primaries: int = 3,
        replicas: int = 0,
        *,
        failure_after: float = 15,
        password: str | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self._size = primaries
        self._bus_ports = [free_port() for _ in range(primaries * (1 + replicas))]
        self.servers = [
            RedisServer(
                *("--cluster-enabled", "yes", "--cluster-port", str(bus_port)),
                *("--cluster-node-timeout", str(int(failure_after * 1000))),
                *("--cluster-require-full-coverage", "no"),
                *("--cluster-replica-validity-factor", "0"),
                *("--cluster-allow-replica-migration", "no", *options),
                password=password,
            )
            for bus_port in self._bus_ports
        ]

    @property
    def url(self) -> str:
        hosts = ",".join(server.address for server in self.servers)
        return f"redis+cluster://{self.servers[0].userinfo}{hosts}"

    @property
    def primaries(self) -> list[RedisServer]:
        return [server for server in self.servers if _is_primary(server)]

    def start(self) -> Self:
        _start_all(self.servers)
        for index, server in enumerate(self.servers):
            server.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < self._size:
                first, end = (
                    REDIS_CLUSTER_HASH_SLOTS * i // self._size for i in (index, index + 1)
                )
                server.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for index, server in enumerate(self.servers):
            for other, bus_port in zip(self.servers[:index], self._bus_ports, strict=False):
                server.call("CLUSTER", "MEET", HOST, other.port, bus_port)
        wait_until(self._agreed, "the Cluster to form")
        for index, replica in enumerate(self.servers[self._size :]):
            primary = self.servers[index % self._size]
            replica.call("CLUSTER", "REPLICATE", primary.call("CLUSTER", "MYID"))
        self.wait_healthy()
        return self

    def close(self) -> None:
        for server, bus_port in zip(self.servers, self._bus_ports, strict=True):
            server.close()
            release_port(bus_port)

    def wait_healthy(self) -> None:
        """Until all servers agree, and each replica is in step and known to all as a replica."""
        replicas = len(self.servers) - self._size
        wait_until(
            lambda: (
                self._agreed()
                and all(s.call("CLUSTER", "NODES").count("slave") == replicas for s in self.servers)
                and sum(map(_is_in_step, self.servers)) == replicas
            ),
            "the Cluster to be healthy",
        )

    def wait_writable(self) -> None:
        """Until every slot has a live primary."""
        wait_until(
            lambda: len(primaries := self.primaries) == self._size and all(map(_serves, primaries)),
            "a replica to take over",
        )

    def owner(self, key: str | int) -> RedisServer:
        """The primary of a key or of a slot."""
        slot = key if isinstance(key, int) else key_slot(key.encode())
        for server in self.primaries:
            for first, last, (_, port, *_), *_ in server.call("CLUSTER", "SLOTS"):
                if first <= slot <= last and port == server.port:
                    return server
        raise LookupError(f"no live server holds slot {slot}")

    def used_slots(self) -> list[int]:
        keys = (key for server in self.primaries for key in server.call("KEYS", "*"))
        return sorted({key_slot(key.encode()) for key in keys})

    def begin_move(self, slot: int, target: RedisServer) -> None:
        source = self.owner(slot)
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.call("CLUSTER", "MYID"))
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.call("CLUSTER", "MYID"))

    def finish_move(self, slot: int, target: RedisServer) -> None:
        source = self.owner(slot)
        login = ("AUTH", target.password) if target.password else ()
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 10):
            source.call("MIGRATE", HOST, target.port, "", 0, 30_000, *login, "KEYS", *keys)
        for server in dict.fromkeys([target, source, *self.primaries]):
            server.call("CLUSTER", "SETSLOT", slot, "NODE", target.call("CLUSTER", "MYID"))

    def move_slot(self, slot: int, target: RedisServer) -> None:
        """The steps of `redis-cli --cluster reshard`."""
        self.begin_move(slot, target)
        self.finish_move(slot, target)

    def _agreed(self) -> bool:
        for server in self.servers:
            state = parse_info(server.call("CLUSTER", "INFO"))
            nodes = server.call("CLUSTER", "NODES")
            if (
                state["cluster_state"] != "ok"
                or int(state["cluster_slots_ok"]) != REDIS_CLUSTER_HASH_SLOTS
                or int(state["cluster_known_nodes"]) != len(self.servers)
                or "handshake" in nodes
                or "fail" in nodes
            ):
                return False
        return True


def _serves(server: RedisServer) -> bool:
    return parse_info(server.call("CLUSTER", "INFO"))["cluster_state"] == "ok"


class _Sentinel(RedisServer):
    def command(self) -> Sequence[str]:
        return [redis_binary(), str(self.folder / "sentinel.conf"), "--sentinel"]

    def watch(self, primary: RedisServer, quorum: int, failure_after: float) -> None:
        lines = [
            f"bind {HOST}",
            f"port {self.port}",
            f"sentinel monitor {SERVICE} {HOST} {primary.port} {quorum}",
            f"sentinel down-after-milliseconds {SERVICE} {int(failure_after * 1000)}",
            f"sentinel failover-timeout {SERVICE} {int(max(failure_after, 2) * 2000)}",
        ]
        if primary.password:
            lines.append(f'sentinel auth-pass {SERVICE} "{primary.password}"')
        if self.password:
            lines.append(f'requirepass "{self.password}"')
        (self.folder / "sentinel.conf").write_text("\n".join(lines) + "\n")

    def report(self, subject: str) -> list[dict[str, str]]:
        reply = self.call("SENTINEL", subject, SERVICE)
        rows = [reply] if subject == "MASTER" else reply
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]


class RedisSentinel(Running):
    def __init__(
        self,
        sentinels: int = 3,
        *,
        failure_after: float = 5,
        password: str | None = None,
        sentinel_password: str | None = None,
    ) -> None:
        self.servers = [RedisServer(password=password) for _ in range(2)]
        self.sentinels = [_Sentinel(password=sentinel_password) for _ in range(sentinels)]
        self._failure_after = failure_after

    @property
    def url(self) -> str:
        hosts = ",".join(sentinel.address for sentinel in self.sentinels)
        return f"redis+sentinel://{self.servers[0].userinfo}{hosts}/{SERVICE}"

    @property
    def primary(self) -> RedisServer:
        """The one that the first live sentinel names."""
        sentinel = next(each for each in self.sentinels if each.running)
        _, port = sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)
        return next(server for server in self.servers if server.port == int(port))

    @property
    def primaries(self) -> list[RedisServer]:
        return [self.primary]

    def start(self) -> Self:
        primary, replica = self.servers
        _start_all(self.servers)
        replica.call("REPLICAOF", HOST, primary.port)
        wait_until(lambda: _is_in_step(replica), "the replica to catch up")
        for sentinel in self.sentinels:
            sentinel.watch(primary, len(self.sentinels) // 2 + 1, self._failure_after)
        _start_all(self.sentinels)
        self.wait_healthy()
        return self

    def close(self) -> None:
        for server in [*self.sentinels, *self.servers]:
            server.close()

    def wait_healthy(self) -> None:
        """Until another failover could succeed."""

        def knows_all(sentinel: _Sentinel) -> bool:
            [primary], replicas = sentinel.report("MASTER"), sentinel.report("REPLICAS")
            return (
                (primary["flags"], int(primary["port"])) == ("master", self.primary.port)
                and int(primary["num-other-sentinels"]) == len(self.sentinels) - 1
                and [(r["flags"], r["role-reported"]) for r in replicas] == [("slave", "slave")]
            )

        wait_until(
            lambda: any(map(_is_in_step, self.servers)) and all(map(knows_all, self.sentinels)),
            "the sentinels to know each other and the replica",
        )

    def wait_writable(self) -> None:
        wait_until(lambda: _is_primary(self.primary), "the replica to take over")

    def fail_over(self) -> None:
        """By command: the old primary stays up, and goes on accepting writes for a while."""
        old = self.primary

        def accepted() -> bool:
            try:
                return bool(self.sentinels[0].call("SENTINEL", "FAILOVER", SERVICE))
            except redis.ResponseError:
                return False

        wait_until(accepted, "a sentinel to begin the failover")
        wait_until(lambda: self.primary is not old, "the replica to take over")
