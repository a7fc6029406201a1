"""What one client may cost a node once it is in: memory, reads of Redis, and CPU time."""

import random
from collections.abc import Callable, Sequence
from time import monotonic

from presence_ws.core.errors import Refusal
from presence_ws.gateway.holdings import Client, Holdings
from presence_ws.gateway.limits import Allowance
from presence_ws.presence.scheduler import SHED_NEWCOMERS
from presence_ws.settings import Settings

# Of one socket or poll.
MAX_WATCHED_ROOMS, MAX_WATCHED_VIEWERS = 200, 1000

# A name that the node does not follow yet costs Redis a read. For each request of --address-rate a
# client may ask for this many, and always for as many as so many full pages have.
NEW_NAMES_PER_REQUEST = 2
# Seconds of backlog from which no such name is taken: well before newcomers are turned away.
SHED_NEW_NAMES = SHED_NEWCOMERS / 4

# In each period a client's messages may take this much CPU time for each viewer that
# --max-per-address allows it. That is a tenth of a core by default, and never less.
WORK_PERIOD, MILLISECONDS_PER_SLOT, LEAST_MILLISECONDS = 5.0, 0.5, 500
# Seconds over which its waiting sockets come back, so that they are not all woken in vain.
TURN_SPREAD = 1.0


BEHIND_REDIS = "this node's changes wait too long for Redis: either is short of CPU"
BEHIND_CONNECTIONS = "new connections wait too long for this node, which is short of CPU"


def overloaded(detail: str = BEHIND_REDIS) -> Refusal:
    return Refusal("overloaded", "this node is behind; try again", retry_after=2, detail=detail)


class ClientCosts:
    def __init__(self, settings: Settings, delay: Callable[[], float]) -> None:
        """`delay` tells by how many seconds the node is behind."""
        self.holdings = Holdings(settings.max_per_address)
        self._delay = delay
        full_page = MAX_WATCHED_ROOMS + MAX_WATCHED_VIEWERS
        names = NEW_NAMES_PER_REQUEST * max(settings.address_rate, full_page)
        rule = f"one address or user may watch {names} new rooms and users a minute"
        self._new_names = Allowance(names, 60, f"{rule} (see --address-rate)")
        milliseconds = round(MILLISECONDS_PER_SLOT * settings.max_per_address)
        self._work = Allowance(max(LEAST_MILLISECONDS, milliseconds), WORK_PERIOD, rule="")

    def admit_names(self, client: Client, names: Sequence[str], growth: int) -> None:
        """For a watch that would make the client hold `growth` bytes more. May refuse."""
        self.holdings.check(client, growth)
        if unknown := self.holdings.unknown(names):
            if self._delay() > SHED_NEW_NAMES:
                raise overloaded()
            if client:
                self._new_names.spend(client, monotonic(), unknown)

    def on_work(self, client: Client, seconds: float) -> None:
        if client:
            self._work.charge(client, monotonic(), seconds * 1000)

    def wait_for_turn(self, client: Client) -> float:
        """Seconds until the client's next messages may be read. Nothing is refused or lost."""
        wait = self._work.wait_for(client, monotonic(), 0) if client else 0
        return wait and wait + random.uniform(0, TURN_SPREAD)
