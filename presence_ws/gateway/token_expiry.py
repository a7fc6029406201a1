"""Ends what shows other people when the token that opened it expires, and warns before that.

The server warns, since a page's clock may be wrong and a hidden tab's timers are slow. Only
sockets that have something to lose are kept here, so other pages never fetch another token.
"""

import asyncio
import math
import time
from typing import Protocol

FIRST_WARNING = 30
TICK = 0.5
# A whole class may have tokens that expire together.
SOCKETS_PER_TURN = 100


class TokenHolder(Protocol):
    def on_token_expiring(self, seconds: int) -> None: ...

    def on_token_expired(self) -> None: ...


class TokenExpiry:
    """Times are seconds since 1970, as in a token."""

    def __init__(self) -> None:
        # Each holder waits under one whole second, with the time at which its token expires.
        self._waiting: dict[int, dict[TokenHolder, float]] = {}
        self._second_of: dict[TokenHolder, int] = {}

    def watch(self, holder: TokenHolder, expires: float, now: float) -> None:
        """Warnings come at half of the time that is left, since a page's source may cache."""
        self.forget(holder)
        lead = min(FIRST_WARNING, (expires - now) / 2)
        second = math.floor(expires - lead) if lead >= 1 else math.ceil(expires)
        self._second_of[holder] = second
        self._waiting.setdefault(second, {})[holder] = expires

    def forget(self, holder: TokenHolder) -> None:
        if (second := self._second_of.pop(holder, None)) is not None:
            del self._waiting[second][holder]
            if not self._waiting[second]:
                del self._waiting[second]

    async def tell(self, now: float) -> None:
        """Warn or end all whose time has come."""
        seconds = [second for second in self._waiting if second <= now]
        due = [holder for second in seconds for holder in self._waiting[second]]
        for number, holder in enumerate(due, 1):
            # It may have closed or renewed during an earlier turn.
            if (second := self._second_of.get(holder, math.inf)) <= now:
                self._tell(holder, self._waiting[int(second)][holder], now)
            if number % SOCKETS_PER_TURN == 0:
                await asyncio.sleep(0)

    def _tell(self, holder: TokenHolder, expires: float, now: float) -> None:
        if expires <= now:
            self.forget(holder)
            holder.on_token_expired()
        else:
            self.watch(holder, expires, now)
            holder.on_token_expiring(math.floor(expires - now))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            await self.tell(time.time())
