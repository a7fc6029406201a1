"""A crowd on one event loop."""

import asyncio
import itertools
import random
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import jwt

from loadtest.crowd.backoff import retry_delay
from loadtest.crowd.delay import TIMED_SECONDS, Timing
from loadtest.crowd.dialer import Dialer, name_of, socket_allowance
from loadtest.crowd.options import CrowdOptions, SocketTarget
from loadtest.crowd.totals import CountCheck, CrowdSnapshot, CrowdTotals, check_counts
from loadtest.crowd.viewer import (
    OVERLOADED,
    CrowdConnection,
    ReceivedCount,
    RoomView,
    SharedConnection,
)

HANDSHAKES_AT_ONCE = 64
JOINS_PER_TURN = 16
TOKEN_SECONDS = 86_400
# A server that sheds is answering, so a viewer keeps trying it for this many times its patience.
SHED_PATIENCE = 5


@dataclass(slots=True, eq=False)
class CrowdViewer:
    room: RoomView
    name: str  # as the server knows them
    identity: str
    # Counts up with each attempt, so that a retry goes to the next server.
    turn: int
    connection: CrowdConnection | None = None
    has_joined: bool = False
    # When it first tried to get in, if the server shed it.
    shed_since: float | None = None
    last_noted: ReceivedCount | None = None


