"""A viewer's socket from admission to departure, and all of a node's sockets together."""

import asyncio
import math
from time import monotonic

from presence_ws import metrics
from presence_ws.core import ids
from presence_ws.core.errors import Refusal
from presence_ws.core.messages import BadMessage, SetStatus, error_message, parse_message
from presence_ws.core.registry import Registry
from presence_ws.gateway.admission import Admission, Ticket
from presence_ws.gateway.rooms import Room, Rooms
from presence_ws.gateway.wheel import Wheel
from presence_ws.gateway.wire import (
    MESSAGE_BURST,
    MESSAGES_PER_SECOND,
    PING,
    Wire,
    Wiring,
    close_frame,
    text_frame,
)
from presence_ws.settings import Settings

LATE_PUSH = 2.0
DRAIN_STEP = 0.02
DRAIN_LEAST_PER_STEP = 40
RESTARTING = Refusal("restarting", "this node is shutting down; reconnect", retry_after=1)


def _error_frame(refusal: Refusal) -> bytes:
    metrics.REFUSALS.labels(refusal.code).inc()
    return text_frame(error_message(refusal.code, refusal.message))


def refusal_frames(refusal: Refusal) -> bytes:
    return _error_frame(refusal) + close_frame(refusal.close_code, refusal.code)


class ViewerSocket(Wire):
    __slots__ = ("frame", "place", "room", "status", "viewer")
    wiring: "Sockets"

    def __init__(
        self,
        sockets: "Sockets",
        transport: asyncio.Transport,
        room: Room,
        viewer: str,
        status: str | None,
        place: str | None,
    ) -> None:
        super().__init__(sockets, transport)
        self.room = room
        self.viewer = viewer
        self.status = status  # None for an observer
        self.place = place  # in its address's allowance
        self.frame = b""  # none until the room's count includes this viewer

    def greet(self) -> None:
        if self.is_open:
            self.room.sockets[self] = None
            self._send_state()

    def _send_state(self, then: bytes = b"") -> None:
        self.frame = self.room.frame
        self.send(self.frame + then)
        metrics.PUSHES.inc()

    def ping(self) -> None:
        """A page cannot see pings, so a quiet room's state goes along, in the same packet.

        So does that of a room whose push is overdue, or the pages of an overloaded node would take
        their links for dead and all connect again.
        """
        if not self.writable:
            return
        room, now = self.room, monotonic()
        quiet = now > room.next_push and not room.pushing
        if self.frame and (quiet or now - (room.changed_at or now) > self.wiring.push_overdue):
            self._send_state(then=PING)
        else:
            self.send(PING)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.frame and self.frame != self.room.frame:
            self._send_state()

    def refuse(self, refusal: Refusal) -> None:
        self.send(_error_frame(refusal))
        self.close(refusal.close_code, refusal.code)

    def on_message(self, message: str | bytes) -> None:
        registry = self.wiring.registry
        try:
            if not isinstance(message, str):
                raise BadMessage("messages are JSON text, not binary")
            command = parse_message(message, self.wiring.counters)
        except BadMessage as error:
            self.send(text_frame(error_message("bad_message", str(error))))
            return
        if not isinstance(command, SetStatus):
            registry.add(self.room.name, command.counter, command.by)
        elif self.status and self.status != command.status:
            registry.change_status(self.room.name, self.viewer, self.status, command.status)
            self.status = command.status

    def on_flood(self) -> None:
        limit = f"{MESSAGES_PER_SECOND} messages a second, in bursts of {MESSAGE_BURST}"
        self.refuse(Refusal("rate_limited", f"a socket may send {limit}"))

    def on_close(self) -> None:
        self.wiring.release(self)


class Sockets(Wiring):
    def __init__(
        self, settings: Settings, registry: Registry, rooms: Rooms, admission: Admission
    ) -> None:
        super().__init__(Wheel(settings.ping_interval, settings.timeout))
        self.registry = registry
        self.counters = settings.counter
        self.push_overdue = settings.push_interval + LATE_PUSH
        self.count = 0
        self.draining = False
        self._rooms = rooms
        self._admission = admission
        self._max_connections = settings.max_connections or math.inf
        self._max_per_user = settings.max_per_user
        # Most viewers have one socket, and a set would be the largest thing that they own.
        self._by_viewer: dict[str, ViewerSocket | set[ViewerSocket]] = {}

    def of(self, viewer: str) -> set[ViewerSocket]:
        found = self._by_viewer.get(viewer)
        return found if isinstance(found, set) else {found} if found else set()

    def check_room_for_one_more(self) -> None:
        if self.draining:
            raise RESTARTING.with_traceback(None)
        if self.count >= self._max_connections:
            raise Refusal("node_full", "this node has all the sockets that it can hold")

    def open(self, transport: asyncio.Transport, response: bytes, ticket: Ticket) -> ViewerSocket:
        viewer = ticket.viewer or ids.anonymous_viewer()
        others = self.of(viewer)
        place = None
        if not ticket.is_user:
            place = self._admission.limits.take(ticket.address, monotonic())
        elif len(others) >= self._max_per_user:
            limit = f"one user may have {self._max_per_user} sockets"
            raise Refusal("too_many_connections", limit)

        transport.write(response)
        room = self._rooms.enter(ticket.room)
        status = None if ticket.observe else ticket.status
        socket = ViewerSocket(self, transport, room, viewer, status, place)
        others.add(socket)
        self._by_viewer[viewer] = others if len(others) > 1 else socket
        self.count += 1
        metrics.SOCKETS.set(self.count)
        metrics.JOINS.inc()

        if status:
            self.registry.join(room.name, viewer, status)
            if ticket.replaces:
                self.registry.hurry(room.name, ticket.replaces)
            if not ticket.resume:
                self.registry.view(room.name, self._admission.digest(ticket.address))
        self._rooms.when_counted(room, viewer if status else None, socket.greet)
        return socket

    def release(self, socket: ViewerSocket) -> None:
        others = self._by_viewer[socket.viewer]
        if isinstance(others, set) and len(others) > 1:
            others.remove(socket)
        else:
            del self._by_viewer[socket.viewer]
        self.count -= 1
        metrics.SOCKETS.set(self.count)
        if socket.place:
            self._admission.limits.give_back(socket.place)
        if socket.status:
            self.registry.leave(socket.room.name, socket.viewer, socket.status)
        socket.room.sockets.pop(socket, None)
        self._rooms.leave(socket.room)

    async def drain(self, seconds: float) -> None:
        """Close every socket, a few at a time, so that they do not all come back together."""
        self.draining = True
        self.registry.stop_releasing()
        deadline = monotonic() + seconds
        sockets = [socket for viewer in self._by_viewer for socket in self.of(viewer)]
        while (sockets or self.lingering) and (left := deadline - monotonic()) > 0:
            # Aim to finish early, leaving the last ones time to hear why they were closed.
            steps = max(1.0, (left - seconds / 5) / DRAIN_STEP)
            number = max(DRAIN_LEAST_PER_STEP, math.ceil(len(sockets) / steps))
            for socket in sockets[-number:]:
                if socket.is_open:
                    socket.refuse(RESTARTING)
            del sockets[-number:]
            await asyncio.sleep(DRAIN_STEP)
        for socket in sockets:
            socket.refuse(RESTARTING)
