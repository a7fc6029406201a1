"""The query of a route that lists rooms or users, for viewers without a socket."""

from collections.abc import Callable
from urllib.parse import unquote_plus

from presence_ws.core.errors import Refusal
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.costs import MAX_WATCHED_ROOMS, MAX_WATCHED_VIEWERS
from presence_ws.gateway.request import MAX_QUERY_FIELDS, ViewerRequest, quotable

MAX_FIELDS = MAX_WATCHED_VIEWERS + MAX_QUERY_FIELDS
_OWN_FIELDS = ("room", "viewer", "glob", "limit")

Fields = dict[str, list[str]]


async def admit_list(admission: Admission, raw: ViewerRequest) -> tuple[Identity, Fields]:
    try:
        fields, rest = _split_query(raw.query)
    except Refusal:
        admission.spend_keyless(raw)
        raise
    identity, _ = await admission.admit_http(raw._replace(query=rest))
    return identity, fields


def _split_query(query: bytes) -> tuple[Fields, bytes]:
    """These routes' own fields, and the query that is left, which is as any viewer route's."""
    fields: Fields = {name: [] for name in _OWN_FIELDS}
    rest = []
    if query.count(b"&") >= MAX_FIELDS:
        reason = f"a request may name {MAX_WATCHED_ROOMS} rooms or {MAX_WATCHED_VIEWERS} viewers"
        raise Refusal("too_many_subscriptions", reason)
    for field in query.split(b"&"):
        name, _, value = field.decode(errors="surrogateescape").partition("=")
        if name in fields:
            # Bytes that are not UTF-8 fail the checks of names.
            fields[name].append(unquote_plus(value, errors="surrogateescape"))
        else:
            rest.append(field)
    return fields, b"&".join(rest)


def names_in(fields: Fields, field: str, check: Callable[[str], str], most: int) -> tuple[str, ...]:
    if not fields[field]:
        raise Refusal("bad_query", f"give {field}=NAME, once for each {field}")
    if len(fields[field]) > most:
        raise Refusal("too_many_subscriptions", f"a request may name {most} {field}s")
    names, refusals = [], {}
    for name in fields[field]:
        try:
            names.append(check(name))
        except Refusal as refusal:
            refusals[quotable(name)] = refusal
    if refusals:
        raise _naming_all(refusals, field)
    return tuple(dict.fromkeys(names))


def _naming_all(refusals: dict[str, Refusal], field: str) -> Refusal:
    """The first refusal, with each name that has its code. A page then asks again without them."""
    first = next(iter(refusals.values()))
    names = [name for name, refusal in refusals.items() if refusal.code == first.code]
    if field == "viewer":
        return first.about(viewers=names)
    return first.about(**first.subject | {"room": names[0], "rooms": names})


def single(fields: Fields, field: str) -> str | None:
    if len(set(fields[field])) > 1:
        raise Refusal("bad_query", f"{field} is given twice")
    return next(iter(fields[field]), None)
