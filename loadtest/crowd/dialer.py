"""Opening sockets, more of them than one source address has ports."""

import asyncio
import errno
import itertools
import resource
import socket
import sys

from loadtest.crowd.options import SocketTarget
from presence_ws.launch.resources import connection_limit

# Linux answers on all of 127/8, and finds a free port fastest while an address has few in use.
SOURCES = [f"127.0.1.{host}" for host in range(1, 65)] if sys.platform == "linux" else []
IP_BIND_ADDRESS_NO_PORT = 24
SPARE_DESCRIPTORS = 200


def socket_allowance() -> int:
    """Raise this process's descriptor limit, and say how many viewers fit under it."""
    connection_limit(None)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit - min(SPARE_DESCRIPTORS, limit // 4)


def name_of(error: OSError) -> str:
    """Its class, or its code if it has no class of its own."""
    name = type(error).__name__
    return errno.errorcode.get(error.errno or 0, name) if type(error) is OSError else name


class Dialer:
    def __init__(self) -> None:
        self._sources = itertools.cycle(SOURCES)

    async def dial(self, target: SocketTarget, connection: asyncio.Protocol) -> socket.socket:
        loop = asyncio.get_running_loop()
        sock = socket.socket(target.family)
        try:
            sock.setblocking(False)
            if SOURCES and target.address[0].startswith("127."):
                await self._connect_on_linux_loopback(sock, target)
            else:
                await loop.sock_connect(sock, target.address)
            await loop.create_connection(
                lambda: connection,
                sock=sock,
                ssl=target.tls,
                server_hostname=target.host if target.tls else None,
            )
        except BaseException:
            sock.close()
            raise
        return sock

    async def _connect_on_linux_loopback(self, sock: socket.socket, target: SocketTarget) -> None:
        sock.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
        sock.bind((next(self._sources), 0))
        sock.connect_ex(target.address)
        try:
            # It has nearly always connected by now, and uvloop's way takes a thread.
            sock.getpeername()
        except OSError:
            await asyncio.get_running_loop().sock_connect(sock, target.address)
