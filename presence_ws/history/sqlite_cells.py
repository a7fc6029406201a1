"""One page of SQLite's file, as https://www.sqlite.org/fileformat2.html describes it.

`start` is where the page's own header begins. On the first page, the file's comes before it.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

# The first byte of a page of a tree. A table WITHOUT ROWID is stored as an index.
INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = 2, 5, 10, 13
INTERIORS = (INDEX_INTERIOR, TABLE_INTERIOR)
KINDS = (*INTERIORS, INDEX_LEAF, TABLE_LEAF)
UNREADABLE = (IndexError, ValueError, struct.error)
# By serial type, up to those of blobs and text.
_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_CONSTANTS = {0: None, 8: 0, 9: 1}
_FLOAT, _FIRST_BLOB = 7, 12
_MOST_GARBLED_POINTERS = 32


class Cell(NamedTuple):
    offset: int
    size: int
    rowid: int | None  # None in an index
    length: int  # of its record, or 0 if it has none
    begin: int  # of the part of the record that is on this page
    end: int  # if that is not all of it, the number of the next page is here


def whole_cells(data: bytes, start: int = 0) -> list[Cell]:
    """Raises one of UNREADABLE unless every byte of the page is accounted for."""
    kind, (count, content, fragments) = data[start], struct.unpack_from(">HHB", data, start + 3)
    offsets = struct.unpack_from(f">{count}H", data, _pointers_at(kind, start))
    cells = [_cell(data, offset, kind) for offset in offsets]
    free = sum(end - begin for begin, end in _free_blocks(data, start))
    if (content or 65536) + fragments + free + sum(cell.size for cell in cells) != len(data):
        raise ValueError("the cells and the free space do not add up to a page")
    return cells


def is_whole(data: bytes) -> bool:
    try:
        whole_cells(data)
    except UNREADABLE:
        return False
    return True


def possible_cells(data: bytes, start: int, kind: int) -> list[Cell]:
    """Of a damaged page. Only a cell's record can show that it is real."""
    # If it is the pointers that are garbled, a cell may begin anywhere in the content area.
    content = int.from_bytes(data[start + 5 : start + 7])
    offsets = set(range(content, len(data)) if content and data[start] == kind else ())
    misses = 0
    for at in range(_pointers_at(kind, start), len(data), 2):
        offset = int.from_bytes(data[at : at + 2])
        misses = 0 if at < offset < len(data) else misses + 1
        # The list of pointers has ended, at the first cell or in unused space.
        if at in offsets or misses > _MOST_GARBLED_POINTERS:
            break
        if not misses:
            offsets.add(offset)
    cells = []
    for offset in offsets:
        with suppress(*UNREADABLE):
            cells.append(_cell(data, offset, kind))
    return cells


def unused_ranges(data: bytes) -> list[tuple[int, int]]:
    """The parts of a page that hold nothing, by its own account. Empty if it is of no tree."""
    with suppress(*UNREADABLE):
        if data[0] in KINDS:
            count, content = struct.unpack_from(">HH", data, 3)
            # A free block begins with the next one's offset and its own size.
            blocks = [(begin + 4, end) for begin, end in _free_blocks(data, 0)]
            return [(_pointers_at(data[0], 0) + 2 * count, content or 65536), *blocks]
    return []


def decode(record: bytes) -> list[Any]:
    fields, length = _layout(record[: _varint(record, 0)[0]])
    if not fields or length != len(record):
        raise ValueError("the record's header does not describe it")
    values: list[Any] = []
    for serial, begin, end in fields:
        if serial >= _FIRST_BLOB:
            data = record[begin:end]
            values.append(data.decode(errors="surrogateescape") if serial % 2 else data)
        elif serial in _CONSTANTS:
            values.append(_CONSTANTS[serial])
        elif serial == _FLOAT:
            values.append(struct.unpack_from(">d", record, begin)[0])
        else:
            values.append(int.from_bytes(record[begin:end], signed=True))
    return values


@lru_cache(4096)
def _layout(header: bytes) -> tuple[list[tuple[int, int, int]], int]:
    """Each value's serial type, start and end, and then the length of the whole record."""
    fields, at, end = [], _varint(header, 0)[1], len(header)
    while at < len(header):
        serial, at = _varint(header, at)
        size = (serial - _FIRST_BLOB) // 2 if serial >= _FIRST_BLOB else _SIZES[serial]
        fields.append((serial, end, end + size))
        end += size
    return fields, end


def _cell(data: bytes, offset: int, kind: int) -> Cell:
    """In an interior page, it begins with the number of a child."""
    length, at = _varint(data, offset + 4 if kind in INTERIORS else offset)
    if kind == TABLE_INTERIOR:
        return Cell(offset, at - offset, None, 0, at, at)
    rowid = None
    if kind == TABLE_LEAF:
        rowid, at = _varint(data, at)
    local = _local_size(length, kind, len(data))
    size = at - offset + local + (4 if local < length else 0)
    return Cell(offset, max(4, size), rowid, length, at, at + local)


def _local_size(length: int, kind: int, page: int) -> int:
    most = page - 35 if kind == TABLE_LEAF else (page - 12) * 64 // 255 - 23
    if length <= most:
        return length
    least = (page - 12) * 32 // 255 - 23
    fitting = least + (length - least) % (page - 4)
    return fitting if fitting <= most else least


def _pointers_at(kind: int, start: int) -> int:
    return start + (12 if kind in INTERIORS else 8)


def _free_blocks(data: bytes, start: int) -> Iterator[tuple[int, int]]:
    offset = int.from_bytes(data[start + 1 : start + 3])
    while offset:
        following, size = struct.unpack_from(">HH", data, offset)
        if 0 < following <= offset or offset + size > len(data):
            raise ValueError("the list of free blocks is garbled")
        yield offset, offset + size
        offset = following


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The value, and where the next thing begins. None of our keys is negative."""
    value = 0
    for position in range(at, at + 8):
        byte = data[position]
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, position + 1
    raise ValueError("no length or key of ours is so large")
