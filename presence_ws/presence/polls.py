"""A poll is a subscriber that outlives its request, so that the next ones share its reads."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from time import monotonic
from typing import Generic, TypeVar

from presence_ws.core.errors import Refusal

# Seconds: two of the browser client's default intervals.
POLL_KEPT = 30.0

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def no_answer() -> Refusal:
    reason = "the server's store is away or behind, and this node has no earlier answer"
    return Refusal("store_unavailable", reason, retry_after=2)


class Polls(Generic[K, V]):
    """Each ends `seconds` after its last poll, or sooner if their sizes add up to over `most`."""

    def __init__(self, end: Callable[[V], None], most: int, seconds: float = POLL_KEPT) -> None:
        self._end = end
        self._room_left = most
        self._seconds = seconds
        # Each with its size and its end, the earliest first.
        self._kept: OrderedDict[K, tuple[V, int, float]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def __contains__(self, key: K) -> bool:
        return key in self._kept

    def keep(self, key: K, begin: Callable[[], V], size: int = 1) -> V:
        """What `begin` has given for this key. It may refuse."""
        if kept := self._kept.pop(key, None):
            value = kept[0]
        else:
            value = begin()
            self._room_left -= size
        self._kept[key] = (value, size, monotonic() + self._seconds)
        if self._room_left < 0 or not self._timer:
            self._trim()
        return value

    def _trim(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._kept:
            key, (value, size, ends) = next(iter(self._kept.items()))
            if (left := ends - monotonic()) > 0 and self._room_left >= 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._trim)
                return
            del self._kept[key]
            self._room_left += size
            self._end(value)
