"""What a crowd has done and seen, in forms that add up across processes."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields


@dataclass(slots=True)
class CrowdTotals:
    connected: int = 0
    joins: int = 0
    reconnects: int = 0
    # Count messages, apart from the one that each socket gets on entry.
    pushes: int = 0
    pings: int = 0
    likes: int = 0
    # Messages that were marked stale, first ones included.
    stale: int = 0
    # Refusals with `overloaded`. Every crowd tries again after one, so it is no failure.
    shed: int = 0
    # By cause. A crowd that reconnects has setbacks where another has failures.
    failures: Counter[str] = field(default_factory=Counter)
    setbacks: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "CrowdTotals") -> "CrowdTotals":
        return CrowdTotals(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def __sub__(self, other: "CrowdTotals") -> "CrowdTotals":
        return CrowdTotals(*(getattr(self, f.name) - getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class CrowdSnapshot:
    """The truth, and what viewers were last told."""

    viewers: Counter[str]
    likes: Counter[str]
    # (room, count, likes) -> viewers. The count is None without a socket or a fresh figure.
    last_told: Counter[tuple[str, int | None, int]]


@dataclass(frozen=True)
class CountCheck:
    viewers: int
    wrong: int
    examples: list[str]

    @property
    def exact(self) -> bool:
        return self.wrong == 0


def check_counts(
    snapshots: Iterable[CrowdSnapshot], open_rooms: Collection[str] = ()
) -> CountCheck:
    """In an open room all must read one count, which is no less than their own number."""
    whole = CrowdSnapshot(Counter(), Counter(), Counter())
    for snapshot in snapshots:
        whole.viewers.update(snapshot.viewers)
        whole.likes.update(snapshot.likes)
        whole.last_told.update(snapshot.last_told)
    truth = whole.viewers.copy()
    for room, count, _ in whole.last_told:
        if room in open_rooms:
            truth[room] = max(truth[room], count or 0)
            del whole.likes[room]
    wrong = 0
    examples = []
    for (room, count, likes), viewers in whole.last_told.items():
        if count is None:
            fault = "have no socket or only a stale count"
        elif count != truth[room]:
            fault = f"read {count}, not {truth[room]}"
        elif room in whole.likes and likes != whole.likes[room]:
            fault = f"read {likes} likes, not {whole.likes[room]}"
        else:
            continue
        wrong += viewers
        examples.append(f"{viewers} in {room} {fault}")
    return CountCheck(whole.viewers.total(), wrong, examples[:5])
