"""A shared socket's messages take effect in the order in which they were sent.

Nearly all are done at once. While one waits for Redis or for a key set, later ones wait here.
"""

import asyncio
from collections import deque

from presence_ws.gateway.commands import InRoom, JoinRoom, LeaveRoom, Received

# Of all that waits, in characters and in messages. A page sends far less as it loads.
MAX_WAITING_SIZE = 256 * 1024
MAX_WAITING = 1000


class Backlog:
    __slots__ = ("_size", "_waiting", "task")

    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None  # finishes the command that is under way
        self._waiting: deque[Received] = deque()
        self._size = 0

    def add(self, received: Received) -> bool:
        """False if too much waits."""
        self._waiting.append(received)
        self._size += received.size
        return self._size <= MAX_WAITING_SIZE and len(self._waiting) <= MAX_WAITING

    def take(self) -> Received | None:
        """The next message, unless one is under way."""
        if self.task or not self._waiting:
            return None
        self._size -= self._waiting[0].size
        return self._waiting.popleft()

    def leaves_next(self, room: str) -> bool:
        """Whether the next message about the room is a leave."""
        for command, _, _ in self._waiting:
            if isinstance(command, JoinRoom | LeaveRoom | InRoom) and command.room == room:
                return isinstance(command, LeaveRoom)
        return False
