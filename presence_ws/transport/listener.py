"""uvicorn on the node's listening socket. Each connection starts with HandshakeProtocol."""

import contextlib
import logging
import socket
from collections.abc import Callable, Iterator
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from presence_ws.transport.http import HttpProtocol
from presence_ws.transport.pending import HandshakeProtocol, PendingConnections

BACKLOG = 16_384
# In each turn the loop accepts one connection from each descriptor that it listens on. With only
# one, newcomers would queue in the kernel whenever turns are long.
MOST_ACCEPTS_PER_TURN = 16
DESCRIPTORS_PER_ACCEPT = 512
# Longer than proxies keep an idle connection, so that they never reuse one as it closes.
# Google's balancer keeps one for 600 s, and that cannot be changed.
KEEP_ALIVE = 620
# The kernel would buffer megabytes for a client that does not read.
KERNEL_UNSENT = 16 * 1024
# Seconds that responses under way may take at shutdown.
SHUTDOWN_TIMEOUT = 1


def accepts_per_turn(descriptors: int) -> int:
    return min(max(descriptors // DESCRIPTORS_PER_ACCEPT, 1), MOST_ACCEPTS_PER_TURN)


class Listener(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, pending: PendingConnections, accepts: int, on_ready: Callable[[], None]
    ) -> None:
        def protocol(**uvicorn_arguments: Any) -> HandshakeProtocol:
            return HandshakeProtocol(pending, lambda: HttpProtocol(pending, **uvicorn_arguments))

        config = uvicorn.Config(
            app,
            http=cast(Any, protocol),
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
        )
        super().__init__(config)
        self._pending = pending
        self._accepts = accepts
        self._on_ready = on_ready
        # uvicorn warns of each malformed request, which would let any client fill the log.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)

    async def serve_on(self, listener: socket.socket) -> None:
        # Accepted sockets inherit this.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, KERNEL_UNSENT)
        await self.serve([listener, *(listener.dup() for _ in range(self._accepts - 1))])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for every connection, but can close only those that it knows.
        for server in self.servers:
            server.close()
        known = {connection.transport for connection in self.server_state.connections}
        for transport in [
            *self._pending.waiting,
            *(closed.transport for closed in self._pending.websockets.lingering),
        ]:
            if transport not in known:
                transport.close()
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The node handles signals: it has sockets to drain before the port may close."""
        yield
