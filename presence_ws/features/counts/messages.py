"""The `count` message to viewers, and their `add`."""

import re
from collections.abc import Collection, Sequence

import orjson

from presence_ws.features.counts.additions import Add, Additions
from presence_ws.features.counts.topics import RoomState, RoomTopics
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.message_types import MessageType, OpenPage
from presence_ws.gateway.messages import BadMessage, Fields, room_in, shortest
from presence_ws.settings import Settings
from presence_ws.transport.frames import text_frame

MAX_ADD = 100
MAX_SUM = 10**12
_SENDER = re.compile(r"[A-Za-z0-9_-]{1,64}")
FIGURES = ("count", "recent", "total")


def shown_counters(settings: Settings) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*settings.counter, *settings.public_counter)))


def figure_of(state: RoomState, name: str) -> int:
    """One of FIGURES, or a counter."""
    figures = state.figures
    match name:
        case "count":
            return figures.viewers
        case "recent":
            return figures.recent
        case "total":
            return max(figures.total, figures.viewers)
    return figures.counters.get(name, 0)


def shown_figures(state: RoomState) -> dict[str, int]:
    """FIGURES, or what stands in their place."""
    if state.hidden:
        return {"hidden": True}
    figures = state.figures
    return {"count": figures.viewers, "recent": figures.recent, "total": figure_of(state, "total")}


def count_message(state: RoomState, counters: Sequence[str], interval: float) -> bytes:
    room, figures, stale, _ = state
    message = {
        "type": "count",
        "room": room,
        **shown_figures(state),
        "counters": {name: figures.counters.get(name, 0) for name in counters},
        "interval": shortest(interval),
    }
    if stale:
        message["stale"] = True
    return orjson.dumps(message)


def parse_add(room: str, fields: Fields, counters: Collection[str]) -> Add:
    counter, by = fields.get("counter"), fields.get("by", 1)
    sender, total = fields.get("sender"), fields.get("sum")
    if not isinstance(counter, str) or counter not in counters:
        allowed = ", ".join(counters) or "there are none"
        raise BadMessage(f"counter must be one that viewers may add to ({allowed})")
    if type(by) is not int or not 1 <= by <= MAX_ADD:
        raise BadMessage(f"by must be an integer from 1 to {MAX_ADD}")
    if sender is None and total is None:
        return Add(room, counter, by)
    if not isinstance(sender, str) or not _SENDER.fullmatch(sender):
        raise BadMessage("sender is 1 to 64 of A-Z, a-z, 0-9, '_' and '-', and comes with sum")
    if type(total) is not int or not by <= total <= MAX_SUM:
        raise BadMessage("sum must be an integer: all that this sender has added, with this by")
    return Add(room, counter, by, sender, total)


def add_type(
    topics: RoomTopics, additions: Additions, admission: Admission
) -> MessageType[OpenPage, Add]:
    counters = topics.sync.store.settings.counter

    def parse(fields: Fields) -> Add:
        return parse_add(room_in(fields), fields, counters)

    def handle(page: OpenPage, add: Add) -> None:
        subscription = page.joined(add.room)
        address = None if page.client == subscription.viewer else page.client
        # An observer creates no room by entering, but does by adding to its counter.
        if address and not subscription.status and topics.open(add.room).is_blank:
            admission.new_rooms.create(address, add.room)

        def acknowledge() -> None:
            named = {"room": add.room, "counter": add.counter, "sender": add.sender}
            page.socket.send(text_frame(orjson.dumps({"type": "added", **named, "sum": add.sum})))

        additions.add(add, subscription.viewer, acknowledge)

    return MessageType("add", parse, handle, subject=("room", "counter"))
