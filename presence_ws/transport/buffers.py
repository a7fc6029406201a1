"""Bounds the memory of requests that are under way, and of answers that are not being read.

Whose a request is cannot be known before its head has come, so these count by the TCP peer. That
may be a proxy, so a peer has no limit of its own. At the node's limit, the largest gives way.
"""

from collections import Counter
from collections.abc import Callable

from presence_ws.transport.descriptor import Descriptor

# What one connection may hold uncounted. An ordinary request takes less.
UNCOUNTED = 4096
MAX_BUFFERED = 32 * 1024 * 1024

# Told a code and its detail.
OnRefusal = Callable[[str, str], None]


def ignore_refusal(code: str, detail: str) -> None:
    pass


class RequestBuffers:
    def __init__(self, on_refusal: OnRefusal = ignore_refusal) -> None:
        self._on_refusal = on_refusal
        self._held: dict[str, dict[Descriptor, int]] = {}  # by peer, the oldest first
        self._by_peer: Counter[str] = Counter()
        self._total = 0

    def hold(self, transport: Descriptor, peer: str, size: int) -> None:
        """Note all that a connection now holds. This may drop it, or others."""
        if size <= UNCOUNTED:
            self.release(transport, peer)
            return
        held = self._held.setdefault(peer, {})
        self._add(peer, size - UNCOUNTED - held.get(transport, 0))
        held[transport] = size - UNCOUNTED
        while self._total > MAX_BUFFERED:
            [(largest, _)] = self._by_peer.most_common(1)
            oldest = next(iter(self._held[largest]))
            self.release(oldest, largest)
            self._on_refusal(
                "overloaded", "unfinished requests and unread answers fill the buffers"
            )
            oldest.abort()

    def release(self, transport: Descriptor, peer: str) -> None:
        held = self._held.get(peer)
        if held and transport in held:
            self._add(peer, -held.pop(transport))
            if not held:
                del self._held[peer], self._by_peer[peer]

    def _add(self, peer: str, size: int) -> None:
        self._by_peer[peer] += size
        self._total += size
