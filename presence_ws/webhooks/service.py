"""A node's webhooks: one courier for each URL, and how they are doing."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Literal, TypedDict

from presence_ws import metrics
from presence_ws.settings import Settings
from presence_ws.store.events import EventLog
from presence_ws.store.sync import Sync
from presence_ws.webhooks.batches import wanted_types
from presence_ws.webhooks.courier import Courier
from presence_ws.webhooks.endpoint import Endpoint, url_id

GAUGE_PERIOD = 0.5
LAST_POST_WAIT = 1.0


class Status(TypedDict):
    url: str
    state: Literal["ok", "failing"]
    backlog: int


def consumer_names(settings: Settings) -> list[str]:
    """The names under which the URLs read the event streams."""
    return [f"webhook:{url_id(url)}" for url in settings.webhook_url]


class Webhooks:
    def __init__(self, settings: Settings, sync: Sync, consumers: Sequence[str]) -> None:
        """`consumers` names all that read the streams, `consumer_names(settings)` among them."""
        self._couriers: list[Courier] = []
        self._stopped = asyncio.Event()
        if not settings.webhook_url or not settings.webhook_secret:
            return
        types = wanted_types(settings.webhook_event)
        for url, name in zip(settings.webhook_url, consumer_names(settings), strict=True):
            events = EventLog(sync, name, consumers, claim=settings.lease)
            endpoint = Endpoint(url, settings.webhook_secret)
            self._couriers.append(Courier(endpoint, events, sync.store, types))

    def status(self) -> list[Status]:
        return [
            Status(
                url=courier.endpoint.label,
                state="failing" if courier.failing else "ok",
                backlog=courier.events.backlog(),
            )
            for courier in self._couriers
        ]

    def stop(self) -> None:
        self._stopped.set()

    async def run(self) -> None:
        """Deliver until stop(). What is left stays in Redis, for another node or the next start."""
        if not self._couriers:
            return
        async with contextlib.AsyncExitStack() as clients, asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._keep_gauges())]
            for courier in self._couriers:
                clients.push_async_callback(courier.endpoint.close)
                tasks.append(group.create_task(courier.run()))
            await self._stopped.wait()
            # A POST that is cut off will be sent again, so give it a moment to end.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_POST_WAIT):
                    await asyncio.gather(*(courier.finish() for courier in self._couriers))
            for task in tasks:
                task.cancel()

    async def _keep_gauges(self) -> None:
        while True:
            for status in self.status():
                metrics.WEBHOOK_BACKLOG.labels(status["url"]).set(status["backlog"])
            await asyncio.sleep(GAUGE_PERIOD)
