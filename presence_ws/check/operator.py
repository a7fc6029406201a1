"""The operator's routes, the key, and what the server says of its stores."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from presence_ws.check.client_address import is_private
from presence_ws.check.requests import Exchange, Requester
from presence_ws.check.results import Finding, fault, not_checked, ok
from presence_ws.check.surprises import surprise
from presence_ws.presence.node_keys import REMEDY as KEYS_REMEDY

_REDIS_REMEDIES = {
    "down": "start Redis, or correct the server's --redis",
    "full": "raise Redis's maxmemory, or free some",
    "evicting": "raise Redis's maxmemory, and set maxmemory-policy to noeviction",
    "recovering": "check again in a minute; if it stays, find out why Redis restarts",
    "late": "give Redis or the nodes more CPU",
}
_DATABASE_REMEDIES = {
    "down": "start the database, or correct the server's --database",
    "mismatch": "give all nodes one --database and --prefix, and no other deployment that database",
}
_SEE_LOG = "see the server's log"


class PartState(BaseModel):
    state: str
    detail: str | None = None
    url: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.detail}" if self.detail else self.state


class StoreStates(BaseModel):
    """The part of `/v1/health` that is judged. Without a key, only the first two are known."""

    redis: PartState
    database: PartState
    archiving: PartState | None = None
    keys: PartState | None = None
    webhooks: list[PartState] | None = None


def _states_in(fields: dict[str, Any]) -> StoreStates | None:
    try:
        return StoreStates.model_validate(fields)
    except ValidationError:
        return None


class OperatorChecks:
    """Call them in the order written. The key goes only where presence-ws has asked for one."""

    def __init__(self, requester: Requester, remote: str) -> None:
        self._requester = requester
        self._is_exposed = not (requester.base.is_tls or is_private(remote))
        self._with_key: dict[str, str] = {}
        self.states: StoreStates | None = None

    async def routes(self, is_admin_url: bool) -> Finding:
        base = self._requester.base
        exchange = await self._requester.get("/v1/health")
        if exchange.code == "key_required":
            return ok(f"the operator's routes answer at {base}")
        is_closed = 300 <= exchange.status < 500 and exchange.code in ("", "not_found")
        if is_closed and not is_admin_url:
            return not_checked(
                f"the operator's routes are closed at this URL (HTTP {exchange.status}); "
                "give theirs as --admin-url"
            )
        if exchange.code == "not_found":
            root = Requester(replace(base, path=""), self._requester.tls, self._requester.timeout)
            if base.path and await _has_operator_routes(root):
                text = f"the operator's routes answer at {base.origin}, and not under {base.path}"
                return fault(text, f"leave {base.path} out of --admin-url")
            text = f"presence-ws answers at {base}, but not with the operator's routes"
            return fault(text, "give the address of the server's --admin-port as --admin-url")
        found = surprise(f"{base}/v1/health", exchange)
        if "basic" in exchange.headers.get("www-authenticate", "").lower():
            return found._replace(remedy="give the proxy's login as https://user:password@host")
        return found

    async def key(self, key: str | None) -> Finding:
        if key is None:
            return not_checked("no key was given; set PRESENCE_API_KEY to an API or read key")
        if self._is_exposed:
            return not_checked("no key is sent to a public address without TLS; use https://")
        # Most backends send Authorization, so that is tried, unless a proxy's login needs it.
        has_login = self._requester.base.login is not None
        headers = {"x-api-key": key} if has_login else {"authorization": f"Bearer {key}"}
        exchange = await self._requester.get("/v1/health", headers)
        if states := _states_in(exchange.fields):
            self.states, self._with_key = states, headers
            return ok("the server takes this key")
        return _refused_key(exchange, "X-API-Key" if has_login else "Authorization")

    async def echo_ticket(self) -> str | Finding:
        exchange = await self._requester.get("/v1/echo-ticket", self._with_key)
        ticket = exchange.fields.get("ticket")
        if isinstance(ticket, str):
            return ticket
        return surprise("/v1/echo-ticket", exchange)


async def _has_operator_routes(requester: Requester) -> bool:
    return (await requester.get("/v1/health")).code == "key_required"


async def exposure(public: Requester) -> Finding | None:
    """For a deployment that is meant to have the operator's routes elsewhere."""
    if not await _has_operator_routes(public):
        return None
    return fault(
        f"the operator's routes also answer at the viewers' address, {public.base}",
        "start every server with --admin-port, and send viewers to its --port; "
        "if the routes are meant to be there, leave out --admin-url",
    )


def _refused_key(exchange: Exchange, header: str) -> Finding:
    if exchange.code in ("key_invalid", "key_expired"):
        remedy = (
            "give one of its --api-key or --read-key, and give all nodes the same; "
            "a generated one is in api-key in its data dir"
        )
        return fault("the server does not take this key", remedy)
    if exchange.code == "key_required":
        return fault("the key does not reach the server", f"make the proxy pass {header} on")
    if exchange.code == "key_out_of_scope":
        return not_checked("a scoped key cannot read the server's health; give a read key")
    return surprise("/v1/health", exchange)


async def states_without_key(requester: Requester) -> StoreStates | None:
    fields = (await requester.get("/readyz")).fields
    return _states_in({name: {"state": fields.get(name)} for name in ("redis", "database")})


def judge_redis(states: StoreStates) -> Finding:
    if states.redis.state == "ok":
        return ok("Redis takes the server's calls")
    return fault(str(states.redis), _REDIS_REMEDIES.get(states.redis.state, _SEE_LOG))


def judge_database(states: StoreStates) -> Finding:
    database = states.database
    if database.state == "none":
        return not_checked("the server keeps no history (--database none)")
    if database.state != "ok":
        return fault(str(database), _DATABASE_REMEDIES.get(database.state, _SEE_LOG))
    # A database that works has a detail only after a repair.
    if database.detail:
        return fault(database.detail, "this ends when the copy is deleted or moved")
    if states.archiving and states.archiving.state == "stale":
        remedy = "mend Redis if it is at fault; otherwise see the servers' logs"
        return fault(f"SQL answers, but history is {states.archiving}", remedy)
    return ok("SQL answers")


def judge_keys(states: StoreStates) -> Finding:
    if states.keys is None:
        return not_checked("it needs a key that the server takes")
    if states.keys.state == "unknown":
        return not_checked("the nodes compare their keys through Redis, which is down")
    if states.keys.state != "ok":
        return fault(states.keys.detail or states.keys.state, KEYS_REMEDY)
    return ok("every two nodes have keys in common")


def judge_webhooks(states: StoreStates) -> Finding:
    if states.webhooks is None:
        return not_checked("it needs a key that the server takes")
    if not states.webhooks:
        return not_checked("the server has no --webhook-url")
    for webhook in states.webhooks:
        if webhook.state != "ok":
            remedy = "mend the receiver, or correct --webhook-url; events also wait for Redis"
            return fault(f"{webhook.url} is {webhook}", remedy)
    return ok("no event has failed or is overdue")
