"""A fault strikes, yields at the moment from which recovery is timed, then tidies up."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from loadtest.chaos.deployment import DATABASES, TOPOLOGIES, ChaosDeployment
from loadtest.chaos.record import DateAccuracy

Story = Callable[[ChaosDeployment], AsyncIterator[None]]


@dataclass(frozen=True)
class Fault:
    name: str
    strike: Callable[[ChaosDeployment], AbstractAsyncContextManager[None]]
    topologies: tuple[str, ...]
    databases: tuple[str, ...] = DATABASES
    # Seconds allowed until every count is exact, at default timers.
    limit: float = 10
    churn: bool = True
    # What the guarantees allow it to do.
    date_accuracy: DateAccuracy = DateAccuracy.EXACT
    closes_sockets: bool = False
    refuses_newcomers: bool = False
    # What is checked besides.
    never_stale: bool = False
    resets: int | None = None  # how many presence.reset must come, where that is certain
    redis_away: bool = False  # so nodes keep what they cannot send, and must not swell
    hits_history: bool = False


FAULTS: list[Fault] = []


def fault(*topologies: str, **traits: Any) -> Callable[[Story], Fault]:
    def register(story: Story) -> Fault:
        strike = asynccontextmanager(story)
        FAULTS.append(Fault(story.__name__, strike, topologies or TOPOLOGIES, **traits))
        return FAULTS[-1]

    return register
