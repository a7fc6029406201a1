"""A socket's messages take effect in the order in which they were sent.

Nearly all are done at once. While one waits for Redis or for a key set, later ones wait here.
"""

import asyncio
from collections import deque

from presence_ws.gateway.message_types import Received

# Of all that waits, in characters and in messages. A page sends far less as it loads.
MAX_WAITING_SIZE = 256 * 1024
MAX_WAITING = 1000
# Bytes that a parsed message may take: for itself, for each character, and for each name in a list.
_PER_MESSAGE, _PER_CHARACTER, _PER_NAME = 400, 4, 80


def _memory_of(received: Received) -> int:
    command = received.command
    names = len(command) if isinstance(command, list) else 0
    return _PER_MESSAGE + _PER_CHARACTER * received.size + _PER_NAME * names


class Backlog:
    __slots__ = ("_size", "_waiting", "memory", "task")

    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None  # finishes the command that is under way
        self.memory = 0
        self._waiting: deque[Received] = deque()
        self._size = 0

    def add(self, received: Received) -> bool:
        """False if too much waits."""
        self._waiting.append(received)
        self._size += received.size
        self.memory += _memory_of(received)
        return self._size <= MAX_WAITING_SIZE and len(self._waiting) <= MAX_WAITING

    def take(self) -> Received | None:
        """The next message, unless one is under way."""
        if self.task or not self._waiting:
            return None
        self._size -= self._waiting[0].size
        self.memory -= _memory_of(self._waiting[0])
        return self._waiting.popleft()

    def leaves_next(self, room: str) -> bool:
        """Whether the next message about the room is a leave."""
        for received in self._waiting:
            if getattr(received.command, "room", None) == room:
                return received.subject["request"] == "leave"
        return False
