"""Applies kicks and bans to this node's subscriptions and heartbeats."""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto
from time import monotonic
from typing import Any, NamedTuple

from presence_ws.core.errors import Refusal, StoreUnavailable
from presence_ws.core.ids import NO_ROOM
from presence_ws.features.moderation.bans import EVERYWHERE, Bans
from presence_ws.features.moderation.store import may_enter
from presence_ws.presence.follower import PagedFollower
from presence_ws.presence.query import scored
from presence_ws.presence.subscriptions import SubscriptionIndex
from presence_ws.presence.sync import Sync

KICK = "k"  # as in moderation.lua
MAX_KICKS_REMEMBERED = 10_000
_KICKED = "you were removed from the room"


class _Standing(Enum):
    KICKED = auto()
    KICKED_WHILE_BEATING = auto()  # on this node, and not told yet
    RETURNED = auto()


class _KickNote(NamedTuple):
    at: float
    standing: _Standing


class Moderation(PagedFollower):
    kind = "m"  # as in moderation.lua

    def __init__(self, subscriptions: SubscriptionIndex, sync: Sync) -> None:
        super().__init__()
        sync.follow(self)
        # Told the viewer, and the room or None for everywhere.
        self.kick_listeners: list[Callable[[str, str | None], None]] = []
        self._subscriptions = subscriptions
        self._sync = sync
        self._registry = sync.registry
        self._now = sync.store.now  # Bans end by Redis's clock.
        self._bans = Bans()
        # By viewer and room. A viewer with no working socket learns of a kick when they come back.
        # The room None is everywhere, and NO_ROOM only being online in no room.
        self._notes: OrderedDict[tuple[str, str | None], _KickNote] = OrderedDict()
        # Likewise: when each reason came, and its text.
        self._reasons: OrderedDict[tuple[str, str | None], tuple[float, str | None]] = OrderedDict()

    def on_rows(self, shard: int, rows: list[Any]) -> None:
        # A ban comes before its kick, and already closes the sockets that are owed the reason.
        for kind, viewer, room, *reason in rows:
            if kind == KICK:
                self._on_reason(viewer, room or None, next(iter(reason), None))
        for kind, viewer, detail, *_ in rows:
            if kind == KICK:
                self._on_kick(viewer, detail or None)
            else:
                self.on_bans(viewer, dict(scored(list(detail))))

    def _on_reason(self, viewer: str, room: str | None, reason: str | None) -> None:
        """What the operator said with a kick, which is about to come."""
        self._reasons.pop((viewer, room), None)
        self._reasons[viewer, room] = (monotonic(), reason)
        if len(self._reasons) > MAX_KICKS_REMEMBERED:
            self._reasons.popitem(last=False)

    def _refusal(self, code: str, message: str, viewer: str, room: str | None) -> Refusal:
        """With the reason of the latest kick, for as long as that is kept."""
        latest, reason = monotonic() - self._sync.store.kick_kept / 1000, None
        for place in (None, room):
            given = self._reasons.get((viewer, place))
            if given and given[0] >= latest:
                latest, reason = given
        return Refusal(code, message, subject={"reason": reason} if reason else None)

    def _on_kick(self, viewer: str, room: str | None) -> None:
        self._note(viewer, room, _Standing.KICKED)
        for listener in self.kick_listeners:
            listener(viewer, room)
        for name in self._remove(viewer, room):
            self._note(viewer, name, _Standing.KICKED_WHILE_BEATING)

    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None:
        now = self._now()
        self._bans.replace(viewer, ends_by_room, now)
        for room, end in ends_by_room.items():
            if end > now:
                self._remove(viewer, None if room == EVERYWHERE else room)

    def banned_rooms(self, viewer: str) -> frozenset[str]:
        return self._bans.rooms_of(viewer, self._now())

    def check_ban(self, room: str, viewer: str) -> None:
        end = self._bans.end(viewer, room)
        if end and (left := end - self._now()) > 0:
            message = f"you are banned for {math.ceil(left / 1000)} more seconds"
            raise self._refusal("banned", message, viewer, room)

    def is_kicked(self, room: str, viewer: str) -> bool:
        """Whether the viewer was lately kicked, and this node does not know of a return."""
        return self._standing(room, viewer) not in (None, _Standing.RETURNED)

    async def readmit(self, room: str, viewer: str, *, resume: bool, by_beat: bool) -> None:
        """Refuse a visit that the kick ended. A new one passes, and may then resume on any node."""
        if by_beat and self._standing(room, viewer) is _Standing.KICKED_WHILE_BEATING:
            # A client that never says resume=1 is still told, once.
            resume = True
            self._note(viewer, room, _Standing.KICKED)
        asked_at, allowed = monotonic(), not resume
        if not self._sync.group_of(viewer).down:
            with contextlib.suppress(StoreUnavailable):
                allowed = await may_enter(self._sync.store, viewer, room, resume=resume)
        if not allowed:
            raise self._refusal("kicked", _KICKED, viewer, room)
        # Dated before the call, so that a kick which came meanwhile still stands.
        self._note(viewer, room, _Standing.RETURNED, asked_at)

    def _standing(self, room: str, viewer: str) -> _Standing | None:
        """What the latest note says, of those for this room and for everywhere."""
        if not self._notes:
            return None
        latest, standing = monotonic() - self._sync.store.kick_kept / 1000, None
        for place in (None, room):
            note = self._notes.get((viewer, place))
            if note and note.at >= latest:
                latest, standing = note
        return standing

    def _note(
        self, viewer: str, room: str | None, standing: _Standing, at: float | None = None
    ) -> None:
        note, other = _KickNote(at or monotonic(), standing), self._notes.pop((viewer, room), None)
        self._notes[viewer, room] = other if other and other.at > note.at else note
        if len(self._notes) > MAX_KICKS_REMEMBERED:
            self._notes.popitem(last=False)

    def _remove(self, viewer: str, room: str | None) -> list[str]:
        """Returns the rooms in which the viewer was sending heartbeats to this node."""
        beating = [name for name in self._registry.beats.rooms_of(viewer) if room in (None, name)]
        connected = [name for name in self._registry.rooms_of(viewer) if room in (None, name)]
        for name in {*beating, *connected}:
            self._registry.dismiss(name, viewer)
        for name in [room] if room else self._registry.waiters.rooms_of(viewer):
            self._registry.waiters.dismiss(name, viewer)
        own = self._subscriptions.of(viewer)
        banned = self._bans.end(viewer, room or EVERYWHERE) > self._now()
        code, message = ("banned", "you were banned") if banned else ("kicked", _KICKED)
        reason = self._refusal(code, message, viewer, room)
        for subscriber in {s.subscriber for s in own if room is None or s.room in (room, NO_ROOM)}:
            subscriber.on_removed(room, reason)
        return beating
