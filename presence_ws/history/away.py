"""When a viewer was away during a visit, as the visit's `away` column has it.

That is a list of moments in order, with spaces between them: turned away, came back, turned away,
and so on. With an odd number, the viewer was away to the end. It is empty for somebody who never
was, and null for a visit from before 0.3. A late correction may leave moments outside the visit,
so readers cut them at its edges.
"""


def away_ms(away: str, since: int, until: int) -> int:
    """How much of that span, which lies within the visit, was spent away."""
    moments = [min(max(int(moment), since), until) for moment in away.split()]
    if len(moments) % 2:
        moments.append(until)
    return sum(moments[1::2]) - sum(moments[::2])
