"""A report's pages as one CSV or xlsx file. The node only passes bytes along.

Some columns depend on the rows, so pages first go to a temporary file that has no name: all of them
for xlsx, and the first of a CSV, whose others are sent as they are read.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import IO

import orjson

from presence_ws.api.problems import Problem
from presence_ws.child_process import ChildProcess, ProcessGroup, describe_exit
from presence_ws.core.errors import StoreUnavailable
from presence_ws.history.client import History
from presence_ws.history.reports.spreadsheet import Headers, Rows

MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
SHEET_ROWS = 1_048_575  # below the headers
# Rows from which a CSV takes its columns. To read more would keep its first byte waiting.
LOOK_AHEAD = 200_000
MOST_SPOOLED = 8
LONGEST_WAIT = 10.0
CHUNK = 256 * 1024
POLL_PERIOD = 0.05
_WRITER = "presence_ws.history.reports.workbook"


def too_many_rows() -> Problem:
    reason = f"a sheet holds {SHEET_ROWS:,} rows and this has more; ask for less, or for format=csv"
    return Problem(400, "too_many_rows", reason, field="format")


class FileMaker:
    """Its methods yield the first bytes only when most that can go wrong is behind them."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._places = asyncio.Semaphore(MOST_SPOOLED)

    async def csv(
        self, columns: Sequence[str], pages: AsyncIterator[Rows]
    ) -> AsyncGenerator[bytes]:
        headers, first = Headers(columns), True
        async with aclosing(self._looking_ahead(pages, headers)) as all_items:
            async for items in all_items:
                yield await self._history.to_csv(items, list(headers), first=first)
                first = False

    async def xlsx(
        self, name: str, columns: Sequence[str], pages: AsyncIterator[Rows]
    ) -> AsyncGenerator[bytes]:
        headers = Headers(columns)
        async with self._spool() as spool:
            if not await _collect(pages, headers, spool, SHEET_ROWS):
                raise too_many_rows()
            with _temporary_file() as layout, _temporary_file() as book:
                await asyncio.to_thread(layout.write, orjson.dumps([name, list(headers)]))
                await _make_workbook([layout, spool, book])
                async for chunk in _read(book, partial(book.read, CHUNK)):
                    yield chunk

    async def _looking_ahead(
        self, pages: AsyncIterator[Rows], headers: Headers
    ) -> AsyncGenerator[bytes]:
        """The items of each page. By the first, the headers are settled."""
        if headers.names:
            async with self._spool() as spool:
                if not await _collect(pages, headers, spool, LOOK_AHEAD):
                    headers.expects_more = True
                async for items in _read(spool, spool.readline):
                    yield items
        async for page in pages:
            yield page.items

    @asynccontextmanager
    async def _spool(self) -> AsyncIterator[IO[bytes]]:
        try:
            await asyncio.wait_for(self._places.acquire(), LONGEST_WAIT)
        except TimeoutError:
            raise StoreUnavailable(f"{MOST_SPOOLED} other files are still being made") from None
        try:
            with _temporary_file() as spool:
                yield spool
        except OSError as error:
            raise StoreUnavailable(f"a temporary file cannot be written: {error}") from None
        finally:
            self._places.release()


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    file = TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        # Closing frees all its blocks, which takes a while.
        asyncio.get_running_loop().run_in_executor(None, file.close)


async def _make_workbook(files: Sequence[IO[bytes]]) -> None:
    """In a process of its own, because a minute of Python would hold up archiving."""
    for file in files:
        await asyncio.to_thread(file.seek, 0)
    scratch = mkdtemp(prefix="presence-ws-")
    group = ProcessGroup("KILL", Path(scratch))
    writer = ChildProcess("the writer of a workbook", group)

    def end() -> None:
        writer.kill()
        group.close()

    try:
        writer.start_module(_WRITER, files, {**os.environ, "TMPDIR": scratch})
        while (status := writer.poll()) is None:
            await asyncio.sleep(POLL_PERIOD)
    finally:
        await asyncio.shield(asyncio.to_thread(end))
    if status:
        raise StoreUnavailable(f"{writer.name} {describe_exit(status)}; the log may say why")


async def _collect(
    pages: AsyncIterator[Rows], headers: Headers, spool: IO[bytes], most: int
) -> bool:
    """Returns False, and leaves the other pages, once it has more than that many rows."""
    number = 0
    async for page in pages:
        headers.add(page.names)
        await asyncio.to_thread(spool.writelines, (page.items, b"\n"))
        if (number := number + page.number) > most:
            return False
    return True


async def _read(file: IO[bytes], read: Callable[[], bytes]) -> AsyncIterator[bytes]:
    await asyncio.to_thread(file.seek, 0)
    while data := await asyncio.to_thread(read):
        yield data
