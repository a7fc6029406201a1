"""The node's port. Each connection starts with HandshakeProtocol, and uvicorn gets plain HTTP."""

import contextlib
import logging
import socket
from collections.abc import Callable, Iterator

import uvicorn
from starlette.types import ASGIApp

from presence_ws.transport.acceptor import Acceptor
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.http import HttpProtocol
from presence_ws.transport.pending import HandshakeProtocol, PendingConnections
from presence_ws.transport.poller import Poller

# Longer than proxies keep an idle connection, so that they never reuse one as it closes.
# Google's balancer keeps one for 600 s, and that cannot be changed.
KEEP_ALIVE = 620
# Seconds that responses under way may take at shutdown.
SHUTDOWN_TIMEOUT = 1


class Listener(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, pending: PendingConnections, on_ready: Callable[[], None]
    ) -> None:
        config = uvicorn.Config(
            app,
            http=HttpProtocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
        )
        super().__init__(config)
        self._pending = pending
        self._acceptor = Acceptor(self._on_connection)
        # Its own poller, so that no amount of HTTP holds up a handshake or an open socket.
        self._http_poller = Poller()
        self._on_ready = on_ready
        # uvicorn warns of each malformed request, which would let any client fill the log.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)

    async def serve_on(self, listening_socket: socket.socket) -> None:
        self._listening_socket = listening_socket
        await self.serve(sockets=[])

    def queue_delay(self) -> float:
        return self._acceptor.delay

    def _on_connection(self, fd: int, peer: str) -> None:
        protocol = HandshakeProtocol(self._pending, peer, self._acceptor.delay, self._serve_http)
        protocol.start(Descriptor(fd, self._pending.poller, protocol))

    def _serve_http(self, transport: Descriptor, peer: str) -> None:
        protocol = HttpProtocol(self.config, self.server_state, app_state={})
        protocol.attach(self._pending, transport, peer)
        transport.hand_to(protocol, self._http_poller)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._acceptor.listen(self._listening_socket)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._acceptor.close()
        await super().shutdown(sockets)
        lingering = [closed.transport for closed in self._pending.websockets.lingering]
        for transport in [*self._pending.waiting, *lingering]:
            transport.abort()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The node handles signals: it has sockets to drain before the port may close."""
        yield
