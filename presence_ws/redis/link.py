"""The link to Redis, the same for one server, Sentinel and Cluster.

A call that may have run is never sent again: only the caller knows whether that is safe. Any
failure is StoreUnavailable, as is a server that stays silent for the link's timeout.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from redis.exceptions import MovedError, NoScriptError, ResponseError

from presence_ws import metrics
from presence_ws.core.errors import StartupError, StoreUnavailable
from presence_ws.redis.connection import Argument
from presence_ws.redis.diagnosis import WrongServer, explain, is_refused_command, may_pass
from presence_ws.redis.topology import TOPOLOGIES, Standalone
from presence_ws.redis.url import RedisUrl, ServerAddress, parse_redis_url

log = logging.getLogger(__name__)

T = TypeVar("T")

# Enough for a stale map, the new owner not knowing the script, and one move more.
_MAX_SENDS = 4
_RETRY_AFTER = 0.25


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


class RedisLink:
    def __init__(self, topology: Standalone) -> None:
        self.topology = topology
        self.database = topology.url.database
        self.is_cluster = topology.url.mode == "cluster"

    async def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument]) -> Any:
        """Run a script on the server that holds its keys, which share one slot."""
        command = ("EVALSHA", script.sha, len(keys), *keys, *args)
        return await self._call(keys[0] if keys else "", command, script)

    async def command(self, *args: Argument) -> Any:
        """Run one command whose first argument is its key. It must not be a blocking one."""
        return await self._call(args[1] if len(args) > 1 else "", args, None)

    async def read_together(self, commands: Sequence[Sequence[Argument]]) -> list[Any]:
        """Run commands that change nothing, without the cost of a task for each."""
        metrics.REDIS_CALLS.inc(len(commands))
        try:
            sent = [self.topology.route(command[1]).send(command) for command in commands]
            return await asyncio.gather(*sent)
        except ResponseError:
            # A slot may have moved. To read again does no harm.
            return await asyncio.gather(*(self.command(*command) for command in commands))

    async def close(self) -> None:
        await self.topology.close()

    async def _call(self, key: Argument, command: Sequence[Argument], script: Script | None) -> Any:
        started = time.perf_counter()
        metrics.REDIS_CALLS.inc()
        try:
            connection = self.topology.route(key)
            for _ in range(_MAX_SENDS):
                try:
                    reply = await connection.send(command)
                except ResponseError as error:
                    # These two replies prove that nothing ran.
                    if isinstance(error, MovedError):
                        connection = self.topology.redirect(error, connection.address)
                    elif isinstance(error, NoScriptError) and script is not None:
                        command = ("EVAL", script.source, *command[2:])
                    else:
                        self.topology.request_refresh()
                        raise StoreUnavailable(
                            f"Redis at {connection.address}: {_with_code(error)}"
                        ) from error
                else:
                    metrics.REDIS_LATENCY.observe(time.perf_counter() - started)
                    return reply
            raise StoreUnavailable("the servers of the Redis Cluster disagree on a slot's owner")
        except StoreUnavailable:
            metrics.REDIS_ERRORS.inc()
            raise


def _with_code(error: ResponseError) -> str:
    """Redis's own words: redis-py strips the codes that it knows."""
    text, code = str(error), error.status_code
    return text if not code or text.startswith(code) else f"{code} {text}"


async def connect(url: str, *, timeout: float, wait: float = 0) -> RedisLink:
    """Returns once Redis runs commands. One that is absent or loading gets `wait` seconds."""
    address = parse_redis_url(url)
    return await wait_for_redis(lambda: _open(address, timeout), address, wait)


async def wait_for_redis(step: Callable[[], Awaitable[T]], address: RedisUrl, wait: float) -> T:
    """Repeat a step of the start for up to `wait` seconds, while what stops it may pass."""
    deadline, waited = time.monotonic() + wait, False
    while True:
        try:
            result = await step()
        except StoreUnavailable as error:
            problem = explain(error, address)
            if not may_pass(error):
                raise StartupError(problem) from None
            if time.monotonic() >= deadline:
                raise StartupError(f"after {wait:g} s, {problem}" if waited else problem) from None
            if not waited:
                log.warning("Waiting up to %g s (--redis-wait): %s", wait, problem)
            waited = True
            await asyncio.sleep(_RETRY_AFTER)
        else:
            if waited:
                log.info("Redis is ready")
            return result


async def _open(address: RedisUrl, timeout: float) -> RedisLink:
    topology = TOPOLOGIES[address.mode](address, timeout)
    try:
        await topology.start()
        await topology.check_ready()
        await _check_memory_policy(topology)
    except BaseException:
        await topology.close()
        raise
    return RedisLink(topology)


async def _check_memory_policy(topology: Standalone) -> None:
    reports = await asyncio.gather(*(_memory_report(topology, each) for each in topology.primaries))
    for memory in reports:
        policy = memory.get("maxmemory_policy", "noeviction")
        if policy != "noeviction" and memory.get("maxmemory") != "0":
            log.warning(
                "Redis may evict keys (maxmemory-policy %s), which would make counts wrong; "
                "set it to noeviction",
                policy,
            )
            return


async def _memory_report(topology: Standalone, primary: ServerAddress) -> dict[str, str]:
    """Empty for a primary that is away, since the others of a Cluster can serve meanwhile."""
    try:
        report = await topology.ask(topology.connection_to(primary), "INFO", "memory")
    except StoreUnavailable as error:
        if is_refused_command(error):
            raise WrongServer(
                f"Redis at {primary}: it refuses INFO, by which a failover, an eviction and a full "
                "memory are noticed; allow it (ACL SETUSER name +info), and do not rename it"
            ) from None
        return {}
    return dict(line.split(":", 1) for line in report.decode().splitlines() if ":" in line)
