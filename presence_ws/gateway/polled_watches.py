"""Watches that are kept open between HTTP requests, so that polls share reads and encoding."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from time import monotonic
from typing import Any, Generic, TypeVar

from presence_ws.core.errors import Refusal
from presence_ws.gateway.watches import Watch

# Seconds for which a watch outlives its last poll: two of the browser client's default intervals.
POLLED_KEPT = 30.0
# Rooms and users in all watches together.
MAX_POLLED_NAMES = 50_000

W = TypeVar("W", bound=Watch)
OpenWatch = Callable[[Callable[[], None]], W]
# Entered when a watch opens, which it may refuse, and left when the watch closes.
Charge = AbstractContextManager[None]


class PolledWatch(Generic[W]):
    def __init__(self, open_watch: OpenWatch[W], names: int, charge: Charge) -> None:
        self._charged = ExitStack()
        self._charged.enter_context(charge)
        self.names = names
        self.polled_at = 0.0
        self.body: bytes | None = None  # for whoever sends it; cleared when the watch changes
        self.ready = asyncio.Event()  # also set when it is closed
        self.is_open = True
        self.watch = open_watch(self._on_change)
        self._on_change()

    def _on_change(self) -> None:
        self.body = None
        if self.watch.is_ready:
            self.ready.set()

    def close(self) -> None:
        self.is_open = False
        self.watch.close()
        self._charged.close()
        self.ready.set()


class PolledWatches:
    def __init__(self) -> None:
        self._watches: OrderedDict[Hashable, PolledWatch[Any]] = OrderedDict()  # oldest poll first
        self._names = 0
        self._is_timer_set = False

    async def poll(
        self, key: Hashable, names: int, open_watch: OpenWatch[W], charge: Charge
    ) -> PolledWatch[W]:
        """The watch of that key, which is opened if need be. Refuses if it is not whole."""
        polled = self._watches.get(key)
        if polled is None:
            polled = self._watches[key] = PolledWatch(open_watch, names, charge)
            self._names += names
        polled.polled_at = monotonic()
        self._watches.move_to_end(key)
        self._trim()
        await polled.ready.wait()
        if polled.watch.is_whole and polled.is_open:
            return polled
        reason = "the server's store is away or behind, and this node has no earlier answer"
        raise Refusal("store_unavailable", reason, retry_after=2)

    def _trim(self) -> None:
        while self._watches:
            key, oldest = next(iter(self._watches.items()))
            left = oldest.polled_at + POLLED_KEPT - monotonic()
            if left > 0 and self._names <= MAX_POLLED_NAMES:
                self._trim_after(left)
                return
            del self._watches[key]
            self._names -= oldest.names
            oldest.close()

    def _trim_after(self, delay: float) -> None:
        if not self._is_timer_set:
            self._is_timer_set = True
            asyncio.get_running_loop().call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        self._is_timer_set = False
        self._trim()
