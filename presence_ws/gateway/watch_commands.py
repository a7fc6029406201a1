"""Decides what a shared socket may watch of all that it asks for."""

from collections.abc import Sequence

from presence_ws.core.errors import Refusal
from presence_ws.core.ids import normal_form, room_name, viewer_id
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.commands import (
    MAX_RANKINGS,
    MAX_WATCHED_ROOMS,
    MAX_WATCHED_VIEWERS,
    WatchCommand,
    WatchRooms,
    WatchTop,
    WatchViewers,
)
from presence_ws.gateway.holdings import LISTED_USER, size_of
from presence_ws.gateway.watching import SocketWatches


class WatchChange:
    """One message. A refusal of all of it is raised, and one of a part is put in `refusals`."""

    def __init__(self, admission: Admission, identity: Identity, watches: SocketWatches) -> None:
        self.refusals: list[Refusal] = []
        self._admission = admission
        self._identity = identity
        self._watches = watches

    def apply(self, command: WatchCommand) -> None:
        match command:
            case WatchRooms(names):
                self._watches.watch_rooms(self._affordable_rooms(self._allowed_rooms(names)))
            case WatchViewers(names):
                self._watches.watch_viewers(self._affordable_viewers(self._allowed_viewers(names)))
            case WatchTop(glob, limit):
                glob = normal_form(glob)
                if limit and glob not in self._watches.globs:
                    self._check_ranking(glob)
                self._watches.watch_top(self._admission.ranking_for(self._identity, glob, limit))

    def recheck(self) -> None:
        """End what the viewer may no longer watch, as after a fresh token or a ban."""
        admission, identity, watches = self._admission, self._identity, self._watches
        rooms = []
        for room in watches.rooms:
            try:
                admission.check_room(identity, room)
                rooms.append(room)
            except Refusal as refusal:
                self.refusals.append(refusal)
        if len(rooms) < len(watches.rooms):
            watches.watch_rooms(rooms)
        for key in watches.rankings:
            try:
                if (allowed := admission.ranking_for(identity, key.glob, key.limit)) != key:
                    watches.watch_top(allowed)
            except Refusal as refusal:
                watches.watch_top(key._replace(limit=0))
                self.refusals.append(refusal.about(glob=key.glob))
        if viewers := watches.viewers:
            try:
                admission.authorizer.authorize_viewers(identity, viewers)
            except Refusal as refusal:
                watches.watch_viewers(self._without_refused(viewers, viewers, refusal))

    def _check_ranking(self, glob: str) -> None:
        self._admission.admit_subscription(self._identity)
        self._admission.authorizer.authorize_top(self._identity, glob)
        if len(self._watches.globs) >= MAX_RANKINGS:
            raise _too_many(f"{MAX_RANKINGS} rankings", {"glob": glob})

    def _allowed_rooms(self, names: list[str]) -> dict[str, str]:
        if len(names) > MAX_WATCHED_ROOMS:
            raise _too_many(f"{MAX_WATCHED_ROOMS} rooms", {"room": names[MAX_WATCHED_ROOMS]})
        rooms: dict[str, str] = {}  # -> as it was sent
        for name in names:
            try:
                rooms[room_name(name)] = name
            except Refusal as refusal:
                self.refusals.append(refusal.about(room=name))
        new = _lacking(list(rooms), self._watches.rooms)
        try:
            if new:
                self._admission.admit_subscription(self._identity)
        except Refusal as refusal:
            self.refusals += [refusal.about(room=rooms.pop(room)) for room in new]
            return rooms
        for room in new:
            try:
                self._admission.check_room(self._identity, room)
            except Refusal as refusal:
                self.refusals.append(refusal.about(room=rooms.pop(room)))
        return rooms

    def _affordable_rooms(self, rooms: dict[str, str]) -> Sequence[str]:
        """All of them, or else those that are watched already, or else the old list."""
        costs, client, before = self._admission.costs, self._watches.client, self._watches.rooms
        wanted = tuple(rooms)
        try:
            costs.admit_names(client, wanted, costs.holdings.growth(client, wanted, before))
        except Refusal as refusal:
            new = _lacking(list(rooms), before)
            self.refusals += [refusal.about(room=rooms.pop(room)) for room in new] or [refusal]
            return self._affordable_rooms(rooms) if new else before
        return wanted

    def _affordable_viewers(self, viewers: list[str]) -> list[str]:
        before = self._watches.viewers
        growth = size_of(viewers, LISTED_USER) - size_of(before, LISTED_USER)
        try:
            self._admission.costs.admit_names(self._watches.client, viewers, growth)
        except Refusal as refusal:
            new = _lacking(viewers, before)
            self.refusals.append(refusal.about(viewers=new))
            return _lacking(viewers, new)
        return viewers

    def _allowed_viewers(self, names: list[str]) -> list[str]:
        if excess := names[MAX_WATCHED_VIEWERS:]:
            raise _too_many(f"{MAX_WATCHED_VIEWERS} viewers", {"viewers": excess})
        viewers = self._valid_viewers(names)
        new = _lacking(viewers, self._watches.viewers)
        try:
            if new:
                self._admission.admit_subscription(self._identity)
                self._admission.authorizer.authorize_viewers(self._identity, new)
        except Refusal as refusal:
            return self._without_refused(viewers, new, refusal)
        return viewers

    def _without_refused(
        self, viewers: Sequence[str], asked: Sequence[str], refusal: Refusal
    ) -> list[str]:
        """A refusal that names nobody is of all that were asked about."""
        refused = refusal.subject.get("viewers", list(asked))
        assert isinstance(refused, list)
        self.refusals.append(refusal.about(viewers=refused))
        return _lacking(viewers, refused)

    def _valid_viewers(self, names: list[str]) -> list[str]:
        viewers, invalid = [], {}
        for name in names:
            try:
                viewers.append(viewer_id(name))
            except Refusal as refusal:
                invalid[name] = refusal.message
        if invalid:
            reason = next(iter(invalid.values()))
            self.refusals.append(Refusal("bad_viewer", reason, subject={"viewers": list(invalid)}))
        return viewers


def _lacking(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]


def _too_many(limit: str, subject: dict[str, object]) -> Refusal:
    return Refusal("too_many_subscriptions", f"a socket may watch {limit}", subject=subject)
