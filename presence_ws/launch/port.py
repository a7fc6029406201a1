"""Claiming the port, and sharing it among workers."""

import errno
import socket
import sys

from presence_ws.core.errors import StartupError


def bind(host: str, port: int) -> socket.socket:
    """A socket that does not listen yet, so that a proxy passes over a node that is starting."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartupError(
            f"--host {host} does not resolve; use an address such as 127.0.0.1 or 0.0.0.0"
        ) from None
    # IPv4 first, so that "localhost" is also reached as 127.0.0.1.
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    try:
        return _bound(family, address, shared=False)
    except OSError as error:
        raise cannot_listen(host, port, error) from None


def _bound(family: int, address: tuple[object, ...], *, shared: bool) -> socket.socket:
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        if shared:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener


def cannot_listen(host: str, port: int, error: OSError) -> StartupError:
    if error.errno == errno.EADDRINUSE:
        return StartupError(
            f"port {port} on {host} is in use; stop what listens there, or choose another --port"
        )
    remedy = "a --port above 1023" if error.errno == errno.EACCES else "a --host of this machine"
    return StartupError(f"cannot listen on {host} port {port} ({error.strerror}); choose {remedy}")


class SharedPort:
    """Listeners for workers, on the address of a socket from `bind`.

    Linux spreads connections evenly over SO_REUSEPORT sockets, whereas one shared socket favours
    whichever worker woke last. Other systems do not spread them, so there workers share one.
    """

    def __init__(self, claimed: socket.socket) -> None:
        self._claimed = claimed
        self._lock = socket.socket(socket.AF_UNIX)
        if sys.platform == "linux":
            # `bind` refuses a port that is listening. This name, which the kernel frees with us,
            # keeps out a second server that starts before our workers listen.
            host, port = claimed.getsockname()[:2]
            try:
                self._lock.bind(f"\0presence-ws {host} {port}")
            except OSError as error:
                self._lock.close()
                raise cannot_listen(host, port, error) from None

    def listener(self) -> socket.socket:
        if sys.platform == "linux":
            return _bound(self._claimed.family, self._claimed.getsockname(), shared=True)
        return self._claimed.dup()

    def close(self) -> None:
        self._lock.close()
        self._claimed.close()
