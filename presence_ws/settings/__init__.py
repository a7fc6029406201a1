"""Every setting of the server, declared once: its default, its check and its help.

A Settings object that exists is valid and in normal form, wherever its values came from.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from presence_ws.core.errors import StartupError
from presence_ws.settings import checks
from presence_ws.settings.checks import integer, seconds
from presence_ws.settings.demo import DEMO_LOBBY, DEMO_ROOMS

HOUR = 3600
MANY = 1_000_000_000
DEFAULT_RETENTION_DAYS = 90
LONGEST_RETENTION_DAYS = 36_500
LOCAL_HOST = "127.0.0.1"
# These two are matched by position, so a repeated value keeps its place.
_PAIRED = ("webhook_url", "webhook_secret")


class Option(NamedTuple):
    name: str
    default: Any
    check: Callable[[Any], Any]
    metavar: str
    help: str
    secret: bool

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "PRESENCE_" + self.name.upper()

    @property
    def repeats(self) -> bool:
        return isinstance(self.default, tuple)

    def normal_form(self, value: Any) -> Any:
        try:
            if not self.repeats:
                return None if value is None else self.check(value)
            items: list[str] = []
            for item in [value] if isinstance(value, str) else value:
                checked = self.check(item)
                items += checked if isinstance(checked, tuple) else [checked]
            return tuple(items if self.name in _PAIRED else dict.fromkeys(items))
        except ValueError as error:
            raise StartupError(f"{self.flag} ({self.variable}) {error}") from None


def _option(
    default: Any, check: Callable[[Any], Any], metavar: str, help: str, *, secret: bool = False
) -> Any:
    metadata = {"check": check, "metavar": metavar, "help": help, "secret": secret}
    return field(default=default, repr=not secret, metadata=metadata)


def _webhook_secrets(urls: tuple[str, ...], secrets: tuple[str, ...]) -> dict[str, str]:
    """Each URL once, with its secret."""
    if not secrets:
        raise StartupError(
            "--webhook-url needs --webhook-secret; "
            "make one with `echo whsec_$(openssl rand -base64 32)`"
        )
    if len(secrets) == 1:
        return dict.fromkeys(urls, secrets[0])
    if len(secrets) != len(urls):
        raise StartupError(
            f"there are {len(secrets)} of --webhook-secret and {len(urls)} of --webhook-url; "
            "give one secret for each URL, in the same order, or one for all"
        )
    pairs = list(zip(urls, secrets, strict=True))
    if len(set(pairs)) != len(set(urls)):
        raise StartupError("one --webhook-url is given twice, with different secrets; keep one")
    return dict(pairs)


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    host: str = _option(LOCAL_HOST, checks.host, "ADDRESS", "where to listen; 0.0.0.0 for all")
    port: int = _option(8765, integer(0, 65535), "PORT", "for sockets, API and pages; 0 picks one")
    admin_port: int | None = _option(
        None, integer(0, 65535), "PORT", "serve the operator's API, dashboard and metrics only here"
    )
    admin_host: str | None = _option(
        None, checks.host, "ADDRESS", f"where the admin port listens (default: {LOCAL_HOST})"
    )
    workers: int = _option(1, integer(1, 256), "N", "nodes behind the port, one process each")
    no_rebalance: bool = _option(
        False, checks.switch, "", "never close a socket to even out the nodes"
    )
    demo: bool = _option(
        False, checks.switch, "", "serve a demo at /, with its own rooms and likes"
    )

    data_dir: Path = _option(  # noqa: RUF009
        Path("presence-data"), checks.directory, "DIR", "for embedded Redis, SQLite and the API key"
    )
    redis: str | None = _option(
        None,
        checks.redis_url,
        "URL",
        "redis://, rediss://, unix://, redis+cluster:// or redis+sentinel:// (default: embedded)",
        secret=True,
    )
    redis_wait: float = _option(
        60.0, seconds(0, HOUR), "S", "how long a starting node waits for Redis to come or to load"
    )
    prefix: str = _option("presence", checks.prefix, "NAME", "keeps deployments on one Redis apart")
    database: str | None = _option(
        None,
        checks.database_url,
        "URL",
        "a SQLAlchemy URL for history, or 'none' (default: SQLite in the data dir)",
        secret=True,
    )

    api_key: tuple[str, ...] = _option(
        (), checks.bearer_key, "KEY", "opens the whole API (default: generated once)", secret=True
    )
    read_key: tuple[str, ...] = _option(
        (), checks.bearer_key, "KEY", "opens only reading routes and /metrics", secret=True
    )
    jwt_key: tuple[str, ...] = _option(
        (),
        checks.jwt_key,
        "KEY",
        "verifies tokens: an HMAC secret of 32 bytes or more, or a PEM public key",
        secret=True,
    )
    jwks_url: str | None = _option(
        None, checks.http_url, "URL", "a key set that verifies tokens", secret=True
    )
    jwt_audience: str | None = _option(None, checks.text, "AUD", "the aud that tokens must carry")
    jwt_issuer: str | None = _option(None, checks.text, "ISS", "the iss that tokens must carry")
    guest_room: tuple[str, ...] = _option(
        (),
        checks.room_glob,
        "GLOB",
        "rooms that are open without a token (default: none with a key for tokens, else all)",
    )
    user_room: tuple[str, ...] = _option(
        (),
        checks.room_glob,
        "GLOB",
        "rooms that a token opens if it names none (default: the guests' rooms)",
    )
    no_guests: bool = _option(False, checks.switch, "", "every room needs a token")
    members_room: tuple[str, ...] = _option(
        (), checks.room_glob, "GLOB", "rooms where whoever may enter may see the members"
    )
    top_rooms: tuple[str, ...] = _option(
        (), checks.room_glob, "GLOB", "a ranking of the rooms that its reader may enter"
    )
    origin: tuple[str, ...] = _option(
        (), checks.origin, "ORIGIN", "pages that may connect: https://*.example.com (default: any)"
    )
    trusted_proxy: tuple[str, ...] = _option(
        ("private",), checks.networks, "CIDR", "who may set X-Forwarded-For; or 'loopback'"
    )

    grace: float = _option(
        3.0, seconds(0, HOUR), "S", "how long a viewer stays after their last connection"
    )
    ping_interval: float = _option(15.0, seconds(0.05, HOUR), "S", "how often a socket is pinged")
    timeout: float = _option(
        30.0, seconds(0.1, 2 * HOUR), "S", "drop a socket or HTTP viewer that is silent this long"
    )
    lease: float = _option(10.0, seconds(0.2, HOUR), "S", "how long a dead node's viewers stay")
    push_interval: float = _option(
        0.25, seconds(0, HOUR), "S", "least gap between two pushes to one room"
    )
    drain: float = _option(
        5.0, seconds(0, HOUR), "S", "longest time that shutdown spends closing sockets"
    )

    max_connections: int | None = _option(
        None, integer(1, MANY), "N", "sockets per node (default: from the descriptor limit)"
    )
    max_per_address: int = _option(
        1000, integer(1, MANY), "N", "tokenless viewers of one public address, per node"
    )
    max_per_user: int = _option(
        100, integer(1, MANY), "N", "sockets and heartbeat rooms of one user, per node"
    )
    address_rate: int = _option(
        3000, integer(1, MANY), "N", "tokenless requests a minute of one public address, per node"
    )
    address_new_rooms: int = _option(
        1000, integer(1, MANY), "N", "rooms a day that guests of one public address may create"
    )
    max_guest_rooms: int = _option(
        100_000, integer(1, MANY), "N", "empty rooms, only ever used by guests, that keep figures"
    )
    max_guest_visits: int = _option(
        2_000_000, integer(1, MANY), "N", "guests' visits kept, beyond 20 a day for each address"
    )

    webhook_url: tuple[str, ...] = _option(
        (), checks.http_url, "URL", "where events are posted", secret=True
    )
    webhook_secret: tuple[str, ...] = _option(
        (),
        checks.webhook_secret,
        "SECRET",
        "signs events: whsec_ and base64; one for each URL in order, or one for all",
        secret=True,
    )
    webhook_event: tuple[str, ...] = _option(
        (), checks.event_glob, "GLOB", "events to post, such as viewer.offline, 'room.*' or '*'"
    )
    webhook_room: tuple[str, ...] = _option(
        (), checks.room_glob, "GLOB", "post only the events of these rooms (default: all)"
    )
    webhook_users_only: bool = _option(False, checks.switch, "", "post no event about a guest")

    counter: tuple[str, ...] = _option(
        (), checks.counter, "NAME", "a counter that viewers see and may add to"
    )
    public_counter: tuple[str, ...] = _option(
        (), checks.counter, "NAME", "a counter that viewers only see"
    )
    timezone: str = _option("UTC", checks.timezone, "ZONE", "where a day begins, by IANA name")
    archive_interval: float = _option(10.0, seconds(0.05, HOUR), "S", "how often figures reach SQL")
    retention_days: int | None = _option(
        None,
        integer(1, LONGEST_RETENTION_DAYS),
        "DAYS",
        "how long minute rows and anything that names a viewer stay "
        f"(default: as stored with the history, or {DEFAULT_RETENTION_DAYS} for a new one)",
    )

    log_format: str = _option("text", checks.choice("text", "json"), "FORMAT", "text or json")
    log_level: str = _option(
        "info",
        checks.choice("debug", "info", "warning", "error"),
        "LEVEL",
        "debug, info, warning or error",
    )

    def __post_init__(self) -> None:
        values = {name: option.normal_form(getattr(self, name)) for name, option in OPTIONS.items()}
        if "*" in values["origin"]:
            values["origin"] = ()
        if values["demo"] and "likes" not in values["counter"] + values["public_counter"]:
            values["counter"] += ("likes",)
        for name in ("members_room", "top_rooms"):
            if values["demo"] and DEMO_ROOMS not in values[name]:
                values[name] += (DEMO_ROOMS,)
        if values["webhook_url"]:
            secret_of = _webhook_secrets(values["webhook_url"], values["webhook_secret"])
            values |= {"webhook_url": tuple(secret_of), "webhook_secret": tuple(secret_of.values())}
        for name, value in values.items():
            object.__setattr__(self, name, value)
        self._check_combinations()

    @property
    def takes_tokens(self) -> bool:
        return bool(self.jwt_key or self.jwks_url)

    @property
    def guests_rooms(self) -> tuple[str, ...]:
        """Once there is a key for tokens, a room is closed unless something opens it."""
        if self.no_guests:
            return ()
        if not self.guest_room and not self.takes_tokens:
            return ("*",)
        if self.demo:
            return tuple(dict.fromkeys((*(self.guest_room or [DEMO_LOBBY]), DEMO_ROOMS)))
        return self.guest_room

    @property
    def users_rooms(self) -> tuple[str, ...]:
        """Those of a token that names none."""
        return self.user_room or self.guests_rooms

    def _check_combinations(self) -> None:
        if self.jwks_url and not self.jwt_audience:
            raise StartupError(
                "--jwks-url needs --jwt-audience, since a provider signs other sites' tokens with "
                "the same keys; give the aud (or else the client_id or azp) of your own tokens"
            )
        if self.admin_port and self.admin_port == self.port:
            raise StartupError(
                f"--admin-port and --port are both {self.port}; give each a number of its own"
            )
        if self.timeout <= self.ping_interval:
            raise StartupError(
                f"--timeout ({self.timeout:g}) must be longer than --ping-interval "
                f"({self.ping_interval:g}), or sockets are dropped before they can answer; "
                "make it about twice as long"
            )
        if self.push_interval > self.ping_interval:
            raise StartupError(
                f"--push-interval ({self.push_interval:g}) must not be longer than --ping-interval "
                f"({self.ping_interval:g}), which is how often a page expects a count"
            )
        if self.webhook_url and not self.webhook_event:
            raise StartupError("--webhook-url needs --webhook-event, such as 'room.*' or '*'")
        if both := set(self.counter) & set(self.public_counter):
            raise StartupError(
                f"{min(both)!r} is both a --counter and a --public-counter; keep it as a "
                "--counter only if viewers may add to it"
            )
        if set(self.api_key) & set(self.read_key):
            raise StartupError("a --read-key is also an --api-key; give each its own value")


OPTIONS = {each.name: Option(each.name, each.default, **each.metadata) for each in fields(Settings)}
