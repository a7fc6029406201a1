"""Work that goes on beside a fault, and ends with it."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager


async def end_task(task: asyncio.Task[None]) -> None:
    """Raises what the task failed with, if it did."""
    task.cancel()
    # To await it and suppress CancelledError would also swallow the caller's own cancellation.
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


@asynccontextmanager
async def in_background(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        await end_task(task)
