"""One real Redis server. TEST_REDIS_SERVER names another binary, such as Valkey's."""

import functools
import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from loadtest.rig.process import HOST, PATIENCE, Process
from presence_ws.redis.program import find_redis_server


@functools.cache
def redis_binary() -> str:
    return os.environ.get("TEST_REDIS_SERVER") or str(find_redis_server())


def plain_client(timeout: float, **where: Any) -> redis.Redis:
    """One that never retries, and gives replies as they came, with text decoded."""
    client = redis.Redis(
        protocol=2,
        decode_responses=True,
        encoding_errors="replace",
        socket_timeout=timeout,
        retry=Retry(NoBackoff(), 0),
        **where,
    )
    client.response_callbacks.clear()
    return client


class RedisServer(Process):
    """Keeps nothing across a restart, unless told to SAVE or given `--appendonly yes`."""

    def __init__(self, *options: str, password: str | None = None) -> None:
        super().__init__()
        self.password = password
        self.options = list(options)
        if password:
            self.options += ["--requirepass", password, "--masterauth", password]
        self.client = self.connect()

    def connect(self, timeout: float = PATIENCE) -> redis.Redis:
        return plain_client(timeout, host=HOST, port=self.port, password=self.password)

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def userinfo(self) -> str:
        return f":{quote(self.password, safe='')}@" if self.password else ""

    @property
    def url(self) -> str:
        return f"redis://{self.userinfo}{self.address}"

    @property
    def primaries(self) -> list["RedisServer"]:
        return [self]

    def command(self) -> Sequence[str]:
        return [
            *(redis_binary(), "--bind", HOST, "--port", str(self.port), "--save", ""),
            *("--repl-diskless-sync-delay", "0", *self.options),
        ]

    def call(self, *command: str | bytes | float) -> Any:
        """Redis's reply as it came, with text decoded."""
        return self.client.execute_command(*command)  # type: ignore[no-untyped-call]

    def info(self, section: str = "default") -> dict[str, str]:
        try:
            return parse_info(self.call("INFO", section))
        except redis.ConnectionError:
            # A sentinel closes all of a server's connections when it changes that server's role.
            return parse_info(self.call("INFO", section))

    def is_ready(self) -> bool:
        try:
            return bool(self.call("PING"))
        except redis.ConnectionError:
            return False

    def wait_writable(self) -> None:
        self.wait_ready()

    def wait_healthy(self) -> None:
        self.wait_ready()

    def kill(self) -> None:
        super().kill()
        self.client.connection_pool.disconnect()


def parse_info(text: str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
