"""HTTP clients that ask as fast as they are answered, and others that never read."""

import asyncio
import socket
from collections import Counter
from contextlib import suppress

from loadtest.crowd.dialer import Dialer, socket_allowance
from loadtest.crowd.options import SocketTarget
from loadtest.overload.http import HttpConnection, http_request, problem_code

PIPELINED = 60
RECONNECT_AFTER = 0.1


class Flood:
    def __init__(self, url: str) -> None:
        socket_allowance()
        self._target = SocketTarget.parse(url)
        self._dialer = Dialer()
        self.answers: Counter[str] = Counter()
        self._unread: list[socket.socket] = []

    async def ask(
        self, path: str, headers: list[str], connections: int, seconds: float
    ) -> Counter[str]:
        """Returns the answers by status and code."""
        request = http_request(self._target, "GET", path, *headers)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.TaskGroup() as clients:
                for _ in range(connections):
                    clients.create_task(self._keep_asking(request))
        return self.answers

    async def ask_without_reading(self, path: str, connections: int) -> set[tuple[str, int]]:
        """Returns the addresses of these clients, which stay open."""
        requests = http_request(self._target, "GET", path) * PIPELINED
        for _ in range(connections):
            client = socket.create_connection(self._target.address)
            client.sendall(requests)
            client.setblocking(False)
            self._unread.append(client)
        return {client.getsockname() for client in self._unread}

    async def unanswered(self) -> set[tuple[str, int]]:
        """Clients that never read, and that the server has neither written to nor closed."""
        waiting = set()
        for client in self._unread:
            try:
                client.recv(1, socket.MSG_PEEK)
            except BlockingIOError:
                waiting.add(client.getsockname())
            except ConnectionError:
                pass
        return waiting

    async def _keep_asking(self, request: bytes) -> None:
        while True:
            connection = HttpConnection(request, self._count)
            try:
                await self._dialer.dial(self._target, connection)
                await connection.closed.wait()
                self.answers["closed"] += 1
            except OSError as error:
                self.answers[type(error).__name__] += 1
            finally:
                connection.close()
            await asyncio.sleep(RECONNECT_AFTER)

    def _count(self, status: int, body: bytes) -> bool:
        self.answers[f"{status} {problem_code(body)}" if status >= 400 else str(status)] += 1
        return True
