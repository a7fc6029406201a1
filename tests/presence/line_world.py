"""The world of seat_world.py, where the room has a line. Beside what holds there:

- nobody gets a seat unless one is left for everybody who is ahead of them;
- whoever waits on a socket is never refused, keeps their stamp, and is never told a worse place.

Only those whose node has been silent may be passed. After `settle`, the line has exactly those who
wait, and no seat is empty unless the line is.
"""

from dataclasses import dataclass

import orjson

from presence_ws.core.ids import is_guest
from presence_ws.core.policies import Policy
from presence_ws.features.policies import line
from presence_ws.features.policies.line import Lines
from presence_ws.features.policies.seat_queue import SeatRequest, Verdict
from presence_ws.presence.beats import Beat
from presence_ws.presence.query import scored
from presence_ws.presence.waiters import Turn
from tests.presence.harness import LEASE, RENEWAL, TIMEOUT, names
from tests.presence.seat_world import ROOM, SeatedSocket, SeatWorld

[HOST] = names("host", 1)


@dataclass(eq=False)
class WaitingSocket:
    """Also its own subscription and subscriber."""

    world: "LineWorld"
    socket: SeatedSocket
    stamp: int
    place: int

    room, status, connection = ROOM, "online", None

    @property
    def viewer(self):
        return self.socket.viewer

    @property
    def node(self):
        return self.socket.node

    @property
    def subscriber(self):
        return self

    def on_place(self, frame):
        place = orjson.loads(frame[2:])["place"]
        # This may be in a timer, where an assertion would be lost.
        self.world.has_risen |= place > self.place
        self.place = place

    def on_seat(self):
        self.world.let_in(self)

    def on_refused(self, refusal):
        raise AssertionError(f"{self.viewer} lost their place: {refusal.message}")

    def on_removed(self, room, refusal):
        self.on_refused(refusal)


class LineWorld(SeatWorld):
    policy = Policy(capacity=2, devices=1, queue=True)
    hosts = frozenset([HOST])

    def __init__(self, harness, monkeypatch):
        super().__init__(harness, monkeypatch)
        monkeypatch.setattr(line, "READ_GAP", 0)
        self.waiting = []
        self.has_risen = False
        # As Redis had them before the latest call.
        self._seated, self._stamps = set(), {}

    async def start(self):
        node = await super().start()
        node.lines = Lines(node.policies, node.seats, node.engine)
        return node

    def is_silent(self, node):
        return node.was_silent or self.harness.now - node.answered_at >= 2 * RENEWAL

    def arrive(self, socket):
        node, viewer, seats = socket.node, socket.viewer, socket.node.seats
        device = None if is_guest(viewer) else socket.device
        request = SeatRequest(
            ROOM,
            viewer,
            None,
            device,
            by_beat=socket.by_beat,
            may_wait=True,
            is_host=viewer == HOST,
        )

        def on_answer(answer):
            assert answer is not Verdict.FULL
            if answer is Verdict.UNKNOWN:
                fits = request.is_host or seats._is_known_to_fit(ROOM, viewer)
                answer = Verdict.GRANTED if fits else seats._known_turn(ROOM, viewer)
            elif answer in (Verdict.GRANTED, Verdict.CALLED) and not request.is_host:
                self._check_turn(viewer)
            if isinstance(answer, Turn):
                self._wait(socket, answer)
            elif answer in (Verdict.GRANTED, Verdict.CALLED):
                node.grants.append(request)
                self._enter(socket)

        node.queue.ask(request, on_answer)

    def _wait(self, socket, turn):
        node, viewer = socket.node, socket.viewer
        if socket.by_beat:
            node.registry.beats.add(Beat(ROOM, viewer, "", "online", turn=turn))
            return
        self.waiting.append(page := WaitingSocket(self, socket, turn.stamp, turn.place))
        node.subscriptions.add(page)
        node.lines.join(page, turn)

    def let_in(self, page):
        self.waiting.remove(page)
        page.node.subscriptions.remove(page)
        self._check_turn(page.viewer)
        page.node.grants.append(SeatRequest(ROOM, page.viewer))
        self._enter(page.socket)

    def give_up(self, page):
        self.waiting.remove(page)
        page.node.subscriptions.remove(page)
        page.node.lines.leave(page, None)

    def _check_turn(self, viewer):
        if viewer in self._seated:
            return
        self._seated.add(viewer)
        own = self._stamps.get(viewer, float("inf"))
        ahead = [page for page in self.waiting if page.stamp < own]
        owed = {each.viewer for each in ahead + self.sockets if not self.is_silent(each.node)}
        assert len(owed - self.hosts | {viewer}) <= self.policy.capacity, f"{viewer} passed {owed}"

    async def line(self):
        """Each viewer's stamp, in order."""
        flat = await self.harness.redis("ZRANGE", f"line:{ROOM}", 0, -1, "WITHSCORES")
        flat = [part for each in flat for part in (each if isinstance(each, list) else [each])]
        return {viewer.decode(): stamp for viewer, stamp in scored(flat)}

    async def flush(self):
        self._excuse_silent_nodes()
        await super().flush()

    async def fail_over(self):
        self._excuse_silent_nodes()
        await super().fail_over()

    def _excuse_silent_nodes(self):
        """The line may have taken their seats, and a refill cannot tell."""
        for node in filter(self.is_silent, self.nodes):
            self._ghosts |= set(node.registry._connections.viewers)

    async def _deliver(self, node, request):
        self._seated, self._stamps = await self.seated(), await self.line()
        return await super()._deliver(node, request)

    async def restart(self, node):
        """Those who waited there come back too, and must be where they were."""
        await self.sync()
        await self.wait(3 * RENEWAL)
        await self.sync()
        before = await self.line()
        returning = [page for page in self.waiting if page.node is node]
        self.waiting = [page for page in self.waiting if page.node is not node]
        successor = await self.replace(node)
        for page in reversed(returning):
            self.arrive(SeatedSocket(successor, page.viewer, page.socket.device))
        await self.sync()
        after, seated = await self.line(), await self.seated()
        assert all(p.viewer in seated or after[p.viewer] == before[p.viewer] for p in returning)

    async def settle(self):
        while self.late:
            await self.deliver_late(0)
        await self.wait(TIMEOUT + 2 * LEASE)
        # Those who were let in meanwhile may have replaced a device, which has a grace period.
        await self.wait(LEASE)
        watching = {socket.viewer for socket in self.sockets}
        assert {viewer for _, viewer in (await self.harness.state()).present} == watching
        stamps = await self.line()
        assert stamps.keys() == {page.viewer for page in self.waiting}
        assert all(stamps[page.viewer] <= page.stamp for page in self.waiting)
        assert not stamps or len(watching) >= self.policy.capacity, "a seat is empty"
        assert not self.has_risen

        for page in self.waiting.copy():
            self.give_up(page)
        for socket in self.sockets.copy():
            self.leave(socket)
        await self.wait(2 * LEASE)
        assert (
            not {f"{kind}:{ROOM}" for kind in ("line", "holds", "room")} & await self.harness.keys()
        )
        assert not any(node.registry._rooms or node.lines.find(ROOM) for node in self.nodes)
