"""Lists for viewers without a socket. A watch stays open between polls, at its first one's cost."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from presence_ws.gateway.admission import Admission
from presence_ws.gateway.auth import Identity
from presence_ws.gateway.holdings import Client, Listed
from presence_ws.presence.polls import Polls, no_answer
from presence_ws.presence.topic import Watch

# Rooms and users in all watches together.
MAX_POLLED_NAMES = 50_000

L = TypeVar("L", bound=Listed)
W = TypeVar("W", bound=Watch)
OpenWatch = Callable[[L, Callable[[], None]], W]


class PolledWatch(Generic[W]):
    def __init__(self, client: Client, listed: L, open_watch: OpenWatch[L, W]) -> None:
        self.client = client
        self.listed: Listed = listed
        self.body: bytes | None = None  # for whoever sends it; cleared when the watch changes
        self.ready = asyncio.Event()  # also set when it is closed
        self.is_open = True
        self.watch = open_watch(listed, self._on_change)
        self._on_change()

    def _on_change(self) -> None:
        self.body = None
        if self.watch.is_ready:
            self.ready.set()


class PolledWatches:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._costs = admission.costs
        self._polls: Polls[Hashable, PolledWatch[Any]] = Polls(self._end, MAX_POLLED_NAMES)

    async def poll(self, who: Identity, listed: L, open_watch: OpenWatch[L, W]) -> PolledWatch[W]:
        """Refuses if the poller cannot afford it, or if it is not whole."""
        names = listed if isinstance(listed, tuple) else ()
        begin = partial(self._begin, who, listed, names, open_watch)
        polled = self._polls.keep((open_watch, listed), begin, size=len(names) or 1)
        await polled.ready.wait()
        if not (polled.watch.is_whole and polled.is_open):
            raise no_answer()
        return polled

    def _begin(
        self, who: Identity, listed: L, names: tuple[str, ...], open_watch: OpenWatch[L, W]
    ) -> PolledWatch[W]:
        limits, owner = self._admission.limits_of(who)
        client = limits.key_of(owner)
        self._costs.admit_names(client, names, self._costs.holdings.growth(client, listed))
        self._costs.holdings.add_list(client, listed)
        return PolledWatch(client, listed, open_watch)

    def _end(self, polled: PolledWatch[Any]) -> None:
        polled.is_open = False
        polled.watch.close()
        self._costs.holdings.remove_list(polled.client, polled.listed)
        polled.ready.set()
