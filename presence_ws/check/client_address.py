"""Whether the server takes a viewer for who they are, judged from its echo of a request."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from ipaddress import ip_address, ip_network
from typing import Literal

from pydantic import BaseModel, IPvAnyAddress, ValidationError

from presence_ws.check.requests import Exchange
from presence_ws.check.results import Finding, fault, not_checked, ok, worst
from presence_ws.check.surprises import surprise
from presence_ws.settings import checks

# Reserved for documentation, so it is nobody's.
FORGED = "192.0.2.77"
_SET_HEADER = (
    "make the proxy put the client's address last in X-Forwarded-For; in nginx: "
    "proxy_set_header X-Forwarded-For $remote_addr;"
)
_TRUST = (
    "add {}, or its range, to the server's --trusted-proxy; that flag replaces the default, "
    "so name `private` too if a proxy is on such an address"
)
_BEHIND_ANOTHER = (
    "make each proxy add its client to X-Forwarded-For, and name them all in --trusted-proxy; "
    "in nginx behind a CDN or balancer, use set_real_ip_from"
)

# Asks for an echo, with these headers.
AskEcho = Callable[[Mapping[str, str]], Awaitable[Exchange]]


class EchoMessage(BaseModel):
    type: Literal["echo"]
    address: IPvAnyAddress | Literal["unknown"]
    peer: str
    forwarded_for: list[str]
    trusted: list[str]


def is_private(address: str) -> bool:
    """As the server's limits understand it."""
    # An address is empty if its connection ended before it was read.
    return bool(address) and any(ip_address(address) in ip_network(n) for n in checks.PRIVATE)


async def check_addresses(
    ways: Sequence[AskEcho], is_tls: bool, my_address: str | None
) -> tuple[Finding, Finding]:
    """Whether this machine's address arrives, and whether a forged one does."""
    addresses, forgeries = [], []
    for ask in ways:
        honest = await ask({})
        echo = _echo_in(honest)
        if isinstance(echo, Finding):
            return echo, not_checked("the server sent no echo")
        addresses.append(judge_address(echo, honest, is_tls, my_address))
        forged = _echo_in(await ask({"x-forwarded-for": FORGED}))
        forgeries.append(forged if isinstance(forged, Finding) else judge_forgery(echo, forged))
    address = worst(addresses)
    if address.remedy:
        return address, not_checked("mend the address first")
    return address, worst(forgeries)


def _echo_in(exchange: Exchange) -> EchoMessage | Finding:
    try:
        return EchoMessage.model_validate(exchange.fields)
    except ValidationError:
        if exchange.code != "bad_guest":
            return surprise("the echo", exchange)
        return not_checked(
            "the node at the URL does not take the operator's ticket: it has another --api-key"
        )


def judge_address(
    echo: EchoMessage, exchange: Exchange, is_tls: bool, my_address: str | None
) -> Finding:
    """For a request that was sent with no X-Forwarded-For."""
    seen, chain = str(echo.address), echo.forwarded_for
    local = exchange.local.partition("%")[0]
    is_mine = seen in (local, my_address)
    lost = f"the server takes every viewer for {seen}"
    if seen == "unknown":
        return fault(f"{lost}: the proxy's X-Forwarded-For holds no address", _SET_HEADER)
    if chain and echo.peer not in echo.trusted:
        text = f"{lost}: it does not trust that proxy's X-Forwarded-For"
        return fault(text, _TRUST.format(seen))
    # The server sends neither header, and speaks no TLS.
    is_proxied = "server" in exchange.headers or "via" in exchange.headers
    is_proxied |= is_tls and is_private(seen)
    # There the proxy's address is also this machine's, which proves nothing.
    is_one_machine = exchange.local == exchange.remote or ip_address(seen).is_loopback
    if not chain and is_proxied and (is_one_machine or not is_mine):
        return fault(f"{lost}: the proxy sets no X-Forwarded-For", _SET_HEADER)
    if is_mine:
        source = "from X-Forwarded-For" if chain else "with no sign of a proxy"
        return ok(f"the server sees this machine as {seen}, {source}")
    if seen in chain[1:]:
        text = f"{lost}: it does not trust that proxy, which forwards for {chain[0]}"
        return fault(text, _TRUST.format(seen))
    came_over_internet = not is_private(exchange.remote)
    if my_address or not is_private(local) or (came_over_internet and is_private(seen)):
        return fault(f"{lost}, which is not this machine's address", _BEHIND_ANOTHER)
    return not_checked(
        f"the server sees {seen} and this machine has {local}, which may be NAT or a proxy; "
        "give your outside address as --my-address"
    )


def judge_forgery(honest: EchoMessage, forged: EchoMessage) -> Finding:
    if str(forged.address) != FORGED:
        return ok("a forged X-Forwarded-For is not believed")
    mine = str(honest.address)
    # A proxy that adds to the header, or none at all, has kept this machine in the chain.
    is_in_chain = mine in forged.forwarded_for or not honest.forwarded_for
    if is_in_chain and mine in honest.trusted and is_private(mine):
        return not_checked(
            f"{mine} is itself a --trusted-proxy, as private addresses are by default; "
            "check from another machine, over the internet"
        )
    return fault(
        "a forged X-Forwarded-For is believed, so anybody can pass the address limits",
        "name only your own proxies in --trusted-proxy, and in nginx's set_real_ip_from",
    )