class Crowd:
    """Every viewer is a different person with one socket, so the truth is a head count.

    `on_count(room, count)` hears each count that differs from the room's previous message.
    """

    def __init__(
        self,
        crowd_options: CrowdOptions,
        on_count: Callable[[str, ReceivedCount], None] = lambda room, count: None,
    ) -> None:
        socket_allowance()
        self._crowd_options = crowd_options
        self._targets = crowd_options.targets()
        self._on_count = on_count
        self._random = random.Random(crowd_options.seed)
        self._name = secrets.token_hex(4)
        self._serial = itertools.count()
        self._dialer = Dialer()
        self._handshakes = asyncio.Semaphore(HANDSHAKES_AT_ONCE)
        self._totals = CrowdTotals()
        self._rooms: dict[str, RoomView] = {}
        self._viewers: list[CrowdViewer] = []
        self._entering: dict[CrowdViewer, asyncio.Task[None]] = {}
        self._likes: Counter[str] = Counter()
        self._timed_until = 0.0
        self._random_churn: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.leave()

    async def join(self, rooms: Sequence[str], per_second: float | None = None) -> None:
        """Add a viewer for each room name. Returns when each has a count or has failed."""
        entries = []
        async for index in paced(len(rooms), per_second):
            # Wait for a free handshake first, so that waiting viewers take no memory.
            async with self._handshakes:
                entries.append(self._add(rooms[index]))
            if index % JOINS_PER_TURN == 0:
                await asyncio.sleep(0)
        if entries:
            await asyncio.wait(entries)

    async def leave(self, viewers: int | None = None) -> None:
        """That many leave, picked at random; or everybody."""
        for _ in range(len(self._viewers) if viewers is None else viewers):
            self._remove(self._random.randrange(len(self._viewers)))
        await asyncio.sleep(0)

    async def churn(self, per_second: float, seconds: float) -> None:
        """Each second, that many leave and as many others join. Rooms keep their rough sizes."""
        rooms = [viewer.room.name for viewer in self._viewers]
        async for _ in paced(round(per_second * seconds), per_second):
            if not self._viewers:
                return
            index = self._random.randrange(len(self._viewers))
            # Somebody who is still on the way in stays, or their failure would go unseen.
            # One who was shed has been answered, and may give up.
            viewer = self._viewers[index]
            if viewer.has_joined or viewer.shed_since is not None:
                self._remove(index)
            self._add(self._random.choice(rooms))

    async def start_random_churn(self, room: str, per_second: float) -> None:
        """Arrivals and departures as two independent Poisson processes, each of that rate."""
        self._random_churn = asyncio.create_task(self._come_and_go(room, per_second))

    async def stop_random_churn(self) -> None:
        """Returns when the last arrivals are in."""
        if self._random_churn is not None:
            self._random_churn.cancel()
        if self._entering:
            await asyncio.wait(self._entering.values())

    async def like(self, per_second: float, seconds: float) -> None:
        """Viewers take turns to add that many likes a second between them."""
        async for turn in paced(round(per_second * seconds), per_second):
            if not self._viewers:
                return
            viewer = self._viewers[turn % len(self._viewers)]
            if viewer.connection is not None:
                viewer.connection.like()
                self._totals.likes += 1
                self._likes[viewer.room.name] += 1

    async def totals(self) -> CrowdTotals:
        return self._totals + CrowdTotals()

    async def cpu_seconds(self) -> float:
        return time.process_time()

    def truth(self) -> Counter[str]:
        """Viewers by room, with those who are trying to connect."""
        return Counter(viewer.room.name for viewer in self._viewers)

    async def snapshot(self) -> CrowdSnapshot:
        last_told: Counter[tuple[str, int | None, int]] = Counter()
        for viewer in self._viewers:
            last = viewer.connection.last if viewer.connection else None
            if last is None or last.stale:
                last_told[viewer.room.name, None, 0] += 1
            else:
                last_told[viewer.room.name, last.count, last.likes] += 1
        return CrowdSnapshot(self.truth(), self._likes.copy(), last_told)

    async def last_counts(self) -> set[int | None]:
        """Every count that some open socket was last sent. None stands for a stale one."""
        lasts = (viewer.connection.last for viewer in self._viewers if viewer.connection)
        return {None if last is None or last.stale else last.count for last in lasts}

    async def unchanged_counts(self) -> set[int]:
        """The fresh counts of sockets that have been sent nothing since the last call."""
        counts = set()
        for viewer in self._viewers:
            if (connection := viewer.connection) and (last := connection.last):
                if viewer.last_noted is last and not last.stale:
                    counts.add(last.count)
                viewer.last_noted = last
        return counts

    async def verdict(self) -> CountCheck:
        return check_counts([await self.snapshot()], self._crowd_options.open_rooms)

    async def settle(self, within: float) -> CountCheck:
        return await settle(self.verdict, within)

    async def start_timing(self) -> None:
        """Call this on a settled crowd. It forgets earlier timings."""
        self._timed_until = time.monotonic() + TIMED_SECONDS
        for room in self._rooms.values():
            room.timing = Timing()
        for viewer in self._viewers:
            if (connection := viewer.connection) and connection.last:
                connection.pushes = 0
                viewer.room.timing.start = connection.last.recent

    async def timings(self) -> dict[str, Timing]:
        """Not of open rooms, where a stranger's join would pass for one of the crowd's."""
        untimed = self._crowd_options.open_rooms
        return {name: room.timing for name, room in self._rooms.items() if name not in untimed}

    async def most_pushes(self) -> int:
        """The most pushes that one open socket has had since timing began."""
        return max((v.connection.pushes for v in self._viewers if v.connection), default=0)

    async def _come_and_go(self, room: str, per_second: float) -> None:
        # Nothing else draws from this, so one seed gives every server the same schedule.
        schedule = random.Random(self._crowd_options.seed)
        due = time.monotonic()
        while True:
            due += schedule.expovariate(2 * per_second)
            await asyncio.sleep(max(due - time.monotonic(), 0))
            if schedule.random() < 0.5:
                self._add(room)
            elif self._totals.connected:
                self._remove(self._pick_connected())

    def _pick_connected(self) -> int:
        while True:
            index = self._random.randrange(len(self._viewers))
            if self._viewers[index].connection is not None:
                return index

    def _add(self, name: str) -> asyncio.Task[None]:
        if name not in self._rooms:
            self._rooms[name] = RoomView(name, self._on_count)
        serial = next(self._serial)
        viewer = CrowdViewer(self._rooms[name], *self._identify(self._person(serial)), turn=serial)
        self._viewers.append(viewer)
        return self._send_in(viewer)

    def _person(self, serial: int) -> str:
        return f"{self._name}-{serial}"

    def _identify(self, person: str) -> tuple[str, str]:
        """The viewer's id, and the query that gives it."""
        if self._crowd_options.jwt_key is None:
            return f"guest:{person}", f"guest={person}"
        claims = {"sub": person, "exp": int(time.time()) + TOKEN_SECONDS, **self._claims(person)}
        claims |= self._crowd_options.claims
        return person, f"token={jwt.encode(claims, self._crowd_options.jwt_key, 'HS256')}"

    def _claims(self, person: str) -> dict[str, object]:
        return {}

    def _remove(self, index: int) -> None:
        viewers = self._viewers
        viewers[index], viewers[-1] = viewers[-1], viewers[index]
        viewer = viewers.pop()
        if entry := self._entering.pop(viewer, None):
            entry.cancel()
        if viewer.connection is not None:
            viewer.connection.leave()
            self._totals.connected -= 1

    def _send_in(self, viewer: CrowdViewer) -> asyncio.Task[None]:
        entry = self._entering[viewer] = asyncio.create_task(self._enter(viewer))
        return entry

    async def _enter(self, viewer: CrowdViewer) -> None:
        options, began = self._crowd_options, time.monotonic()
        if viewer.has_joined:
            await asyncio.sleep(self._usual_wait())
        while why := await self._attempt(viewer):
            waited = time.monotonic() - began
            # One who never got in gives up in the end, so that `join` returns.
            patience = options.patience * (SHED_PATIENCE if why == OVERLOADED else 1)
            is_patient = viewer.has_joined or waited < patience
            if is_patient and why == OVERLOADED:
                self._totals.shed += 1
                viewer.shed_since = began
                backoff = retry_delay(waited, self._random, shed=True)
                await asyncio.sleep(backoff if options.backs_off else self._usual_wait())
            elif is_patient and options.reconnect:
                self._totals.setbacks[why] += 1
                await asyncio.sleep(self._usual_wait())
            else:
                self._fail(viewer, why)
                break
        del self._entering[viewer]

    def _usual_wait(self) -> float:
        return self._random.uniform(0, self._crowd_options.retry_within)

    async def _attempt(self, viewer: CrowdViewer) -> str | None:
        """Connect once. Returns why that failed, if it did."""
        target = self._targets[viewer.turn % len(self._targets)]
        viewer.turn += 1
        query = viewer.identity + ("&resume=1" if viewer.has_joined else "")
        if self._crowd_options.query:
            query += f"&{self._crowd_options.query}"
        connection = self._connection(viewer, target, query)
        try:
            async with asyncio.timeout(self._crowd_options.patience):
                async with self._handshakes:
                    connection.socket = await self._dialer.dial(target, connection)
                    await connection.answered
                await connection.admitted
            if connection.ended is None:
                self._admit(viewer, connection)
            return connection.ended
        except OSError as error:
            return name_of(error)
        finally:
            if viewer.connection is not connection:
                connection.leave()

    def _connection(self, viewer: CrowdViewer, target: SocketTarget, query: str) -> CrowdConnection:
        dialect = SharedConnection if self._crowd_options.shared else CrowdConnection
        return dialect(viewer.room, self._totals, target, query)

    def _admit(self, viewer: CrowdViewer, connection: CrowdConnection) -> None:
        viewer.connection = connection
        connection.on_end = partial(self._dropped, viewer)
        self._totals.connected += 1
        if viewer.has_joined:
            self._totals.reconnects += 1
            return
        viewer.has_joined = True
        self._totals.joins += 1
        if connection.sent_at < self._timed_until:
            timing = viewer.room.timing
            timing.joins.append(connection.sent_at)
            if viewer.shed_since is not None:
                timing.shed_for[connection.sent_at] = connection.sent_at - viewer.shed_since

    def _dropped(self, viewer: CrowdViewer, why: str) -> None:
        viewer.connection = None
        self._totals.connected -= 1
        if self._crowd_options.reconnect:
            self._totals.setbacks[why] += 1
            self._send_in(viewer)
        else:
            self._fail(viewer, why)

    def _fail(self, viewer: CrowdViewer, why: str) -> None:
        self._totals.failures[why] += 1
        self._viewers.remove(viewer)


async def settle(verdict: Callable[[], Awaitable[CountCheck]], within: float) -> CountCheck:
    """Ask until every viewer's last count is the truth, or the time is up."""
    deadline = time.monotonic() + within
    while not (latest := await verdict()).exact and time.monotonic() < deadline:
        await asyncio.sleep(0.05 + latest.viewers / 100_000)
    return latest


async def paced(steps: int, per_second: float | None) -> AsyncIterator[int]:
    """Step on a fixed schedule: a slow server does not slow the arrivals."""
    began = time.monotonic()
    for step in range(steps):
        if per_second and (early := began + step / per_second - time.monotonic()) > 0:
            await asyncio.sleep(early)
        yield step
