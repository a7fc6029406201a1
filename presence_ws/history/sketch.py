"""HyperLogLog sketches in Redis's own format, merged and counted without Redis.

A sketch is 16,384 registers of six bits, and a union is their maximum. Few registers are kept in a
dict. Many are kept in one integer, a byte each, so that arithmetic handles them all at once.
"""

import math
import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Self

from presence_ws.history.murmur import murmur

REGISTERS = 16384
_HIGHEST_RANK = 51
_FEW = 400
_HEADER = 16
# The last byte marks the cached count as stale.
_DENSE, _SPARSE = (b"HYLL" + bytes([kind, *[0] * 10, 0x80]) for kind in (0, 1))
_HIGHEST_SPARSE_RANK = 32
# A sparse code from 0x80 on gives a rank to a run of registers.
_RANKS_AND_RUNS = [((code >> 2 & 0x1F) + 1, (None,) * ((code & 3) + 1)) for code in range(256)]
_WEIGHTS = [2.0**-rank for rank in range(64)]
_SET = re.compile(b"[^\0]")
_SCALE = REGISTERS**2 / (2 * math.log(2))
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
            if code < 0x40:
                index += code + 1
            elif code < 0x80:
                index += (code - 0x40) * 256 + next(codes) + 1
            else:
                rank, run = _RANKS_AND_RUNS[code]
                for _ in run:
                    if index not in few or rank > few[index]:
                        few[index] = rank
                    index += 1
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
        for index in sorted(few):
            if index > reached:
                encoded += (0x3FFF + index - reached).to_bytes(2)
            encoded.append(0x7C + 4 * few[index])
            reached = index + 1
        if reached < REGISTERS:
            encoded += (0x3FFF + REGISTERS - reached).to_bytes(2)
        return bytes(encoded)

    def to_stored(self) -> bytes:
        return compress(self.to_redis())

    def count(self) -> int:
        """Ertl's improved estimator (arXiv:1702.01284), which is what PFCOUNT gives."""
        if self._many:
            left = self._registers().translate(None, b"\0")
            empty, weight = REGISTERS - len(left), 0.0
            # Each rank is half as common as the one before, so the passes get ever shorter.
            while left:
                rank, before = left[0], len(left)
                left = left.translate(None, bytes([rank]))
                weight += (before - len(left)) * _WEIGHTS[rank]
        elif self._few:
            empty = REGISTERS - len(self._few)
            weight = sum(map(_WEIGHTS.__getitem__, self._few.values()))
        else:
            return 0
        # The paper's term for full registers is left out: it is zero below 2^50 viewers.
        return round(_SCALE / (weight + _weight_of_empty(empty)))

    def includes(self, other: "Sketch") -> bool:
        if self._many or other._many:
            return Sketch().add(self).add(other)._registers() == self._registers()
        few = self._few
        return all(rank <= few.get(index, 0) for index, rank in other._few.items() - few.items())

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


def includes(encoded: bytes, other: bytes) -> bool:
    """Whether the first has all that the other has. Both are in Redis's format."""
    if not other or encoded == other:
        return True
    return Sketch().add_redis(encoded).includes(Sketch().add_redis(other))


def compress(encoded: bytes) -> bytes:
    """From Redis's format to SQL's."""
    if not encoded:
        return b""
    # To set up zlib's usual tables would take far longer than a short sketch does.
    packer = zlib.compressobj(1, wbits=9, memLevel=1 if len(encoded) < 4000 else 6)
    return packer.compress(encoded) + packer.flush()


def decompress(stored: bytes) -> bytes:
    return stored and zlib.decompress(stored)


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
