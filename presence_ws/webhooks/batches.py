"""From the streams' pages to request bodies: what a receiver is told, and in how many POSTs."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import orjson

from presence_ws.settings.checks import EVENT_TYPES
from presence_ws.store.consumer import EventPage
from presence_ws.store.events import Event

RESET = "presence.reset"
MAX_EVENTS = 500
MAX_AGE_MS = 24 * 3600 * 1000

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def wanted_types(globs: Iterable[str]) -> frozenset[str]:
    """Public types only: the streams also carry events that are meant for the archiver."""
    return frozenset(kind for glob in globs for kind in fnmatch.filter(EVENT_TYPES, glob)) | {RESET}


def without_expired(page: EventPage, types: frozenset[str], now: int) -> EventPage:
    """Give up on the page's oldest events. Those that the receiver wanted count as lost."""
    fresh = (i for i, event in enumerate(page.events) if event.at > now - MAX_AGE_MS)
    cut = next(fresh, len(page.events))
    lost = page.lost + sum(event.type in types for event in page.events[:cut])
    return page._replace(events=page.events[cut:], lost=lost)


@dataclass
class Batch:
    """One POST. It holds whole pages, so that its outcome settles each of them."""

    pages: list[EventPage] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    reset: dict[str, str] | None = None

    def __len__(self) -> int:
        return len(self.events) + bool(self.reset)

    def add(self, page: EventPage, events: Sequence[Event], now: int) -> None:
        self.pages.append(page)
        # Each shard notices a loss for itself, but one reset says it all.
        if page.lost:
            reset_id = f"{page.epoch}-{page.shard}-{page.after}-reset"
            self.reset = {"id": reset_id, "type": RESET, "at": _rfc3339(now)}
        for event in events:
            if event.type == RESET:
                self.reset = _public(event)
            else:
                self.events.append(event)

    def body(self) -> bytes:
        events = [self.reset] if self.reset else []
        return orjson.dumps({"events": events + [_public(event) for event in self.events]})


def pack(
    pages: Iterable[EventPage],
    types: frozenset[str],
    size: int,
    failures: Mapping[int, int],
    now: int,
) -> list[Batch]:
    """Batches of up to `size` events and a reset, those most likely to succeed first.

    A shard that has failed goes alone, so that an event which the receiver always rejects holds
    up no other shard.
    """
    batches: list[Batch] = []
    for page in sorted(pages, key=lambda page: failures.get(page.shard, 0)):
        events = [event for event in page.events if event.type in types]
        if not batches or page.shard in failures or len(batches[-1].events) + len(events) > size:
            batches.append(Batch())
        batches[-1].add(page, events, now)
    return batches


def _public(event: Event) -> dict[str, str]:
    fields = {"id": event.id, "type": event.type, "at": _rfc3339(event.at)}
    if event.viewer is not None:
        fields["viewer"] = event.viewer
    if event.room is not None:
        fields["room"] = event.room
    return fields


@lru_cache(256)
def _rfc3339(milliseconds: int) -> str:
    moment = _UNIX_EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
