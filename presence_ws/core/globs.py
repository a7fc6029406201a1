"""Globs of names: `*`, `?` and `[...]`, in exact letter case. `*` also matches a slash.

They mean what they do to `fnmatch`, but are not made into regular expressions. Compiling one takes
milliseconds for each wide class, and matching takes a name's length times that of all the globs.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from operator import xor

MATCHERS_CACHED = 256
# Of all the patterns in one claim or key together. A pattern is any glob but a whole name or a
# prefix such as `team-7:*`. Those two cost the same however many there are.
MAX_PATTERN_BYTES = 2048

_NAME_OR_PREFIX = re.compile(r"[^*?\[]*+\*?")
_STEP = re.compile(r"\[!?+\]?+[^\]]*+\]|\*++|.", re.DOTALL)
_RANGE = re.compile(r"(.)(?:-(.))?", re.DOTALL)


def excess(globs: Iterable[str]) -> str | None:
    """Why these globs are too much for a token or a key, if they are."""
    size = sum(len(glob.encode()) for glob in globs if not _NAME_OR_PREFIX.fullmatch(glob))
    if size <= MAX_PATTERN_BYTES:
        return None
    return f"globs other than prefixes such as team-* may take {MAX_PATTERN_BYTES} bytes together"


@lru_cache(MATCHERS_CACHED)
def matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """A test of whether a name matches any of the globs."""
    if not globs or "*" in globs:
        return lambda name: bool(globs)
    names, starts, patterns = set(), [], []
    for glob in globs:
        if not _NAME_OR_PREFIX.fullmatch(glob):
            patterns.append(glob)
        elif glob.endswith("*"):
            starts.append(glob[:-1])
        else:
            names.add(glob)
    prefixes = _shortest(starts)
    automaton = _Automaton(patterns) if patterns else None

    def matches(name: str) -> bool:
        place = bisect_right(prefixes, name)
        if name in names or (place and name.startswith(prefixes[place - 1])):
            return True
        return automaton is not None and automaton.matches(name)

    return matches


def _shortest(prefixes: Iterable[str]) -> list[str]:
    """Sorted, and none starts with another. So a name can start only with the one before it."""
    kept: list[str] = []
    for prefix in sorted(prefixes):
        if not (kept and prefix.startswith(kept[-1])):
            kept.append(prefix)
    return kept


class _Automaton:
    """Matches all patterns at once, in one pass over the name (the shift-and algorithm).

    Each pattern has a bit for its start, and one for each step that takes a character. A bit of the
    state is set while the name so far matches the pattern up to there.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._starts = self._ends = 0
        self._stars = 0  # steps before a star, whose bits stay set whatever comes
        # By code point: the steps that take it but not the one before, or the other way round.
        flips: defaultdict[int, int] = defaultdict(int, {0: 0})
        bit = 1
        for pattern in patterns:
            self._starts |= bit
            for step in _STEP.findall(pattern):
                if step.startswith("*"):
                    self._stars |= bit
                    continue
                bit <<= 1
                for code in _edges(step):
                    flips[code] ^= bit
            self._ends |= bit
            bit <<= 1
        self._edges = sorted(flips)
        # The steps that take a character, by the number of edges up to its code point.
        self._takers = [0, *accumulate((flips[code] for code in self._edges), xor)]

    def matches(self, name: str) -> bool:
        state, stars, edges, takers = self._starts, self._stars, self._edges, self._takers
        for code in map(ord, name):
            state = ((state << 1) & takers[bisect_right(edges, code)]) | (state & stars)
            if not state:
                return False
        return bool(state & self._ends)


def _edges(step: str) -> Iterator[int]:
    """The code points at which the step begins to take characters, or stops."""
    if step == "?":
        yield 0
    elif len(step) == 1:
        yield from (ord(step), ord(step) + 1)
    else:
        members = step[1:-1]
        if members.startswith("!"):
            members = members[1:]
            yield 0
        ranges = ((ord(first), ord(last or first) + 1) for first, last in _RANGE.findall(members))
        covered = 0  # ranges may overlap
        for start, stop in sorted(ranges):
            if max(start, covered) < stop:
                yield from (max(start, covered), stop)
                covered = stop
