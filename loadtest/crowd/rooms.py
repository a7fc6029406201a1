"""Spreads viewers over rooms."""

import random
import secrets
from collections.abc import Sequence

from loadtest.errors import LoadError


def room_names(rooms: int, stem: str | None = None) -> list[str]:
    stem = stem or f"swarm-{secrets.token_hex(3)}"
    return [stem] if rooms == 1 else [f"{stem}-{number}" for number in range(1, rooms + 1)]


def assign_rooms(viewers: int, rooms: Sequence[str], *, zipf: bool = False) -> list[str]:
    """One room name for each viewer, shuffled. No room is empty.

    Rooms are of one size, or with `zipf` the n-th has 1/n of the first one's share.
    """
    if len(rooms) > viewers:
        raise LoadError(f"{viewers} viewers cannot fill {len(rooms)} rooms")
    weights = [1 / rank if zipf else 1.0 for rank in range(1, len(rooms) + 1)]
    scale = (viewers - len(rooms)) / sum(weights)
    shares = [weight * scale for weight in weights]
    sizes = [1 + int(share) for share in shares]
    by_remainder = sorted(range(len(rooms)), key=lambda index: -(shares[index] % 1))
    for index in by_remainder[: viewers - sum(sizes)]:
        sizes[index] += 1
    taken = [room for room, size in zip(rooms, sizes, strict=True) for _ in range(size)]
    random.Random(0).shuffle(taken)
    return taken
