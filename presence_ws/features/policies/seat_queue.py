"""What one node asks of one shard about seats. seats.lua has the rules."""

from collections import OrderedDict
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from presence_ws.presence.outbox import BATCH, MAX_INCREMENTS, take_oldest

Seat = tuple[str, str]  # a room and a viewer


class SeatRequest(NamedTuple):
    room: str
    viewer: str
    guest: str | None = None  # the id of the browser
    device: str | None = None  # only of a user, and only if it can be known again
    resume: bool = False
    by_beat: bool = False


class Verdict(Enum):
    GRANTED = "granted"
    FULL = "full"
    REPLACED = "replaced"
    UNKNOWN = "unknown"  # Redis is away, or may lack viewers who have seats
    WAIT = "wait"  # The seat is theirs once the guest that they were has gone.


OnVerdict = Callable[[Verdict], None]


class SeatQueue:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._asks: dict[SeatRequest, list[OnVerdict]] = {}
        self._unused: dict[Seat, None] = {}
        self._kept: dict[Seat, None] = {}
        self._sent_asks: list[tuple[SeatRequest, list[OnVerdict]]] = []
        self._sent_kept: list[tuple[Seat, None]] = []
        self._answered: list[tuple[list[OnVerdict], Verdict]] = []
        # When each left this node, until Redis has answered after the end of their grace period.
        self._left_at: OrderedDict[Seat, float] = OrderedDict()

    def waiting(self) -> int:
        return max(len(self._asks), len(self._unused), len(self._kept))

    def ask(self, request: SeatRequest, on_verdict: OnVerdict) -> None:
        self._asks.setdefault(request, []).append(on_verdict)

    def give_back(self, seat: Seat) -> None:
        """It was granted and not taken. If this is lost, the reservation ends by itself."""
        if len(self._unused) < MAX_INCREMENTS:
            self._unused[seat] = None

    def note_leave(self, seat: Seat, now: float) -> None:
        self.forget_leave(seat)
        self._left_at[seat] = now
        if len(self._left_at) > MAX_INCREMENTS:
            self.forget_leave(next(iter(self._left_at)))

    def forget_leave(self, seat: Seat) -> None:
        self._left_at.pop(seat, None)
        self._kept.pop(seat, None)

    def is_in_grace(self, seat: Seat, now: float) -> bool:
        return seat in self._left_at and now < self._left_at[seat] + self._grace

    def add_to(self, request: dict[str, Any]) -> None:
        if not self.waiting():
            return
        self._sent_asks = take_oldest(self._asks, BATCH)
        self._sent_kept = take_oldest(self._kept, BATCH)
        request["seats"] = {
            "unused": [seat for seat, _ in take_oldest(self._unused, BATCH)],
            "kept": [seat for seat, _ in self._sent_kept],
            "asks": [
                {name: value for name, value in ask._asdict().items() if value}
                for ask, _ in self._sent_asks
            ],
        }

    def on_failure(self) -> None:
        """What was sent goes again, and first."""
        later, self._asks = self._asks, dict(self._sent_asks)
        for request, callbacks in later.items():
            self._asks.setdefault(request, []).extend(callbacks)
        self._kept.update(self._sent_kept)
        self._sent_asks, self._sent_kept = [], []

    def on_outage(self) -> None:
        asks, self._asks = self._asks, {}
        self._answered += [(callbacks, Verdict.UNKNOWN) for callbacks in asks.values()]
        self.announce_verdicts()

    def on_reply(self, reply: dict[str, Any], now: float, *, was_interrupted: bool) -> None:
        """After an outage or a loss, those who left meanwhile get time to come back."""
        if "verdicts" not in reply:
            self.on_failure()
        answered, self._sent_asks, self._sent_kept = self._sent_asks, [], []
        if was_interrupted:
            self._kept = dict.fromkeys(self._left_at)
        elif reply["recovering"]:
            self._kept.update(dict.fromkeys(self._pop_past_grace(now)))
        elif not self._kept:
            self._pop_past_grace(now)
        for (_, callbacks), verdict in zip(answered, reply.get("verdicts", ()), strict=True):
            self._answered.append((callbacks, Verdict(verdict)))

    def announce_verdicts(self) -> None:
        """After the reply's removals, which are about earlier connections."""
        answered, self._answered = self._answered, []
        for callbacks, verdict in answered:
            for on_verdict in callbacks:
                on_verdict(verdict)

    def _pop_past_grace(self, now: float) -> list[Seat]:
        seats = []
        while self._left_at and not self.is_in_grace(next(iter(self._left_at)), now):
            seats.append(self._left_at.popitem(last=False)[0])
        return seats
