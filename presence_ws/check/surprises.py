"""Faults that any request may meet."""

import re

from presence_ws.check.requests import Exchange
from presence_ws.check.results import Finding, fault

_BY_CODE = {
    "rate_limited": "wait a minute: this address is over --address-rate",
    "too_many_connections": "check from another address: this one is at --max-per-address",
    "restarting": "check again once the server has restarted",
    "node_full": "add nodes, or raise --max-connections and the descriptor limit",
    "overloaded": "add nodes or cores",
    "not_found": "make the proxy pass the path as it came",
    "keys_unavailable": "let the server reach its --jwks-url; its log has the cause",
}


def surprise(what: str, exchange: Exchange) -> Finding:
    """For an answer that the check has no explanation of its own for."""
    if exchange.failure:
        remedy = "see the logs of the proxy and the server; on a slow link, raise --timeout"
        return fault(f"{what}: {exchange.failure}", remedy)
    if exchange.code:
        detail = exchange.fields.get("detail") or exchange.fields.get("message")
        remedy = _BY_CODE.get(exchange.code, "see the server's log")
        return fault(f"{what}: refused with {exchange.code} ({detail})", remedy)
    if is_redirect(exchange):
        # Without its login and query, which may hold secrets.
        place = re.sub(r"(?<=//)[^/]*@|[?#].*", "", exchange.headers["location"])
        return fault(
            f"{what}: redirected to {place}",
            "use the final address, here and in your pages, or remove the redirect: "
            "a browser's socket follows none",
        )
    sender = f" from {name}" if (name := exchange.headers.get("server")) else ""
    text = f"{what}: HTTP {exchange.status}{sender}, which is not presence-ws's answer"
    if exchange.status in (502, 503, 504):
        return fault(text, "start the server, or correct its address in the proxy")
    if exchange.status in (401, 403):
        return fault(text, "let this route through the proxy's login or access rules")
    return fault(text, "correct the URL, or make the proxy pass this route to presence-ws")


def is_redirect(exchange: Exchange) -> bool:
    return 300 <= exchange.status < 400 and "location" in exchange.headers
