"""Tells an event that is always rejected from a receiver that would reject any.

A receiver with the wrong secret, or with its database down, rejects a sound event too. So each
rejection is checked with a control, a request that the receiver should accept. No control may
overtake an event that can still be delivered.
"""

import random
import secrets
from time import monotonic

from presence_ws.core.errors import StoreUnavailable
from presence_ws.presence.events import Event, was_erased
from presence_ws.webhooks.batches import MAX_AGE_MS, body, notice_body
from presence_ws.webhooks.consumer import EventPage
from presence_ws.webhooks.delivery import Delivery

PING = "presence.ping"


class EventTrial:
    """Of one event, which is the first that waits in its shard, and was rejected alone."""

    def __init__(self, delivery: Delivery, suspect: Event, strikes_needed: int) -> None:
        self.suspect = suspect
        self.strikes = 0
        self._needed = strikes_needed
        self._delivery = delivery

    async def after_rejection(self, page: EventPage) -> EventPage | None:
        """Once the event is proved to blame, the part of its page to acknowledge.

        The events to set aside are that part's first, and `lost` says how many they are.
        """
        strikes, self.strikes = self.strikes + 1, 0
        if repeat := self._repeat(strikes):
            if not await self._may_be_repeated(repeat):
                return None
            control = body([repeat])
        elif not (witness := self._witness(page)):
            return None
        elif strikes < self._needed:
            control = notice_body(PING, secrets.token_hex(12), self._delivery.store.now())
        else:
            return await self._pass_over(page, witness)

        if not await self._is_accepted(control, page):
            return None
        self.strikes = strikes
        return page.up_to(self.suspect.number)._replace(lost=1) if strikes >= self._needed else None

    def _repeat(self, strikes: int) -> Event | None:
        """An event that the receiver has accepted, and so drops."""
        oldest = self._delivery.store.now() - MAX_AGE_MS
        repeats = [event for event in self._delivery.accepted.values() if event.at > oldest]
        # A receiver whose database is down still accepts the types that it ignores. So take one
        # of the same type, or else each of the others in turn.
        repeats = [event for event in repeats if event.type == self.suspect.type] or repeats
        return repeats[strikes % len(repeats)] if repeats else None

    async def _may_be_repeated(self, event: Event) -> bool:
        """A backend that has erased a viewer too would store them again."""
        try:
            if not event.viewer or not await was_erased(self._delivery.store, event.viewer):
                return True
        except StoreUnavailable:
            return False
        del self._delivery.accepted[event.type]
        return False

    def _witness(self, page: EventPage) -> Event | None:
        """The next event about somebody else. Until then, the same name may be what is rejected."""
        subject = self.suspect.room, self.suspect.viewer
        waiting = self._delivery.filter.wanted(page.events)
        return next((event for event in waiting if (event.room, event.viewer) != subject), None)

    async def _pass_over(self, page: EventPage, witness: Event) -> EventPage | None:
        """Pings show that the receiver is up, and only a real event shows that it can store one.

        If the witness is accepted, those before it are set aside at once and never sent again.
        """
        if self._must_wait() or await self._delivery.deliver([witness], [page]):
            return None
        passed = self._delivery.filter.wanted(page.up_to(witness.number - 1).events)
        return page.up_to(witness.number)._replace(lost=len(passed))

    async def _is_accepted(self, control: bytes, page: EventPage) -> bool:
        # Not always once, or a balancer that alternates between a sound backend and a broken one
        # would give the broken one the event every time.
        for _ in range(random.randint(1, 2)):
            if self._must_wait() or await self._delivery.post(control, 1, [page]):
                return False
        return True

    def _must_wait(self) -> bool:
        return monotonic() < self._delivery.pace.not_before
