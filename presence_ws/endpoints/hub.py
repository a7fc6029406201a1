"""The hub makes the features, lists what each offers viewers, and enters viewers into rooms."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any

from presence_ws.core.ids import NO_ROOM, shard_of
from presence_ws.core.policies import Policy
from presence_ws.endpoints.feeds import RoomFeed, RoomFeeds
from presence_ws.features.counts.additions import Additions
from presence_ws.features.counts.messages import add_type
from presence_ws.features.counts.pushes import CountPublisher
from presence_ws.features.counts.routes import read_count
from presence_ws.features.counts.topics import RoomSubscription, RoomTopics
from presence_ws.features.heartbeats.reported import ReportedViewers
from presence_ws.features.lobbies.ranking_topics import Rankings
from presence_ws.features.lobbies.watch_rooms import WatchRooms
from presence_ws.features.lobbies.watch_top import WatchTop
from presence_ws.features.members.holding import Memberships
from presence_ws.features.members.messages import SetState, state_type
from presence_ws.features.members.pushes import MemberPublisher
from presence_ws.features.members.routes import list_members
from presence_ws.features.members.topics import MemberTopics
from presence_ws.features.moderation.enforcer import Moderation
from presence_ws.features.policies.devices import Devices, device_of
from presence_ws.features.policies.follower import Policies
from presence_ws.features.policies.line import Lines
from presence_ws.features.policies.seats import HOST, Seats
from presence_ws.features.profiles.sender import ProfileSender
from presence_ws.features.statuses.topics import Statuses
from presence_ws.features.statuses.watch_viewers import WatchViewers
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.claims import Claims
from presence_ws.gateway.message_types import MessageTypes
from presence_ws.gateway.request import Answer, Info, Join, JoinRequest, ViewerRequest
from presence_ws.presence.beats import Beat
from presence_ws.presence.subscriptions import Subscription, SubscriptionIndex
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings
from presence_ws.transport.websocket import WebSocketConnection

Route = Callable[[ViewerRequest], Awaitable[Answer]]


class Hub:
    def __init__(self, settings: Settings, sync: Sync) -> None:
        self.settings = settings
        self.registry = sync.registry
        self.is_shutting_down = False
        # Told a socket's client and viewer, and whether they may still be counted.
        self.on_socket_closed: Callable[[str | None, str, bool], None]
        self._subscriptions = SubscriptionIndex()

        self._policies = Policies(sync)
        self._policies.listeners.append(self._on_policy)
        self.policies = self._policies.by_room
        self._devices = Devices(self._subscriptions, self._policies, sync)
        seats = Seats(self._subscriptions, self._policies, self._devices, sync)
        self.lines = Lines(self._policies, seats, sync)
        self._moderation = moderation = Moderation(self._subscriptions, sync)
        self.admission = admission = Admission(settings, sync, moderation, seats)

        self.topics, self.counts = RoomTopics(sync, self.policies), CountPublisher(settings)
        self.topics.listeners.append(self.counts)
        self.additions = Additions(sync)
        broadcaster = self.counts.broadcaster
        self._members, self._memberships = MemberTopics(sync, self.policies), Memberships(sync)
        moderation.kick_listeners.append(self._members.on_kick)
        windows = MemberPublisher(settings, self._members, broadcaster)
        self.feeds = RoomFeeds(self.counts, windows, self.lines)

        self.reported = ReportedViewers(sync, moderation.check_ban)

        self._profile_senders = [ProfileSender(sync, group) for group in sync.groups]
        self._group_of = sync.group_of

        self.rankings = Rankings(sync, self._policies)
        rooms = WatchRooms(self.topics, admission, broadcaster)
        top = WatchTop(self.rankings, admission, broadcaster)
        viewers = WatchViewers(Statuses(sync), admission, broadcaster)

        self.messages = MessageTypes()
        self.messages.add(
            add_type(self.topics, self.additions, admission),
            state_type(self._memberships, admission.authorizer),
            rooms.message_type,
            top.message_type,
            viewers.message_type,
        )
        # What viewers may GET, below /v1/rooms/{room}/ and below /v1/.
        self.room_routes: dict[bytes, Route] = {
            b"count": partial(read_count, self.topics, self.counts, admission),
            b"members": partial(list_members, self._members, admission),
        }
        self.site_routes: dict[bytes, Route] = {
            b"counts": rooms.route,
            b"top": top.route,
            b"statuses": viewers.route,
        }

    def adopt_rules(
        self, bans: dict[str, dict[str, int]], policies: list[tuple[str, dict[str, Any]]]
    ) -> None:
        """Obey these until Redis says otherwise: bans' ends by viewer and room, and policies."""
        for viewer, ends_by_room in bans.items():
            self._moderation.on_bans(viewer, ends_by_room)
        for room, record in policies:
            self._policies.on_rows(shard_of(room), [(room, record)])

    def _on_policy(self, room: str, before: Policy) -> None:
        hidden = self._policies.of(room).hide_count
        if hidden != before.hide_count:
            self.topics.set_hidden(room, hidden)
            self._members.set_hidden(room, hidden)

    def subscribe(self, subscription: RoomFeed, join: Join) -> None:
        """Its `on_ready` is called once it is in the room, perhaps before this returns."""
        room, viewer, status, browser, page_view_address, info, is_host, turn = join
        subscription.topic = self.topics.acquire(room)
        self._subscriptions.add(subscription)
        if turn:
            self.lines.join(subscription, turn)
            return
        if status:
            entries = self._memberships.entries_for(room, viewer, info)
            if is_host:
                entries |= HOST
            if room in self.policies:
                is_new = page_view_address is not None
                entries |= self._devices.entries_for(room, viewer, browser, is_new=is_new)
            subscription.connection = self.registry.connect(
                subscription.topic.name, viewer, status, browser, entries or None
            )
            if page_view_address is not None:
                self.registry.view(room, page_view_address)
        self.topics.when_counted(subscription.topic, status and viewer, subscription.on_ready)

    def take_profile(self, claims: Claims, *, is_repeat: bool = False) -> None:
        """From the token of a user who is counted somewhere, or waits to be."""
        if claims.profile and self.settings.database != "none":
            sender = self._profile_senders[self._group_of(claims.viewer).index]
            age = monotonic() - claims.received
            sender.send(claims.viewer, claims.profile, age, is_repeat=is_repeat)

    def let_in(self, feed: RoomFeed) -> None:
        """It has waited in line. Its visit begins now, with its present token and status."""
        assert feed.status is not None, "observers do not wait"
        request = JoinRequest(feed.room, None, None, False, False, feed.status, 0, None)
        self.subscribe(feed, self.admission.join_of(feed.subscriber.who(), request, has_seat=True))
        self.topics.release(feed.topic)  # It had that already.

    def unsubscribe(self, socket: WebSocketConnection, feed: RoomFeed) -> None:
        if feed.status and not feed.connection:
            identity = feed.subscriber.who()
            self.lines.leave(feed, identity.guest if identity.is_user else None)
        self.feeds.end(socket, feed)
        self.leave_site(feed)
        self.topics.release(feed.topic)

    def enter_site(self, subscription: Subscription, browser: str | None = None) -> None:
        """With a status, the viewer is online in no room. Without, they only hear of kicks."""
        self._subscriptions.add(subscription)
        if status := subscription.status:
            subscription.connection = self.registry.connect(
                NO_ROOM, subscription.viewer, status, browser
            )

    def leave_site(self, subscription: Subscription) -> None:
        self._subscriptions.remove(subscription)
        if connection := subscription.connection:
            if connection.entries:
                self._devices.disconnect(connection)
            self.registry.disconnect(connection)

    def set_status(self, subscription: Subscription, status: str) -> None:
        if subscription.status not in (None, status):
            subscription.status = status
            if subscription.connection:
                self.registry.set_status(subscription.connection, status)

    def set_info(self, subscription: RoomSubscription, info: Info | None) -> None:
        if subscription.connection:
            self._memberships.set_info(subscription.connection, info)

    def heartbeat(self, join: Join, tab: str, state: SetState | None = None) -> bool:
        """Keep a viewer with no socket present for --timeout. True for their first beat here."""
        room, viewer, status, browser, address, info, is_host, turn = join
        assert status is not None, "observers send no heartbeats"
        if turn:
            return not self.registry.beats.add(Beat(room, viewer, tab, status, turn=turn))
        entries = self._memberships.entries_for_beat(room, viewer, tab, info)
        if state and entries:
            entries |= self._memberships.state_entry(state.state, state.age)
        if is_host:
            entries |= HOST
        if room in self.policies:
            device = device_of(browser, tab)
            entries |= self._devices.entries_for(room, viewer, device, is_new=address is not None)
        beat = Beat(room, viewer, tab, status, address, browser, entries or None)
        return not self.registry.beats.add(beat)

    def begin_shutdown(self) -> None:
        """From now on, viewers who unsubscribe stay counted until this node's lease ends.

        That gives them time to reconnect to another node with no dip in the count.
        """
        self.is_shutting_down = True
        self.registry.stop_releasing()
