"""What one node asks of one group about seats. seats.lua has the rules."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from presence_ws.presence.outbox import BATCH, MAX_INCREMENTS, take_oldest
from presence_ws.presence.waiters import Turn

Seat = tuple[str, str]  # a room and a viewer


class SeatRequest(NamedTuple):
    room: str
    viewer: str
    guest: str | None = None  # the id of the browser
    device: str | None = None  # only of a user, and only if it can be known again
    resume: bool = False
    by_beat: bool = False
    may_wait: bool = False  # If the room has a line, they join it rather than be refused.
    is_host: bool = False


class Verdict(Enum):
    GRANTED = "granted"
    CALLED = "called"  # granted, to somebody who has waited
    FULL = "full"
    REPLACED = "replaced"
    UNKNOWN = "unknown"  # Redis is away, or may lack viewers who have seats


Answer = Verdict | Turn
OnVerdict = Callable[[Answer], None]


def _answer_in(verdict: str | list[Any]) -> Answer:
    return Verdict(verdict) if isinstance(verdict, str) else Turn(*map(int, verdict))


class SeatQueue:
    """A Rider."""

    def __init__(self) -> None:
        self._asks: dict[SeatRequest, list[OnVerdict]] = {}
        self._unused: dict[Seat, None] = {}
        self._sent: list[tuple[SeatRequest, list[OnVerdict]]] = []

    def ask(self, request: SeatRequest, on_verdict: OnVerdict) -> None:
        self._asks.setdefault(request, []).append(on_verdict)

    def give_back(self, seat: Seat) -> None:
        """It was granted and not taken. If this is lost, the reservation ends by itself."""
        if len(self._unused) < MAX_INCREMENTS:
            self._unused[seat] = None

    def waiting(self) -> int:
        return max(len(self._asks), len(self._unused))

    def add_to(self, request: dict[str, Any], *, may_ask: bool) -> None:
        if may_ask and self.waiting():
            self._sent = take_oldest(self._asks, BATCH)
            request["seats"] = {
                "unused": [seat for seat, _ in take_oldest(self._unused, BATCH)],
                "asks": [
                    {name: value for name, value in ask._asdict().items() if value}
                    for ask, _ in self._sent
                ],
            }

    def on_failure(self, *, is_down: bool) -> None:
        """What was sent goes again, and first."""
        later, self._asks, self._sent = self._asks, dict(self._sent), []
        for request, callbacks in later.items():
            self._asks.setdefault(request, []).extend(callbacks)
        for _, callbacks in take_oldest(self._asks, len(self._asks) * is_down):
            for on_verdict in callbacks:
                on_verdict(Verdict.UNKNOWN)

    def on_reply(self, reply: dict[str, Any], *, new_epoch: bool) -> None:
        if self._sent and "verdicts" not in reply:
            self.on_failure(is_down=False)
        answered, self._sent = self._sent, []
        for (_, callbacks), verdict in zip(answered, reply.get("verdicts", ()), strict=True):
            for on_verdict in callbacks:
                on_verdict(_answer_in(verdict))
