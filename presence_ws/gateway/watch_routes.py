"""`counts`, `top` and `statuses`: the watches, for viewers without a socket."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote_plus

from presence_ws.core import ids
from presence_ws.core.errors import Refusal
from presence_ws.features.lobbies.leaders import LONGEST_RANKING
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.commands import MAX_WATCHED_ROOMS, MAX_WATCHED_VIEWERS
from presence_ws.gateway.holdings import Listed
from presence_ws.gateway.polled_watches import Charge, PolledWatches
from presence_ws.gateway.request import (
    MAX_QUERY_FIELDS,
    JoinRequest,
    ViewerRequest,
    parse_size,
    quotable,
)
from presence_ws.gateway.watch_messages import WatchEncoder, top_message, viewers_message
from presence_ws.gateway.watches import Watches
from presence_ws.settings import Settings

MAX_FIELDS = MAX_WATCHED_VIEWERS + MAX_QUERY_FIELDS

_OWN_FIELDS = ("room", "viewer", "glob", "limit")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # what such bytes are decoded to

Fields = dict[str, list[str]]
Admit = Callable[[ViewerRequest], Awaitable[tuple[Identity, JoinRequest]]]


class WatchRoutes:
    def __init__(
        self, settings: Settings, watches: Watches, admission: Admission, admit: Admit
    ) -> None:
        self._watches = watches
        self._admission = admission
        self._admit = admit
        self._encoder = WatchEncoder(settings, watches.statuses.now)
        self._polled = PolledWatches()

    async def answer(self, action: bytes, raw: ViewerRequest) -> tuple[bytes, bool]:
        """The body, and whether everybody gets the same. Raises Refusal."""
        try:
            fields, rest = _split_query(raw.query)
        except Refusal:
            self._admission.spend_keyless(raw)
            raise
        identity, _ = await self._admit(raw._replace(query=rest))
        if action == b"statuses":
            return await self._statuses(identity, fields), False
        route = self._counts if action == b"counts" else self._top
        return await route(identity, fields), not identity.is_user

    async def _counts(self, identity: Identity, fields: Fields) -> bytes:
        def allowed_room(name: str) -> str:
            room = ids.room_name(name)
            self._admission.check_room(identity, room)
            return room

        rooms = _names(fields, "room", allowed_room, MAX_WATCHED_ROOMS)
        open_watch = partial(self._watches.room_lists.open, rooms)
        charge = self._charge(identity, rooms)
        polled = await self._polled.poll(("rooms", rooms), len(rooms), open_watch, charge)
        polled.body = polled.body or self._encoder.rooms_message(polled.watch)
        return polled.body

    async def _top(self, identity: Identity, fields: Fields) -> bytes:
        glob, limit = _single(fields, "glob"), _single(fields, "limit")
        size = LONGEST_RANKING if limit is None else parse_size("limit", limit, LONGEST_RANKING)
        if glob is None:
            raise Refusal("bad_query", "give glob=G, one of the server's --top-rooms")
        if _NOT_UTF8.search(glob):
            raise Refusal("bad_query", "glob must be valid UTF-8")
        glob = ids.normal_form(glob)
        self._admission.authorizer.authorize_top(identity, glob)
        key = self._admission.ranking_for(identity, glob, size)
        open_watch = partial(self._watches.rankings.open, key)
        polled = await self._polled.poll(key, 1, open_watch, self._charge(identity, key))
        polled.body = polled.body or top_message(polled.watch)
        return polled.body

    async def _statuses(self, identity: Identity, fields: Fields) -> bytes:
        viewers = _names(fields, "viewer", ids.viewer_id, MAX_WATCHED_VIEWERS)
        self._admission.authorizer.authorize_viewers(identity, viewers)
        open_watch = partial(self._watches.statuses.watch, viewers)
        key, charge = ("viewers", viewers), self._charge(identity, viewers)
        watch = (await self._polled.poll(key, len(viewers), open_watch, charge)).watch
        # Encoded each time, since the `last_seen` of those present is now.
        items = map(self._encoder.viewer_item, watch.take(only_changed=False))
        return viewers_message(items, watch.stale)

    def _charge(self, identity: Identity, listed: Listed) -> Charge:
        limits, owner = self._admission.limits_of(identity)
        return self._admission.costs.polling(limits.key_of(owner), listed)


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


def _names(fields: Fields, field: str, check: Callable[[str], str], most: int) -> tuple[str, ...]:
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


def _single(fields: Fields, field: str) -> str | None:
    if len(set(fields[field])) > 1:
        raise Refusal("bad_query", f"{field} is given twice")
    return next(iter(fields[field]), None)
