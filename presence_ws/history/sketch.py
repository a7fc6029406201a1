"""HyperLogLog sketches in Redis's own format, merged and counted without Redis.

A sketch is 16,384 registers of six bits, and a union is their maximum. Few registers are kept in a
dict. Many are kept in a string, a byte each, so that one library call handles them all at once.

Redis's dense format has all the registers. Its sparse one is a series of codes, each for a run:
    00xxxxxx            up to 64 zeros
    01xxxxxx xxxxxxxx   more zeros
    1rrrrrxx            up to 4 registers of one rank
"""

import binascii
import math
import re
import string
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Self

from presence_ws.history.murmur import murmur

REGISTERS = 16384
_HIGHEST_RANK = 51
_FEW = 400
_HEADER = 16
_WORTH_COMPRESSING = 100  # bytes
# The last byte marks the cached count as stale.
_DENSE, _SPARSE = (b"HYLL" + bytes([kind, *[0] * 10, 0x80]) for kind in (0, 1))
_HIGHEST_SPARSE_RANK = 32
_RANKS_AND_RUNS = [((code >> 2 & 0x1F) + 1, range((code & 3) + 1)) for code in range(256)]
_STARTS_OF_LONG_CODES = bytes(range(0x40, 0x80))
_WEIGHTS = [2.0**-rank for rank in range(64)]
_SCALE = REGISTERS**2 / (2 * math.log(2))
_SET = re.compile(b"[^\0]")
_TOP_BITS = int.from_bytes(b"\x80" * REGISTERS)
_BASE64 = (string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/").encode()
_FROM_BASE64 = bytes.maketrans(_BASE64, bytes(range(64)))
_TO_BASE64 = bytes.maketrans(bytes(range(64)), _BASE64)


class Sketch:
    __slots__ = ("_few", "_many")

    def __init__(self) -> None:
        self._few: dict[int, int] = {}
        self._many = b""

    def add_redis(self, encoded: bytes) -> Self:
        if _is_dense(encoded):
            self._merge(_unpack(encoded[_HEADER:]))
        else:
            _read_codes(encoded[_HEADER:], self._few)
        return self

    def add_items(self, items: Iterable[str]) -> Self:
        """As PFADD does: a hash's low bits pick the register, and its next zeros give the rank."""
        for item in items:
            rest, index = divmod(murmur(item.encode()), REGISTERS)
            rank = (rest & -rest).bit_length() or _HIGHEST_RANK
            self._few[index] = max(rank, self._few.get(index, 0))
        return self

    def add_stored(self, stored: bytes | None) -> Self:
        return self.add_redis(decompress(stored)) if stored else self

    def add(self, other: "Sketch") -> Self:
        self.grow_by(other)
        return self

    def grow_by(self, other: "Sketch") -> bool:
        """Add the other. Returns whether it had anything new."""
        has_grown = False
        if other._many:
            before = self._registers()
            self._merge(other._many)
            has_grown = self._many != before
        few, many = self._few, self._many
        for index, rank in other._few.items():
            if rank > few.get(index, 0) and not (many and many[index] >= rank):
                few[index], has_grown = rank, True
        return has_grown

    def to_redis(self) -> bytes:
        """Equal sketches give equal bytes. An empty one gives none."""
        few = self._few
        if not (few or self._many):
            return b""
        if self._many or len(few) > _FEW or max(few.values()) > _HIGHEST_SPARSE_RANK:
            registers = self._registers()
            ranks = registers.translate(None, b"\0")
            if len(ranks) > _FEW or max(ranks, default=0) > _HIGHEST_SPARSE_RANK:
                return _DENSE + _pack(registers)
            few = {found.start(): found[0][0] for found in _SET.finditer(registers)}
        return _write_codes(few) if few else b""

    def to_stored(self) -> bytes:
        return compress(self.to_redis())

    def count(self) -> int:
        """Ertl's improved estimator (arXiv:1702.01284), which is what PFCOUNT gives."""
        if self._many:
            ranks = self._registers().translate(None, b"\0")
            used, weight = len(ranks), 0.0
            # Each pass takes out one rank, mostly a common one, so the passes get ever shorter.
            while ranks:
                rest = ranks.translate(None, ranks[:1])
                weight += (len(ranks) - len(rest)) * _WEIGHTS[ranks[0]]
                ranks = rest
        else:
            used, weight = len(self._few), sum(map(_WEIGHTS.__getitem__, self._few.values()))
        # The paper's term for full registers is left out: it is zero below 2^50 viewers.
        return round(_SCALE / (weight + _weight_of_empty(REGISTERS - used))) if used else 0

    def _registers(self) -> bytes:
        if self._few or not self._many:
            registers = bytearray(self._many or REGISTERS)
            for index, rank in self._few.items():
                if rank > registers[index]:
                    registers[index] = rank
            self._few, self._many = {}, bytes(registers)
        return self._many

    def _merge(self, registers: bytes) -> None:
        if self._many:
            ours, other = int.from_bytes(self._many), int.from_bytes(registers)
            # A byte's top bit survives the subtraction where our register is the higher.
            higher = ((ours | _TOP_BITS) - other) & _TOP_BITS
            merged = other ^ ((ours ^ other) & (higher - (higher >> 7)))
            if merged == ours:
                return
            registers = merged.to_bytes(REGISTERS)
        self._many = registers


def includes(encoded: bytes, other: bytes) -> bool:
    """Whether the first has all that the other has. Both are in Redis's format."""
    if not other or encoded == other:
        return True
    if not encoded or _is_dense(encoded) or _is_dense(other):
        return not Sketch().add_redis(encoded).grow_by(Sketch().add_redis(other))
    ours, theirs = (_read_codes(codes, {}) for codes in _differing(encoded, other))
    return all(rank <= ours.get(index, 0) for index, rank in theirs.items() - ours.items())


def compress(encoded: bytes) -> bytes:
    """From Redis's format to SQL's."""
    if not encoded:
        return b""
    # To set up zlib's usual tables would take far longer than a short sketch does. The only
    # repeats that a sketch has are runs, and the shortest gain nothing.
    level, memory = (0, 1) if len(encoded) < _WORTH_COMPRESSING else (1, 6)
    packer = zlib.compressobj(level, zlib.DEFLATED, 9, memory, zlib.Z_RLE)
    return packer.compress(encoded) + packer.flush()


def decompress(stored: bytes) -> bytes:
    return stored and zlib.decompress(stored)


def _is_dense(encoded: bytes) -> bool:
    return encoded[4:5] == b"\0"


def _read_codes(encoded: bytes, ranks: dict[int, int]) -> dict[int, int]:
    """Merges them into `ranks`, and returns that."""
    index, codes = 0, iter(encoded)
    for code in codes:
        if code >= 0x80:
            rank, run = _RANKS_AND_RUNS[code]
            for _ in run:
                if index not in ranks or rank > ranks[index]:
                    ranks[index] = rank
                index += 1
        elif code >= 0x40:
            index += (code - 0x40) * 256 + next(codes) + 1
        else:
            index += code + 1
    return ranks


def _write_codes(ranks: dict[int, int]) -> bytes:
    encoded, reached = bytearray(_SPARSE), 0
    for index in sorted(ranks):
        if index > reached:
            encoded += (0x4000 + index - reached - 1).to_bytes(2)
        encoded.append(0x80 + 4 * (ranks[index] - 1))
        reached = index + 1
    if reached < REGISTERS:
        encoded += (0x4000 + REGISTERS - reached - 1).to_bytes(2)
    return bytes(encoded)


def _differing(first: bytes, second: bytes) -> tuple[bytes, bytes]:
    """Two sparse sketches without the codes that both begin or end with, which is often most."""
    first, second = first[_HEADER:], second[_HEADER:]
    # A code ends at any byte that could not be the first of two.
    start = len(first[: _shared_length(first, second)].rstrip(_STARTS_OF_LONG_CODES))
    first, second = first[start:], second[start:]
    tail = first[len(first) - _shared_length(first[::-1], second[::-1]) :]
    end = len(tail.lstrip(_STARTS_OF_LONG_CODES)[1:])
    return first[: len(first) - end], second[: len(second) - end]


def _shared_length(first: bytes, second: bytes) -> int:
    """How many bytes at their start are the same."""
    length = min(len(first), len(second))
    unequal = int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])
    return length - (unequal.bit_length() + 7) // 8


def _unpack(packed: bytes) -> bytes:
    """Base64 also cuts bytes into pieces of six bits, though from the other end."""
    return binascii.b2a_base64(packed[::-1], newline=False).translate(_FROM_BASE64)[::-1]


def _pack(registers: bytes) -> bytes:
    return binascii.a2b_base64(registers[::-1].translate(_TO_BASE64))[::-1]


@lru_cache(_FEW)
def _weight_of_empty(registers: int) -> float:
    """The paper's sigma, for all of them."""
    share = registers / REGISTERS
    total, factor = share, 1.0
    while share > 1e-20:
        share *= share
        total += share * factor
        factor *= 2
    return REGISTERS * total
