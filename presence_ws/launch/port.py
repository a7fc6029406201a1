"""Claiming the ports, and sharing them among workers."""

import errno
import socket
import sys
from typing import NamedTuple

from presence_ws.core.errors import StartupError
from presence_ws.settings import LOCAL_HOST, Settings


class ListenAddress(NamedTuple):
    """With the flags that chose it, for an error to name."""

    host: str
    port: int
    host_flag: str = "--host"
    port_flag: str = "--port"


def addresses(settings: Settings) -> list[ListenAddress]:
    """The public one, then the admin port's if there is one. Sockets are passed in this order."""
    public = ListenAddress(settings.host, settings.port)
    if settings.admin_port is None:
        return [public]
    host = settings.admin_host or LOCAL_HOST
    return [public, ListenAddress(host, settings.admin_port, "--admin-host", "--admin-port")]


def bind(wanted: ListenAddress) -> socket.socket:
    """A socket that does not listen yet, so that a proxy passes over a node that is starting."""
    try:
        found = socket.getaddrinfo(wanted.host, wanted.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartupError(
            f"{wanted.host_flag} {wanted.host} does not resolve; "
            "use an address such as 127.0.0.1 or 0.0.0.0"
        ) from None
    # IPv4 first, so that "localhost" is also reached as 127.0.0.1.
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    try:
        return _bound(family, address, shared=False)
    except OSError as error:
        raise _cannot_listen(wanted, error) from None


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


def in_use(address: ListenAddress) -> StartupError:
    return StartupError(
        f"port {address.port} on {address.host} is in use; "
        f"stop what listens there, or choose another {address.port_flag}"
    )


def _cannot_listen(address: ListenAddress, error: OSError) -> StartupError:
    if error.errno == errno.EADDRINUSE:
        return in_use(address)
    if error.errno == errno.EACCES:
        remedy = f"set {address.port_flag} above 1023"
    else:
        remedy = f"set {address.host_flag} to an address of this machine"
    return StartupError(
        f"cannot listen on {address.host} port {address.port} ({error.strerror}); {remedy}"
    )


class SharedPort:
    """Listeners for workers, on the address of a socket from `bind`.

    Linux spreads connections evenly over SO_REUSEPORT sockets, whereas one shared socket favours
    whichever worker woke last. Other systems do not spread them, so there workers share one.
    """

    def __init__(self, claimed: socket.socket, address: ListenAddress) -> None:
        self._claimed = claimed
        self._address = address
        self._lock = socket.socket(socket.AF_UNIX)
        if sys.platform == "linux":
            # `bind` refuses a port that is listening. This name, which the kernel frees with us,
            # keeps out a second server that starts before our workers listen.
            host, port = claimed.getsockname()[:2]
            try:
                self._lock.bind(f"\0presence-ws {host} {port}")
            except OSError as error:
                self._lock.close()
                raise _cannot_listen(address, error) from None

    def listener(self) -> socket.socket:
        try:
            if sys.platform == "linux":
                return _bound(self._claimed.family, self._claimed.getsockname(), shared=True)
            return self._claimed.dup()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise in_use(self._address) from None
            raise

    def close(self) -> None:
        self._lock.close()
        self._claimed.close()
