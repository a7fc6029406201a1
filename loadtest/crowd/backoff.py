"""How long the browser client waits before it tries again, as in `failed` of presence.js."""

from random import Random

SHORTEST_CEILING = 1.5
LONGEST_CEILING = 30.0
# The ceiling is this share of the time since the link was lost.
SHARE_OF_OUTAGE = 1 / 8


def retry_delay(down_for: float, random: Random, *, slow: bool = False) -> float:
    ceiling = min(max(down_for * SHARE_OF_OUTAGE, SHORTEST_CEILING), LONGEST_CEILING)
    return (LONGEST_CEILING if slow else ceiling) * random.uniform(0.2, 1)
