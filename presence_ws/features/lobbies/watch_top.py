"""`watch_top` and `GET /v1/top`: the busiest rooms that match a glob, answered with `top`."""

import re
from functools import partial

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import normal_form
from presence_ws.features.lobbies.leaders import LONGEST_RANKING
from presence_ws.features.lobbies.ranking_topics import RankingKey, Rankings, RankingWatch
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.list_query import admit_list, single
from presence_ws.gateway.lists import ListGroup, ListPublisher
from presence_ws.gateway.message_types import MessageType, OpenPage
from presence_ws.gateway.messages import Fields, items_message, json_to_keep, number_in, text_in
from presence_ws.gateway.request import Answer, ViewerRequest, parse_size
from presence_ws.gateway.watchers import PageWatcher, SharedPage, too_many
from presence_ws.transport.broadcaster import Broadcaster

MAX_RANKINGS = 10  # of one socket
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # what such bytes of a query are decoded to


def _parse(fields: Fields) -> tuple[str, int]:
    limit = number_in(fields, "limit", LONGEST_RANKING, default=LONGEST_RANKING)
    return text_in(fields, "glob"), limit


def _message(watch: RankingWatch) -> bytes:
    ranks, stale = watch.read()
    items = (json_to_keep({"room": room, "count": -rank}) for rank, room in ranks)
    return items_message(b'"type":"top","glob":' + json_to_keep(watch.glob), items, stale)


class WatchTop:
    def __init__(self, rankings: Rankings, admission: Admission, broadcaster: Broadcaster) -> None:
        self.admission = admission
        self.publisher = ListPublisher(admission, broadcaster, rankings.open, _message)
        self.message_type = MessageType(
            "watch_top", _parse, self._handle, ("glob",), shared_only=True
        )
        self._make_watcher = partial(TopWatcher, self)

    def key_for(self, identity: Identity, glob: str, limit: int) -> RankingKey:
        """A ranking names only rooms that its reader may enter."""
        return RankingKey(glob, limit, self.admission.rooms_open_to(identity).within(glob))

    def _handle(self, page: SharedPage, command: tuple[str, int]) -> None:
        glob, limit = command
        page.watcher(self._make_watcher).ask(normal_form(glob), limit)

    async def route(self, raw: ViewerRequest) -> Answer:
        identity, fields = await admit_list(self.admission, raw)
        glob, limit = single(fields, "glob"), single(fields, "limit")
        size = LONGEST_RANKING if limit is None else parse_size("limit", limit, LONGEST_RANKING)
        if glob is None:
            raise Refusal("bad_query", "give glob=G, one of the server's --top-rooms")
        if _NOT_UTF8.search(glob):
            raise Refusal("bad_query", "glob must be valid UTF-8")
        glob = normal_form(glob)
        self.admission.authorizer.authorize_top(identity, glob)
        key = self.key_for(identity, glob, size)
        return (await self.publisher.poll(identity, key)).body(), not identity.is_user


class TopWatcher(PageWatcher):
    def __init__(self, feature: WatchTop, page: OpenPage) -> None:
        self._feature = feature
        self._page = page
        self._groups: dict[str, ListGroup[RankingKey, RankingWatch]] = {}

    def watch(self, glob: str, key: RankingKey | None) -> None:
        """If the client has no room for it, this refuses, and the old one stays."""
        holdings, client = self._feature.admission.costs.holdings, self._page.client
        before = self._groups.get(glob)
        if key:
            holdings.check(client, holdings.growth(client, key, before.key if before else ()))
        if group := self._feature.publisher.switch(self._page, before, key):
            self._groups[glob] = group
        elif before:
            del self._groups[glob]

    def ask(self, glob: str, limit: int) -> None:
        admission, identity = self._feature.admission, self._page.who()
        if limit and glob not in self._groups:
            admission.admit_subscription(identity)
            admission.authorizer.authorize_top(identity, glob)
            if len(self._groups) >= MAX_RANKINGS:
                raise too_many(f"{MAX_RANKINGS} rankings", glob=glob)
        self.watch(glob, self._feature.key_for(identity, glob, limit) if limit else None)

    def recheck(self) -> list[Refusal]:
        refusals = []
        for key in [group.key for group in self._groups.values()]:
            try:
                if (allowed := self._feature.key_for(self._page.who(), key.glob, key.limit)) != key:
                    self.watch(key.glob, allowed)
            except Refusal as refusal:
                self.watch(key.glob, None)
                refusals.append(refusal.about(glob=key.glob))
        return refusals

    def on_writable(self) -> None:
        for group in self._groups.values():
            group.catch_up(self._page.socket)

    def close(self) -> None:
        for glob in list(self._groups):
            self.watch(glob, None)
