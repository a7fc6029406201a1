"""Who this node holds where. The sockets are the truth; Redis has a copy that this can rebuild.

Each (room, viewer) is held twice: in the room's shard, weighing its sockets, and in the viewer's
shard, with a weight that tells whether any of them is online.
"""

from collections.abc import Callable

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.core.outbox import Beat, Outbox

WEIGHTS = {"offline": 0, "away": 1, "online": 1 << 20}


class Registry:
    def __init__(self) -> None:
        self.outboxes = [Outbox() for _ in range(SHARDS)]
        self.on_change: Callable[[int, bool], None] = lambda shard, room_changed: None
        self._viewers_by_room: dict[str, int] = {}
        self._releasing = True

    def _room_side(self, room: str) -> Outbox:
        """The room's outbox, which the caller is about to add to."""
        shard = shard_of(room)
        self.on_change(shard, True)
        return self.outboxes[shard]

    def _viewer_side(self, viewer: str) -> Outbox:
        shard = shard_of(viewer)
        self.on_change(shard, False)
        return self.outboxes[shard]

    def join(self, room: str, viewer: str, status: str) -> None:
        if self._room_side(room).adjust(f"r{room}\n{viewer}", 1) == 1:
            self._viewers_by_room[room] = self._viewers_by_room.get(room, 0) + 1
        self._viewer_side(viewer).adjust(f"v{room}\n{viewer}", WEIGHTS[status])

    def leave(self, room: str, viewer: str, status: str) -> None:
        if not self._releasing:
            return
        if self._room_side(room).adjust(f"r{room}\n{viewer}", -1) == 0:
            self._viewers_by_room[room] -= 1
            if not self._viewers_by_room[room]:
                del self._viewers_by_room[room]
        self._viewer_side(viewer).adjust(f"v{room}\n{viewer}", -WEIGHTS[status])

    def change_status(self, room: str, viewer: str, before: str, after: str) -> None:
        self._viewer_side(viewer).adjust(f"v{room}\n{viewer}", WEIGHTS[after] - WEIGHTS[before])

    def hurry(self, room: str, viewer: str) -> None:
        """The viewer is not coming back: no grace period, and no waiting for a next beat."""
        self._room_side(room).hurry(f"r{room}\n{viewer}")
        self._viewer_side(viewer).hurry(f"v{room}\n{viewer}")

    def beat(self, room: str, viewer: str, status: str, ends: float, address: str | None) -> bool:
        """Keep a viewer with no socket until `ends`. True if they were beating here already."""
        beat = Beat(WEIGHTS[status], ends, address)
        self._viewer_side(viewer).beat(f"v{room}\n{viewer}", beat)
        return self._room_side(room).beat(f"r{room}\n{viewer}", beat)

    def beating(self, viewer: str) -> list[str]:
        """The rooms in which the viewer's heartbeats have lately come to this node."""
        ending = f"\n{viewer}"
        holds = self.outboxes[shard_of(viewer)].live_beats
        return [h[1 : -len(ending)] for h in holds if h.endswith(ending) and h.startswith("v")]

    def view(self, room: str, address: str) -> None:
        self._room_side(room).view(room, address)

    def add(self, room: str, counter: str, amount: int) -> None:
        self._room_side(room).add(room, counter, amount)

    def is_sent(self, room: str, viewer: str) -> bool:
        return self.outboxes[shard_of(room)].is_sent(f"r{room}\n{viewer}")

    def viewers_in(self, room: str) -> int:
        return self._viewers_by_room.get(room, 0)

    def stop_releasing(self) -> None:
        """From now on viewers stay until the lease ends, which gives them time to reconnect."""
        self._releasing = False
