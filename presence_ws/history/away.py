"""When a viewer was away during a visit, as the visit's `away` column has it.

That is a list of moments in order, with spaces between them: turned away, came back, turned away,
and so on. With an odd number, the viewer was away to the end. It is empty for somebody who never
was, and null for a visit from before 0.3. A late correction may leave moments outside the visit,
so readers cut them at its edges.
"""

from collections.abc import Iterable

OPEN = 2**62  # the end of a visit or a spell that has none yet
# Of one visit. Beyond that, spells that lie close together become one of their total length.
MOST_SPELLS = 100


def away_ms(away: str, since: int, until: int) -> int:
    """How much of that span, which lies within the visit, was spent away."""
    return sum(end - start for start, end in spells(away, since, until))


def spells(away: str, since: int, until: int) -> Iterable[tuple[int, int]]:
    moments = [min(max(int(moment), since), until) for moment in away.split()]
    return zip(moments[::2], [*moments[1::2], until], strict=False)


def restated(away: str, visit: tuple[int, int], news: tuple[str, int, int]) -> str:
    """`news` is another `away`, and the span for which it holds instead."""
    start, end = visit
    since, until = (min(max(moment, start), end) for moment in news[1:])
    return united([(away, start, since), (news[0], since, until), (away, until, end)], end)


def united(parts: Iterable[tuple[str, int, int]], end: int) -> str:
    """Of one visit that is made of these, each its `away`, its start and its end."""
    moments: list[int] = []
    for since, until in sorted(spell for part in parts for spell in spells(*part)):
        if moments and since <= moments[-1]:
            moments[-1] = max(moments[-1], until)
        elif since < until:
            moments += since, until
    return _as_text([moment for moment in moments if moment < end])


def _as_text(moments: list[int]) -> str:
    while len(moments) > 2 * MOST_SPELLS:
        back = min(range(1, len(moments) - 2, 2), key=lambda n: moments[n + 2] - moments[n - 1])
        came_back, turned_away, came_back_again = moments[back : back + 3]
        moments[back : back + 3] = [came_back + came_back_again - turned_away]
    return " ".join(map(str, moments))
