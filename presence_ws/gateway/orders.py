"""Carries out kicks and bans on this node's sockets and heartbeats."""

from collections import OrderedDict
from time import monotonic
from typing import NamedTuple

from presence_ws.core.bans import EVERYWHERE
from presence_ws.core.errors import Refusal
from presence_ws.core.registry import Registry
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.sockets import Sockets

MAX_KICKS_REMEMBERED = 10_000


class _Kick(NamedTuple):
    ends: float
    was_beating_here: bool


def _kicked() -> Refusal:
    return Refusal("kicked", "you were removed from the room")


class Orders:
    def __init__(
        self, sockets: Sockets, admission: Admission, registry: Registry, timeout: float
    ) -> None:
        self._sockets = sockets
        self._admission = admission
        self._registry = registry
        self._timeout = timeout
        # A viewer without a socket can only be told when they next beat.
        self._untold: OrderedDict[tuple[str, str], _Kick] = OrderedDict()

    def on_kick(self, viewer: str, room: str | None) -> None:
        self._remember(viewer, room or EVERYWHERE, was_beating_here=False)
        for name in self._throw_out(viewer, room):
            self._remember(viewer, name, was_beating_here=True)

    def on_bans(self, viewer: str, ends_by_room: dict[str, int]) -> None:
        now = self._admission.now()
        self._admission.bans.replace(viewer, ends_by_room, now)
        for room, end in ends_by_room.items():
            if end > now:
                self._throw_out(viewer, None if room == EVERYWHERE else room)

    def check_beat(self, room: str, viewer: str, resume: bool) -> None:
        """Refuse, once, a beat that carries on from before a kick. A new visit is let in."""
        if not self._untold:
            return
        kicks = [self._untold.pop((viewer, place), None) for place in (room, EVERYWHERE)]
        now = monotonic()
        if any(kick and kick.ends > now and (resume or kick.was_beating_here) for kick in kicks):
            raise _kicked()

    def _remember(self, viewer: str, room: str, *, was_beating_here: bool) -> None:
        self._untold[viewer, room] = _Kick(monotonic() + self._timeout, was_beating_here)
        if len(self._untold) > MAX_KICKS_REMEMBERED:
            self._untold.popitem(last=False)

    def _throw_out(self, viewer: str, room: str | None) -> list[str]:
        """Returns the rooms in which the viewer was sending heartbeats to this node."""
        beating = [name for name in self._registry.beating(viewer) if room in (None, name)]
        for name in beating:
            self._registry.hurry(name, viewer)
        for socket in tuple(self._sockets.of(viewer)):
            name = socket.room.name
            if room in (None, name):
                self._registry.hurry(name, viewer)
                banned = self._admission.bans.end(viewer, name) > self._admission.now()
                socket.refuse(Refusal("banned", "you were banned") if banned else _kicked())
        return beating
