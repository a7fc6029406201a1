"""Some still rooms are exactly full, and strangers try to get into them all through a fault.

That the residents keep their seats is checked with their counts (audience.py), and that strangers
leave no trace with the site's count and the visits (audit.py).
"""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.exceptions import WebSocketException

from loadtest.arrivals import ADMITTED, WAYS, arrival
from loadtest.chaos.audience import Audience
from loadtest.chaos.background import in_background
from loadtest.chaos.health import ChaosApi
from loadtest.rig import Server

FULL_ROOMS = 4
_GAP, _PATIENCE = 0.1, 2.0


class Strangers:
    def __init__(self, nodes: list[Server], audience: Audience) -> None:
        self.refused = 0
        self.problems: list[str] = []
        self._nodes = nodes
        self._audience = audience
        self._rooms = audience.still_rooms[-FULL_ROOMS:]

    async def fill_rooms(self, api: ChaosApi) -> None:
        """Gives each room as many seats as it has residents."""
        for room in self._rooms:
            policy = {"capacity": self._audience.residents_in(room)}
            (await api.put(f"/v1/rooms/{room}/policy", policy)).raise_for_status()

    @asynccontextmanager
    async def trying(self) -> AsyncIterator[None]:
        self.refused, self.problems = 0, []
        async with in_background(self._keep_trying()):
            yield

    async def _keep_trying(self) -> None:
        for way, room, node in itertools.cycle(itertools.product(WAYS, self._rooms, self._nodes)):
            # The seats of a node that is frozen past its lease are rightly free.
            if not self._audience.may_dip:
                with suppress(OSError, WebSocketException):
                    await self._try(node, room, way)
            await asyncio.sleep(_GAP)

    async def _try(self, node: Server, room: str, way: str) -> None:
        async with asyncio.timeout(_PATIENCE), arrival(node, room, "stranger", way) as outcome:
            if outcome != ADMITTED:
                self.refused += 1
            elif not self.problems:
                self.problems.append(f"a stranger got into {room} by {way}")
