"""The node's ports. Each connection starts with HandshakeProtocol, and plain HTTP goes on.

uvicorn only dates the answers, and ends the requests at shutdown.
"""

import contextlib
import errno
import logging
import socket
from collections.abc import Callable, Iterator

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from presence_ws.core.errors import PortTaken
from presence_ws.transport.acceptor import Acceptor
from presence_ws.transport.descriptor import Descriptor
from presence_ws.transport.http import HttpProtocol
from presence_ws.transport.pending import HandshakeProtocol, PendingConnections
from presence_ws.transport.poller import Poller
from presence_ws.transport.rests import Rests

# Seconds that responses under way may take at shutdown.
SHUTDOWN_TIMEOUT = 1


def _config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=HttpProtocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
    )


class _Port:
    """Takes one port's connections, and gives their HTTP requests to that port's own app."""

    def __init__(self, app: ASGIApp, state: ServerState, pending: PendingConnections) -> None:
        self.acceptor = Acceptor(self._on_connection)
        self._app = app
        self._state = state
        self._pending = pending
        # Its own poller, so that no amount of HTTP holds up a handshake, an open socket, or the
        # other port's requests.
        self._http_poller = Poller(Rests())

    def listen(self, listening_socket: socket.socket) -> None:
        try:
            self.acceptor.listen(listening_socket)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise PortTaken(listening_socket.getsockname()[1]) from None
            raise

    def _on_connection(self, fd: int, peer: str) -> None:
        protocol = HandshakeProtocol(self._pending, peer, self.acceptor.delay, self._serve_http)
        protocol.start(Descriptor(fd, self._pending.poller, protocol))

    def _serve_http(self, transport: Descriptor, peer: str) -> None:
        protocol = HttpProtocol(self._app, self._state, self._pending, transport, peer)
        transport.hand_to(protocol, self._http_poller)


class Listener(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, pending: PendingConnections, on_ready: Callable[[], None]
    ) -> None:
        super().__init__(_config(app))
        self._pending = pending
        self._ports = [_Port(app, self.server_state, pending)]
        self._on_ready = on_ready
        # The node reports its own start and stop.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)

    def add_port(self, app: ASGIApp) -> None:
        self._ports.append(_Port(app, self.server_state, self._pending))

    async def serve_on(self, *listening_sockets: socket.socket) -> None:
        """One socket for each port, in the order in which the ports were added."""
        self._listening_sockets = listening_sockets
        await self.serve(sockets=[])

    def queue_delay(self) -> float:
        """Of the first port."""
        return self._ports[0].acceptor.delay

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for port, listening_socket in zip(self._ports, self._listening_sockets, strict=True):
            port.listen(listening_socket)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for port in self._ports:
            port.acceptor.close()
        await super().shutdown(sockets)
        lingering = [closed.transport for closed in self._pending.websockets.lingering]
        for transport in [*self._pending.waiting, *lingering]:
            transport.abort()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The node handles signals: it has sockets to drain before the ports may close."""
        yield
