"""One guest's page, with the timers and the fallback of client/src/connection.js."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import orjson

from loadtest.crowd.arrival import LOOK_EVERY, ArrivalClock, DatedConnection
from loadtest.crowd.backoff import retry_delay
from loadtest.crowd.band import Attendance, RoomLog
from loadtest.crowd.dialer import Dialer
from loadtest.crowd.options import SocketTarget
from loadtest.crowd.totals import CrowdTotals
from loadtest.crowd.viewer import NEVER_COUNTED, ReceivedCount, RoomView
from loadtest.overload.http import HttpConnection, http_request, problem_code
from presence_ws.presence.store import RENEWALS_PER_LEASE
from presence_ws.settings import Settings

# As in presence.js: the wait for a first count, the closes that end a page's tries, the close that
# slows them, and the outage after which a page that had a socket falls back to heartbeats.
PATIENCE = 8.0
FINAL = (1009, 4400, 4403)
LIMITED = 4429
FALL_BACK_AFTER = 12.0

DEFAULTS = Settings()
RESTARTING = 1012
# A stopped node's viewers stay for what is left of its lease.
LEAST_LEASE_LEFT = DEFAULTS.lease - DEFAULTS.lease / RENEWALS_PER_LEASE


def watchdog_after(interval: float) -> float:
    return interval * 1.5 + 2


@dataclass
class PageTotals:
    watchdogs: int = 0
    # Seconds without a message, on a socket that has had one.
    longest_silence: float = 0
    first_count_timeouts: int = 0
    fallbacks: int = 0
    # By close code and reason, or by status and code.
    refusals: Counter[str] = field(default_factory=Counter)
    # Sockets that ended after their first count, in the same way.
    drops: Counter[str] = field(default_factory=Counter)


class PageClient:
    """What the pages of one process share."""

    def __init__(self, url: str, seed: int, grace: float) -> None:
        self.grace = grace
        self.target = SocketTarget.parse(url)
        self.random = random.Random(seed)
        self.dialer = Dialer()
        self.clock = ArrivalClock()
        self.logs: dict[str, RoomLog] = defaultdict(RoomLog)
        self.totals = PageTotals()
        self.socket_totals = CrowdTotals()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class GuestPage:
    def __init__(self, browser: PageClient, room: RoomView, guest: str) -> None:
        self.room = room
        # The last count on the present socket.
        self.shown: ReceivedCount | None = None
        # A heartbeat has been answered, and no socket has taken over since.
        self.polled = False
        self._browser = browser
        self._query = f"guest={guest}"
        self._log = browser.logs[room.name]
        self._attendance = Attendance(self._log)
        self._connection: DatedConnection | None = None
        self._dialing: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None
        self._tab = 0  # a new id for each run of heartbeats
        self._timer: asyncio.TimerHandle | None = None
        self._had_socket = self._resume = False
        self._lost_at: float | None = None
        self._heard_at = 0.0
        self._heartbeat_holds_until = 0.0
        self._connect()

    def leave(self) -> None:
        self._hang_up()
        self._stop_polling()
        now = monotonic()
        self._attendance.leaves(now, max(now, self._heartbeat_holds_until) + self._browser.grace)

    def note_silence(self, until: float) -> None:
        totals = self._browser.totals
        if self.shown is not None and until - self._heard_at > totals.longest_silence:
            totals.longest_silence = until - self._heard_at

    def _wait(self, action: Callable[[], None], delay: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, action)

    def _address(self) -> str:
        return self._query + ("&resume=1" if self._resume else "")

    def _connect(self) -> None:
        browser, query = self._browser, f"{self._address()}&status=online"
        self._connection = DatedConnection(
            self.room, browser.socket_totals, browser.target, query, browser.clock, self._on_count
        )
        self._connection.on_end = self._on_end
        self._wait(self._on_no_count, PATIENCE)
        self._attendance.asks(monotonic())
        self._dialing = browser.start(self._dial(self._connection))

    async def _dial(self, connection: DatedConnection) -> None:
        try:
            connection.socket = await self._browser.dialer.dial(self._browser.target, connection)
        except OSError as error:
            if connection is self._connection:
                self._on_end(type(error).__name__)

    def _on_count(self, said: ReceivedCount, earliest: float, latest: float) -> None:
        self._log.note(said.count, said.stale, earliest, latest)
        self.note_silence(earliest)
        if self.shown is None:
            self._had_socket = True
            self._stop_polling()
            self._receive(said.stale)
            self._wait(self._watch, watchdog_after(said.interval))
        self.shown, self._heard_at = said, latest

    def _receive(self, stale: bool) -> None:
        self._resume, self._lost_at = True, None
        self._attendance.is_admitted(monotonic(), stale)

    def _watch(self) -> None:
        """The watchdog. Setting a timer for every message would cost more than reading it."""
        assert self.shown is not None
        left = self._heard_at + watchdog_after(self.shown.interval) - self._browser.clock.read_up_to
        if left > 0:
            self._wait(self._watch, max(left, LOOK_EVERY))
        else:
            self._browser.totals.watchdogs += 1
            self._retry()

    def _on_no_count(self) -> None:
        # Neither a request that the crowd sent late nor an answer that it has yet to read counts.
        assert self._connection is not None
        left = self._connection.sent_at + PATIENCE - self._browser.clock.read_up_to
        if left > 0:
            self._wait(self._on_no_count, max(left, LOOK_EVERY))
        else:
            self._browser.totals.first_count_timeouts += 1
            self._retry()

    def _on_end(self, why: str) -> None:
        totals = self._browser.totals
        (totals.refusals if self.shown is None else totals.drops)[why] += 1
        if self.shown is None and why in NEVER_COUNTED:
            self._attendance.is_refused()
        if why.startswith("close "):
            _, code, *reason = why.split()
            self._retry(int(code), *reason[:1])
        else:
            self._retry()

    def _retry(self, code: int = 0, reason: str = "") -> None:
        if self.shown is not None:
            still_counted = LEAST_LEASE_LEFT if code == RESTARTING else 0
            self._attendance.loses_link(self._browser.clock.read_up_to + still_counted)
        self._hang_up()
        if code in FINAL:
            self._stop_polling()
            return
        self._wait(self._connect, self._delay(reason, slow=self.polled or code == LIMITED))
        is_blocked = not self._had_socket or self._down_for() > FALL_BACK_AFTER
        if is_blocked and not reason and self._polling is None:
            self._browser.totals.fallbacks += 1
            self._tab += 1
            self._polling = self._browser.start(self._poll())

    def _down_for(self) -> float:
        now = monotonic()
        self._lost_at = self._lost_at or now
        return now - self._lost_at

    def _delay(self, refusal: str, *, slow: bool) -> float:
        shed = refusal == "overloaded"
        return retry_delay(self._down_for(), self._browser.random, slow=slow, shed=shed)

    def _hang_up(self) -> None:
        self.note_silence(self._browser.clock.read_up_to)
        for pending in (self._timer, self._dialing):
            if pending is not None:
                pending.cancel()
        if self._connection is not None:
            self._connection.leave()
        self._connection = self.shown = None

    async def _poll(self) -> None:
        while True:
            self._attendance.asks(monotonic())
            self._heartbeat_holds_until = monotonic() + DEFAULTS.timeout
            status, body, arrival = await self._heartbeat("online", self._tab)
            if status == 200:
                said = ReceivedCount.parse(orjson.loads(body))
                self._log.note(said.count, said.stale, *arrival)
                self.polled = True
                self._receive(said.stale)
                await asyncio.sleep(said.interval)
                continue
            code = problem_code(body)
            self._browser.totals.refusals[f"heartbeat {status or 'unanswered'} {code}".strip()] += 1
            self._attendance.loses_link(monotonic())
            if code:
                self._attendance.is_refused()
            if 4000 + status in FINAL:
                self._hang_up()
                return
            await asyncio.sleep(self._delay(code, slow=4000 + status == LIMITED))

    def _stop_polling(self) -> None:
        if self._polling is not None:
            self._polling.cancel()
            self._browser.start(self._say_goodbye(self._tab))
        self._polling, self.polled = None, False

    async def _say_goodbye(self, tab: int) -> None:
        await self._heartbeat("offline", tab)

    async def _heartbeat(self, status: str, tab: int) -> tuple[int, bytes, tuple[float, float]]:
        """The answer's status, which is 0 if none came in time, its body, and when it came."""
        browser = self._browser
        answer = 0, b"", (0.0, 0.0)

        def on_answer(http_status: int, body: bytes) -> bool:
            nonlocal answer
            answer = http_status, body, browser.clock.arrival()
            return False

        path = f"/v1/rooms/{self.room.name}/heartbeat?{self._address()}&tab={tab}"
        request = http_request(browser.target, "POST", path, body=f'{{"status":"{status}"}}')
        connection = HttpConnection(request, on_answer)
        try:
            async with asyncio.timeout(PATIENCE):
                await browser.dialer.dial(browser.target, connection)
                await connection.closed.wait()
        except OSError:
            pass
        finally:
            connection.close()
        return answer
