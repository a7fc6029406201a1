"""A node's webhooks: one sender for each URL, and how they are doing."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Literal, TypedDict

from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings
from presence_ws.webhooks.consumer import EventConsumer
from presence_ws.webhooks.delivery import Delivery
from presence_ws.webhooks.endpoint import WebhookEndpoint, url_id
from presence_ws.webhooks.event_filter import EventFilter
from presence_ws.webhooks.losses import LossLock
from presence_ws.webhooks.sender import WebhookSender

# An event is overdue after this many seconds and a lease, for which a dead node may hold it.
OVERDUE_AFTER = 20.0
LAST_POST_WAIT = 1.0


class WebhookStatus(TypedDict):
    url: str
    state: Literal["ok", "failing"]
    backlog: int
    detail: str | None


def consumer_names(settings: Settings) -> list[str]:
    """The names under which the URLs read the event streams."""
    return [f"webhook:{url_id(url)}" for url in settings.webhook_url]


class Webhooks:
    def __init__(self, settings: Settings, sync: Sync, consumers: Sequence[str]) -> None:
        """`consumers` names all that read the streams, `consumer_names(settings)` among them."""
        self._senders: list[WebhookSender] = []
        self._stopped = asyncio.Event()
        if not settings.webhook_url:
            return
        event_filter = EventFilter(settings)
        receivers = settings.webhook_url, settings.webhook_secret, consumer_names(settings)
        for url, secret, name in zip(*receivers, strict=True):
            events = EventConsumer(sync, name, consumers, claim=settings.lease)
            endpoint = WebhookEndpoint(url, secret)
            delivery = Delivery(endpoint, events, sync.store, event_filter)
            lock = LossLock(sync, name, claim=settings.lease)
            self._senders.append(
                WebhookSender(delivery, lock, sync, OVERDUE_AFTER + settings.lease)
            )

    def status(self) -> list[WebhookStatus]:
        return [
            WebhookStatus(
                url=sender.endpoint.label,
                state="failing" if (detail := sender.watch.check().detail) else "ok",
                backlog=sender.events.backlog(),
                detail=detail,
            )
            for sender in self._senders
        ]

    def stop(self) -> None:
        self._stopped.set()

    async def run(self) -> None:
        """Deliver until stop(). What is left stays in Redis, for another node or the next start."""
        if not self._senders:
            return
        async with contextlib.AsyncExitStack() as clients, asyncio.TaskGroup() as group:
            tasks = []
            for sender in self._senders:
                clients.push_async_callback(sender.endpoint.close)
                tasks.append(group.create_task(sender.run()))
            await self._stopped.wait()
            # A POST that is cut off will be sent again, so give it a moment to end.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_POST_WAIT):
                    await asyncio.gather(*(sender.finish() for sender in self._senders))
            for task in tasks:
                task.cancel()
