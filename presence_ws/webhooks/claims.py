"""The pages that this node has claimed, and whether it may still send them.

A page can wait long for its turn. If its claim lapses meanwhile, or Redis loses its data, another
node may send later events, and this page would come after them.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from presence_ws.core.errors import StoreUnavailable
from presence_ws.webhooks.consumer import EventConsumer, EventPage


class ClaimLost(Exception):
    """Or Redis is out of reach, so that it may be. The page is to be released, and read again."""


@dataclass
class _Claim:
    page: EventPage
    sure_until: float  # 0 if it is lost, or may be


class PageClaims:
    def __init__(self, events: EventConsumer, renewal: float) -> None:
        self._events = events
        self._renewal = renewal
        self._by_token: dict[str, _Claim] = {}

    def __len__(self) -> int:
        return len(self._by_token)

    def add(self, page: EventPage) -> None:
        self._by_token[page.token] = _Claim(page, monotonic() + self._renewal)

    def forget(self, page: EventPage) -> None:
        self._by_token.pop(page.token, None)

    async def check(self, pages: Sequence[EventPage]) -> None:
        """Redis is asked only about those that it has not confirmed within a renewal period."""
        claims = [self._by_token[page.token] for page in pages]
        doubtful = [claim for claim in claims if claim.sure_until <= monotonic()]
        await asyncio.gather(*map(self._prolong, doubtful))
        if not all(claim.sure_until for claim in claims):
            raise ClaimLost

    async def keep(self) -> None:
        """A claim is as short as a lease, so that a dead node's work soon passes to another."""
        while True:
            await asyncio.sleep(self._renewal)
            await asyncio.gather(*map(self._prolong, self._by_token.values()))

    async def _prolong(self, claim: _Claim) -> None:
        try:
            is_held = await self._events.prolong(claim.page)
        except StoreUnavailable:
            is_held = False
        claim.sure_until = monotonic() + self._renewal if is_held else 0
