"""MurmurHash64A, with the seed that Redis's PFADD uses."""

import struct

_SEED, _FACTOR, _MASK = 0xADC83B19, 0xC6A4A7935BD1E995, 2**64 - 1


def murmur(data: bytes) -> int:
    value = _SEED ^ (len(data) * _FACTOR & _MASK)
    whole = len(data) // 8
    for word in struct.unpack_from(f"<{whole}Q", data):
        mixed = word * _FACTOR & _MASK
        mixed = (mixed ^ mixed >> 47) * _FACTOR & _MASK
        value = (value ^ mixed) * _FACTOR & _MASK
    if rest := data[8 * whole :]:
        value = (value ^ int.from_bytes(rest, "little")) * _FACTOR & _MASK
    value = (value ^ value >> 47) * _FACTOR & _MASK
    return value ^ value >> 47
