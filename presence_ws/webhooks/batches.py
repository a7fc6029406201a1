"""From the streams' pages to request bodies: what a receiver is told, and in how many POSTs."""

import fnmatch
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import orjson

from presence_ws.settings.checks import EVENT_TYPES
from presence_ws.store.consumer import EventPage
from presence_ws.store.events import RESET, Event, StreamPosition

MAX_EVENTS = 500
MAX_AGE_MS = 24 * 3600 * 1000

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def wanted_types(globs: Iterable[str]) -> frozenset[str]:
    """Public types only: the streams also carry events that are meant for the archiver.

    The shards' resets are left out too, since one is sent for them all.
    """
    return frozenset(kind for glob in globs for kind in fnmatch.filter(EVENT_TYPES, glob)) - {RESET}


def without_expired(page: EventPage, types: frozenset[str], now: int) -> EventPage:
    """Give up on the page's oldest events. Those that the receiver wanted count as lost."""
    fresh = (i for i, event in enumerate(page.events) if event.at > now - MAX_AGE_MS)
    cut = next(fresh, len(page.events))
    lost = page.lost + sum(event.type in types for event in page.events[:cut])
    # A reset that expires is still owed.
    lost = lost or int(page.up_to(page.after + cut).reset > 0)
    return page._replace(events=page.events[cut:], lost=lost)


@dataclass
class Batch:
    """One POST. It holds whole pages, so that its outcome settles each of them."""

    pages: list[EventPage] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def pack(pages: Iterable[EventPage], types: frozenset[str], size: int) -> list[Batch]:
    """Batches of up to `size` events."""
    batches: list[Batch] = []
    for page in pages:
        events = [event for event in page.events if event.type in types]
        if not batches or len(batches[-1].events) + len(events) > size:
            batches.append(Batch())
        batches[-1].pages.append(page)
        batches[-1].events += events
    return batches


def body(events: Iterable[Event]) -> bytes:
    return orjson.dumps({"events": [_public(event) for event in events]})


def reset_body(positions: Iterable[StreamPosition], now: int) -> bytes:
    """The id is the same on every node and for every retry, until more is lost."""
    losses = [(p.epoch, p.told, p.missed, p.missed and p.cursor) for p in positions]
    reset_id = hashlib.sha256(orjson.dumps(losses)).hexdigest()[:24] + "-reset"
    return orjson.dumps({"events": [{"id": reset_id, "type": RESET, "at": _rfc3339(now)}]})


def _public(event: Event) -> dict[str, str]:
    fields = {"id": event.id, "type": event.type, "at": _rfc3339(event.at)}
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
