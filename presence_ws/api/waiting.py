"""Giving up long work when nobody is there to take its answer."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from presence_ws.core.errors import StoreUnavailable
from presence_ws.transport.exchange import current_exchange

T = TypeVar("T")

# A client that has shut only its sending side looks like one that has left. It gets what is quick.
CHECK_PERIOD = 1.0


async def while_caller_waits(work: Awaitable[T]) -> T:
    task, exchange = asyncio.ensure_future(work), current_exchange.get()
    try:
        while not (await asyncio.wait([task], timeout=CHECK_PERIOD))[0]:
            if exchange.has_hung_up:
                raise StoreUnavailable("the client closed its end before the answer was ready")
        return task.result()
    finally:
        task.cancel()
