"""Where a crowd connects and how it behaves."""

import socket
import ssl
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from loadtest.errors import LoadError

SCHEMES = {"ws": False, "http": False, "wss": True, "https": True}


@dataclass(frozen=True)
class CrowdOptions:
    urls: Sequence[str]
    # Without this, any address but loopback is refused.
    remote: bool = False
    ca_file: str | None = None
    # With an HS256 secret, viewers are signed-in users. Without one they are guests.
    jwt_key: str | None = field(default=None, repr=False)
    # More claims for every token.
    claims: Mapping[str, object] = field(default_factory=dict)
    # Rooms that may hold other people too.
    open_rooms: Collection[str] = ()
    reconnect: bool = False
    # A retry waits a random part of this many seconds.
    retry_within: float = 1.0
    # After `overloaded`, wait as the browser client does. Otherwise it is a retry like any other.
    backs_off: bool = True
    # Seconds from connecting to the first count.
    patience: float = 60.0
    # Enter rooms through /v1/ws, the socket that a whole page shares.
    shared: bool = False
    # More options for every socket, such as "coarse=count".
    query: str = ""
    # For a MemberCrowd: the size of each viewer's window.
    members: int = 0
    seed: int = 0

    def targets(self) -> list["SocketTarget"]:
        return [SocketTarget.parse(url, self.ca_file, self.remote) for url in self.urls]


@dataclass(frozen=True)
class SocketTarget:
    host: str
    authority: str
    base_path: str
    family: socket.AddressFamily
    address: tuple[str, int]
    tls: ssl.SSLContext | None

    @classmethod
    def parse(cls, url: str, ca_file: str | None = None, remote: bool = False) -> "SocketTarget":
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError as error:
            raise LoadError(f"{url} is not a URL: {error}") from None
        if parts.scheme not in SCHEMES or not parts.hostname:
            raise LoadError(f"{url} is not a server's URL, such as ws://127.0.0.1:8765")
        if parts.query or parts.username or "/v1/rooms/" in parts.path:
            raise LoadError(f"give only the server's address, not {url}; --room names the room")
        secure = SCHEMES[parts.scheme]
        address = _loopback(parts.hostname)
        if address is None and not remote:
            raise LoadError(
                f"{parts.hostname} is not a loopback address, so nothing was sent; "
                "if the server is your own, add --remote"
            )
        address = address or _look_up(parts.hostname)
        return cls(
            host=parts.hostname,
            authority=parts.netloc,
            base_path=parts.path.rstrip("/"),
            family=socket.AF_INET if address.version == 4 else socket.AF_INET6,
            address=(str(address), port or (443 if secure else 80)),
            tls=_trust(ca_file) if secure else None,
        )


def _loopback(host: str) -> IPv4Address | IPv6Address | None:
    # No name is looked up here, so no resolver can send the load elsewhere.
    local_name = host == "localhost" or host.endswith(".localhost")
    try:
        address = ip_address("127.0.0.1" if local_name else host)
    except ValueError:
        return None
    return address if address.is_loopback else None


def _look_up(host: str) -> IPv4Address | IPv6Address:
    try:
        *_, address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise LoadError(f"cannot find the address of {host}: {error}") from None
    return ip_address(address[0])


def _trust(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise LoadError(f"cannot read certificates from {ca_file}: {error}") from None
