"""What a `--redis` URL says. No message from here repeats any part that could be a password."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, cast
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio.connection import (
    AbstractConnection,
    Connection,
    SSLConnection,
    UnixDomainSocketConnection,
)

from presence_ws.certificates import STRICT_CHECKS
from presence_ws.core.errors import StartupError
from presence_ws.core.options import SWITCHES, whole_number

Mode = Literal["standalone", "cluster", "sentinel"]

_SCHEMES = (
    "redis",
    "rediss",
    "unix",
    "redis+cluster",
    "rediss+cluster",
    "redis+sentinel",
    "rediss+sentinel",
)
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_ESCAPE_HINT = "percent-encode any of % / ? # [ ] in a password"


class ServerAddress(NamedTuple):
    """A host and port, or the path of a Unix socket and None."""

    host: str
    port: int | None

    def __str__(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Login:
    username: str | None = None
    password: str | None = field(default=None, repr=False)


class _TlsConnection(SSLConnection):
    """Checks the certificate against `name`, which need not be the host that is dialled."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(ssl_exclude_verify_flags=[STRICT_CHECKS], **options)
        self._name = name

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._name}


@dataclass(frozen=True)
class RedisUrl:
    mode: Mode
    addresses: tuple[ServerAddress, ...]
    database: int
    login: Login
    tls: dict[str, Any] | None
    service: str
    sentinel_login: Login | None

    def certificate_names(self, address: ServerAddress) -> list[str]:
        """A server that another has announced may carry the certificate of one in the URL."""
        given = () if address in self.addresses else self.addresses
        return list(dict.fromkeys(each.host for each in (address, *given)))

    def connection(
        self, address: ServerAddress, login: Login, database: int, name: str | None = None
    ) -> AbstractConnection:
        """An unopened connection that never retries and leaves every deadline to its caller."""
        options: dict[str, Any] = {
            "username": login.username,
            "password": login.password,
            "db": database,
            "protocol": 2,
            "driver_info": None,
            "socket_timeout": None,
            "socket_connect_timeout": None,
        }
        if address.port is None:
            return UnixDomainSocketConnection(path=address.host, **options)
        if self.tls is None:
            return Connection(host=address.host, port=address.port, **options)
        return _TlsConnection(
            name or address.host, host=address.host, port=address.port, **options, **self.tls
        )


def parse_redis_url(text: str) -> RedisUrl:
    scheme, _, rest = text.strip().partition("://")
    scheme = scheme.lower().replace("valkey", "redis")
    if scheme not in _SCHEMES:
        raise _bad("start it with one of " + ", ".join(f"{name}://" for name in _SCHEMES))
    transport, _, kind = scheme.partition("+")
    mode = cast(Mode, kind or "standalone")

    # urlsplit cannot take a list of hosts with IPv6 among them.
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    userinfo, _, hosts = authority.rpartition("@")
    username, _, password = userinfo.partition(":")
    options = dict(parse_qsl(query.replace("+", "%2B")))
    if transport != "unix" and "@" in path:
        raise _bad(_ESCAPE_HINT)

    known = ["db", "username", "password"]
    known += _TLS_OPTIONS if transport == "rediss" else ()
    known += _SENTINEL_OPTIONS if mode == "sentinel" else ()
    if transport == "redis" and any(name.startswith(("ssl", "tls")) for name in options):
        raise _bad(f"{scheme}:// takes only the options {', '.join(known)}; TLS is rediss://")
    if not set(options) <= set(known) or (query and not options):
        raise _bad(f"{scheme}:// takes only the options {', '.join(known)}; {_ESCAPE_HINT}")

    service = ""
    if transport == "unix":
        if hosts or not path:
            raise _bad("give the socket's full path, as in unix:///run/redis.sock")
        addresses: tuple[ServerAddress, ...] = (ServerAddress(unquote(slash + path), None),)
        path = ""
    else:
        default_port = 26379 if mode == "sentinel" else 6379
        addresses = tuple(_address(host, default_port) for host in hosts.split(","))
    if mode == "standalone" and len(addresses) > 1:
        raise _bad("several hosts need redis+cluster:// or redis+sentinel://")
    if mode == "sentinel":
        service, _, path = path.partition("/")
        if not service:
            raise _bad("name the primary, as in redis+sentinel://host:26379/mymaster")

    database = whole_number(options.get("db", path.strip("/")) or "0", 0, 10**9 - 1)
    if database is None:
        raise _bad("the database is a number, as in redis://host:6379/0")
    if mode == "cluster" and database:
        raise _bad("Redis Cluster has only database 0; use --prefix to keep deployments apart")

    sentinel_login = Login(*map(options.get, _SENTINEL_OPTIONS))
    return RedisUrl(
        mode=mode,
        addresses=addresses,
        database=database,
        login=Login(
            unquote(username) or options.get("username"),
            unquote(password) or options.get("password"),
        ),
        tls=_tls(options) if transport == "rediss" else None,
        service=unquote(service),
        sentinel_login=sentinel_login if sentinel_login != Login() else None,
    )


def _address(text: str, default_port: int) -> ServerAddress:
    try:
        parts = urlsplit("//" + text.strip())
        if parts.hostname and parts.port != 0:
            return ServerAddress(parts.hostname, parts.port or default_port)
    except ValueError:
        pass
    raise _bad(f"write each server as host:port, with a port from 1 to 65535; {_ESCAPE_HINT}")


def _tls(options: dict[str, str]) -> dict[str, Any]:
    tls: dict[str, Any] = {name: options[name] for name in _TLS_OPTIONS if name in options}
    for name in _TLS_FILES:
        if name in tls and not os.access(tls[name], os.R_OK):
            raise _bad(f"{name} names {tls[name]}, which cannot be read")
    tls["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if tls["ssl_cert_reqs"] not in ("required", "optional", "none"):
        raise _bad("ssl_cert_reqs is required, optional or none")
    tls["ssl_check_hostname"] = SWITCHES.get(options.get("ssl_check_hostname", "true").lower())
    if tls["ssl_check_hostname"] is None:
        raise _bad("ssl_check_hostname is true or false")
    try:
        SSLConnection(**tls).ssl_context.get()
    except (OSError, TypeError):
        raise _bad(
            "ssl_ca_certs and ssl_certfile must hold PEM certificates, and ssl_keyfile the key"
        ) from None
    return tls


def _bad(remedy: str) -> StartupError:
    return StartupError(f"--redis is not a usable URL: {remedy}")
