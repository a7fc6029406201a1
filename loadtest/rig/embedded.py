"""The Redis that a presence server runs for itself, reached from outside."""

from contextlib import suppress
from typing import Any

import psutil
import redis

from loadtest.rig.process import PATIENCE, wait_until
from loadtest.rig.redis_server import parse_info, plain_client
from loadtest.rig.server import Server


class EmbeddedRedis:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._home = server.folder / "data" / "redis"
        self.socket = self._home / "redis.sock"

    def _process(self) -> psutil.Process | None:
        """Not one of the children that it forks to save, which come after it."""
        for process in self._server.family():
            with suppress(psutil.NoSuchProcess):
                if process.name().startswith(("redis-server", "valkey-server")):
                    return process
        return None

    @property
    def running(self) -> bool:
        return self._process() is not None

    @property
    def pid(self) -> int:
        if process := self._process():
            return process.pid
        raise psutil.NoSuchProcess(0, msg="the embedded Redis is not running")

    @property
    def primaries(self) -> list["EmbeddedRedis"]:
        return [self]

    def connect(self, timeout: float = PATIENCE) -> redis.Redis:
        return plain_client(timeout, unix_socket_path=str(self.socket))

    def call(self, *command: str | bytes | float) -> Any:
        with self.connect() as client:
            return client.execute_command(*command)

    def info(self, section: str = "default") -> dict[str, str]:
        return parse_info(self.call("INFO", section))

    def is_ready(self) -> bool:
        try:
            return bool(self.call("PING"))
        except redis.ConnectionError:
            return False

    def wait_healthy(self) -> None:
        wait_until(self.is_ready, "the embedded Redis to answer")

    wait_writable = wait_healthy

    def freeze(self) -> None:
        psutil.Process(self.pid).suspend()

    def resume(self) -> None:
        psutil.Process(self.pid).resume()

    def kill(self) -> None:
        psutil.Process(self.pid).kill()

    def damage_aof(self) -> None:
        """A file's new length can reach the disk before its new bytes do."""
        files = self._home.glob("appendonlydir/*.incr.aof")
        with max(files, key=lambda path: path.stat().st_mtime).open("ab") as newest:
            newest.write(bytes(512))
