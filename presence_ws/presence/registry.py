"""Which viewers this node holds in which rooms. Redis has a copy, which this can rebuild.

Each (room, viewer) pair is held twice. The room side is in the room's shard, and its weight is the
number of sockets. The viewer side is in the viewer's shard, and its weight also tells their status.
A viewer in NO_ROOM has only a viewer side.
"""

from collections.abc import Callable, Iterator, Sequence

from presence_ws.core.ids import NO_ROOM, SHARDS, shard_of
from presence_ws.core.member_rooms import MemberRooms
from presence_ws.features.members.pages import HeldMember
from presence_ws.presence.beats import Beat
from presence_ws.presence.outbox import Outbox

ROOM_SIDE, VIEWER_SIDE = "r", "v"
# What a socket adds to its viewer-side hold. The sum tells how many are online and how many away.
WEIGHTS = {"offline": 0, "away": 1, "online": 1 << 20}


def hold_name(side: str, room: str, viewer: str) -> str:
    return f"{side}{room}\n{viewer}"


class Registry:
    def __init__(self, member_rooms: Sequence[str] = (), clock: Callable[[], int] = int) -> None:
        """`member_rooms` are globs. `clock` follows Redis's, and dates `info` and `state`."""
        self.member_rooms = MemberRooms(member_rooms)
        self._clock = clock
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

    def _is_member_by_socket(self, room: str, viewer: str) -> bool:
        return self.outboxes[shard_of(room)].members.has_socket(hold_name(ROOM_SIDE, room, viewer))

    def _edit_member(self, room: str, viewer: str) -> HeldMember:
        return self._room_side(room).members.edit(hold_name(ROOM_SIDE, room, viewer))

    def join(self, room: str, viewer: str, status: str, info: str | None = None) -> None:
        self._viewer_side(viewer).adjust(hold_name(VIEWER_SIDE, room, viewer), WEIGHTS[status])
        if room == NO_ROOM:
            return
        if self._room_side(room).adjust(hold_name(ROOM_SIDE, room, viewer), 1) == 1:
            self._viewers_by_room[room] = self._viewers_by_room.get(room, 0) + 1
        if self.member_rooms.lists(room, viewer):
            member = self._edit_member(room, viewer)
            member.weight += WEIGHTS[status]
            if info:
                member.set_info(info, self._clock())

    def leave(self, room: str, viewer: str, status: str) -> None:
        if not self._releasing:
            return
        self._viewer_side(viewer).adjust(hold_name(VIEWER_SIDE, room, viewer), -WEIGHTS[status])
        if room == NO_ROOM:
            return
        outbox, hold = self._room_side(room), hold_name(ROOM_SIDE, room, viewer)
        sockets = outbox.adjust(hold, -1)
        if not sockets:
            self._viewers_by_room[room] -= 1
            if not self._viewers_by_room[room]:
                del self._viewers_by_room[room]
        if self.member_rooms.lists(room, viewer):
            outbox.members.edit(hold).weight -= WEIGHTS[status]
            if not sockets and hold not in outbox.unsent:
                outbox.members.forget_unseen(hold)

    def change_status(self, room: str, viewer: str, before: str, after: str) -> None:
        change = WEIGHTS[after] - WEIGHTS[before]
        self._viewer_side(viewer).adjust(hold_name(VIEWER_SIDE, room, viewer), change)
        if self.member_rooms.lists(room, viewer):
            self._edit_member(room, viewer).weight += change

    def set_info(self, room: str, viewer: str, info: str | None) -> None:
        """From a fresh token. One with no `info` leaves the old one."""
        if info and self._is_member_by_socket(room, viewer):
            self._edit_member(room, viewer).set_info(info, self._clock())

    def set_state(self, room: str, viewer: str, state: str) -> bool:
        """False, with nothing done, unless the viewer is a member there through a socket."""
        if not self._is_member_by_socket(room, viewer):
            return False
        self._edit_member(room, viewer).set_state(state, self._clock())
        return True

    def expire_now(self, room: str, viewer: str) -> None:
        """The viewer is not coming back: no grace period, and no waiting for a next beat."""
        if room != NO_ROOM:
            self._room_side(room).expire_now(hold_name(ROOM_SIDE, room, viewer))
        self._viewer_side(viewer).expire_now(hold_name(VIEWER_SIDE, room, viewer))

    def sign_in(self, room: str, guest: str, user: str) -> None:
        """The user is in the browser that has this guest id, and replaces whoever was before."""
        if room != NO_ROOM:
            self._room_side(room).replace(hold_name(ROOM_SIDE, room, guest), user)
        self.finish_replacing(room, guest, user)

    def finish_replacing(self, room: str, viewer: str, successor: str) -> None:
        """Tell a replaced viewer's own shard, for the site's figures."""
        self._viewer_side(viewer).replace(hold_name(VIEWER_SIDE, room, viewer), successor)

    def note_browser(self, room: str, guest: str, user: str) -> None:
        """The user has left from that browser, which may be about to come back as somebody else."""
        if self._releasing and room != NO_ROOM:
            self._room_side(room).note_browser(f"{room}\n{guest}", user)

    def beat(
        self,
        room: str,
        viewer: str,
        status: str,
        ends: float,
        address: str | None,
        tab: str = "",
        info: str | None = None,
    ) -> bool:
        """Keep a viewer with no socket until `ends`. True unless this begins their beating here."""
        beat, hold = Beat(WEIGHTS[status], ends, address, tab), hold_name(VIEWER_SIDE, room, viewer)
        outbox = self._viewer_side(viewer)
        if outbox.beats.is_late(hold, beat):
            return True
        was_beating = outbox.beats.is_beating(hold)
        outbox.beat(hold, beat)
        if room != NO_ROOM:
            beater = self._room_side(room).beat(hold_name(ROOM_SIDE, room, viewer), beat)
            if beat.weight and self.member_rooms.lists(room, viewer):
                beater.member = beater.member or HeldMember()
                # Not with every beat, or two devices with different tokens would take turns.
                if info and info != beater.member.info:
                    beater.member.set_info(info, self._clock())
        return was_beating

    def is_beating(self, room: str, viewer: str) -> bool:
        beats = self.outboxes[shard_of(viewer)].beats
        return beats.is_beating(hold_name(VIEWER_SIDE, room, viewer))

    def beating(self, viewer: str) -> list[str]:
        """The rooms in which the viewer's heartbeats have lately come to this node."""
        ending = f"\n{viewer}"
        holds = self.outboxes[shard_of(viewer)].beats.holds_ending(ending)
        return [hold[1 : -len(ending)] for hold in holds if hold[0] == VIEWER_SIDE]

    def view(self, room: str, address: str) -> None:
        if room != NO_ROOM:
            self._room_side(room).view(room, address)

    def add_to_counter(self, room: str, counter: str, amount: int) -> None:
        self._room_side(room).add(room, counter, amount)

    def is_sent(self, room: str, viewer: str) -> bool:
        """Whether the viewer's join has left the outbox for Redis."""
        return self.outboxes[shard_of(room)].is_sent(hold_name(ROOM_SIDE, room, viewer))

    def viewers_in(self, room: str) -> int:
        return self._viewers_by_room.get(room, 0)

    def sockets_in(self, room: str) -> Iterator[str]:
        """The viewers who have a counted socket in the room now."""
        start = hold_name(ROOM_SIDE, room, "")
        holds = list(self.outboxes[shard_of(room)].held) if self.viewers_in(room) else []
        return (hold[len(start) :] for hold in holds if hold.startswith(start))

    def stop_releasing(self) -> None:
        """From now on viewers stay until the lease ends, which gives them time to reconnect."""
        self._releasing = False
