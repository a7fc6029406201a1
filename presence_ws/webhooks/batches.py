"""From the streams' pages to request bodies: what a receiver is told, and in how many POSTs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import orjson

from presence_ws.presence.events import RESET, Event, StreamPosition
from presence_ws.webhooks.consumer import EventPage
from presence_ws.webhooks.event_filter import EventFilter

MAX_EVENTS = 500
MAX_AGE_MS = 24 * 3600 * 1000

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def without_expired(page: EventPage, event_filter: EventFilter, now: int) -> EventPage:
    """Give up on the page's oldest events. Those that the receiver wanted count as lost."""
    fresh = (i for i, event in enumerate(page.events) if event.at > now - MAX_AGE_MS)
    cut = next(fresh, len(page.events))
    lost = page.lost + len(event_filter.wanted(page.events[:cut]))
    # A reset that expires is still owed.
    lost = lost or int(page.up_to(page.after + cut).reset > 0)
    return page._replace(events=page.events[cut:], lost=lost)


def cut_to(page: EventPage, event_filter: EventFilter, size: int) -> EventPage:
    """As much of the page as holds `size` events that the receiver wants."""
    beyond = event_filter.wanted(page.events)[size:] if len(page.events) > size else []
    return page.up_to(beyond[0].number - 1) if beyond else page


@dataclass
class Batch:
    """One POST. It holds whole pages, so that its outcome settles each of them."""

    pages: list[EventPage] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def pack(pages: Iterable[EventPage], event_filter: EventFilter, size: int) -> list[Batch]:
    """Batches of up to `size` events.

    A page with nothing to send is an empty batch of its own, so that it waits for no answer.
    """
    batches: list[Batch] = []
    empty: list[Batch] = []
    for page in pages:
        if not (events := event_filter.wanted(page.events)):
            empty.append(Batch([page]))
            continue
        if not batches or len(batches[-1].events) + len(events) > size:
            batches.append(Batch())
        batches[-1].pages.append(page)
        batches[-1].events += events
    return batches + empty


def body(events: Iterable[Event]) -> bytes:
    return orjson.dumps({"events": [_public(event) for event in events]})


def reset_body(positions: Iterable[StreamPosition], now: int) -> bytes:
    """The id is the same on every node and for every retry, until more is lost."""
    losses = [(p.epoch, p.told, p.missed, p.missed and p.cursor) for p in positions]
    return notice_body(RESET, hashlib.sha256(orjson.dumps(losses)).hexdigest()[:24], now)


def notice_body(kind: str, unique: str, now: int) -> bytes:
    """An event that is about the delivery itself, and is in no stream."""
    notice_id = f"{unique}-{kind.removeprefix('presence.')}"
    return orjson.dumps({"events": [{"id": notice_id, "type": kind, "at": _rfc3339(now)}]})


def _public(event: Event) -> dict[str, str]:
    fields = {"id": event.id, "type": event.type, "at": _rfc3339(event.happened_at)}
    if event.viewer is not None:
        fields["viewer"] = event.viewer
    if event.room is not None:
        fields["room"] = event.room
    if event.type.startswith("show."):
        fields["show"] = event.detail
    return fields


@lru_cache(256)
def _rfc3339(milliseconds: int) -> str:
    moment = _UNIX_EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
