"""How long the browser client waits before it tries again, as in client/src/retry.js."""

from random import Random

SHORTEST_CEILING = 1.5
BUSY_CEILING = 3.0
LONGEST_CEILING = 30.0
# The ceiling is this share of the time since the link was lost.
SHARE_OF_OUTAGE = 1 / 8


def retry_delay(
    down_for: float, random: Random, *, slow: bool = False, shed: bool = False
) -> float:
    ceiling = BUSY_CEILING + down_for if shed else max(down_for * SHARE_OF_OUTAGE, SHORTEST_CEILING)
    return (LONGEST_CEILING if slow else min(ceiling, LONGEST_CEILING)) * random.uniform(0.2, 1)
