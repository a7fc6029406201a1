"""Reads SQLite's file and its write-ahead log directly.

SQLite gives up on a table at its first bad page. This reads every page and cell by itself, so that
damage costs only the rows that it touches.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from presence_ws.history import sqlite_cells as cells

_FILE_HEADER, _LOG_HEADER, _FRAME_HEADER = 100, 32, 24
# Only somebody else's VACUUM can give one of our files another.
_USUAL_PAGE_SIZE = 4096


class Record(NamedTuple):
    rowid: int | None  # None in an index
    values: list[Any]


class FilePage(NamedTuple):
    number: int
    records: list[Record]
    children: list[int]
    is_whole: bool


class PageFile:
    def __init__(self, file: int, log: int | None = None) -> None:
        """Takes descriptors. To close the file's drops this process's SQLite locks on it."""
        self._file, self._log = file, log
        self.size = _page_size(_read(file, _FILE_HEADER, 0))
        self._in_log = {} if log is None else _committed_frames(log, self.size)
        self.count = max([os.fstat(file).st_size // self.size, *self._in_log])

    def bytes_of(self, number: int) -> bytes:
        """Empty for a page that is not there, or that the disk cannot read."""
        if self._log is not None and number in self._in_log:
            return _read(self._log, self.size, self._in_log[number])
        if 0 < number <= self.count:
            return _read(self._file, self.size, (number - 1) * self.size)
        return b""

    def tree(self, root: int, has_rowids: bool) -> Iterator[FilePage]:
        """All pages that can be reached from the root."""
        waiting, seen = [root], set()
        while waiting:
            number = waiting.pop()
            page = (
                FilePage(number, [], [], False) if number in seen else self.page(number, has_rowids)
            )
            seen.add(number)
            waiting += reversed(page.children)
            yield page

    def free_pages(self) -> set[int]:
        """They may still hold rows that were deleted."""
        free: set[int] = set()
        trunk = int.from_bytes(self.bytes_of(1)[32:36])
        with suppress(struct.error):
            while trunk and trunk not in free:
                number, data = trunk, self.bytes_of(trunk)
                trunk, count = struct.unpack_from(">II", data)
                free.update((number, *struct.unpack_from(f">{count}I", data, 8)))
        return free

    def page(self, number: int, has_rowids: bool) -> FilePage:
        data, start = self.bytes_of(number), _FILE_HEADER if number == 1 else 0
        if len(data) < self.size:
            return FilePage(number, [], [], False)
        leaf = cells.TABLE_LEAF if has_rowids else cells.INDEX_LEAF
        interior = cells.TABLE_INTERIOR if has_rowids else cells.INDEX_INTERIOR
        kind = data[start]
        if kind in (leaf, interior):
            with suppress(*cells.UNREADABLE):
                found = cells.whole_cells(data, start)
                links = [*(cell.offset for cell in found), start + 8] if kind == interior else []
                children = [int.from_bytes(data[at : at + 4]) for at in links]
                with_records = found if kind != cells.TABLE_INTERIOR else []
                return FilePage(
                    number, [self._record(data, c) for c in with_records], children, True
                )
        # A doubtful child may belong to another tree, so none is named.
        page = FilePage(number, [], [], False)
        for possible in (leaf, interior):
            for cell in cells.possible_cells(data, start, possible):
                with suppress(*cells.UNREADABLE):
                    page.records.append(self._record(data, cell))
        return page

    def _record(self, data: bytes, cell: cells.Cell) -> Record:
        record = data[cell.begin : cell.end]
        if rest := cell.length - (cell.end - cell.begin):
            record += self._overflow(int.from_bytes(data[cell.end : cell.end + 4]), rest)
        return Record(cell.rowid, cells.decode(record))

    def _overflow(self, number: int, length: int) -> bytes:
        parts: dict[int, bytes] = {}
        while length > 0:
            data = self.bytes_of(number)
            if not data or number in parts:
                raise ValueError("the chain of pages is broken")
            parts[number] = data[4 : 4 + length]
            number, length = int.from_bytes(data[:4]), length - (self.size - 4)
        return b"".join(parts.values())


def _read(descriptor: int, length: int, offset: int) -> bytes:
    try:
        return os.pread(descriptor, length, offset)
    except OSError:
        return b""


def _page_size(header: bytes) -> int:
    size = int.from_bytes(header[16:18])
    if header.startswith(b"SQLite format 3\0") and size.bit_count() == 1:
        return 65536 if size == 1 else max(512, size)
    return _USUAL_PAGE_SIZE


def _committed_frames(log: int, size: int) -> dict[int, int]:
    """Where the newest copy of each page is. As for SQLite, a bad frame is the end of the log."""
    header = _read(log, _LOG_HEADER, 0)
    if len(header) < _LOG_HEADER:
        return {}
    order = ">" if header[3] & 1 else "<"
    sums = _checksum(header[:24], order, (0, 0))
    committed: dict[int, int] = {}
    pending: dict[int, int] = {}
    offset, length = _LOG_HEADER, _FRAME_HEADER + size
    while len(frame := _read(log, length, offset)) == length:
        sums = _checksum(frame[:8] + frame[_FRAME_HEADER:], order, sums)
        if frame[8:16] != header[16:24] or sums != struct.unpack_from(">II", frame, 16):
            break
        number, is_commit = struct.unpack_from(">II", frame)
        pending[number] = offset + _FRAME_HEADER
        if is_commit:
            committed |= pending
            pending.clear()
        offset += length
    return committed


def _checksum(data: bytes, order: str, sums: tuple[int, int]) -> tuple[int, int]:
    first, second = sums
    for even, odd in struct.iter_unpack(f"{order}II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second
