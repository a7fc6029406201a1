"""Memory that many sockets share, and whose size changes. One of them pays at a time."""

import asyncio
from typing import Protocol

from presence_ws.core.errors import Refusal


class Sharer(Protocol):
    def pay(self, size: int) -> None:
        """For so many more bytes, or fewer. Only for more may this refuse."""

    def on_unaffordable(self, refusal: Refusal) -> None:
        """It must leave, if it has not left already."""


class SharedCost:
    """A change of size then costs the same, however many share it."""

    __slots__ = ("_others", "_paid", "_payer", "_size")

    def __init__(self) -> None:
        self._payer: Sharer | None = None
        self._others: dict[Sharer, None] = {}
        self._size = self._paid = 0

    def add(self, sharer: Sharer) -> None:
        if self._payer:
            self._others[sharer] = None
        else:
            self._payer = sharer
            self._settle()

    def remove(self, sharer: Sharer) -> None:
        if sharer is not self._payer:
            del self._others[sharer]
            return
        sharer.pay(-self._paid)
        self._paid = 0
        self._payer = self._others.popitem()[0] if self._others else None
        self._settle()

    def resize(self, size: int) -> None:
        self._size = size
        self._settle()

    def _settle(self) -> None:
        if self._payer is None:
            return
        try:
            self._payer.pay(self._size - self._paid)
        except Refusal as refusal:
            # Later, since the caller may be going through what this would change.
            asyncio.get_running_loop().call_soon(self._payer.on_unaffordable, refusal)
        else:
            self._paid = self._size
