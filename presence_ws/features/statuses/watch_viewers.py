"""`watch_viewers` and `GET /v1/statuses`: a list of users, answered with `viewers`."""

from collections.abc import Sequence
from functools import partial

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import viewer_id
from presence_ws.features.statuses.pushes import StatusFeed, StatusPublisher
from presence_ws.features.statuses.topics import Statuses, UserStatus
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.claims import expired_token
from presence_ws.gateway.costs import MAX_WATCHED_VIEWERS
from presence_ws.gateway.holdings import LISTED_USER, Names, size_of
from presence_ws.gateway.list_query import admit_list, names_in
from presence_ws.gateway.lists import ListPublisher
from presence_ws.gateway.message_types import OpenPage
from presence_ws.gateway.request import Answer, ViewerRequest
from presence_ws.gateway.watchers import PageWatcher, lacking, name_list_type, too_many
from presence_ws.presence.topic_lists import TopicList
from presence_ws.transport.broadcaster import Broadcaster


class WatchViewers:
    def __init__(self, statuses: Statuses, admission: Admission, broadcaster: Broadcaster) -> None:
        self.admission = admission
        self.publisher = StatusPublisher(statuses, broadcaster)
        make_watcher = partial(ViewersWatcher, self)
        self.message_type = name_list_type("watch_viewers", "viewers", make_watcher)
        encode = self.publisher.whole_message
        self._polled: ListPublisher[Names, TopicList[UserStatus]]
        self._polled = ListPublisher(admission, broadcaster, statuses.lists.open, encode)

    async def route(self, raw: ViewerRequest) -> Answer:
        identity, fields = await admit_list(self.admission, raw)
        viewers = names_in(fields, "viewer", viewer_id, MAX_WATCHED_VIEWERS)
        self.admission.authorizer.authorize_viewers(identity, viewers)
        group = await self._polled.poll(identity, viewers)
        # Encoded each time, since the `last_seen` of those present is now.
        return self.publisher.whole_message(group.watch), False


class ViewersWatcher(PageWatcher):
    def __init__(self, feature: WatchViewers, page: OpenPage) -> None:
        self._admission = feature.admission
        self._publisher = feature.publisher
        self._page = page
        self._feed: StatusFeed | None = None

    @property
    def _viewers(self) -> Names:
        return self._feed.viewers if self._feed else ()

    def watch(self, viewers: Sequence[str]) -> None:
        holdings, client = self._admission.costs.holdings, self._page.client
        before, self._feed = self._feed, None
        if viewers:
            names = tuple(dict.fromkeys(viewers))
            self._feed = StatusFeed(self._publisher, self._page.socket, names)
            holdings.add_names(client, self._viewers, LISTED_USER)
        if before:
            holdings.remove_names(client, before.viewers, LISTED_USER)
            before.close()

    def ask(self, names: list[str]) -> list[Refusal]:
        if excess := names[MAX_WATCHED_VIEWERS:]:
            raise too_many(f"{MAX_WATCHED_VIEWERS} viewers", viewers=excess)
        admission, identity, before = self._admission, self._page.who(), self._viewers
        viewers, refusals = _valid(names)
        new = lacking(viewers, before)
        try:
            if new:
                admission.admit_subscription(identity)
                admission.authorizer.authorize_viewers(identity, new)
        except Refusal as refusal:
            viewers = _without_refused(viewers, new, refusal, refusals)
        growth = size_of(viewers, LISTED_USER) - size_of(before, LISTED_USER)
        try:
            admission.costs.admit_names(self._page.client, viewers, growth)
        except Refusal as refusal:
            viewers = _without_refused(viewers, lacking(viewers, before), refusal, refusals)
        self.watch(viewers)
        return refusals

    def recheck(self) -> list[Refusal]:
        refusals: list[Refusal] = []
        viewers = self._viewers
        try:
            self._admission.authorizer.authorize_viewers(self._page.who(), viewers)
        except Refusal as refusal:
            self.watch(_without_refused(viewers, viewers, refusal, refusals))
        return refusals

    def needs_token(self) -> bool:
        return self._feed is not None

    def on_token_expired(self) -> None:
        if viewers := list(self._viewers):
            self.close()
            refusal = expired_token().about(viewers=viewers)
            self._page.socket.send(self._page.noted_error(refusal, {"request": "watch_viewers"}))

    def on_writable(self) -> None:
        if self._feed:
            self._feed.wake()

    def close(self) -> None:
        self.watch(())


def _valid(names: list[str]) -> tuple[list[str], list[Refusal]]:
    viewers, invalid = [], {}
    for name in names:
        try:
            viewers.append(viewer_id(name))
        except Refusal as refusal:
            invalid[name] = refusal.message
    if not invalid:
        return viewers, []
    reason = next(iter(invalid.values()))
    return viewers, [Refusal("bad_viewer", reason, subject={"viewers": list(invalid)})]


def _without_refused(
    viewers: Sequence[str], asked: Sequence[str], refusal: Refusal, refusals: list[Refusal]
) -> list[str]:
    """A refusal that names nobody is of all that were asked about."""
    refused = refusal.subject.get("viewers", list(asked))
    assert isinstance(refused, list)
    refusals.append(refusal.about(viewers=refused))
    return lacking(viewers, refused)
