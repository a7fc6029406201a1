"""Which viewers this node holds in which rooms. Redis has a copy, which this can rebuild.

Each (room, viewer) pair is held twice. The room side is in the room's shard, and its weight is the
number of sockets. The viewer side is in the viewer's shard, and its weight also tells their status.
"""

from collections.abc import Callable

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.outbox import Beat, Outbox

ROOM_SIDE, VIEWER_SIDE = "r", "v"
# What a socket adds to its viewer-side hold. The sum tells how many are online and how many away.
WEIGHTS = {"offline": 0, "away": 1, "online": 1 << 20}


def hold_name(side: str, room: str, viewer: str) -> str:
    return f"{side}{room}\n{viewer}"


class Registry:
    def __init__(self) -> None:
        self.outboxes = [Outbox() for _ in range(SHARDS)]
        # For each shard. It is told whether a room changed, or only a viewer's status.
        self.on_change: list[Callable[[bool], None]] = [lambda room_changed: None] * SHARDS
        self._viewers_by_room: dict[str, int] = {}
        self._releasing = True

    def _room_side(self, room: str) -> Outbox:
        """The room's outbox, which the caller is about to add to."""
        shard = shard_of(room)
        self.on_change[shard](True)
        return self.outboxes[shard]

    def _viewer_side(self, viewer: str) -> Outbox:
        shard = shard_of(viewer)
        self.on_change[shard](False)
        return self.outboxes[shard]

    def join(self, room: str, viewer: str, status: str) -> None:
        if self._room_side(room).adjust(hold_name(ROOM_SIDE, room, viewer), 1) == 1:
            self._viewers_by_room[room] = self._viewers_by_room.get(room, 0) + 1
        self._viewer_side(viewer).adjust(hold_name(VIEWER_SIDE, room, viewer), WEIGHTS[status])

    def leave(self, room: str, viewer: str, status: str) -> None:
        if not self._releasing:
            return
        if self._room_side(room).adjust(hold_name(ROOM_SIDE, room, viewer), -1) == 0:
            self._viewers_by_room[room] -= 1
            if not self._viewers_by_room[room]:
                del self._viewers_by_room[room]
        self._viewer_side(viewer).adjust(hold_name(VIEWER_SIDE, room, viewer), -WEIGHTS[status])

    def change_status(self, room: str, viewer: str, before: str, after: str) -> None:
        self._viewer_side(viewer).adjust(
            hold_name(VIEWER_SIDE, room, viewer), WEIGHTS[after] - WEIGHTS[before]
        )

    def expire_now(self, room: str, viewer: str) -> None:
        """The viewer is not coming back: no grace period, and no waiting for a next beat."""
        self._room_side(room).expire_now(hold_name(ROOM_SIDE, room, viewer))
        self._viewer_side(viewer).expire_now(hold_name(VIEWER_SIDE, room, viewer))

    def sign_in(self, room: str, guest: str, user: str) -> None:
        """The user is in the browser that has this guest id, and replaces whoever was before."""
        self._room_side(room).replace(hold_name(ROOM_SIDE, room, guest), user)
        self.finish_replacing(room, guest, user)

    def finish_replacing(self, room: str, viewer: str, successor: str) -> None:
        """Tell a replaced viewer's own shard, for the site's figures."""
        self._viewer_side(viewer).replace(hold_name(VIEWER_SIDE, room, viewer), successor)

    def note_browser(self, room: str, guest: str, user: str) -> None:
        """The user has left from that browser, which may be about to come back as somebody else."""
        if self._releasing:
            self._room_side(room).note_browser(f"{room}\n{guest}", user)

    def beat(self, room: str, viewer: str, status: str, ends: float, address: str | None) -> bool:
        """Keep a viewer with no socket until `ends`. True if they were beating here already."""
        beat = Beat(WEIGHTS[status], ends, address)
        self._viewer_side(viewer).beat(hold_name(VIEWER_SIDE, room, viewer), beat)
        return self._room_side(room).beat(hold_name(ROOM_SIDE, room, viewer), beat)

    def is_beating(self, room: str, viewer: str) -> bool:
        return hold_name(ROOM_SIDE, room, viewer) in self.outboxes[shard_of(room)].live_beats

    def beating(self, viewer: str) -> list[str]:
        """The rooms in which the viewer's heartbeats have lately come to this node."""
        ending = f"\n{viewer}"
        holds = self.outboxes[shard_of(viewer)].live_beats
        return [h[1 : -len(ending)] for h in holds if h.endswith(ending) and h[0] == VIEWER_SIDE]

    def view(self, room: str, address: str) -> None:
        self._room_side(room).view(room, address)

    def add_to_counter(self, room: str, counter: str, amount: int) -> None:
        self._room_side(room).add(room, counter, amount)

    def is_sent(self, room: str, viewer: str) -> bool:
        """Whether the viewer's join has left the outbox for Redis."""
        return self.outboxes[shard_of(room)].is_sent(hold_name(ROOM_SIDE, room, viewer))

    def viewers_in(self, room: str) -> int:
        return self._viewers_by_room.get(room, 0)

    def stop_releasing(self) -> None:
        """From now on viewers stay until the lease ends, which gives them time to reconnect."""
        self._releasing = False
