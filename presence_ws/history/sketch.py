"""HyperLogLog sketches in Redis's own format, merged and counted without Redis.

A sketch is 16,384 registers of six bits, and a union is their maximum. Few registers are kept in a
dict. Many are kept in one integer, a byte each, so that arithmetic handles them all at once.
"""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Self

from presence_ws.history.murmur import murmur

REGISTERS = 16384
_HIGHEST_RANK = 51
_FEW = 400
_HEADER = 16
# The last byte marks the cached count as stale.
_DENSE, _SPARSE = (b"HYLL" + bytes([kind, *[0] * 10, 0x80]) for kind in (0, 1))
_HIGHEST_SPARSE_RANK = 32
_SET = re.compile(b"[^\0]")
_TOP_BITS = int.from_bytes(b"\x80" * REGISTERS, "little")
_LANES = [int.from_bytes(b"\x3f\0\0\0" * (REGISTERS // 4), "little") << 8 * n for n in range(4)]


class Sketch:
    def __init__(self) -> None:
        self._few: dict[int, int] = {}
        self._many = 0

    def add_redis(self, encoded: bytes) -> Self:
        if encoded[4:5] == b"\0":
            self._merge(_unpack(encoded[_HEADER:]))
            return self
        few, index, codes = self._few, 0, iter(encoded[_HEADER:])
        for code in codes:
            if code & 0x80:
                rank = (code >> 2 & 0x1F) + 1
                for _ in range((code & 3) + 1):
                    if rank > few.get(index, 0):
                        few[index] = rank
                    index += 1
            elif code & 0x40:
                index += ((code & 0x3F) << 8 | next(codes)) + 1
            else:
                index += code + 1
        return self

    def add_items(self, items: Iterable[str]) -> Self:
        """As PFADD does: a hash's low bits pick the register, and its next zeros give the rank."""
        for item in items:
            rest, index = divmod(murmur(item.encode()), REGISTERS)
            rank = (rest & -rest).bit_length() or _HIGHEST_RANK
            self._few[index] = max(rank, self._few.get(index, 0))
        return self

    def add_stored(self, stored: bytes | None) -> Self:
        return self.add_redis(zlib.decompress(stored)) if stored else self

    def add(self, other: "Sketch") -> Self:
        self._merge(other._many)
        for index, rank in other._few.items():
            if rank > self._few.get(index, 0):
                self._few[index] = rank
        return self

    def to_redis(self) -> bytes:
        """Equal sketches give equal bytes. An empty one gives none."""
        few = self._few
        if self._many or len(few) > _FEW or max(few.values(), default=0) > _HIGHEST_SPARSE_RANK:
            registers = self._registers()
            if REGISTERS - registers.count(0) > _FEW or max(registers) > _HIGHEST_SPARSE_RANK:
                return _DENSE + _pack(self._many)
            few = {found.start(): found[0][0] for found in _SET.finditer(registers)}
        if not few:
            return b""
        encoded, reached = bytearray(_SPARSE), 0
        for index, rank in [*sorted(few.items()), (REGISTERS, 0)]:
            if index > reached:
                encoded += (0x4000 | index - reached - 1).to_bytes(2, "big")
            if rank:
                encoded.append(0x80 | rank - 1 << 2)
            reached = index + 1
        return bytes(encoded)

    def to_stored(self) -> bytes:
        encoded = self.to_redis()
        return encoded and zlib.compress(encoded, 1)

    def count(self) -> int:
        """Ertl's improved estimator (arXiv:1702.01284), which is what PFCOUNT gives."""
        if self._many:
            registers, ranks = self._registers(), Counter[int]()
            while ranks.total() < REGISTERS:
                ranks[len(ranks)] = registers.count(len(ranks))
        elif self._few:
            ranks = Counter(self._few.values())
            ranks[0] = REGISTERS - len(self._few)
        else:
            return 0
        # The paper's term for full registers is left out: it is zero below 2^50 viewers.
        weight = sum(ranks[rank] * 2.0**-rank for rank in range(1, _HIGHEST_RANK + 1))
        weight += REGISTERS * _sigma(ranks[0] / REGISTERS)
        return round(REGISTERS**2 / (2 * math.log(2)) / weight)

    def _registers(self) -> bytes:
        if self._few:
            spread = bytearray(REGISTERS)
            for index, rank in self._few.items():
                spread[index] = rank
            self._few = {}
            self._merge(int.from_bytes(spread, "little"))
        return self._many.to_bytes(REGISTERS, "little")

    def _merge(self, other: int) -> None:
        if other:
            # A byte's top bit survives the subtraction where our register is the higher.
            higher = ((self._many | _TOP_BITS) - other) & _TOP_BITS
            self._many = other ^ ((self._many ^ other) & (higher - (higher >> 7)))


def _unpack(packed: bytes) -> int:
    """Every three bytes hold four registers."""
    spaced = bytearray(REGISTERS)
    for n in range(3):
        spaced[n::4] = packed[n::3]
    groups = int.from_bytes(spaced, "little")
    return sum(groups << 2 * n & lane for n, lane in enumerate(_LANES))


def _pack(registers: int) -> bytes:
    groups = sum((registers & lane) >> 2 * n for n, lane in enumerate(_LANES))
    spaced = bytearray(groups.to_bytes(REGISTERS, "little"))
    del spaced[3::4]
    return bytes(spaced)


def _sigma(share: float) -> float:
    total, factor = share, 1.0
    while share > 1e-20:
        share *= share
        total += share * factor
        factor *= 2
    return total
